"""Turn a Hugging Face checkpoint into one bundle file, and run it natively."""

import importlib
from typing import TYPE_CHECKING

from trtmc.errors import Error, UsageError

__all__ = [
    "EncodedText",
    "Error",
    "GenerationOptions",
    "GenerationResult",
    "Model",
    "Stream",
    "TruncationWarning",
    "UsageError",
    "__version__",
    "build",
    "inspect",
    "load",
]

if TYPE_CHECKING:
    from trtmc.api.generation import GenerationOptions, GenerationResult, Stream
    from trtmc.api.loading import inspect, load
    from trtmc.api.model import EncodedText, Model, TruncationWarning
    from trtmc.builder import build

    __version__: str
else:
    # Imported on first use, so that running a bundle never pays for the builder's libraries.
    _HOMES = {
        "EncodedText": "api.model",
        "GenerationOptions": "api.generation",
        "GenerationResult": "api.generation",
        "Model": "api.model",
        "Stream": "api.generation",
        "TruncationWarning": "api.model",
        "build": "builder",
        "inspect": "api.loading",
        "load": "api.loading",
    }

    def __getattr__(name):
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("trtmc")
        if name not in _HOMES:
            raise AttributeError(f"module 'trtmc' has no attribute {name!r}")
        return getattr(importlib.import_module(f"trtmc.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
