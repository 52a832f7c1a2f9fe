"""The figures of a comparison, and their limits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import trtmc
from trtmc_cli.verify.reference import Reference

_PROMPTS = (
    "Why is the sky blue?",
    "Žižkov, 東京 and 🙂 cost €12.50.",
    "def add(a, b):\n    return",
    # Longer than a page of the cache and a tile of attention.
    "The keeper climbed the stairs at dusk, trimmed the wick and wrote down the wind, the tide and "
    "the names of three passing ships. By midnight the fog had hidden the rocks, so she rang the "
    "bell every two minutes until a fishing boat answered from somewhere to the north. In the "
    "morning its crew brought her bread, coffee and a letter from her brother, which said",
)


@dataclass(frozen=True)
class Tolerance:
    relative_error: float
    """The largest difference, as a share of the reference's largest value."""
    cosine: float


TOLERANCES = {
    "fp32": Tolerance(1e-4, 0.99999),
    "fp16": Tolerance(0.02, 0.999),
    "bf16": Tolerance(0.1, 0.99),
}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    value: float
    limit: float
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    model: trtmc.Model
    reference: Reference
    tolerance: Tolerance
    prompts: Sequence[str] | None
    """The user's own."""
    max_sequence_length: int | None

    def texts(self) -> Sequence[str]:
        return self.prompts or _PROMPTS

    def fitting(self, tokens: Sequence[list[int]]) -> list[tuple[str, list[int]]]:
        """Each text with its tokens, less the built-in ones that are too long for the model."""
        pairs = list(zip(self.texts(), tokens, strict=True))
        limits = (self.max_sequence_length, self.reference.max_positions)
        limit = min(filter(None, limits), default=math.inf)
        if kept := [pair for pair in pairs if self.prompts or len(pair[1]) <= limit]:
            return kept
        raise trtmc.Error(f"no built-in prompt fits in {limit} tokens; give a shorter --prompt")


def same_tokens(name: str, pairs: Sequence[tuple[list[int], list[int]]]) -> Check:
    differing = sum(ours != theirs for ours, theirs in pairs)
    return Check(name, differing == 0, differing, 0, f"texts that differ, of {len(pairs)}")


@dataclass(frozen=True)
class Distance:
    """How far one [rows, width] array is from the reference's. NaN if they cannot be compared."""

    error: float
    relative_error: float
    cosine: float


def distance(
    ours: NDArray[np.float32], theirs: NDArray[np.float32], *, centre: bool = False
) -> Distance:
    """`centre` is for logits, whose common offset means nothing and would hide any difference."""
    if ours.shape != theirs.shape:
        return Distance(math.nan, math.nan, math.nan)
    error = float(np.abs(ours - theirs).max())
    cosines = []
    for rows in zip(ours, theirs, strict=True):
        first, second = (row.astype(np.float64) - (row.mean() if centre else 0) for row in rows)
        lengths = np.linalg.norm(first) * np.linalg.norm(second)
        cosines.append(first @ second / lengths if lengths else np.array_equal(first, second))
    return Distance(error, error / (float(np.abs(theirs).max()) or 1), float(np.min(cosines)))


def close_values(name: str, distances: Sequence[Distance], tolerance: Tolerance) -> Iterable[Check]:
    # Unlike Python's, NumPy's extremes keep a NaN, which then fails each limit.
    error = float(np.max([item.error for item in distances]))
    relative = float(np.max([item.relative_error for item in distances]))
    cosine = float(np.min([item.cosine for item in distances]))
    detail = "the shapes differ, or a value is NaN"
    if not math.isnan(error):
        detail = f"relative to the largest value; {error:.2g} in absolute terms"
    limit = tolerance.relative_error
    yield Check(f"{name} error", relative <= limit, relative, limit, detail)
    limit = tolerance.cosine
    yield Check(f"{name} cosine", cosine >= limit, cosine, limit, "the lowest of any row")
