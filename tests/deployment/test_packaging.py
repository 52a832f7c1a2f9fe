"""Installs the package in the two ways that users do, each under pip's build isolation.

Premerge links its wheel from the objects of `make build`, with this environment's build tools.
The new environments borrow the declared dependencies from this one, and nothing else.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.cli import Program
from support.deployments import deployed, readelf

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).resolve().parents[2]
FAMILIES = sorted(path.parent.name for path in ROOT.glob("families/*/support.py"))
STRAYS = [
    *(".env", "notes.txt", "my-model/config.json", "build/x.o", ".venv/pyvenv.cfg"),
    *("examples/cpp_app/build/CMakeCache.txt", "examples/cpp_app/chat.bundle"),
    *("core/builder/trtmc/__pycache__/x.pyc", f"families/{FAMILIES[0]}/__pycache__/x.pyc"),
]
# A compiler launcher. An object has the same path in every build folder.
REUSE_OBJECT = """
for word; do [ "$previous" = -o ] && object=$word; previous=$word; done
cp {built}/"$object" "$object" 2> /dev/null || exec "$@"
"""


def run(*words, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def git(*words, cwd):
    settings = ("user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false")
    return run("git", *(word for setting in settings for word in ("-c", setting)), *words, cwd=cwd)


def dependencies(name, extras, found):
    for requirement in map(Requirement, metadata.requires(name) or ()):
        marker, key = requirement.marker, (requirement.name, frozenset(requirement.extras))
        applies = not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and key not in found:
            found.add(key)
            dependencies(*key, found)
    return found


def install(requirement, folder, *options):
    """Gives the new environment's `bin` folder."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for name, _ in dependencies("trtmc", (), set()):
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin" / "python")
    run(*pip, "install", "--no-deps", "--no-cache-dir", *options, requirement, cwd=folder)
    run(*pip, "check", cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, and then what a used checkout collects."""
    folder = tmp_path_factory.mktemp("repository")
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for words in (["init"], ["add", "--all"], ["commit", "--no-verify", "--message=Snapshot"]):
        git(*words, cwd=folder)
    for name in STRAYS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("stray")
    return folder


@pytest.fixture(scope="module")
def sdist(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    code = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", code, folder, cwd=repository)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(
    scope="module", params=["relinked", pytest.param("compiled", marks=pytest.mark.nightly)]
)
def wheel(request, sdist, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("wheel"), ["--no-deps"]
    if request.param == "relinked":
        launcher = folder / "reuse.sh"
        launcher.write_text(REUSE_OBJECT.format(built=shlex.quote(f"{ROOT}/build/editable")))
        setting = f"cmake.define.CMAKE_CXX_COMPILER_LAUNCHER=sh;{launcher}"
        options += ["--no-build-isolation", f"--config-settings={setting}"]
    run(sys.executable, "-m", "pip", "wheel", *options, sdist, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("from wheel"))


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    """Not optimised, which compiles faster. The wheel covers the optimised code."""
    folder = tmp_path_factory.mktemp("from git")
    return install(f"git+{repository.as_uri()}", folder, "--config-settings=cmake.build-type=None")


def test_the_sdist_has_the_source_and_no_stray_file(repository, sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    tracked = set(git("ls-files", "-z", cwd=repository).split("\0"))
    assert names - tracked == {"PKG-INFO"}
    source = ("apps/", "cmake/", "core/", "docs/", "examples/", "families/", "tests/", "tools/")
    assert {name for name in tracked if name.startswith(source)} - names == set()


def check_main_job(scripts, chat, tmp_path):
    clean = ("env", "-i", f"HOME={tmp_path}", "HF_HUB_OFFLINE=1")
    code = "import importlib.util as u, trtmc; print(u.find_spec('torch'), *trtmc.__path__)"
    found = Program((*clean, scripts / "python")).text("-c", code, cwd=tmp_path)
    assert found == f"None {next(scripts.parent.glob('lib/*/site-packages/trtmc'))}\n"

    command = Program((*clean, scripts / "trtmc"))
    assert command.json("doctor", cwd=tmp_path)["ok"]
    command.text("build", chat.folder, "-o", "chat.bundle", cwd=tmp_path)
    chat.check(command, "chat.bundle", cwd=tmp_path)
    command.text("deploy", "chat.bundle", "-o", "out", cwd=tmp_path)
    chat.check(deployed(tmp_path / "out"), "out/model.bundle", cwd=tmp_path)


def test_the_wheel_does_the_main_job_without_pytorch(from_wheel, chat, tmp_path):
    check_main_job(from_wheel, chat, tmp_path)


@pytest.mark.nightly
def test_an_installation_from_git_does_the_main_job_without_pytorch(from_git, chat, tmp_path):
    check_main_job(from_git, chat, tmp_path)


def test_the_example_compiles_against_the_wheel(from_wheel, build_example, chat, tmp_path):
    app = build_example(Program((from_wheel / "trtmc",)), tmp_path)
    assert Program(("env", "-i", app)).text(chat.bundle, chat.prompt) == f"{chat.text}\n"


def test_the_wheel_has_one_library_for_each_family_and_each_loads(wheel, from_wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = sorted(archive.namelist())
    libraries = [name for name in names if "libtrtmc_model_" in name]
    assert libraries == sorted(f"trtmc/lib/libtrtmc_model_{name}.so" for name in FAMILIES)
    assert {name.split("/")[2] for name in names if name.startswith("trtmc/families/")} == {
        *FAMILIES
    }

    # Each in a process of its own, so that none is helped by what another has loaded.
    code = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_NOW).trtmc_family"
    packages = next(from_wheel.parent.glob("lib/*/site-packages"))
    for name in libraries:
        Program(("env", "-i", from_wheel / "python")).text("-c", code, packages / name)


def test_the_wheel_has_no_tests_bytecode_or_paths_of_its_build(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        names = archive.namelist()
    unwanted = r"(^|/)(tests|__pycache__|runtime|conftest\.py)(/|$)|\.(pyc|cpp|o|a|bundle)$"
    assert [name for name in names if re.search(unwanted, name)] == []
    tops = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert tops == {"trtmc", *(path.parent.name for path in ROOT.glob("apps/*/*/__init__.py"))}

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert len(binaries) > len(FAMILIES)
    for path in binaries:
        (search,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", readelf("--dynamic", path))
        for entry in search.split(":"):
            folder = Path(entry.replace("$ORIGIN", str(path.parent))).resolve()
            assert folder == tmp_path / "trtmc" / "lib", (path, entry)
    for path in tmp_path.rglob("*.cmake"):
        assert not re.search(r'[";]/[^/\s"]+/\w', path.read_text()), f"{path} has a full path"
