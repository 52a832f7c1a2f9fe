"""A few new rows a sequence, such as a token and the guesses after it, over the pages of heads.py.

As in decode.py, the cache is read once, in splits. A tile of queries holds every new row of every
head of a key head. That is too much for one program to merge, so `combine` does it a row at a time.
"""

import triton
import triton.language as tl

from trtmc.backends.cuda.kernels.decode import merge
from trtmc.backends.cuda.kernels.heads import (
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
    score,
    start_softmax,
    store_heads,
)
from trtmc.backends.cuda.kernels.launch import await_inputs


@triton.jit
def _shares(start: tl.tensor, parts: tl.tensor, LEAST_PAGES: tl.constexpr) -> tl.tuple:
    """The pages of earlier rows, and how many of them each part but the first takes."""
    page_count = tl.cdiv(start, PAGE)
    return page_count, tl.maximum(tl.cdiv(page_count, parts - 1), LEAST_PAGES)


@triton.jit
def _within(scores: tl.tensor, key: tl.tensor, m: tl.tensor, WINDOW: tl.constexpr) -> tl.tensor:
    """Hides what lies before each row's window. Both count from the first new row."""
    if WINDOW >= 0:
        scores = hide(scores, key[None, :] >= m[:, None] - WINDOW)
    return scores


@triton.jit
def verify(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    sequences: tl.tensor,
    sinks: tl.tensor,
    q_norm: tl.tensor,
    k_norm: tl.tensor,
    pages: tl.tensor,
    partials: tl.tensor,
    log_totals: tl.tensor,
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
    FP8: tl.constexpr,
    WINDOW: tl.constexpr,
    CAP: tl.constexpr,
    EPSILON: tl.constexpr,
    ROWS: tl.constexpr,
    LEAST_PAGES: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """The grid is (key heads, sequences, parts), and `partials` is [tasks, ROWS, parts, GROUP, DV].

    Part 0 appends the new rows and attends to them. Each other part takes a run of earlier pages.
    """
    GROUP: tl.constexpr = HEADS // KV_HEADS
    head, part, parts = tl.program_id(0), tl.program_id(2), tl.num_programs(2)
    entry = sequences + 4 * tl.program_id(1)
    top_row, count, start = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    table = pages + tl.load(entry + 3)
    if WINDOW >= 0:
        skipped = pages_before(start, WINDOW)
        start, table = start - skipped * PAGE, table + skipped
    cache = cache_pointer(q, FP8)
    page_count, share = _shares(start, parts, LEAST_PAGES)
    first = (part - 1) * share
    if (first >= page_count) | (count == 0):  # it touches nothing, and another program waits
        return

    query = tl.arange(0, padded(ROWS * GROUP))
    m, g = query // GROUP, query % GROUP
    starts = q + (top_row + m) * Q_STRIDE + (head * GROUP + g) * D
    top, total, mixed = start_softmax(padded(ROWS * GROUP), DV)
    if part == 0:
        n = tl.arange(0, padded(ROWS))
        row, place = top_row + n, start + tl.minimum(n, count - 1)
        new_at = cache_rows(
            table + place // PAGE, cache, offset, head, place % PAGE, KV_HEADS, D, DV
        )
        await_inputs(PDL)
        queries = load_rotated(starts, m < count, top_row + m, cos, sin, D, ROTARY, q_norm, EPSILON)
        given = k + row * K_STRIDE + head * D
        new_keys = load_rotated(given, n < count, row, cos, sin, D, ROTARY, k_norm, EPSILON)
        new_values = load_heads(v + row * V_STRIDE + head * DV, n < count, DV)
        new_keys, new_values = as_read(new_keys, FP8), as_read(new_values, FP8)
        own = hide(score(queries, new_keys, SCALE, CAP), n[None, :] <= m[:, None])
        top, total, mixed = accumulate(_within(own, n, m, WINDOW), new_values, top, total, mixed)
        if sinks is not None:
            top, total, mixed = add_sink(tl.load(sinks + head * GROUP + g), top, total, mixed)
        store_heads(new_at[0], as_cached(new_keys, FP8), n < count, D)
        store_heads(new_at[1], as_cached(new_values, FP8), n < count, DV)
    else:  # the first pages load as one tile, while the kernel before this one is still running
        token = tl.arange(0, LEAST_PAGES * PAGE)
        old = first * PAGE + token < start
        entries = table + tl.minimum(first + token // PAGE, page_count - 1)
        keys, values = cache_rows(entries, cache, offset, head, token % PAGE, KV_HEADS, D, DV)
        keys, values = load_heads(keys, old, D), load_heads(values, old, DV)
        await_inputs(PDL)
        queries = load_rotated(starts, m < count, top_row + m, cos, sin, D, ROTARY, q_norm, EPSILON)
        scores = hide(score(queries, keys, SCALE, CAP), old[None, :])
        scores = _within(scores, first * PAGE + token - start, m, WINDOW)
        top, total, mixed = accumulate(scores, values, top, total, mixed)
        if share > LEAST_PAGES:  # even an empty loop would fill its pipeline
            within = tl.arange(0, PAGE)
            for page in range(first + LEAST_PAGES, tl.minimum(first + share, page_count)):
                seen = page * PAGE + within < start
                at = cache_rows(table + page, cache, offset, head, within, KV_HEADS, D, DV)
                more_keys, more_values = load_heads(at[0], seen, D), load_heads(at[1], seen, DV)
                more = hide(score(queries, more_keys, SCALE, CAP), seen[None, :])
                more = _within(more, page * PAGE + within - start, m, WINDOW)
                top, total, mixed = accumulate(more, more_values, top, total, mixed)

    if WINDOW >= 0:  # a later row may see nothing of the first pages
        total = tl.maximum(total, 1e-30)
    index = (((tl.program_id(1) * KV_HEADS + head) * ROWS + m) * parts + part) * GROUP + g
    store_heads(partials + index * DV, mixed / total[:, None], m < count, DV)
    tl.store(log_totals + index, top + tl.log2(total), m < count)


@triton.jit
def combine(
    sequences: tl.tensor,
    partials: tl.tensor,
    log_totals: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DV: tl.constexpr,
    WINDOW: tl.constexpr,
    ROWS: tl.constexpr,
    LEAST_PAGES: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Merges the parts of `verify`. The grid is (key heads, sequences, rows)."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    head, m = tl.program_id(0), tl.program_id(2)
    entry = sequences + 4 * tl.program_id(1)
    row, count = tl.load(entry) + m, tl.load(entry + 1)
    start = tl.load(entry + 2)
    if WINDOW >= 0:
        start -= pages_before(start, WINDOW) * PAGE
    page_count, share = _shares(start, parts, LEAST_PAGES)
    base = ((tl.program_id(1) * KV_HEADS + head) * ROWS + m) * parts * GROUP
    await_inputs(PDL)
    if m < count:
        result, used = out + (row * HEADS + head * GROUP) * DV, tl.cdiv(page_count, share) + 1
        merge(partials + base * DV, log_totals + base, result, used, GROUP, DV)
