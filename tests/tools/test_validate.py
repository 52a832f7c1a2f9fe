import pytest

from model_ci import main
from support import toy
from support.workflow import write

MANIFEST = {"checkpoint": "acme/toy", "task": "embedding", "lane": "premerge", "inputs": ["Hi"]}
CASE, FP32 = "tests/manifests/case.json", "tests/thresholds/fp32.json"


@pytest.fixture
def family(tmp_path):
    folder = toy.write_family(tmp_path)
    write(folder / "runtime/CMakeLists.txt", "trtmc_family(trtmc_text)\n")
    write(folder / "runtime/plugin.cpp", "TRTMC_FAMILY(create)\n")
    write(folder / "requirements.txt", "numpy>=2  # arrays\n")
    write(folder / "tests/test_e2e.py", "CASES = families.manifests(__file__)\n")
    write(folder / CASE, MANIFEST | {"max_new_tokens": 8})
    write(folder / FP32, {"max_abs_error": 1e-4})
    write(folder / "tests/thresholds/bf16.json", {"min_cosine": 0.999})
    return folder


@pytest.fixture
def validate(tmp_path, capsys):
    def validate():
        status = main(["validate", "--families", str(tmp_path)])
        problems = capsys.readouterr().err.splitlines()
        assert status == (1 if problems else 0)
        return problems

    return validate


def test_the_repositorys_families_are_valid():
    assert main(["validate"]) == 0


def test_a_complete_family_is_valid_beside_a_deleted_ones_bytecode(family, validate):
    write(family.parent / "gone/__pycache__/model.cpython-311.pyc", "")
    assert validate() == []


def test_what_cmake_leaves_in_and_beside_a_family_is_passed_over(family, validate):
    for name in ("libtrtmc_model_toy.so", "build/CMakeCache.txt", "../build/CMakeCache.txt"):
        write(family / name, "")
    assert validate() == []


@pytest.mark.parametrize("task", ["fill-mask", "image-features", "transcription", "forecasting"])
def test_a_manifest_may_have_any_task_with_objects_and_options(family, validate, task):
    write(family / CASE, MANIFEST | {"task": task, "inputs": [{"a": 1}], "options": {"top_k": 2}})
    assert validate() == []


def test_a_manifest_that_no_test_runs_is_reported(family, validate):
    write(family / "tests/test_e2e.py", "")
    (problem,) = validate()
    assert problem.startswith("toy/tests/manifests: no test runs these")


@pytest.mark.parametrize(("name", "message"), [("toy", "its parent"), ("none", "not a folder")])
def test_what_is_not_a_folder_of_families_is_refused(family, capsys, name, message):
    assert main(["validate", "--families", str(family.parent / name)]) == 2
    assert message in capsys.readouterr().err


def test_a_folder_without_families_is_not_valid(validate):
    assert "holds no family" in validate()[0]


def test_every_missing_file_is_reported_at_once(family, validate):
    names = ["support.py", "model.py", "runtime/plugin.cpp", "tests/test_e2e.py", FP32]
    for name in names:
        (family / name).unlink()
    (family / CASE).unlink()
    assert validate() == [f"toy/{name}: is missing" for name in names]


def test_a_familys_name_must_suit_a_library(family, validate):
    family.rename(family.with_name("My-Toy"))
    assert validate() == ["My-Toy: a family's name has only a-z, 0-9 and _"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("weights.bin", "", "is unexpected"),
        ("support.py", "def tasks(files): ...", "has no docstring"),
        ("support.py", '"A."\ndef tasks(): ...', "has no function tasks(files)"),
        ("support.py", '"A."\ndef tasks(files):\n import numpy', "imports numpy"),
        ("support.py", '"A."\nfrom .model import x\ndef tasks(files): ...', "imports .model"),
        ("model.py", "class Builder: ...", "has no function build(request, writer)"),
        ("model.py", "def build(", "cannot be read"),
        ("requirements.txt", "-e .", "has the line '-e .'"),
        ("runtime/CMakeLists.txt", "add_library(x)", "does not call trtmc_family()"),
        ("runtime/plugin.cpp", "// TRTMC_FAMILY(x)", "does not use TRTMC_FAMILY()"),
        ("tests/manifests/case.yaml", "", "only .json files"),
        (CASE, "{", "cannot be read"),
        (CASE, [], "expected a JSON object"),
        (CASE, MANIFEST | {"prompt": "Hi"}, "prompt is unknown"),
        (CASE, {k: v for k, v in MANIFEST.items() if k != "lane"}, "lane is missing"),
        (CASE, MANIFEST | {"checkpoint": "/data/toy"}, "expected a Hub id"),
        (CASE, MANIFEST | {"task": "embeding"}, "expected one of text-generation"),
        (CASE, MANIFEST | {"lane": "never"}, "expected premerge or nightly"),
        (CASE, MANIFEST | {"inputs": []}, "one or more strings"),
        (CASE, MANIFEST | {"inputs": "Hi"}, "one or more strings"),
        (CASE, MANIFEST | {"inputs": [["Hi"]]}, "strings or objects"),
        (CASE, MANIFEST | {"options": ["top_k"]}, "expected an object"),
        (CASE, MANIFEST | {"max_new_tokens": True}, "a positive integer"),
        (FP32, {}, "expected a JSON object"),
        (FP32, {"token_agreement": 0.8}, "token_agreement is unknown"),
        (FP32, {"max_abs_error": 0.5}, "expected 0 to 0.01"),
        (FP32, {"max_abs_error": float("nan")}, "expected 0 to 0.01"),
        (FP32, {"min_cosine": 0.99}, "expected 0.9999 to 1"),
        (FP32, {"min_cosine": "1"}, "expected 0.9999 to 1"),
        (FP32, '{"min_cosine": 0, "min_cosine": 1}', "a key appears twice"),
        ("tests/thresholds/fp16.json", {"min_cosine": 0.8}, "expected 0.995 to 1"),
        ("tests/thresholds/half.json", {"min_cosine": 1}, "not named after a precision"),
    ],
)
def test_a_fault_is_reported_with_its_file(family, validate, name, content, message):
    write(family / name, content)
    (problem,) = validate()
    assert problem.startswith(f"toy/{name}: ")
    assert message in problem
