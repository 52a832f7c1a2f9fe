"""The commands of examples/byok, as written, on the real checkpoint."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trtmc
from support import manual
from support.own_kernels import EXAMPLE
from trtmc import _runtime

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LIBRARY, CUDA_LIBRARY, TRITON = (it.code for it in manual.blocks(EXAMPLE / "README.md"))

pytestmark = [
    pytest.mark.hub,
    pytest.mark.nightly,
    pytest.mark.manifest(checkpoint=MODEL, lane="nightly"),
]


def run(commands, folder, runs=True):
    """Without `runs`, all that needs no GPU."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    lines = [line for line in commands.splitlines() if runs or not line.startswith("trtmc run")]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "\n".join(lines)],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_replaced_rms_norm_gives_the_same_tokens(tmp_path):
    output = run(LIBRARY, tmp_path)
    assert "kernel rms_norm at model.norm error" in output and "It matches the reference" in output
    assert len(trtmc.inspect(tmp_path / "own.bundle")["kernels"]) == 61

    own = trtmc.load(tmp_path / "own.bundle", kernel_libraries=tmp_path / "librms_norm.so")
    plain = trtmc.load(trtmc.build(MODEL, tmp_path / "plain.bundle"))
    prompts = ["Why is the sky blue?", "Write a haiku about rain."]
    ours, expected = (it.generate_batch(prompts, max_new_tokens=24) for it in (own, plain))
    assert [it.token_ids for it in ours] == [it.token_ids for it in expected]
    assert expected[0].text in output


@pytest.mark.parametrize("commands", [CUDA_LIBRARY, TRITON], ids=["library", "triton"])
def test_the_gpu_kernels_compile_and_answer_where_there_is_such_a_gpu(tmp_path, commands):
    if "nvcc" in commands and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    has_gpu = _runtime.probe_backend("cuda").sm == 90
    output = run(commands, tmp_path, runs=has_gpu)
    (bundle,) = tmp_path.glob("*.bundle")
    assert len(trtmc.inspect(bundle)["kernels"]) == 61
    assert ("blue" if has_gpu else "on cuda (SM 90)") in output
