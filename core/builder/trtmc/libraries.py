"""Tells the native runtime where this environment keeps the libraries that backends open."""

import importlib.util
import os
from pathlib import Path


def locate_libraries() -> None:
    """Set TRTMC_ONNXRUNTIME to the onnxruntime wheel's library, unless it is set already."""
    if os.environ.get("TRTMC_ONNXRUNTIME"):
        return
    spec = importlib.util.find_spec("onnxruntime")
    for folder in (spec and spec.submodule_search_locations) or ():
        if libraries := sorted(Path(folder, "capi").glob("libonnxruntime.so*")):
            os.environ["TRTMC_ONNXRUNTIME"] = str(libraries[-1])
            return
