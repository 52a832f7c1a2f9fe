"""Runs the result of tools/cross_aarch64.py under qemu. Only that tool has pytest collect this."""

import shutil
from pathlib import Path

from support.cli import Program
from support.deployments import readelf

RESULT = Path(__file__).resolve().parents[2] / "build" / "aarch64" / "trtmc"
QEMU = (shutil.which("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu")
emulated = Program(("env", "-i", *QEMU, RESULT / "bin" / "trtmc"))


def test_every_file_is_for_aarch64_and_every_family_is_there(pytestconfig):
    for path in (RESULT / "bin" / "trtmc", *RESULT.rglob("*.so*")):
        assert "AArch64" in readelf("--file-header", path), path
    names = {path.parent.name for path in pytestconfig.rootpath.glob("families/*/support.py")}
    libraries = RESULT.glob("lib/libtrtmc_model_*.so")
    assert {path.stem.removeprefix("libtrtmc_model_") for path in libraries} == names
    assert not [*RESULT.rglob("*.py"), *RESULT.glob("_runtime*")]


def test_a_decoder_answers_as_transformers_does(chat):
    chat.check(emulated, chat.bundle)


def test_an_encoder_gives_the_hidden_states_of_transformers(encoder):
    bundle, check = encoder
    check(emulated, bundle)
