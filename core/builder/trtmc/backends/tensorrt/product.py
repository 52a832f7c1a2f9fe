"""TensorRT's two Python packages, which have nearly the same API."""

from __future__ import annotations

import importlib
import re
from dataclasses import dataclass
from typing import Any

from trtmc.errors import Error, UsageError

# Each backend's title, its package on PyPI, and the oldest version that we take.
_PACKAGES = {
    "tensorrt": ("TensorRT", "tensorrt", (10, 15)),  # the first to update a cache in place
    "tensorrt-rtx": ("TensorRT-RTX", "tensorrt-rtx-cu13", (1, 7)),
}


@dataclass(frozen=True)
class Product:
    name: str
    title: str
    version: str
    api: Any

    @staticmethod
    def load(backend: str) -> Product:
        title, package, oldest = _PACKAGES[backend]
        remedy = f"run `pip install '{package}>={oldest[0]}.{oldest[1]}'`"
        try:
            api = importlib.import_module(backend.replace("-", "_"))
            numbers = re.findall(r"\b\d+\b", api.__version__)[:4]
        except (ImportError, OSError, AttributeError) as error:
            raise Error(f"the {backend} backend builds with {title} ({error}); {remedy}") from error
        version = ".".join(numbers)
        if tuple(map(int, numbers)) < oldest:
            raise Error(f"{title} {version} is too old for the {backend} backend; {remedy}")
        return Product(backend, title, version, api)

    @property
    def builds_anywhere(self) -> bool:
        """TensorRT-RTX leaves the choice of kernels to the machine that loads the engine."""
        return self.name == "tensorrt-rtx"

    @property
    def times_kernels(self) -> bool:
        return not self.builds_anywhere

    def compute_capability(self, sm: int) -> Any:
        if not hasattr(self.api.ComputeCapability, f"SM{sm}"):
            raise UsageError(
                f"{self.title} {self.version} does not know SM {sm}; "
                "upgrade it, or use --backend cuda"
            )
        return getattr(self.api.ComputeCapability, f"SM{sm}")
