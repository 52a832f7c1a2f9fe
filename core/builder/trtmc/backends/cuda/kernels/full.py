"""Flash attention of q [queries, HEADS, D] over k and v [keys, HEADS, D], and its preparation.

Attention reads the keys and values once for each block of queries, and is bound by the tensor
cores. `turn_heads` reads and writes each value once, and is bound by memory.
"""

import triton
import triton.language as tl

from trtmc.backends.cuda.kernels.heads import (
    LOG2_E,
    accumulate,
    hide,
    load_all_heads,
    load_heads,
    score,
    start_softmax,
    store_heads,
)
from trtmc.backends.cuda.kernels.launch import await_inputs


@triton.jit
def full(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    key_bias: tl.tensor,
    out: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    Q_STRIDE: tl.constexpr,
    K_STRIDE: tl.constexpr,
    V_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    D: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """The grid is (blocks of queries, heads, groups). `queries` and `keys` count a group's rows."""
    head, group = tl.program_id(1), tl.program_id(2)
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    row, first = group * queries + m, group * keys
    await_inputs(PDL)
    own = load_heads(q + row * Q_STRIDE + head * D, m < queries, D)
    top, total, mixed = start_softmax(BLOCK_M, D)
    k += first * K_STRIDE + head * D
    v += first * V_STRIDE + head * D
    whole = keys // BLOCK_N * BLOCK_N
    for start in range(0, whole, BLOCK_N):
        n = start + tl.arange(0, BLOCK_N)
        scores = score(own, load_all_heads(k + n * K_STRIDE, D), SCALE)
        if key_bias is not None:
            scores += tl.load(key_bias + first + n)[None, :] * LOG2_E
        values = load_all_heads(v + n * V_STRIDE, D)
        top, total, mixed = accumulate(scores, values, top, total, mixed)
    if whole < keys:
        n = whole + tl.arange(0, BLOCK_N)
        scores = score(own, load_heads(k + n * K_STRIDE, n < keys, D), SCALE)
        if key_bias is not None:
            scores += tl.load(key_bias + first + n, n < keys, other=0)[None, :] * LOG2_E
        values = load_heads(v + n * V_STRIDE, n < keys, D)
        top, total, mixed = accumulate(hide(scores, n[None, :] < keys), values, top, total, mixed)
    store_heads(out + row * OUT_STRIDE + head * D, mixed / total[:, None], m < queries, D)


@triton.jit
def turn_heads(
    x: tl.tensor,
    gain: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    X_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    RUN: tl.constexpr,
    PAIRS: tl.constexpr,
    LEADING: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """The grid is (blocks of rows, runs in a row). `cos` and `sin` may be None."""
    row = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    column, start = tl.arange(0, BLOCK_N)[None, :], tl.program_id(1) * RUN
    mask = (row < rows) & (column < RUN)
    gains = tl.load(gain + column, column < RUN, other=0)
    await_inputs(PDL)
    y = tl.load(x + row * X_STRIDE + start + column, mask, other=0).to(tl.float32)
    y *= tl.rsqrt(tl.sum(y * y, 1, keep_dims=True) * (1.0 / RUN) + EPSILON) * gains
    if cos is not None:
        pair = tl.arange(0, BLOCK_N // 2)[None, :]
        angle = (row - LEADING) * PAIRS + pair % PAIRS
        turns = (row >= LEADING) & (row < rows) & (pair < RUN // 2)
        c, s = tl.load(cos + angle, turns, other=1), tl.load(sin + angle, turns, other=0)
        even, odd = tl.split(tl.reshape(y, (BLOCK_M, BLOCK_N // 2, 2)))
        y = tl.reshape(tl.join(even * c - odd * s, odd * c + even * s), (BLOCK_M, BLOCK_N))
    tl.store(out + row * OUT_STRIDE + start + column, y, mask)
