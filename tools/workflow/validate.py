"""`validate`: checks each family's layout, manifests and thresholds."""

import ast
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from trtmc.discovery import FAMILY_NAME, requirement_lines
from trtmc.source import HUB_ID
from workflow.layout import LANES, ROOT, entries

REQUIRED_FILES = (
    "support.py",
    "model.py",
    "runtime/CMakeLists.txt",
    "runtime/plugin.cpp",
    "tests/test_e2e.py",
    "tests/thresholds/fp32.json",
)
OTHER_ENTRIES = ("README.md", "requirements.txt", "runtime", "targets", "tests")
LIGHT_MODULES = ("trtmc.discovery", "trtmc.errors", "trtmc.text.tasks")

# Beyond these, a threshold would let a wrong model pass: (max_abs_error, min_cosine).
LOOSEST = {"fp32": (1e-2, 0.9999), "fp16": (0.5, 0.995), "bf16": (2.0, 0.99)}

Rule = tuple[str, Callable[[Any], object]]  # what is expected, and its test


def validate_family(folder: Path) -> Iterator[str]:
    """Each problem, as `<family>/<file>: <what>`. Nothing of the family is run."""
    if not FAMILY_NAME.fullmatch(folder.name):
        yield f"{folder.name}: a family's name has only a-z, 0-9 and _"
    for name in REQUIRED_FILES:
        if not (folder / name).is_file():
            yield f"{folder.name}/{name}: is missing"
    for path in entries(folder):
        if path.name not in OTHER_ENTRIES and path.suffix != ".py":
            expected = ", ".join(OTHER_ENTRIES)
            yield f"{folder.name}/{path.name}: is unexpected; expected Python files, {expected}"

    tests = (path.read_bytes() for path in folder.glob("tests/*.py"))
    if entries(folder / "tests/manifests") and not any(b"manifests(" in text for text in tests):
        yield f"{folder.name}/tests/manifests: no test runs these; use manifests(__file__) in one"

    checks = [
        (folder / "support.py", _check_support),
        (folder / "model.py", _check_model),
        (folder / "requirements.txt", _check_requirements),
        (folder / "runtime/CMakeLists.txt", _check_cmake),
        (folder / "runtime/plugin.cpp", _check_plugin),
        *((path, _check_manifest) for path in entries(folder / "tests/manifests")),
        *((path, _check_thresholds) for path in entries(folder / "tests/thresholds")),
    ]
    for path, check in checks:
        try:
            problems = list(check(path)) if path.exists() else []
        except (OSError, SyntaxError, ValueError) as error:
            problems = [f"cannot be read: {error}"]
        yield from (f"{path.relative_to(folder.parent)}: {problem}" for problem in problems)


def _check_function(module: ast.Module, name: str, *parameters: str) -> Iterator[str]:
    if not any(
        isinstance(node, ast.FunctionDef)
        and node.name == name
        and len(node.args.posonlyargs + node.args.args) == len(parameters)
        for node in module.body
    ):
        yield f"has no function {name}({', '.join(parameters)})"


def _check_support(path: Path) -> Iterator[str]:
    module = ast.parse(path.read_bytes())
    if not ast.get_docstring(module):
        yield "has no docstring, whose first line `trtmc families` shows"
    yield from _check_function(module, "tasks", "files")
    for node in ast.walk(module):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = ["." * node.level + (node.module or "")]
        for name in names:
            if name not in LIGHT_MODULES and name.split(".")[0] not in sys.stdlib_module_names:
                yield (
                    f"imports {name}; every build loads this file, so it may import only "
                    f"the standard library, {', '.join(LIGHT_MODULES)}"
                )


def _check_model(path: Path) -> Iterator[str]:
    yield from _check_function(ast.parse(path.read_bytes()), "build", "request", "writer")


def _check_requirements(path: Path) -> Iterator[str]:
    for line in requirement_lines(path):
        try:
            Requirement(line)
        except InvalidRequirement:
            yield f"has the line {line!r}; expected one like `name>=1.0`"


def _check_cmake(path: Path) -> Iterator[str]:
    if not re.search(r"^\s*trtmc_family\(", path.read_text(), re.MULTILINE):
        yield "does not call trtmc_family()"


def _check_plugin(path: Path) -> Iterator[str]:
    if not re.search(r"^\s*TRTMC_FAMILY\(", path.read_text(), re.MULTILINE):
        yield "does not use TRTMC_FAMILY()"


def _check_object(value: Any, rules: Mapping[str, Rule], required: Sequence[str]) -> Iterator[str]:
    if not isinstance(value, dict) or not value:
        yield f"expected a JSON object with keys among {', '.join(rules)}"
        return
    yield from (f"{key} is missing" for key in required if key not in value)
    for key, item in value.items():
        if key not in rules:
            yield f"{key} is unknown; expected {', '.join(rules)}"
        elif not rules[key][1](item):
            yield f"{key} is {json.dumps(item)}; expected {rules[key][0]}"


def _read_json(path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) != len(pairs):
            raise ValueError("a key appears twice")
        return dict(pairs)

    if path.suffix != ".json":
        raise ValueError("expected only .json files in this folder")
    return json.loads(path.read_bytes(), object_pairs_hook=unique)


def _task_names() -> list[str]:
    folder = ROOT / "core/runtime/include/trtmc"
    headers = [folder / "task.h", *sorted(folder.glob("tasks/*.h"))]
    contract = "".join(path.read_text() for path in headers)
    return re.findall(r'kName = "([^"]+)"', contract)


def _check_manifest(path: Path) -> Iterator[str]:
    tasks = _task_names()
    rules: dict[str, Rule] = {
        "checkpoint": ("a Hub id", lambda v: isinstance(v, str) and HUB_ID.fullmatch(v)),
        "task": (f"one of {', '.join(tasks)}", lambda v: v in tasks),
        "lane": (" or ".join(LANES), lambda v: v in LANES),
        "inputs": (
            "a list of one or more strings or objects",
            lambda v: isinstance(v, list) and v and all(isinstance(i, str | dict) for i in v),
        ),
        "options": ("an object", lambda v: isinstance(v, dict)),
        "max_new_tokens": ("a positive integer", lambda v: type(v) is int and v > 0),
    }
    yield from _check_object(_read_json(path), rules, ("checkpoint", "task", "lane", "inputs"))


def _check_thresholds(path: Path) -> Iterator[str]:
    if path.stem not in LOOSEST:
        yield f"is not named after a precision: {', '.join(LOOSEST)}"
        return
    error, cosine = LOOSEST[path.stem]
    rules: dict[str, Rule] = {
        "max_abs_error": (f"0 to {error}", lambda v: type(v) in (int, float) and 0 <= v <= error),
        "min_cosine": (f"{cosine} to 1", lambda v: type(v) in (int, float) and cosine <= v <= 1),
    }
    yield from _check_object(_read_json(path), rules, ())


def report_problems(folders: Sequence[Path]) -> bool:
    """Prints every problem, and gives whether there was one."""
    problems = [problem for folder in folders for problem in validate_family(folder)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return bool(problems)
