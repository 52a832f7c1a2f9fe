"""Fixtures shared by the core's tests and the families'."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
# Threads of PyTorch and NumPy wait busily, so each of xdist's workers gets only its share of cores.
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    share = max(len(os.sched_getaffinity(0)) // int(workers), 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(share))

ROOT = Path(__file__).parent

pytest_plugins = ["support.manifests", "support.recording"]


def pytest_addoption(parser):
    parser.addoption(
        "--simulate-gpu", action="store_true", help="run GPU tests in Triton's interpreter"
    )


def pytest_configure(config):
    if config.getoption("--simulate-gpu"):
        from support import simulator

        simulator.install()


def pytest_collection_modifyitems(config, items):
    from support import tensorrt
    from trtmc import _runtime

    status = _runtime.probe_backend("cuda")
    why_unusable = cache(tensorrt.why_unusable)
    for item in items:
        if mark := item.get_closest_marker("tensorrt"):
            backend = mark.kwargs["backend"]
            if reason := why_unusable(backend):
                item.add_marker(pytest.mark.skip(reason=f"needs {backend} on a GPU: {reason}"))
        if not item.get_closest_marker("gpu"):
            continue
        if not status.usable:
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {status.detail}"))
        elif config.getoption("--simulate-gpu") and ("bf16" in item.name or "large" in item.name):
            item.add_marker(pytest.mark.skip(reason="beyond the interpreter"))


@pytest.fixture(scope="session")
def sanitized():
    """Builds tests/native/<name>.cpp under ASan and UBSan, and gives the executable's path."""
    folder = ROOT / "build" / "sanitize"
    folder.mkdir(parents=True, exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def cmake(*arguments):
        subprocess.run(["cmake", *map(str, arguments)], check=True, env=os.environ | {"PATH": path})

    def build(name):
        with FileLock(folder / "lock"):
            options = ["-GNinja", "-DTRTMC_SANITIZE=ON", f"-DPython_EXECUTABLE={sys.executable}"]
            cmake("-S", ROOT, "-B", folder, *options)
            cmake("--build", folder, "--target", name)
        return folder / "bin" / name

    return build
