"""`run`: the families' tests in one lane. tests/support/manifests.py is pytest's side of it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from trtmc.errors import Error, UsageError
from workflow.layout import FAMILIES, ROOT, build_commands, library_name, require_families


def select(root: Path, names: Sequence[str]) -> list[Path]:
    """With no names, every family."""
    folders = {folder.name: folder for folder in require_families(root)}
    for name in names:
        if name not in folders:
            raise UsageError(f"there is no family {name!r} in {root}; it has {', '.join(folders)}")
    return [folder for name, folder in folders.items() if not names or name in names]


def run(folders: Sequence[Path], lane: str, options: Sequence[str]) -> NoReturn:
    """Becomes pytest, which so gets the signals and gives the status. `folders` share a parent."""
    for folder in folders:
        _require_library(folder)
    root, environment = folders[0].parent, dict(os.environ)
    command = [sys.executable, "-m", "pytest", f"--lane={lane}"]
    command += ["-c", str(ROOT / "pyproject.toml")]
    if root != FAMILIES:
        environment["TRTMC_FAMILY_PATH"] = _first(root, "TRTMC_FAMILY_PATH")
    if not root.is_relative_to(ROOT):
        # pytest looks for conftest.py only above the tests, and names modules from its root folder.
        environment["PYTHONPATH"] = _first(ROOT, "PYTHONPATH")
        command += ["-p", "conftest", f"--rootdir={root.parent}"]
        command += ["-o", f"cache_dir={ROOT / '.pytest_cache'}"]
    print(f"Running the {lane} lane of {', '.join(folder.name for folder in folders)}", flush=True)
    tests = [str(folder / "tests") for folder in folders]
    os.execve(sys.executable, [*command, *tests, *options], environment)


def _first(folder: Path, variable: str) -> str:
    if ":" in str(folder):
        raise Error(f"{folder} cannot be listed in {variable}, since it has a colon; rename it")
    return ":".join(filter(None, (str(folder), os.environ.get(variable))))


def _require_library(folder: Path) -> None:
    """Without it every test would fail, and only after building its model."""
    from trtmc import _runtime

    name = library_name(folder)
    if not any((place / name).exists() for place in (_runtime.library_folder(), folder)):
        commands = " && ".join(build_commands(folder))
        raise Error(f"the family {folder.name} has no {name} yet; run `{commands}`")
