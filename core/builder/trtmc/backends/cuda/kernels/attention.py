"""Flash attention: q [tokens, HEADS, D], k [tokens, KV_HEADS, D], v [tokens, KV_HEADS, DV].

`pages` holds the address of each page of 64 tokens. In a page, the cache that starts at `offset`
elements a token has keys [KV_HEADS, 64, D] and then values [KV_HEADS, 64, DV]. With ROTARY, queries
and new keys are rotated here, by cos and sin [tokens, D / 2].

`decode` reads the cache once and is bound by latency, then by memory at long contexts. `prefill`
and `packed` read it once for each block of queries, and are bound by the tensor cores.
"""

import triton
import triton.language as tl

from trtmc.backends.cuda.kernels.launch import await_inputs

PAGE = tl.constexpr(64)
# Scores are in base 2. The running maximum starts finite, so that a masked tile gives zeros.
LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-1e30)


@triton.constexpr_function
def padded(width: int) -> int:
    """A size that `tl.dot` takes."""
    return max(16, 1 << (width - 1).bit_length())


@triton.jit
def load_heads(starts: tl.tensor, valid: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    d = tl.arange(0, padded(WIDTH))[None, :]
    return tl.load(starts[:, None] + d, valid[:, None] & (d < WIDTH), other=0)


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
) -> tl.tensor:
    heads = load_heads(starts, valid, D)
    if ROTARY:
        d = tl.arange(0, padded(D))[None, :]
        mask = valid[:, None] & (d < D)
        partner = tl.load(starts[:, None] + (d + D // 2) % D, mask, other=0).to(tl.float32)
        angle = row[:, None] * (D // 2) + d % (D // 2)
        along = heads.to(tl.float32) * tl.load(cos + angle, mask, other=0).to(tl.float32)
        across = partner * tl.load(sin + angle, mask, other=0).to(tl.float32)
        heads = (along + tl.where(d < D // 2, -across, across)).to(heads.dtype)
    return heads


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
def accumulate(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    mask: tl.tensor,
    top: tl.tensor,
    total: tl.tensor,
    mixed: tl.tensor,
    SCALE: tl.constexpr,
) -> tl.tuple:
    """One tile of the online softmax."""
    scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * (SCALE * LOG2_E)
    scores = tl.where(mask, scores, float("-inf"))
    higher = tl.maximum(top, tl.max(scores, 1))
    weights = tl.exp2(scores - higher[:, None])
    decay = tl.exp2(top - higher)
    mixed = tl.dot(weights.to(values.dtype), values, mixed * decay[:, None], input_precision="ieee")
    return higher, total * decay + tl.sum(weights, 1), mixed


@triton.jit
def packed(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    sequences: tl.tensor,
    out: tl.tensor,
    Q_STRIDE: tl.constexpr,
    K_STRIDE: tl.constexpr,
    V_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
    DV: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """No cache and no causal mask. The grid is (blocks of rows, heads, sequences)."""
    head = tl.program_id(1)
    kv_head = head // (HEADS // KV_HEADS)
    first = tl.load(sequences + 2 * tl.program_id(2))
    count = tl.load(sequences + 2 * tl.program_id(2) + 1)
    await_inputs(PDL)
    if tl.program_id(0) * BLOCK_M >= count:
        return

    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    queries = load_heads(q + (first + m) * Q_STRIDE + head * D, m < count, D)
    top = tl.full((BLOCK_M,), LOWEST, tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    mixed = tl.zeros((BLOCK_M, padded(DV)), tl.float32)
    for start in range(0, count, PAGE):
        n = start + tl.arange(0, PAGE)
        keys = load_heads(k + (first + n) * K_STRIDE + kv_head * D, n < count, D)
        values = load_heads(v + (first + n) * V_STRIDE + kv_head * DV, n < count, DV)
        top, total, mixed = accumulate(
            queries, keys, values, n[None, :] < count, top, total, mixed, SCALE
        )
    store_heads(out + ((first + m) * HEADS + head) * DV, mixed / total[:, None], m < count, DV)


@triton.jit
def append(
    k: tl.tensor,
    v: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    sequences: tl.tensor,
    pages: tl.tensor,
    offset: tl.tensor,
    K_STRIDE: tl.constexpr,
    V_STRIDE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
    DV: tl.constexpr,
    ROTARY: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Writes new keys and values. The grid is (pages touched, key heads, sequences)."""
    head = tl.program_id(1)
    entry = sequences + 4 * tl.program_id(2)
    first, count, start = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    page = start // PAGE + tl.program_id(0)
    await_inputs(PDL)
    if page * PAGE >= start + count:
        return

    token = tl.arange(0, PAGE)
    m = page * PAGE + token - start
    valid = (m >= 0) & (m < count)
    row = first + m
    table = pages + tl.load(entry + 3)
    keys, values = cache_rows(table + page, k, offset, head, token, KV_HEADS, D, DV)
    rotated = load_rotated(k + row * K_STRIDE + head * D, valid, row, cos, sin, D, ROTARY)
    store_heads(keys, rotated, valid, D)
    store_heads(values, load_heads(v + row * V_STRIDE + head * DV, valid, DV), valid, DV)


@triton.jit
def prefill(
    q: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    sequences: tl.tensor,
    pages: tl.tensor,
    out: tl.tensor,
    offset: tl.tensor,
    Q_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
    DV: tl.constexpr,
    SCALE: tl.constexpr,
    ROTARY: tl.constexpr,
    BLOCK_M: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Causal, after `append`. The grid is (heads, blocks of rows, sequences)."""
    head = tl.program_id(0)
    block = (tl.num_programs(1) - 1 - tl.program_id(1)) * BLOCK_M  # the longest work starts first
    entry = sequences + 4 * tl.program_id(2)
    first, count, start = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    table = pages + tl.load(entry + 3)
    await_inputs(PDL)
    if block >= count:
        return

    m = block + tl.arange(0, BLOCK_M)
    row = first + m
    queries = load_rotated(q + row * Q_STRIDE + head * D, m < count, row, cos, sin, D, ROTARY)
    top = tl.full((BLOCK_M,), LOWEST, tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    mixed = tl.zeros((BLOCK_M, padded(DV)), tl.float32)
    token = tl.arange(0, PAGE)
    kv_head = head // (HEADS // KV_HEADS)
    end = start + tl.minimum(block + BLOCK_M, count)
    for page in range(tl.cdiv(end, PAGE)):
        n = page * PAGE + token
        keys, values = cache_rows(table + page, q, offset, kv_head, token, KV_HEADS, D, DV)
        keys, values = load_heads(keys, n < end, D), load_heads(values, n < end, DV)
        causal = n[None, :] <= start + m[:, None]
        top, total, mixed = accumulate(queries, keys, values, causal, top, total, mixed, SCALE)
    store_heads(out + (row * HEADS + head) * DV, mixed / total[:, None], m < count, DV)


@triton.jit
def decode(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    sequences: tl.tensor,
    pages: tl.tensor,
    out: tl.tensor,
    partials: tl.tensor,
    log_totals: tl.tensor,
    arrivals: tl.tensor,
    offset: tl.tensor,
    Q_STRIDE: tl.constexpr,
    K_STRIDE: tl.constexpr,
    V_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
    DV: tl.constexpr,
    SCALE: tl.constexpr,
    ROTARY: tl.constexpr,
    LEAST_PAGES: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One new token a sequence, which it also appends. The grid is (key heads, sequences, splits).

    Each split takes a run of pages for all the query heads of its key head. The last to finish
    merges the results in a fixed order, so the answer does not depend on which one that is.
    """
    GROUP: tl.constexpr = HEADS // KV_HEADS
    head, row, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    start = tl.load(sequences + 4 * row + 2)
    table = pages + tl.load(sequences + 4 * row + 3)
    page_count = start // PAGE + 1
    share = tl.maximum(tl.cdiv(page_count, tl.num_programs(2)), LEAST_PAGES)
    splits = tl.cdiv(page_count, share)
    if split >= splits:  # it touches nothing, and split 0 does the waiting
        return

    # The first pages load as one tile, while the kernel before this one is still running.
    first = split * share
    token = tl.arange(0, LEAST_PAGES * PAGE)
    old = first * PAGE + token < start
    entries = table + tl.minimum(first + token // PAGE, page_count - 1)
    keys, values = cache_rows(entries, q, offset, head, token % PAGE, KV_HEADS, D, DV)
    keys, values = load_heads(keys, old, D), load_heads(values, old, DV)
    one = tl.zeros((1,), tl.int32)
    newest = table + page_count - 1
    key_at, value_at = cache_rows(newest, q, offset, head, one + start % PAGE, KV_HEADS, D, DV)
    await_inputs(PDL)

    g = tl.arange(0, padded(GROUP))
    starts = q + row * Q_STRIDE + (head * GROUP + g) * D
    queries = load_rotated(starts, g < GROUP, row + 0 * g, cos, sin, D, ROTARY)
    last = one + split == splits - 1
    key = load_rotated(k + row * K_STRIDE + head * D + one, last, row + one, cos, sin, D, ROTARY)
    value = load_heads(v + row * V_STRIDE + head * DV + one, last, DV)

    # The last split's softmax starts from the new token.
    own = tl.sum(queries.to(tl.float32) * key.to(tl.float32), 1) * (SCALE * LOG2_E)
    top = tl.where(last, own, LOWEST)
    total = tl.where(last, 1.0, tl.zeros_like(own))
    mixed = tl.broadcast_to(value.to(tl.float32), (padded(GROUP), padded(DV)))
    top, total, mixed = accumulate(queries, keys, values, old[None, :], top, total, mixed, SCALE)
    if share > LEAST_PAGES:  # even an empty loop would fill its pipeline
        within = tl.arange(0, PAGE)
        for page in range(first + LEAST_PAGES, tl.minimum(first + share, page_count)):
            seen = page * PAGE + within < start
            more_keys, more_values = cache_rows(
                table + page, q, offset, head, within, KV_HEADS, D, DV
            )
            more_keys, more_values = (
                load_heads(more_keys, seen, D),
                load_heads(more_values, seen, DV),
            )
            top, total, mixed = accumulate(
                queries, more_keys, more_values, seen[None, :], top, total, mixed, SCALE
            )
    store_heads(key_at, key, last, D)
    store_heads(value_at, value, last, DV)

    mixed /= total[:, None]
    task = row * KV_HEADS + head
    if splits == 1:
        store_heads(out + (task * GROUP + g) * DV, mixed, g < GROUP, DV)
    else:
        base = task * tl.num_programs(2) * GROUP
        store_heads(partials + (base + split * GROUP + g) * DV, mixed, g < GROUP, DV)
        tl.store(log_totals + base + split * GROUP + g, top + tl.log2(total), g < GROUP)
        tl.debug_barrier()
        if tl.atomic_add(arrivals + task, 1, sem="acq_rel", scope="gpu") == splits - 1:
            tl.store(arrivals + task, 0)
            merge(
                partials + base * DV, log_totals + base, out + task * GROUP * DV, splits, GROUP, DV
            )


@triton.jit
def merge(
    partials: tl.tensor,
    log_totals: tl.tensor,
    out: tl.tensor,
    splits: tl.tensor,
    GROUP: tl.constexpr,
    DV: tl.constexpr,
) -> None:
    """Averages [splits, GROUP, DV] by each split's share of the softmax, each thread alone."""
    element = tl.arange(0, padded(GROUP * DV))
    top = tl.full(element.shape, LOWEST, tl.float32)
    total = tl.zeros(element.shape, tl.float32)
    mixed = tl.zeros(element.shape, tl.float32)
    for first in range(0, splits, 8):
        for i in tl.static_range(8):  # unrolled, so that the loads are in flight together
            s = first + i
            valid = (s < splits) & (element < GROUP * DV)
            # Other multiprocessors wrote these, so the loads bypass this one's cache.
            log = tl.load(
                log_totals + s * GROUP + element // DV, valid, LOWEST, cache_modifier=".cg"
            )
            part = tl.load(partials + s * GROUP * DV + element, valid, 0, cache_modifier=".cg")
            higher = tl.maximum(top, log)
            decay, weight = tl.exp2(top - higher), tl.exp2(log - higher)
            top, total, mixed = higher, total * decay + weight, mixed * decay + part * weight
    tl.store(out + element, mixed / total, element < GROUP * DV)
