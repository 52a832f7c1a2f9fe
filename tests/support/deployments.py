"""Looks at deployed folders and compiled files as their user would."""

import os
import re
import subprocess
from pathlib import Path

from support.cli import Program

_SYSTEM = ("/lib", "/usr/lib", "/etc/", "/proc/", "/sys/", "/dev/", "/usr/share/zoneinfo")


def deployed(folder):
    return Program(("env", "-i", folder / "bin" / "trtmc"))


def snapshot(folder):
    """Everything below a folder, hidden entries included, with each file's bytes."""
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def readelf(option, path):
    return subprocess.check_output(["readelf", "--wide", option, path], text=True)


def opened_paths(executable, *words, scratch):
    """Every path that a program opens or tries to, when it runs with no environment."""
    shim = scratch / "open_log.so"
    source = Path(__file__).with_name("open_log.cpp")
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    result = Program(("env", "-i", f"LD_AUDIT={shim}", f"LD_PRELOAD={shim}", executable))(*words)
    assert result.returncode == 0, result.stderr
    return set(re.findall(r"^opens (.*/.*)", result.stderr.decode(), re.MULTILINE)) - {str(shim)}


def foreign(paths, folder):
    """Those that are neither in the folder nor the operating system's, and any of Python's."""
    outside = {path for path in paths if not Path(path).is_relative_to(folder)}
    return {p for p in outside if not p.startswith(_SYSTEM) or re.search("python|-packages", p)}
