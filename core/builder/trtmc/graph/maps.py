"""Layers over feature maps, `[sequences, channels, *sides]`, with one side or two."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trtmc.errors import Error
from trtmc.graph.graph import Tensor
from trtmc.weight import Array, Weight

if TYPE_CHECKING:
    from trtmc.checkpoint import Weights


def channels(x: Tensor) -> int:
    return int(x.shape[1])


def sides(x: Tensor) -> tuple[int, ...]:
    return tuple(int(side) for side in x.shape[2:])


def convolution(
    x: Tensor,
    weights: Weights,
    features: int,
    kernel: int,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = False,
    batch_norm: Weights | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """With `batch_norm`, the norm that follows is folded into the weights."""
    rank = len(sides(x))
    filters = weights.tensor("weight", (features, channels(x) // groups, *[kernel] * rank))
    offset = weights.tensor("bias", (features,)) if bias else None
    if batch_norm is not None:
        filters, offset = _fold(filters, offset, batch_norm, epsilon)
    return x.graph.emit(
        "Conv",
        [x, *(x.graph.constant(weight, x.dtype) for weight in (filters, offset) if weight)],
        (x.rows, features, *_slide(x, dilation * (kernel - 1) + 1, stride, padding)),
        name=weights.name,
        dilations=[dilation] * rank,
        group=groups,
        **_window(rank, kernel, stride, padding),
    )


def max_pool(x: Tensor, kernel: int, stride: int, padding: int = 0) -> Tensor:
    shape = (*x.shape[:2], *_slide(x, kernel, stride, padding))
    return x.graph.emit("MaxPool", [x], shape, **_window(len(sides(x)), kernel, stride, padding))


def average_pool(
    x: Tensor, kernel: int, stride: int, padding: int = 0, *, round_up: bool = False
) -> Tensor:
    """Padding is left out of the average. `round_up` keeps a last window that is cut short."""
    window = _window(len(sides(x)), kernel, stride, padding)
    lengths = _slide(x, kernel - (stride - 1) * round_up, stride, padding)
    window["pads"][len(lengths) :] = [
        max((length - 1) * stride + kernel - side - padding, 0)
        for length, side in zip(lengths, sides(x), strict=True)
    ]
    return x.graph.emit("AveragePool", [x], (*x.shape[:2], *lengths), **window)


def global_average(x: Tensor) -> Tensor:
    """`[sequences, channels]`."""
    pooled = x.graph.emit("GlobalAveragePool", [x], (*x.shape[:2], *[1] * len(sides(x))))
    return pooled.reshape(channels(x))


def channels_last(x: Tensor) -> Tensor:
    """`[sequences, positions, channels]`, for an output."""
    shape = (x.rows, math.prod(sides(x)), channels(x))
    return x.graph.emit("trtmc.FromMap", [x], shape, leading=0)


def _window(rank: int, kernel: int, stride: int, padding: int) -> dict[str, Any]:
    return {
        "kernel_shape": [kernel] * rank,
        "strides": [stride] * rank,
        "pads": [padding] * 2 * rank,
    }


def _slide(x: Tensor, reach: int, stride: int, padding: int) -> tuple[int, ...]:
    lengths = tuple((side + 2 * padding - reach) // stride + 1 for side in sides(x))
    if min(lengths) < 1:
        raise Error(
            f"a window of {reach} does not fit {x.name}, of size {list(sides(x))}; "
            "check the input size in the config files"
        )
    return lengths


def _fold(
    filters: Weight, offset: Weight | None, norm: Weights, epsilon: float
) -> tuple[Weight, Weight]:
    names = ("weight", "bias", "running_mean", "running_var")
    gain, shift, mean, variance = (norm.tensor(name, filters.shape[:1]) for name in names)

    def scale(start: int, stop: int) -> Array:
        spread = np.sqrt(variance.rows(start, stop).astype(np.float64) + epsilon)
        result: Array = gain.rows(start, stop).astype(np.float64) / spread
        return result

    def scaled(start: int, stop: int) -> Array:
        result: Array = (filters.rows(start, stop).astype(np.float64).T * scale(start, stop)).T
        return result

    def shifted(start: int, stop: int) -> Array:
        centred = -mean.rows(start, stop).astype(np.float64)
        if offset:
            centred += offset.rows(start, stop).astype(np.float64)
        result: Array = centred * scale(start, stop) + shift.rows(start, stop).astype(np.float64)
        return result

    return replace(filters, rows=scaled), replace(shift, rows=shifted)
