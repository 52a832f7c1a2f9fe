"""Fixtures shared by the core's tests and the families'."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

ROOT = Path(__file__).parent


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
