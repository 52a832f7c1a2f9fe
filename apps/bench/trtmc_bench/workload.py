"""What every kind of benchmark provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

Timer = Callable[[], float]
"""Does the work once, and gives its milliseconds."""

COMPILE_MODES = {
    "transformers-eager": None,
    "transformers-compiled": "reduce-overhead",  # CUDA graphs
    "transformers-autotuned": "max-autotune",  # CUDA graphs, and kernels tuned on this machine
}


@dataclass(frozen=True)
class Shape:
    batch: int
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Check:
    passed: bool
    detail: str


class Workload(Protocol):
    description: str
    moved_bytes: float
    operations: float
    """The least that one timed unit must read, and compute."""

    def ours(self) -> float: ...

    def peer(self, name: str) -> Timer: ...

    def check(self) -> Check:
        """Compares the output of the last timed run with the reference's."""


def compiled(function: Callable[..., Any], peer: str) -> Any:
    mode = COMPILE_MODES[peer]
    return torch.compile(function, mode=mode, fullgraph=True, dynamic=False) if mode else function
