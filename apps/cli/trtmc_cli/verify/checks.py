"""The figures of a comparison, and their limits."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ranking = Sequence[tuple[Hashable, float]]
"""Candidates and their scores, best first."""


@dataclass(frozen=True)
class Tolerance:
    relative_error: float
    """The largest difference, as a share of the reference's largest value."""
    cosine: float
    near_tie: float
    """How far below the best logit a chosen token's may be, in the logits' standard deviations."""


TOLERANCES = {
    "fp32": Tolerance(1e-4, 0.99999, 1e-3),
    "fp16": Tolerance(0.02, 0.999, 0.05),
    "bf16": Tolerance(0.1, 0.99, 0.25),
}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    value: float
    limit: float
    detail: str = ""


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


def close_array(name: str, ours: ArrayLike, theirs: ArrayLike, limit: Tolerance) -> Iterable[Check]:
    """As one row, since the direction of a few logits or scores says little."""
    first, second = (np.asarray(it, np.float32).reshape(1, -1) for it in (ours, theirs))
    return close_values(name, [distance(first, second)], limit)


def outcome(
    ours: Sequence[int], theirs: Sequence[int], scores: NDArray[np.float32], noise: float
) -> str:
    """Answers may part where the reference's `scores` for the two tokens are within `noise`."""
    for row, our_token, their_token in zip(scores, ours, theirs, strict=False):
        if our_token != their_token:
            is_tie = our_token < len(row) and row[their_token] - row[our_token] <= noise
            return "near-tie" if is_tie else "different"
    return "same" if len(ours) == len(theirs) else "different"


def ranking_outcome(ours: Ranking, theirs: Ranking, noise: float) -> str:
    """Scores may be off by `noise`, so close candidates may swap. `theirs` may be the longer."""
    scores = dict(reversed(theirs))
    if not ours or len(ours) > len(theirs):
        return "different" if ours or theirs else "same"
    for (key, score), (_, expected) in zip(ours, theirs, strict=False):
        if not (abs(score - expected) <= noise and abs(score - scores.get(key, math.inf)) <= noise):
            return "different"
    return "same" if all(a[0] == b[0] for a, b in zip(ours, theirs, strict=False)) else "near-tie"


def same_answers(name: str, outcomes: Sequence[str]) -> Check:
    wrong = outcomes.count("different")
    detail = f"answers that differ, of {len(outcomes)}"
    if ties := outcomes.count("near-tie"):
        detail += f", besides {ties} at a near-tie"
    return Check(name, wrong == 0, wrong, 0, detail)
