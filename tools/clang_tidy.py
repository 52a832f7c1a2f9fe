"""Runs clang-tidy over the given C++ files in parallel, after `make build`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build" / "editable"


def main(files: list[str]) -> int:
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    built = {command["file"] for command in commands}
    # Test drivers are not part of the package, so they get every include folder that it uses.
    words = " ".join(c["command"] for c in commands).replace("-isystem ", "-isystem").split()
    includes = [word for word in dict.fromkeys(words) if word.startswith(("-I", "-isystem"))]

    # The one file that includes TensorRT's headers is built only where they are installed.
    skipped = [f for f in files if "/nvinfer/" in f and str(Path(f).resolve()) not in built]
    for file in skipped:
        print(f"clang-tidy: skipping {file}, for want of TensorRT's headers")
    files = [file for file in files if file not in skipped]

    def check(file: str) -> bool:
        known = str(Path(file).resolve()) in built
        flags = ["-p", str(BUILD)] if known else ["--", "-std=c++20", *includes]
        done = subprocess.run(
            ["clang-tidy", "--quiet", file, *flags], capture_output=True, text=True
        )
        if done.returncode:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(check, files))
    print(f"clang-tidy: {passed} of {len(files)} files are clean")
    return 0 if passed == len(files) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
