"""x [rows, K] times weight [N, K] transposed, for two to four rows and a K that is a power of two.

As in the general kernel for one row, a program loads all of its weights before it waits for its
input, and computes the norm before the product itself. Reading each weight once bounds it.
"""

import triton
import triton.language as tl

from trtmc.backends.cuda.kernels.launch import await_inputs


@triton.jit
def few_rows(
    weight: tl.tensor,
    sources: tl.tuple,
    operands: tl.tuple,
    rows: tl.tensor,
    PROLOGUE: tl.constexpr,
    EPILOGUE: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    PAIRED: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    TOGETHER: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """With TOGETHER the rows share each reduction, which takes more registers."""
    STORED: tl.constexpr = 2 * BLOCK_N if PAIRED else BLOCK_N
    stored = tl.program_id(0) * STORED + tl.arange(0, STORED)
    column = tl.arange(0, K)[None, :]
    w = tl.load(weight + stored.to(tl.int64)[:, None] * K + column, eviction_policy="evict_first")
    await_inputs(PDL)

    m = tl.arange(0, BLOCK_M)[:, None]
    if not TOGETHER:
        sums = tl.zeros((BLOCK_M, STORED), tl.float32)
        for row in tl.static_range(BLOCK_M):
            x = PROLOGUE(0, 0, tl.full((1, 1), row, tl.int32), column, rows, sources)
            sums = tl.where(m == row, tl.sum(w.to(tl.float32) * x, 1)[None, :], sums)
    else:
        x = PROLOGUE(0, 0, m, column, rows, sources)
        sums = tl.sum(x[:, None, :] * w.to(tl.float32)[None, :, :], 2)
    n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    if PAIRED:
        a, b = tl.split(tl.reshape(sums, (BLOCK_M, BLOCK_N, 2)))
        EPILOGUE(a, b, m, n, rows, operands)
    else:
        EPILOGUE(sums, sums, m, n, rows, operands)
