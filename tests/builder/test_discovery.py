import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trtmc.discovery
from support import toy
from trtmc.discovery import ConfigFiles, Family, families, find_family
from trtmc.errors import Error


def test_a_family_on_the_path_is_listed_with_its_summary(family):
    (family.parent / "notes").mkdir()
    found = {found.name: found for found in families()}
    assert found["toy"].summary == "A table of numbers."
    assert "notes" not in found


def test_config_files_give_what_a_family_decides_by(model):
    toy.write_checkpoint(model, architectures=["ToyModel"])
    (model / "modules.json").write_text("[1]")
    files = ConfigFiles(model)
    assert (files.model_type, files.architectures, files.config["rows"]) == (
        "toy",
        ("ToyModel",),
        4,
    )
    assert (files.json("modules.json"), files.json("absent.json")) == ([1], None)


@pytest.mark.parametrize("config", ["{}", '{"model_type": [], "architectures": null}'])
def test_a_config_without_a_type_is_claimed_by_no_family(model, config):
    (model / "config.json").write_text(config)
    with pytest.raises(Error, match="model_type not given, architectures not given"):
        find_family(ConfigFiles(model), "m")


def test_families_of_one_name_in_turn_do_not_share_their_code(tmp_path, model):
    other = toy.write_family(tmp_path / "other", model_type="else")
    family, tasks = find_family(ConfigFiles(model), "m")
    assert (family.name, tasks) == ("toy", ("embedding", "encoding"))
    assert Family(other).tasks(ConfigFiles(model)) == ()


def test_two_families_with_one_name_are_refused(tmp_path, family, monkeypatch):
    other = toy.write_family(tmp_path / "other")
    monkeypatch.setenv("TRTMC_FAMILY_PATH", f"{family.parent}::{family.parent}/")
    assert Family(family) in families()
    monkeypatch.setenv("TRTMC_FAMILY_PATH", f"{family.parent}:{other.parent}")
    with pytest.raises(Error, match=f"two families named toy, in {family} and {other}"):
        families()


@pytest.mark.parametrize(("entry", "message"), [("toy", "its parent"), ("gone", "not a folder")])
def test_a_wrong_family_path_is_explained(family, monkeypatch, entry, message):
    monkeypatch.setenv("TRTMC_FAMILY_PATH", str(family.parent / entry))
    with pytest.raises(Error, match=message):
        families()


def test_a_name_that_the_runtime_would_refuse_is_refused(family):
    toy.write_family(family.parent, "My-Toy")
    with pytest.raises(Error, match="My-Toy is not a valid family name"):
        families()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def tasks(", "SyntaxError"),
        ("", r"no function tasks\(\)"),
        ("def tasks(files): return 'embedding'", "expected a tuple of task names"),
        ("def tasks(files): return files.config['absent']", "KeyError: 'absent'"),
    ],
)
def test_a_broken_family_is_named(family, model, source, message):
    (family / "support.py").write_text(source)
    with pytest.raises(Error, match=f"toy/support.py.*{message}"):
        find_family(ConfigFiles(model), "m")


def test_met_requirements_pass_and_unmet_ones_give_the_command(family):
    path = family / "requirements.txt"
    path.write_text("# why\nnumpy>=1  # arrays\n\ntoy-absent; python_version < '3'\n")
    Family(family).check_requirements()
    path.write_text("numpy<1\ntoy-absent\n")
    with pytest.raises(Error, match=r"numpy<1 \(found .*toy-absent \(not installed\)") as error:
        Family(family).check_requirements()
    assert f"-m pip install -r {path}" in str(error.value)


def test_an_installed_package_lists_the_families_inside_it(tmp_path):
    package = tmp_path / "trtmc"
    package.mkdir()
    for name in ("discovery.py", "errors.py", "files.py"):
        shutil.copy(Path(trtmc.discovery.__file__).with_name(name), package)
    toy.write_family(package / "families", "packaged")
    code = "from trtmc.discovery import families; print(*(f.name for f in families()))"
    printed = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path, env={})
    assert printed == b"packaged\n"


def test_discovery_and_every_support_file_import_nothing_heavy(model):
    code = """
import sys
from pathlib import Path
from trtmc.discovery import ConfigFiles, find_family
find_family(ConfigFiles(Path(sys.argv[1])), "m")
print(*sys.modules)"""
    loaded = set(subprocess.check_output(toy.python(code, model), text=True).split())
    assert not loaded & {"numpy", "transformers", "huggingface_hub", "onnx", "torch"}
