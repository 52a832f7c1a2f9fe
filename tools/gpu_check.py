"""Builds trtmc with no network, and runs the GPU tests and the families' benchmarks.

The Python that runs this must already have trtmc's dependencies, PyTorch with CUDA, Triton,
sentence-transformers, pytest and pytest-xdist, or WHEELS must hold what it lacks. It is left as it
is: everything is installed into a new environment that sees its packages.
"""

import argparse
import json
import os
import shlex
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STEPS = ("tests", "benchmarks")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="a folder of wheels, all of which are installed")
    parser.add_argument("results", type=Path, help="a folder for tests.xml and benchmarks.jsonl")
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=STEPS)
    parser.add_argument("--peer", action="append", help="default: transformers-compiled")
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "gpu_check")
    options = parser.parse_args()
    work, results = options.work.resolve(), options.results.resolve()
    results.mkdir(parents=True, exist_ok=True)
    os.environ |= {"HF_HUB_OFFLINE": "1", "TRTMC_CACHE": str(work / "cache")}

    programs = install(options.wheels, work)
    passed = subprocess.run([programs / "python", "-c", _REQUIRE_GPU]).returncode == 0
    if passed and "tests" in options.steps:
        workers = min(len(os.sched_getaffinity(0)), 12)
        tests = ["-m", "gpu", "-q", "--tb=short", f"-n{workers}", f"--junitxml={results}/tests.xml"]
        tests += ["-o", "junit_logging=system-out", "-p", "no:benchmark", "--durations=5"]
        settings = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run([programs / "python", "-m", "pytest", *tests], cwd=ROOT, env=settings)
        passed = done.returncode == 0
    if "benchmarks" in options.steps:
        peers = options.peer or ["transformers-compiled"]
        passed &= benchmark(programs, work, results / "benchmarks.jsonl", peers)
    return 0 if passed else 1


# Without a GPU every test would be skipped, which must not look like a pass.
_REQUIRE_GPU = """
from trtmc import _runtime
status = _runtime.probe_backend("cuda")
print(status.detail)
raise SystemExit(not status.usable)
"""


def install(wheels: Path, work: Path) -> Path:
    """Gives the new environment's folder of programs."""
    home = work / "venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    pip = [str(home / "bin" / "python"), "-m", "pip", "install", "-q", "--no-index", "--no-deps"]
    if found := sorted(wheels.glob("*.whl")):
        subprocess.run([*pip, *found], check=True)
    build = ["--no-build-isolation", f"-Cbuild-dir={work / 'cmake'}"]
    subprocess.run([*pip, *build, ROOT], check=True)
    return home / "bin"


def benchmark(programs: Path, work: Path, output: Path, peers: list[str]) -> bool:
    passed = True
    for path in sorted(ROOT.glob("families/*/tests/benchmarks/*.json")):
        case, folder = json.loads(path.read_text()), work / path.stem
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(case["config"]))
        for options in case["runs"]:
            command = [str(programs / "trtmc-bench"), "run", str(folder), *shlex.split(options)]
            command += ["--backend=cuda", "--precision=bf16", "--random-weights=0", "--json"]
            command += [f"--peer={peer}" for peer in peers]
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
            passed &= done.returncode == 0
            print(done.stdout, end="", flush=True)
            with output.open("a") as file:
                file.write(done.stdout)
    return passed


if __name__ == "__main__":
    sys.exit(main())
