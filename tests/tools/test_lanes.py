"""`run`, over toy families whose checkpoints are on a Hub in memory."""

import shutil

import pytest

from model_ci import main
from support import toy
from support.workflow import MODEL_CI, outcomes, run, start_repository, write

TEST = """
import huggingface_hub
import pytest

import trtmc
from support import toy
from support.manifests import manifests
from support.mock_hub import MockHub

hub = MockHub()
hub.publish("acme/good", toy.checkpoint_files())
hub.publish("acme/wrong", toy.checkpoint_files(seed=1))
hub.publish("acme/unbuildable", toy.checkpoint_files(rows=5))
hub.publish("acme/cut-off", toy.checkpoint_files())
hub.failure, hub.failing = 403, "cut-off/resolve/{commit}/model.safetensors".format(
    commit=hub.branches["acme/cut-off", "main"]
)
huggingface_hub.set_client_factory(hub.client)


def test_NAME():
    assert "NAME" in [family.name for family in trtmc.list_families()]


@pytest.mark.parametrize("case", manifests(__file__))
def test_real(case, tmp_path):
    assert toy.holds_table(trtmc.build(case["checkpoint"], tmp_path / "x.bundle"))
"""


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "repository/families"
    for name, model_type in {"ant": "toy", "bee": "other"}.items():
        folder = toy.write_family(root, name, model_type)
        write(folder / "runtime/CMakeLists.txt", "trtmc_family()\n")
        write(folder / "runtime/plugin.cpp", "TRTMC_FAMILY(create)\n")
        write(folder / f"libtrtmc_model_{name}.so", "")  # these tests only build
        write(folder / "tests/test_e2e.py", TEST.replace("NAME", name))
        write(folder / "tests/thresholds/fp32.json", {"max_abs_error": 0})
    return root


def add_manifests(root, lane, *models):
    for model in models:
        case = {"checkpoint": f"acme/{model}", "task": "embedding", "lane": lane, "inputs": ["Hi"]}
        write(root / f"ant/tests/manifests/{lane}-{model}.json", case)


@pytest.fixture
def lane(root, tmp_path):
    def lane(name, *options, status=0, offline=0):
        """Gives each outcome, by manifest or by family."""
        report = tmp_path / "report.xml"
        words = ["run", "--families", root, "--lane", name, *options, "--", f"--junitxml={report}"]
        caches = {name: tmp_path / name for name in ("HF_HOME", "HF_HUB_CACHE", "TRTMC_CACHE")}
        run(*MODEL_CI, *words, cwd=tmp_path, status=status, HF_HUB_OFFLINE=offline, **caches)
        return {
            test.removeprefix("test_").removeprefix("real[").removesuffix("]"): outcome
            for test, outcome in outcomes(report).items()
            if "empty parameter set" not in outcome
        }

    return lane


def passed(*names):
    return dict.fromkeys(names, "passed")


def test_premerge_leaves_out_the_nightly_manifests_and_nightly_runs_all(root, lane):
    add_manifests(root, "premerge", "good")
    add_manifests(root, "nightly", "good")
    assert lane("premerge") == passed("ant", "bee", "premerge-good")
    assert lane("nightly", "--family=ant") == passed("ant", "premerge-good", "nightly-good")


def test_plain_pytest_is_the_premerge_lane(root):
    add_manifests(root, "premerge", "good")
    add_manifests(root, "nightly", "good")
    options = ["-c", "pyproject.toml", "-p", "conftest", "--collect-only", "-q"]
    listed = run(MODEL_CI[0], "-m", "pytest", *options, root / "ant").stdout
    assert "[premerge-good]" in listed
    assert "[nightly-good]" not in listed


def test_a_failed_download_skips_a_nightly_case_and_fails_a_premerge_one(root, lane):
    add_manifests(root, "premerge", "absent", "cut-off")
    add_manifests(root, "nightly", "absent", "cut-off", "wrong", "unbuildable")
    found = lane("nightly", "--family=ant", status=1)
    for model, reason in {"absent": "no such model", "cut-off": "403 for model.safet"}.items():
        assert found[f"nightly-{model}"].startswith(f"skipped: cannot download acme/{model}: ")
        assert found[f"premerge-{model}"].startswith("error: ")
        assert reason in found[f"nightly-{model}"]
        assert reason in found[f"premerge-{model}"]
    assert found["nightly-wrong"].startswith("failure: ")
    assert found["nightly-unbuildable"].startswith("failure: ")


def test_offline_runs_what_is_cached_and_skips_the_rest(root, lane):
    add_manifests(root, "premerge", "good", "cut-off")
    lane("premerge", "--family=ant", status=1)
    add_manifests(root, "premerge", "absent")
    found = lane("premerge", "--family=ant", offline=1)
    assert found["premerge-good"] == "passed"
    for model in ("absent", "cut-off"):
        assert found[f"premerge-{model}"].startswith("skipped: ")
        assert "HF_HUB_OFFLINE is set" in found[f"premerge-{model}"]


def test_a_base_runs_only_the_families_that_changed(root, lane):
    shutil.copytree(root / "bee", root / "gone")
    start_repository(root.parent)
    shutil.rmtree(root / "gone")
    write(root / "bee/README.md", "Changed.\n")
    assert lane("premerge", "--base=main") == passed("bee")


def test_an_unknown_or_invalid_family_is_refused_before_any_test(root, capsys):
    words = ["run", "--lane=premerge", f"--families={root}"]
    assert main([*words, "--family=ant", "--family=bea"]) == 2
    assert f"there is no family 'bea' in {root}; it has ant, bee\n" in capsys.readouterr().err

    add_manifests(root, "weekly", "good")
    assert main(words) == 1
    printed = capsys.readouterr()
    assert 'lane is "weekly"' in printed.err
    assert not printed.out
