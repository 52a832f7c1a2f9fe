"""x [1, K] times weight [N, K] transposed, between two pieces of generated code.

With PAIRED the weight is [2N, K], as in matmul.py. Each weight is read once, and memory bounds it.
"""

import triton
import triton.language as tl

from trtmc.backends.cuda.kernels.launch import await_inputs


@triton.jit
def _stream(
    pointers: tl.tensor, column: tl.tensor, K: tl.constexpr, BLOCK_K: tl.constexpr
) -> tl.tensor:
    # Weights are read once a step: they should not push the cache and activations out of L2.
    if K % BLOCK_K == 0:
        return tl.load(pointers + column, eviction_policy="evict_first")
    else:
        return tl.load(pointers + column, column < K, other=0, eviction_policy="evict_first")


@triton.jit
def matvec(
    weight: tl.tensor,
    sources: tl.tuple,
    operands: tl.tuple,
    PROLOGUE: tl.constexpr,
    EPILOGUE: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    PAIRED: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One row, which PROLOGUE loads or computes. The first weights load before the wait."""
    n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    column = tl.arange(0, BLOCK_K)[None, :]
    row = tl.zeros((1, 1), tl.int32)
    first = weight + tl.minimum(n, N - 1).to(tl.int64)[:, None] * (2 * K if PAIRED else K)
    second = first + K
    a = _stream(first, column, K, BLOCK_K)
    b = _stream(second, column, K, BLOCK_K) if PAIRED else a
    await_inputs(PDL)

    x = tl.where(column < K, PROLOGUE(0, 0, row, column, 1, sources), 0.0)
    a = a.to(tl.float32) * x
    b = b.to(tl.float32) * x
    for start in tl.static_range(BLOCK_K, K, BLOCK_K):
        x = PROLOGUE(0, 0, row, start + column, 1, sources)
        a += _stream(first, start + column, K, BLOCK_K).to(tl.float32) * x
        if PAIRED:
            b += _stream(second, start + column, K, BLOCK_K).to(tl.float32) * x
    EPILOGUE(tl.sum(a, 1)[None, :], tl.sum(b, 1)[None, :], row, n[None, :], 1, operands)
