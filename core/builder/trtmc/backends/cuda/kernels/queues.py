"""For Gluon kernels: a ring of slots in shared memory, which one warp fills and others read.

A ring is two barriers for each slot: one says that it is full, and one that it is free. Its items
are numbered from 0, and take the slots in turn.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier


@gluon.jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    made = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(COUNT):
        mbarrier.init(made.index(i), ARRIVALS)
    return made


@gluon.jit
def ring(SLOTS: gl.constexpr, READERS: gl.constexpr) -> gl.tuple:
    return barriers(SLOTS, 1), barriers(SLOTS, READERS)


@gluon.jit
def slots(tiles: gl.tensor, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    """Room for so many tiles of a descriptor."""
    shape: gl.constexpr = [COUNT, tiles.block_type.shape[0], tiles.block_type.shape[1]]
    return gl.allocate_shared_memory(tiles.dtype, shape, tiles.layout)


@gluon.jit
def claim(ring: gl.tuple, n: gl.tensor) -> gl.tuple:
    """Waits for room. Gives the slot's number, and the barrier that copies into it report to."""
    slot, lap = n % ring[0].shape[0], n // ring[0].shape[0]
    mbarrier.wait(ring[1].index(slot), lap & 1 ^ 1)
    return slot, ring[0].index(slot)


@gluon.jit
def take(ring: gl.tuple, n: gl.tensor) -> gl.tensor:
    """Waits for an item, and gives its slot's number."""
    slot, lap = n % ring[0].shape[0], n // ring[0].shape[0]
    mbarrier.wait(ring[0].index(slot), lap & 1)
    return slot


@gluon.jit
def free(ring: gl.tuple, n: gl.tensor, when: gl.tensor = True) -> None:
    mbarrier.arrive(ring[1].index(n % ring[1].shape[0]), pred=when)
