"""Runs the result of tools/cross_aarch64.py under qemu. Only that tool has pytest collect this."""

import os
import shutil
from pathlib import Path

import pytest

from support.cli import Program
from support.deployments import readelf

RESULT = Path(__file__).resolve().parents[2] / "build" / "aarch64" / "trtmc"

# A Cortex-A72, as /proc/cpuinfo describes one.
CORE = """\
processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


@pytest.fixture
def emulated(tmp_path):
    """Older qemu shows the host's /proc/cpuinfo, on which ONNX Runtime for Arm crashes."""
    (tmp_path / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc" / "cpuinfo").write_text("".join(map(CORE.format, range(os.cpu_count()))))
    qemu = (shutil.which("qemu-aarch64"), "-cpu", "cortex-a72", "-L", tmp_path)
    return Program(("env", "-i", *qemu, RESULT / "bin" / "trtmc"))


def test_every_file_is_for_aarch64_and_every_family_is_there(pytestconfig):
    for path in (RESULT / "bin" / "trtmc", *RESULT.rglob("*.so*")):
        assert "AArch64" in readelf("--file-header", path), path
    names = {path.parent.name for path in pytestconfig.rootpath.glob("families/*/support.py")}
    libraries = RESULT.glob("lib/libtrtmc_model_*.so")
    assert {path.stem.removeprefix("libtrtmc_model_") for path in libraries} == names
    assert not [*RESULT.rglob("*.py"), *RESULT.glob("_runtime*")]


def test_a_decoder_answers_as_transformers_does(emulated, chat):
    chat.check(emulated, chat.bundle)


def test_an_encoder_gives_the_hidden_states_of_transformers(emulated, encoder):
    bundle, check = encoder
    check(emulated, bundle)
