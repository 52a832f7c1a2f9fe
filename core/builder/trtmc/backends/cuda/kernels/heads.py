"""What the attention kernels share: q [tokens, HEADS, D], k [tokens, KV_HEADS, D] and v [.., DV].

`pages` holds the address of each page of 64 tokens. In a page, the cache that starts at `offset`
elements a token has keys [KV_HEADS, 64, D] and then values [KV_HEADS, 64, DV]. With ROTARY, queries
and new keys are rotated here, by cos and sin [tokens, D / 2]. With CROSS, the pages are those of
the sequence's context. A SPAN of 0 or more adds `relative` [HEADS, 2 * SPAN + 1] to the scores.

With FP8, the pages hold E4M3. A WINDOW of 0 or more hides the keys further than that from a query,
and a CAP bounds the scores softly. These may be None: `sinks` [HEADS], one more score in each
softmax; and `q_norm` and `k_norm` [D], the weights of an RMS norm of each head before it is turned.
"""

import triton
import triton.language as tl

PAGE = tl.constexpr(64)
# Scores are in base 2. The running maximum starts finite, so that a masked tile gives zeros.
LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-1e38)


@triton.constexpr_function
def padded(width: int) -> int:
    """A size that `tl.dot` takes."""
    return max(16, 1 << (width - 1).bit_length())


