"""In a copy of the tree, one family's folder is added and another removed. Everything follows.

The copy is configured before the change, and CMake must notice it by itself. Only the new family is
compiled; the other targets' sources are unchanged, so their files are taken from this installation.
CMake's own install script then fills a new environment, where the copy's commands run.
"""

import json
import shutil
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

import trtmc
from support.workflow import ROOT, git, run, start_repository, write
from trtmc.discovery import ConfigFiles, Family

ADDED = "newcomer"
LIBRARY = "trtmc_model_"

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


@dataclass(frozen=True)
class Copy:
    tree: Path
    python: Path
    package: Path
    removed: str
    removed_checkpoint: Path
    names: list[str]
    targets_before: set[str]
    targets: set[str]

    def trtmc(self, *words, status=0):
        code = "import sys; from trtmc_cli.main import main; sys.exit(main())"
        return run(self.python, "-c", code, *words, cwd=self.tree.parent, status=status)

    def model_ci(self, *words):
        return run(self.python, "tools/model_ci.py", *words, cwd=self.tree).stdout


def copy_tree(tree):
    for name in git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tree / name)
    start_repository(tree)


def configure(tree, build):
    write(build / ".cmake/api/v1/query/codemodel-v2", "")
    options = ["-GNinja", f"-DPython_EXECUTABLE={sys.executable}", "-DCMAKE_BUILD_TYPE=Release"]
    # Files that are already installed have their final search path.
    run("cmake", "-S", tree, "-B", build, *options, "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON")


def installed_targets(build):
    """From CMake's file API: for each target, its file in the build and in the package."""
    reply = build / ".cmake/api/v1/reply"
    index = json.loads(max(reply.glob("index-*.json")).read_bytes())
    model = json.loads((reply / index["reply"]["codemodel-v2"]["jsonFile"]).read_bytes())
    found = {}
    for entry in model["configurations"][0]["targets"]:
        target = json.loads((reply / entry["jsonFile"]).read_bytes())
        if "install" in target:
            place = Path(target["install"]["destinations"][0]["path"], target["nameOnDisk"])
            found[target["name"]] = build / target["artifacts"][0]["path"], place
    return found


def compile_only(build, targets, name):
    for other, (built, place) in targets.items():
        built.parent.mkdir(parents=True, exist_ok=True)
        if other != name:
            (source,) = filter(Path.exists, {Path(folder, place) for folder in trtmc.__path__})
            shutil.copy(source, built)
    commands = run("ninja", "-C", build, "-t", "commands", name).stdout.splitlines()
    own = [command for command in commands if f"/{name}.dir/" in command]
    run("sh", "-ec", "\n".join(own), cwd=build)


def install(tree, build, home):
    """As the wheel does. The environment sees this one's packages, but not its trtmc."""
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    outer = [folder for folder in sys.path if folder.endswith("-packages")]
    (packages / "outer.pth").write_text("\n".join(outer) + "\n")
    for init in (*tree.glob("core/builder/*/__init__.py"), *tree.glob("apps/*/*/__init__.py")):
        shutil.copytree(init.parent, packages / init.parent.name)
    run("cmake", "--install", build, "--prefix", packages / "trtmc")
    return home / "bin" / "python", packages / "trtmc"


def claimed_checkpoint(names, folder):
    """The name of any family that claims the model_type of that name, and such a config."""
    for name in reversed(names):
        write(folder / name / "config.json", {"model_type": name})
        if Family(ROOT / "families" / name).tasks(ConfigFiles(folder / name)):
            return name, folder / name
    pytest.fail("no family is named after its model_type")


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    work = tmp_path_factory.mktemp("copy")
    tree, build = work / "tree", work / "build"
    copy_tree(tree)
    configure(tree, build)
    before = installed_targets(build)
    names = sorted(path.parent.name for path in tree.glob("families/*/support.py"))
    removed, checkpoint = claimed_checkpoint(names, work / "checkpoints")

    shutil.rmtree(tree / "families" / removed)
    run(sys.executable, "tools/model_ci.py", "new", ADDED, cwd=tree)

    run("cmake", "--build", build, "--target", "build.ninja")  # what starts every build
    after = installed_targets(build)
    compile_only(build, after, LIBRARY + ADDED)
    python, package = install(tree, build, work / "environment")
    names = sorted({*names, ADDED} - {removed})
    return Copy(tree, python, package, removed, checkpoint, names, set(before), set(after))


def test_nothing_else_is_touched_and_impact_selects_the_new_family(copy):
    status = git(copy.tree, "status", "--porcelain").splitlines()
    touched = {Path(line.split()[-1]).parts[:2] for line in status}
    assert touched == {("families", ADDED), ("families", copy.removed)}
    found = json.loads(copy.model_ci("impact", "--base", "main", "--json"))
    assert (found["families"], found["deleted"], found["shared"]) == ([ADDED], [copy.removed], [])
    assert set(found["owned"]) == {ADDED, copy.removed}


def test_the_targets_and_the_installed_files_follow(copy):
    assert copy.targets - copy.targets_before == {LIBRARY + ADDED}
    assert copy.targets_before - copy.targets == {LIBRARY + copy.removed}
    libraries = sorted(path.name for path in copy.package.glob(f"lib/lib{LIBRARY}*"))
    assert libraries == sorted(f"lib{LIBRARY}{name}.so" for name in copy.names)
    for file in ("support.py", "model.py"):
        installed = copy.package.glob(f"families/*/{file}")
        assert sorted(path.parent.name for path in installed) == copy.names


def test_discovery_follows(copy, tmp_path):
    listed = json.loads(copy.trtmc("families", "--json").stdout)["families"]
    assert [family["name"] for family in listed] == copy.names
    refusal = copy.trtmc("build", copy.removed_checkpoint, "-o", tmp_path / "x.bundle", status=1)
    assert "no family supports" in refusal.stderr
    assert f"The families are: {', '.join(copy.names)};" in refusal.stderr


def test_validate_follows(copy):
    assert copy.model_ci("validate") == f"Valid: {', '.join(copy.names)}\n"


# A pytest plugin that keeps the first of each family's comparisons with its reference.
FIRST_TESTS = """
import pytest

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    first = {}
    for item in items:
        if item.path.name == "test_e2e.py":
            first.setdefault(item.path, item)
    items[:] = first.values()
"""


def families_that_pass(copy, *selection):
    write(copy.package.parent / "first_tests.py", FIRST_TESTS)
    options = ["-p", "first_tests", "-m", "not hub and not gpu", "-rp"]
    printed = copy.model_ci("run", "--lane", "premerge", *selection, "--", *options)
    passed = [line for line in printed.splitlines() if line.startswith("PASSED families/")]
    return sorted(line.split("/")[1] for line in passed)


def test_the_lane_of_the_change_builds_and_runs_the_new_family_alone(copy):
    assert families_that_pass(copy, "--base", "main") == [ADDED]


@pytest.mark.nightly
def test_the_lane_collects_each_family_and_each_builds_and_runs_its_checkpoint(copy):
    assert families_that_pass(copy) == copy.names
