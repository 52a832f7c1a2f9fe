"""Generated elementwise code and norms over [rows, WIDTH].

Each input is read once and each result written once; memory bandwidth bounds it. A tile holds whole
rows when the code has a norm. Generated functions see this module's names.
"""

import triton
import triton.language as tl

from trtmc.backends.cuda.kernels.convolution import depthwise  # noqa: F401
from trtmc.backends.cuda.kernels.dequantize import look_up  # noqa: F401
from trtmc.backends.cuda.kernels.launch import await_inputs


@triton.jit
def rowwise(
    operands: tl.tuple,
    rows: tl.tensor,
    BODY: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    column = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    await_inputs(PDL)
    BODY(0, 0, row[:, None], column[None, :], rows, operands)


@triton.jit
def row_sum(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(mask, x, 0.0), 1, keep_dims=True)


@triton.jit
def scale_by_rms(
    x: tl.tensor, mask: tl.tensor, WIDTH: tl.constexpr, EPSILON: tl.constexpr
) -> tl.tensor:
    return x * tl.rsqrt(row_sum(x * x, mask) * (1.0 / WIDTH) + EPSILON)


@triton.jit
def standardise(
    x: tl.tensor, mask: tl.tensor, WIDTH: tl.constexpr, EPSILON: tl.constexpr
) -> tl.tensor:
    return scale_by_rms(x - row_sum(x, mask) * (1.0 / WIDTH), mask, WIDTH, EPSILON)


@triton.jit
def unit_length(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return x / tl.maximum(tl.sqrt(row_sum(x * x, mask)), 1e-12)


@triton.jit
def softmax(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    powers = tl.exp(x - tl.max(tl.where(mask, x, float("-inf")), 1, keep_dims=True))
    return powers / row_sum(powers, mask)


@triton.jit
def fp8_scale(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """What makes each row's largest value FP8's largest."""
    largest = tl.max(tl.where(mask, tl.abs(x), 0.0), 1, keep_dims=True)
    return tl.maximum(largest, 1e-30) * (1.0 / 448)


@triton.jit
def rotate(
    x: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
    PAIRS: tl.constexpr,
    HEAD: tl.constexpr,
    INTERLEAVED: tl.constexpr,
) -> tl.tensor:
    """RoPE of the first 2 * PAIRS values of every head of the rows that start at `x`."""
    APART: tl.constexpr = 1 if INTERLEAVED else PAIRS
    within = column % HEAD
    low = within % (2 * APART) < APART
    pair = within // 2 if INTERLEAVED else within % PAIRS
    turned = mask if HEAD == 2 * PAIRS else mask & (within < 2 * PAIRS)
    own = tl.load(x + column, mask, other=0).to(tl.float32)
    partner = tl.load(x + (column + tl.where(low, APART, -APART)), turned, other=0).to(tl.float32)
    along = own * tl.load(cos + pair, turned, other=1).to(tl.float32)
    across = partner * tl.load(sin + pair, turned, other=0).to(tl.float32)
    return along + tl.where(low, -across, across)


@triton.jit
def gelu_tanh(x: tl.tensor) -> tl.tensor:
    return x * tl.sigmoid(1.5957691216 * (x + 0.044715 * x * x * x))


@triton.jit
def _gated_by_tanh(x: tl.tensor, inner: tl.tensor) -> tl.tensor:
    """For bf16: the GPU's own tanh is within 5e-4."""
    tanh = tl.inline_asm_elementwise(
        "tanh.approx.f32 $0, $1;", "=f,f", [inner], tl.float32, True, 1
    )
    return 0.5 * x * tanh + 0.5 * x


@triton.jit
def rough_gelu_tanh(x: tl.tensor) -> tl.tensor:
    return _gated_by_tanh(x, x * (0.7978845608 + 0.0356774081 * x * x))


@triton.jit
def rough_gelu_none(x: tl.tensor) -> tl.tensor:
    """The fit is within 3e-5 of exact GELU."""
    square = tl.minimum(x * x, 36.0)
    return _gated_by_tanh(x, x * (0.797507884 + square * (0.0370056465 - square * 0.000351516867)))


@triton.jit
def gelu_none(x: tl.tensor) -> tl.tensor:
    # Abramowitz and Stegun's 26.2.17 for the normal tail: within 1e-7, at half the cost of erf.
    t = 1.0 / (1.0 + 0.2316419 * tl.abs(x))
    series = 0.319381530 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    tail = 0.3989422804 * tl.exp2(-0.7213475204 * x * x) * t * series
    return x * tl.where(x > 0, 1.0 - tail, tail)
