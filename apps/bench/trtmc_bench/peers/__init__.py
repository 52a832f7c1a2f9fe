"""Engines other than the reference libraries."""

import shutil
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import trtmc
from trtmc_cli.verify.reference import Reference

_MODULES = {
    "sentence-transformers": "sentence_transformers",
    "timm": "timm",
    "chronos-forecasting": "chronos",
    "faster-whisper": "faster_whisper",
}


def check_installed(peers: Iterable[str]) -> None:
    """Before anything is built."""
    if find_spec("torch") is None:
        raise trtmc.Error("the peers need the extra `verify`; run `pip install 'trtmc[verify]'`")
    for name in peers:
        if name in _MODULES and find_spec(_MODULES[name]) is None:
            raise trtmc.Error(f"the peer {name} is not installed; run `pip install {name}`")
        if name == "llama.cpp" and shutil.which("llama-bench") is None:
            raise trtmc.Error(
                "the peer llama.cpp needs llama-bench, which is not on PATH; install it, "
                "as with `conda install -c conda-forge llama.cpp`"
            )


def fingerprint(reference: Reference) -> list[object]:
    """What a conversion of the checkpoint depends on."""
    files = [(path.name, path.stat()) for path in sorted(Path(reference.model).glob("*"))]
    return [repr(reference), [(name, it.st_size, it.st_ctime_ns) for name, it in files]]