@triton.jit
def load_heads(starts: tl.tensor, valid: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    d = tl.arange(0, padded(WIDTH))[None, :]
    return tl.load(starts[:, None] + d, valid[:, None] & (d < WIDTH), other=0)


@triton.jit
def load_all_heads(starts: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    d = tl.arange(0, padded(WIDTH))[None, :]
    if WIDTH == padded(WIDTH):
        return tl.load(starts[:, None] + d)
    else:
        return tl.load(starts[:, None] + d, d < WIDTH, other=0)


@triton.jit
def store_heads(starts: tl.tensor, heads: tl.tensor, valid: tl.tensor, WIDTH: tl.constexpr) -> None:
    d = tl.arange(0, padded(WIDTH))[None, :]
    tl.store(starts[:, None] + d, heads, valid[:, None] & (d < WIDTH))


@triton.jit
def load_rotated(
    starts: tl.tensor,
    valid: tl.tensor,
    row: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    D: tl.constexpr,
    ROTARY: tl.constexpr,
    norm: tl.tensor,
    EPSILON: tl.constexpr,
) -> tl.tensor:
    heads = load_heads(starts, valid, D)
    kind: tl.constexpr = heads.dtype
    if norm is not None:
        c = tl.arange(0, padded(D))[None, :]
        heads = heads.to(tl.float32)
        shrink = tl.rsqrt(tl.sum(heads * heads, 1)[:, None] / D + EPSILON)
        heads *= shrink * tl.load(norm + c, c < D, other=0).to(tl.float32)
    if ROTARY:
        d = tl.arange(0, padded(D))[None, :]
        mask = valid[:, None] & (d < D)
        partner = tl.load(starts[:, None] + (d + D // 2) % D, mask, other=0).to(tl.float32)
        if norm is not None:
            partner *= shrink * tl.load(norm + (d + D // 2) % D, d < D, other=0).to(tl.float32)
        angle = row[:, None] * (D // 2) + d % (D // 2)
        along = heads.to(tl.float32) * tl.load(cos + angle, mask, other=0).to(tl.float32)
        across = partner * tl.load(sin + angle, mask, other=0).to(tl.float32)
        heads = along + tl.where(d < D // 2, -across, across)
    return heads.to(kind)


@triton.jit
def cache_pointer(given: tl.tensor, FP8: tl.constexpr) -> tl.tensor:
    """A pointer of the type of the pages' elements."""
    if FP8:
        given = given.to(tl.pointer_type(tl.uint8))
    return given


@triton.jit
def as_cached(heads: tl.tensor, FP8: tl.constexpr) -> tl.tensor:
    """The conversion rounds to the nearest, and saturates at 448."""
    if FP8:
        heads = heads.to(tl.float32).to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    return heads


@triton.jit
def as_read(heads: tl.tensor, FP8: tl.constexpr) -> tl.tensor:
    """What the cache will give back for new heads.

    It rounds by arithmetic: ptxas can lose a conversion to FP8 that is both stored and widened.
    """
    if FP8:
        x = tl.clamp(heads.to(tl.float32), -448.0, 448.0, tl.PropagateNan.ALL)
        power = (x.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
        large = tl.maximum(power, 2.0**-6) * (1.5 * 2**20)  # its last bit is that of E4M3
        heads = (x + large - large).to(tl.float16)
    return heads


@triton.jit
def _widened(cached: tl.tensor) -> tl.tensor:
    """To fp16, which takes one instruction for two codes. Queries and weights follow it."""
    if cached.dtype == tl.uint8:
        cached = cached.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    return cached


@triton.jit
def pages_before(position: tl.tensor, WINDOW: tl.constexpr) -> tl.tensor:
    """How many pages lie wholly before a query's window. Kernels count positions from there."""
    return tl.maximum(position - WINDOW, 0) // PAGE


@triton.jit
def cache_rows(
    entry: tl.tensor,
    like: tl.tensor,
    offset: tl.tensor,
    head: tl.tensor,
    token: tl.tensor,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
    DV: tl.constexpr,
) -> tl.tuple:
    """Where the keys and values of some tokens start, in the pages that table entries name."""
    page = tl.multiple_of(tl.load(entry).to(like.dtype), 16) + offset * PAGE
    return page + (head * PAGE + token) * D, page + KV_HEADS * PAGE * D + (head * PAGE + token) * DV


@triton.jit
def relative_bias(
    relative: tl.tensor, head: tl.tensor, distance: tl.tensor, SPAN: tl.constexpr
) -> tl.tensor:
    """In base 2, for the key's position less the query's."""
    column = SPAN + tl.minimum(tl.maximum(distance, -SPAN), SPAN)
    return tl.load(relative + head * (2 * SPAN + 1) + column) * LOG2_E


@triton.jit
def scaled(products: tl.tensor, SCALE: tl.constexpr, CAP: tl.constexpr) -> tl.tensor:
    if CAP > 0:
        return (2 * tl.sigmoid(products * (2 * SCALE / CAP)) - 1) * (CAP * LOG2_E)
    else:
        return products * (SCALE * LOG2_E)


@triton.jit
def score(
    queries: tl.tensor, keys: tl.tensor, SCALE: tl.constexpr, CAP: tl.constexpr = 0
) -> tl.tensor:
    keys = _widened(keys)
    products = tl.dot(queries.to(keys.dtype), tl.trans(keys), input_precision="ieee")
    return scaled(products, SCALE, CAP)


@triton.jit
def hide(scores: tl.tensor, seen: tl.tensor) -> tl.tensor:
    return tl.where(seen, scores, float("-inf"))


@triton.jit
def start_softmax(ROWS: tl.constexpr, DV: tl.constexpr) -> tl.tuple:
    """The running maximum, the sum of weights, and the weighted sum of values."""
    top = tl.full((ROWS,), LOWEST, tl.float32)
    return top, tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, padded(DV)), tl.float32)


@triton.jit
def add_sink(sink: tl.tensor, top: tl.tensor, total: tl.tensor, mixed: tl.tensor) -> tl.tuple:
    """A score for each row that takes a share of the softmax and has no value."""
    higher = tl.maximum(top, sink * LOG2_E)
    decay = tl.exp2(top - higher)
    return higher, total * decay + tl.exp2(sink * LOG2_E - higher), mixed * decay[:, None]


@triton.jit
def accumulate(
    scores: tl.tensor, values: tl.tensor, top: tl.tensor, total: tl.tensor, mixed: tl.tensor
) -> tl.tuple:
    """One tile of the online softmax."""
    values = _widened(values)
    higher = tl.maximum(top, tl.max(scores, 1))
    weights = tl.exp2(scores - higher[:, None])
    decay = tl.exp2(top - higher)
    mixed = tl.dot(weights.to(values.dtype), values, mixed * decay[:, None], input_precision="ieee")
    return higher, total * decay + tl.sum(weights, 1), mixed
