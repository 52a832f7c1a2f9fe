"""`new`, and the life of a family outside the tree."""

import shutil
import sys

import pytest

import trtmc
from model_ci import main
from support import cli, toy
from support.workflow import MODEL_CI, ROOT, outcomes, run, write
from trtmc.discovery import ConfigFiles, Family, families

NAME = "acme_lm2"


def new(root, name):
    return main(["new", "--families", str(root), "--", name])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def scaffold(tmp_path_factory):
    """The folder, once the printed commands have compiled it, and the printed test command."""
    root = tmp_path_factory.mktemp("outside") / "my families"
    printed = run(*MODEL_CI, "new", NAME, "--families", root).stdout
    *build, test = (line.strip() for line in printed.splitlines() if line.startswith("     "))
    assert f"run `{' && '.join(build)}`" in run("sh", "-c", test, status=1).stderr
    run("sh", "-c", " && ".join(build))
    return root / NAME, test


@pytest.fixture(scope="module")
def checkpoint(scaffold, tmp_path_factory):
    """Saved by the scaffold's own test module."""
    return Family(scaffold[0]).module("tests.test_e2e").tiny(tmp_path_factory.mktemp("model"))


def test_a_new_family_passes_its_own_test_outside_the_tree(scaffold, tmp_path):
    run("sh", "-c", f'{scaffold[1]} -- --junitxml="$0"', tmp_path / "report.xml")
    found = outcomes(tmp_path / "report.xml")
    switches = Family(scaffold[0]).module("tests.test_e2e").SWITCHES
    test = "test_each_config_switch_matches_transformers"
    assert {found[f"{test}[{switch}-cpu]"] for switch in switches} == {"passed"}


def test_a_new_family_passes_every_lint(tmp_path):
    names = ["a" * 64, "x"]
    assert [new(tmp_path, name) for name in names] == [0, 0]
    assert main(["validate", "--families", str(tmp_path)]) == 0
    for words in (["check"], ["format", "--check"]):
        run("ruff", *words, "--no-cache", "--config", ROOT / "pyproject.toml", tmp_path)
    style = f"--style=file:{ROOT / '.clang-format'}"
    run("clang-format", style, "--dry-run", "--Werror", *tmp_path.glob("*/runtime/*.cpp"))
    checked = run(sys.executable, "-m", "mypy", *(tmp_path / "x").glob("*.py")).stdout
    assert "no issues found in 2 source files" in checked


def test_the_command_lists_builds_and_runs_a_family_on_the_path(
    scaffold, checkpoint, tmp_path, monkeypatch
):
    import torch

    folder, reference = checkpoint
    monkeypatch.setenv("TRTMC_FAMILY_PATH", str(scaffold[0].parent))
    listed = cli.installed.json("families")["families"]
    assert {"name": NAME, "description": f"The {NAME} decoder."} in listed
    bundle = trtmc.build(folder, tmp_path / "x.bundle")
    path = f"TRTMC_FAMILY_PATH={scaffold[0].parent}"
    for program in (cli.installed, cli.Program(("env", "-i", path, trtmc.native_executable()))):
        answer = program.json("run", bundle, "--prompt", "Hello", "--max-new-tokens", "8")
        prompt = answer["prompt_token_ids"]
        expected = reference.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)
        assert prompt + answer["token_ids"] == expected[0].tolist()


def test_a_family_without_its_library_is_named_with_the_remedy(checkpoint, tmp_path, monkeypatch):
    assert new(tmp_path / "uncompiled", NAME) == 0
    monkeypatch.setenv("TRTMC_FAMILY_PATH", str(tmp_path / "uncompiled"))
    bundle = trtmc.build(checkpoint[0], tmp_path / "x.bundle")
    message = cli.message(cli.installed("run", bundle, "--prompt", "Hello"))
    assert f"needs the family {NAME}, and there is no libtrtmc_model_{NAME}.so" in message
    assert "compile" in message


def test_two_families_that_claim_one_checkpoint_are_both_named(
    scaffold, checkpoint, tmp_path, monkeypatch
):
    first, second = scaffold[0], tmp_path / "copies/second"
    shutil.copytree(first, second)
    monkeypatch.setenv("TRTMC_FAMILY_PATH", f"{first.parent}:{second.parent}")
    message = cli.message(cli.installed("build", checkpoint[0], "-o", tmp_path / "x.bundle"))
    assert f"is claimed by {NAME} ({first}) and second ({second}); expected exactly one" in message
    assert not (tmp_path / "x.bundle").exists()


def test_a_new_family_does_not_claim_a_model_that_it_has_not_been_tested_against(tmp_path):
    assert new(tmp_path, NAME) == 0
    write(tmp_path / "config.json", {"model_type": NAME, "architectures": ["AcmeForCausalLM"]})
    assert Family(tmp_path / NAME).tasks(ConfigFiles(tmp_path)) == ()


@pytest.mark.parametrize(
    "name", ["", "Acme", "a-b", "a b", "a/b", "..", "7b", "é", "a\n", "a" * 65, "tests", "build"]
)
def test_a_bad_name_is_refused(tmp_path, capsys, name):
    assert new(tmp_path / "families", name) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not contents(tmp_path)


def test_a_name_in_use_is_refused_and_nothing_is_touched(tmp_path, capsys):
    toy.write_family(tmp_path, "ant", model_type="claimed")
    write(tmp_path / "notes/ideas.txt", "Mine.")
    write(tmp_path / "file", "Mine.")
    before = contents(tmp_path)
    installed = families()[0]
    reasons = dict.fromkeys(("ant", "notes", "file"), "already exists")
    reasons["claimed"] = "ant already claims the model_type claimed"
    reasons[installed.name] = f"there is a family {installed.name} in {installed.folder}"
    for name, reason in reasons.items():
        assert new(tmp_path, name) == 1
        assert reason in capsys.readouterr().err
    assert new(tmp_path / "file", NAME) == 1
    assert "cannot write" in capsys.readouterr().err
    after = contents(tmp_path)
    assert {path: after[path] for path in after if "__pycache__" not in path.parts} == before


def test_a_deleted_familys_name_can_be_used_again(tmp_path):
    write(tmp_path / NAME / "tests/__pycache__/test_e2e.pyc", "")
    assert new(tmp_path, NAME) == 0
    assert main(["validate", "--families", str(tmp_path)]) == 0
