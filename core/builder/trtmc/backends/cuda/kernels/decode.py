"""One new row a sequence, over the pages of heads.py.

It reads the cache once, and is bound by latency, then by memory at long contexts or large batches.
"""

import triton
import triton.language as tl

from trtmc.backends.cuda.kernels.heads import (
    LOWEST,
    PAGE,
    accumulate,
    add_sink,
    as_cached,
    as_read,
    cache_pointer,
    cache_rows,
    hide,
    load_heads,
    load_rotated,
    padded,
    pages_before,
    relative_bias,
    scaled,
    score,
    start_softmax,
    store_heads,
)
from trtmc.backends.cuda.kernels.launch import await_inputs


@triton.jit
def _scores(
    queries: tl.tensor,
    keys: tl.tensor,
    relative: tl.tensor,
    heads: tl.tensor,
    distance: tl.tensor,
    SCALE: tl.constexpr,
    SPAN: tl.constexpr,
    WINDOW: tl.constexpr,
    CAP: tl.constexpr,
) -> tl.tensor:
    """Of keys that lie `distance` after the end of those in the pages."""
    scores = score(queries, keys, SCALE, CAP)
    if SPAN >= 0:
        scores += relative_bias(relative, heads, distance[None, :], SPAN)
    if WINDOW >= 0:
        scores = hide(scores, distance[None, :] >= -WINDOW)
    return hide(scores, distance[None, :] < 0)


@triton.jit
def decode(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    sequences: tl.tensor,
    contexts: tl.tensor,
    relative: tl.tensor,
    sinks: tl.tensor,
    q_norm: tl.tensor,
    k_norm: tl.tensor,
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
    CROSS: tl.constexpr,
    SPAN: tl.constexpr,
    FP8: tl.constexpr,
    WINDOW: tl.constexpr,
    CAP: tl.constexpr,
    EPSILON: tl.constexpr,
    LEAST_PAGES: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Appends the new token too, unless CROSS. The grid is (key heads, sequences, splits).

    Each split takes a run of pages for all the query heads of its key head. The last to finish
    merges the results in a fixed order, so the answer does not depend on which one that is.
    """
    GROUP: tl.constexpr = HEADS // KV_HEADS
    head, row, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    entry = contexts + 2 * row if CROSS else sequences + 4 * row + 2
    start, table = tl.load(entry), pages + tl.load(entry + 1)
    if WINDOW >= 0:
        skipped = pages_before(start, WINDOW)
        start, table = start - skipped * PAGE, table + skipped
    cache = cache_pointer(q, FP8)
    page_count = tl.cdiv(start, PAGE) if CROSS else start // PAGE + 1
    share = tl.maximum(tl.cdiv(page_count, tl.num_programs(2)), LEAST_PAGES)
    splits = tl.cdiv(page_count, share)
    is_padding = tl.load(sequences + 4 * row + 1) == 0
    if (split >= splits) | is_padding:  # it touches nothing, and another program does the waiting
        return

    # The first pages load as one tile, while the kernel before this one is still running.
    first = split * share
    token = tl.arange(0, LEAST_PAGES * PAGE)
    old = first * PAGE + token < start
    entries = table + tl.minimum(first + token // PAGE, page_count - 1)
    keys, values = cache_rows(entries, cache, offset, head, token % PAGE, KV_HEADS, D, DV)
    keys, values = load_heads(keys, old, D), load_heads(values, old, DV)
    one = tl.zeros((1,), tl.int32)
    newest = table + page_count - 1
    key_at, value_at = cache_rows(newest, cache, offset, head, one + start % PAGE, KV_HEADS, D, DV)
    await_inputs(PDL)

    g = tl.arange(0, padded(GROUP))
    heads = head * GROUP + tl.minimum(g, GROUP - 1)[:, None]
    starts = q + row * Q_STRIDE + (head * GROUP + g) * D
    queries = load_rotated(starts, g < GROUP, row + 0 * g, cos, sin, D, ROTARY, q_norm, EPSILON)
    if CROSS:
        top, total, mixed = start_softmax(padded(GROUP), DV)
    else:  # the last split's softmax starts from the new token
        last = one + split == splits - 1
        given = k + row * K_STRIDE + head * D + one
        key = load_rotated(given, last, row + one, cos, sin, D, ROTARY, k_norm, EPSILON)
        value = load_heads(v + row * V_STRIDE + head * DV + one, last, DV)
        key, value = as_read(key, FP8), as_read(value, FP8)
        own = scaled(tl.sum(queries.to(tl.float32) * key.to(tl.float32), 1), SCALE, CAP)
        if SPAN >= 0:
            own += tl.reshape(relative_bias(relative, heads, 0, SPAN), own.shape)
        top = tl.where(last, own, LOWEST)
        total = tl.where(last, 1.0, tl.zeros_like(own))
        mixed = tl.broadcast_to(value.to(tl.float32), (padded(GROUP), padded(DV)))
        if sinks is not None:
            sink = tl.load(sinks + head * GROUP + g, (g < GROUP) & last, other=float("-inf"))
            top, total, mixed = add_sink(sink, top, total, mixed)

    scores = _scores(
        queries, keys, relative, heads, first * PAGE + token - start, SCALE, SPAN, WINDOW, CAP
    )
    top, total, mixed = accumulate(scores, values, top, total, mixed)
    if share > LEAST_PAGES:  # even an empty loop would fill its pipeline
        within = tl.arange(0, PAGE)
        for page in range(first + LEAST_PAGES, tl.minimum(first + share, page_count)):
            distance = page * PAGE + within - start
            at = cache_rows(table + page, cache, offset, head, within, KV_HEADS, D, DV)
            more_keys = load_heads(at[0], distance < 0, D)
            more_values = load_heads(at[1], distance < 0, DV)
            more = _scores(queries, more_keys, relative, heads, distance, SCALE, SPAN, WINDOW, CAP)
            top, total, mixed = accumulate(more, more_values, top, total, mixed)
    if not CROSS:
        store_heads(key_at, as_cached(key, FP8), last, D)
        store_heads(value_at, as_cached(value, FP8), last, DV)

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
