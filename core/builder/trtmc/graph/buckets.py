"""Relative position buckets (Raffel et al., 2020), expanded into attention's `relative_bias`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from trtmc.errors import Error
from trtmc.weight import Array, Weight

if TYPE_CHECKING:
    from trtmc.checkpoint import Weights

_FARTHEST = 1 << 16


def bucket_bias(
    weights: Weights, heads: int, buckets: int, max_distance: int, *, causal: bool = False
) -> Weight:
    """From a `[buckets, heads]` table. Distances beyond `max_distance` share the last bucket."""
    table = weights.tensor("weight", (buckets, heads))
    each_way = buckets if causal else buckets // 2
    if not 0 < each_way // 2 < max_distance <= _FARTHEST:
        raise Error(
            f"{buckets} relative attention buckets do not suit a largest distance of "
            f"{max_distance}; check both in config.json"
        )
    offsets = np.arange(-max_distance, max_distance + 1)  # the key's row less the query's
    if causal:
        columns = _bucket(np.maximum(-offsets, 0), each_way, max_distance)
    else:
        columns = _bucket(np.abs(offsets), each_way, max_distance) + each_way * (offsets > 0)
    return Weight(
        f"{table.name}.by_distance",
        (heads, len(offsets)),
        lambda start, stop: table.read()[columns].T[start:stop],
    )


def _bucket(distances: Array, buckets: int, max_distance: int) -> Array:
    """Half of the buckets hold one distance each, and the rest grow geometrically."""
    exact, single = buckets // 2, np.float32
    # Some distances fall on an edge, so each step rounds to float32 as it did in training.
    ratios = np.maximum(distances, exact).astype(single) / single(exact)
    shares = np.log(ratios.astype(np.float64)).astype(single) / single(
        math.log(max_distance / exact)
    )
    far = exact + (shares * single(buckets - exact)).astype(np.int64)
    return np.where(distances < exact, distances, np.minimum(far, buckets - 1))
