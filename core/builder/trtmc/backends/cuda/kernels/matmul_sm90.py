"""matmul.py's widest tile for SM 90, in Gluon, for 16-bit weights that are not paired.

One warp copies tiles in, and two groups of four each multiply half of a tile's rows. Neither waits
for the other, so the tensor cores work on while one runs its epilogue.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from trtmc.backends.cuda.kernels.launch import await_inputs
from trtmc.backends.cuda.kernels.matmul import place
from trtmc.backends.cuda.kernels.queues import claim, free, ring, slots, take

HALF = gl.constexpr(64)
WIDTH = gl.constexpr(256)
DEPTH = gl.constexpr(64)
_STAGES = gl.constexpr(4)


@gluon.jit
def _tasks(rows: gl.tensor, N: gl.constexpr) -> gl.tuple:
    """How many tasks are whole tiles, and how many there are. A last wave of tiles that would
    leave most programs idle is cut into halves."""
    tiles = gl.cdiv(rows, 2 * HALF) * ((N + WIDTH - 1) // WIDTH)
    last = tiles % gl.num_programs(0)
    halved = gl.where(2 * last <= gl.num_programs(0), last, 0)
    return tiles - halved, tiles + halved


@gluon.jit
def _corner(task: gl.tensor, whole: gl.tensor, rows: gl.tensor, N: gl.constexpr) -> gl.tuple:
    beyond = gl.maximum(task - whole, 0)
    tile = gl.minimum(task, whole) + beyond // 2
    down, across = place(tile, gl.cdiv(rows, 2 * HALF), (N + WIDTH - 1) // WIDTH)
    return (2 * down + beyond % 2) * HALF, across * WIDTH


@gluon.jit
def _copy_tiles(
    given: gl.tuple, shared: gl.tuple, rows: gl.tensor, N: gl.constexpr, K: gl.constexpr
) -> None:
    x_tiles, weight_tiles = given
    queue, inputs, weights = shared
    LEAST: gl.constexpr = weight_tiles.block_type.nbytes + x_tiles.block_type.nbytes
    whole, tasks = _tasks(rows, N)
    n = 0
    for task in range(gl.program_id(0), tasks, gl.num_programs(0)):
        top, left = _corner(task, whole, rows, N)
        for k in range(0, K, DEPTH):
            slot, full = claim(queue, n)
            mbarrier.expect(full, LEAST + x_tiles.block_type.nbytes, pred=task < whole)
            mbarrier.expect(full, LEAST, pred=task >= whole)
            tma.async_copy_global_to_shared(weight_tiles, [left, k], full, weights.index(slot))
            tma.async_copy_global_to_shared(x_tiles, [top, k], full, inputs.index(2 * slot))
            lower = inputs.index(2 * slot + 1)
            tma.async_copy_global_to_shared(x_tiles, [top + HALF, k], full, lower, task < whole)
            n += 1


@gluon.jit
def _halves(sums: gl.tensor) -> gl.tuple:
    return gl.split(gl.permute(gl.reshape(sums, [HALF, 2, sums.shape[1] // 2]), (0, 2, 1)))


@gluon.jit
def _multiply(
    shared: gl.tuple,
    operands: gl.tuple,
    rows: gl.tensor,
    PART: gl.constexpr,
    EPILOGUE: gl.constexpr,
    N: gl.constexpr,
    K: gl.constexpr,
) -> None:
    """The first group takes a half tile alone."""
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, WIDTH, 16])
    STORED: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    queue, inputs, weights = shared
    whole, tasks = _tasks(rows, N)
    n = 0
    for task in range(gl.program_id(0), whole if PART else tasks, gl.num_programs(0)):
        sums = hopper.warpgroup_mma_init(gl.zeros([HALF, WIDTH], gl.float32, SUMS))
        for k in range(0, K, DEPTH):
            slot = take(queue, n)
            x, weight = inputs.index(2 * slot + PART), weights.index(slot).permute((1, 0))
            sums = hopper.warpgroup_mma(x, weight, sums, is_async=True)
            sums = hopper.warpgroup_mma_wait(1, [sums])
            sums = hopper.warpgroup_mma_init(sums)
            _release(queue, n + _STAGES - 1, k > 0, task >= whole, PART)  # the slot before
            n += 1
        done = hopper.warpgroup_mma_wait(0, [sums])
        _release(queue, n - 1, True, task >= whole, PART)

        top, left = _corner(task, whole, rows, N)
        row = (top + PART * HALF + gl.arange(0, HALF, gl.SliceLayout(1, STORED)))[:, None]
        column = (left + gl.arange(0, WIDTH // 4, gl.SliceLayout(0, STORED)))[None, :]
        halves = _halves(done)
        quarters = _halves(halves[0]) + _halves(halves[1])
        for i in gl.static_range(4):
            part = gl.convert_layout(quarters[i], STORED)
            EPILOGUE(part, part, row, column + i * (WIDTH // 4), rows, operands)


@gluon.jit
def _release(
    queue: gl.tuple, n: gl.tensor, when: gl.tensor, alone: gl.tensor, PART: gl.constexpr
) -> None:
    """A group that is alone frees the slot for the other too."""
    free(queue, n, when)
    if PART == 0:
        free(queue, n, alone & when)


@gluon.jit
def matmul_sm90(
    x_tiles: gl.tensor,
    weight_tiles: gl.tensor,
    operands: gl.tuple,
    rows: gl.tensor,
    EPILOGUE: gl.constexpr,
    N: gl.constexpr,
    K: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    """The grid has a program for each multiprocessor, and they take the tasks in turn."""
    shared = ring(_STAGES, 2), slots(x_tiles, 2 * _STAGES), slots(weight_tiles, _STAGES)
    hopper.fence_async_shared()
    await_inputs(PDL)
    gl.warp_specialize(
        [
            (_multiply, (shared, operands, rows, 0, EPILOGUE, N, K)),
            (_multiply, (shared, operands, rows, 1, EPILOGUE, N, K)),
            (_copy_tiles, ((x_tiles, weight_tiles), shared, rows, N, K)),
        ],
        [4, 1],
        [232, 40],
    )
