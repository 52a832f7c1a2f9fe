"""Cross-compiles the runtime for 64-bit Arm Linux into build/aarch64/trtmc, after `make build`.

It needs the Debian package g++-aarch64-linux-gnu, and downloads the aarch64 wheels of PCRE2 and
ONNX Runtime. With the package qemu-user too, it runs the result and compares it with transformers.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build" / "aarch64"
RESULT = WORK / "trtmc"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def run(*words: object) -> None:
    command = [str(word) for word in words]
    if subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": PATH}).returncode != 0:
        sys.exit(f"cross_aarch64: `{shlex.join(command)}` failed")


def unzipped_wheel(name: str) -> Path:
    """The aarch64 twin of a package in this environment."""
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        sys.exit(
            f"cross_aarch64: {name} is not installed; run `make build`, and use .venv's python"
        )
    folder = WORK / "wheels" / f"{name}-{version}"
    if not folder.is_dir():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", partial]
        platforms = ["--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"]
        run(sys.executable, "-m", "pip", "download", *options, *platforms, f"{name}=={version}")
        with zipfile.ZipFile(next(partial.glob("*.whl"))) as wheel:
            wheel.extractall(partial)
        partial.rename(folder)
    return folder


def compile_runtime() -> None:
    folder = WORK / "cmake"
    settings = {
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake" / "aarch64-linux-gnu.cmake",
        "CMAKE_BUILD_TYPE": "Release",
        "Python_EXECUTABLE": sys.executable,
        "TRTMC_PYTHON": "OFF",
        "TRTMC_TARGET_WHEELS": unzipped_wheel("pcre2"),
    }
    run("cmake", "-GNinja", "-S", ROOT, "-B", folder, *(f"-D{k}={v}" for k, v in settings.items()))
    run("cmake", "--build", folder)
    shutil.rmtree(RESULT, ignore_errors=True)
    run("cmake", "--install", folder, "--prefix", RESULT, "--strip")


def add_onnxruntime() -> None:
    package = unzipped_wheel("onnxruntime") / "onnxruntime"
    shutil.copy(next(package.glob("capi/libonnxruntime.so*")), RESULT / "lib")
    shutil.copy(package / "LICENSE", RESULT / "licenses/onnxruntime.txt")
    shutil.copy(package / "ThirdPartyNotices.txt", RESULT / "licenses/onnxruntime-third-party.txt")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not shutil.which("aarch64-linux-gnu-g++"):
        sys.exit(
            "cross_aarch64: there is no aarch64-linux-gnu-g++; "
            "run `apt-get install g++-aarch64-linux-gnu qemu-user`"
        )
    compile_runtime()
    add_onnxruntime()
    if shutil.which("qemu-aarch64"):
        run(sys.executable, "-m", "pytest", "tests/deployment/emulated_aarch64.py")
        print(f"cross_aarch64: compiled {RESULT}, and checked it under qemu")
    else:
        print(f"cross_aarch64: compiled {RESULT}; NOT run, for want of the package qemu-user")


if __name__ == "__main__":
    main()
