"""full.py's attention for SM 90, in Gluon, for 16-bit heads of 64 or 128 and at least TILE keys.

A program's warps have jobs of their own. One copies tiles in, and two groups of four each attend
with half of a block of queries. While one group's products run, the other takes its softmax.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from trtmc.backends.cuda.kernels.heads import LOG2_E
from trtmc.backends.cuda.kernels.launch import await_inputs
from trtmc.backends.cuda.kernels.queues import barriers, claim, free, ring, slots, take

TILE = gl.constexpr(128)
HALF = gl.constexpr(64)


@gluon.jit
def _put(queue: gl.tuple, n: gl.tensor, tiles: gl.tensor, top: gl.tensor, left: gl.tensor) -> None:
    """A queue is a ring and its slots."""
    slot, full = claim(queue[0], n)
    mbarrier.expect(full, tiles.block_type.nbytes)
    tma.async_copy_global_to_shared(tiles, [top, left], full, queue[1].index(slot))


@gluon.jit
def _take(queue: gl.tuple, n: gl.tensor) -> gl.shared_memory_descriptor:
    return queue[1].index(take(queue[0], n))


@gluon.jit
def _copy_tiles(
    given: gl.tuple, queues: gl.tuple, sizes: gl.tuple, HEADS: gl.constexpr, D: gl.constexpr
) -> None:
    """The first tile of keys is the short one, so that none reaches past a group's last row."""
    queries, keys, tasks = sizes
    blocks, tiles = gl.cdiv(queries, TILE), gl.cdiv(keys, TILE)
    done = 0
    for task in range(gl.program_id(0), tasks, gl.num_programs(0)):
        left, group = task // blocks % HEADS * D, task // blocks // HEADS
        for half in gl.static_range(2):
            top = group * queries + task % blocks * TILE + half * HALF
            _put(queues[0], 2 * done + half, given[0], top, left)
        for tile in range(tiles):
            first = group * keys + gl.maximum(keys - (tiles - tile) * TILE, 0)
            _put(queues[1], done * tiles + tile, given[1], first, left)
            _put(queues[2], done * tiles + tile, given[2], first, left)
        done += 1


@gluon.jit
def _attend(
    out: gl.tensor,
    queues: gl.tuple,
    turns: gl.shared_memory_descriptor,
    sizes: gl.tuple,
    PART: gl.constexpr,
    OUT_STRIDE: gl.constexpr,
    HEADS: gl.constexpr,
    D: gl.constexpr,
    SCALE: gl.constexpr,
) -> None:
    SCORES: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, TILE, 16])
    MIXED: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, D, 16])
    OPERAND: gl.constexpr = gl.DotOperandLayout(0, MIXED, 2)
    ROWS: gl.constexpr = gl.SliceLayout(1, MIXED)
    KIND: gl.constexpr = out.dtype.element_ty
    queries, keys, tasks = sizes
    blocks, tiles = gl.cdiv(queries, TILE), gl.cdiv(keys, TILE)
    blank = gl.zeros([HALF, TILE], gl.float32, SCORES)
    done, turn = 0, 0
    for task in range(gl.program_id(0), tasks, gl.num_programs(0)):
        own, first = _take(queues[0], 2 * done + PART), done * tiles
        scores = hopper.warpgroup_mma(
            own, _take(queues[1], first).permute((1, 0)), blank, use_acc=False
        )
        free(queues[1][0], first)
        key = gl.arange(0, TILE, gl.SliceLayout(0, SCORES))[None, :]
        scores = gl.where(key < keys - (tiles - 1) * TILE, scores, float("-inf"))
        top = gl.max(scores, 1) * (SCALE * LOG2_E)
        shares = gl.exp2(scores * (SCALE * LOG2_E) - top[:, None])
        total, weights = gl.sum(shares, 1), gl.convert_layout(shares.to(KIND), OPERAND)
        mixed = gl.zeros([HALF, D], gl.float32, MIXED)

        # In its turn, a group starts a tile's scores and adds the values of the tile before.
        for n in range(first + 1, first + tiles):
            tile, values = _take(queues[1], n).permute((1, 0)), _take(queues[2], n - 1)
            mbarrier.wait(turns.index(PART), (turn + PART) & 1 ^ 1)
            scoring = hopper.warpgroup_mma(own, tile, blank, use_acc=False, is_async=True)
            mixing = hopper.warpgroup_mma(weights, values, mixed, is_async=True)
            mbarrier.arrive(turns.index(1 - PART))
            scores = hopper.warpgroup_mma_wait(1, [scoring])
            free(queues[1][0], n)
            higher = gl.maximum(top, gl.max(scores, 1) * (SCALE * LOG2_E))
            shares = gl.exp2(scores * (SCALE * LOG2_E) - higher[:, None])
            decay = gl.exp2(top - higher)
            top, total, turn = higher, total * decay + gl.sum(shares, 1), turn + 1
            mixed, weights = hopper.warpgroup_mma_wait(0, [mixing, weights])
            free(queues[2][0], n - 1)
            mixed *= gl.convert_layout(decay, ROWS)[:, None]
            weights = gl.convert_layout(shares.to(KIND), OPERAND)

        free(queues[0][0], 2 * done + PART)
        mixed = hopper.warpgroup_mma(weights, _take(queues[2], first + tiles - 1), mixed)
        free(queues[2][0], first + tiles - 1)
        mixed *= gl.convert_layout(1 / total, ROWS)[:, None]
        m = (task % blocks * TILE + PART * HALF + gl.arange(0, HALF, ROWS))[:, None]
        start = (task // blocks // HEADS * queries + m) * OUT_STRIDE + task // blocks % HEADS * D
        column = gl.arange(0, D, gl.SliceLayout(0, MIXED))[None, :]
        gl.store(out + start + column, mixed.to(KIND), m < queries)
        done += 1


@gluon.jit
def full_sm90(
    q_tiles: gl.tensor,
    k_tiles: gl.tensor,
    v_tiles: gl.tensor,
    out: gl.tensor,
    queries: gl.tensor,
    keys: gl.tensor,
    tasks: gl.tensor,
    OUT_STRIDE: gl.constexpr,
    HEADS: gl.constexpr,
    D: gl.constexpr,
    SCALE: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    """A task is a block of queries of one head and group. The grid's programs take them in turn."""
    queues = (
        (ring(2, 1), slots(q_tiles, 2)),
        (ring(2, 2), slots(k_tiles, 2)),
        (ring(2, 2), slots(v_tiles, 2)),
    )
    turns, sizes = barriers(2, 1), (queries, keys, tasks)
    hopper.fence_async_shared()
    await_inputs(PDL)
    gl.warp_specialize(
        [
            (_attend, (out, queues, turns, sizes, 0, OUT_STRIDE, HEADS, D, SCALE)),
            (_attend, (out, queues, turns, sizes, 1, OUT_STRIDE, HEADS, D, SCALE)),
            (_copy_tiles, ((q_tiles, k_tiles, v_tiles), queues, sizes, HEADS, D)),
        ],
        [4, 1],
        [240, 24],
    )
