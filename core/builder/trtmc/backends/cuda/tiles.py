"""Tile sizes, measured on an H100. Other GPUs use them within their shared memory."""

from dataclasses import dataclass

from trtmc.backends.cuda.plan import power_of_two
from trtmc.backends.gpus import Gpu

WHOLE_ROW = 16384
"""The widest input that one matrix-vector tile holds."""

DECODE_PROGRAMS = 264
"""Decode attention splits its pages until there are about this many programs."""
DECODE_SPLITS = 32
DECODE_WARPS = 8
_DECODE_BYTES = 512

_BUCKETS = (16, 128, 512, 1024)
_ENOUGH_PROGRAMS = 96
_ROW_PROGRAMS = 256  # a small matrix is still spread over about this many


@dataclass(frozen=True)
class Product:
    n: int
    k: int
    parts: int
    """2 for a gated pair, each half of which has n outputs."""
    element_bytes: int


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    k: int
    warps: int = 4
    stages: int = 4


def decode_pages(head_bytes: int) -> int:
    """How many pages a split of decode attention holds in registers, and so takes at least."""
    return min(max(_DECODE_BYTES // power_of_two(head_bytes), 1), 4)


def for_one_row(product: Product) -> Tile:
    k = power_of_two(product.k) if product.k <= WHOLE_ROW else 2048
    rows = min(WHOLE_ROW // (k * product.parts), power_of_two(product.n) // _ROW_PROGRAMS, 64)
    return Tile(1, max(rows, 1), k, stages=1)


def for_buckets(product: Product, most_rows: int, gpu: Gpu) -> list[tuple[int, Tile]]:
    """Tiles for more than one row, each with the most rows that it serves."""
    chosen: dict[Tile, int] = {}
    for rows in sorted({min(bucket, most_rows) for bucket in (*_BUCKETS, most_rows)} - {1}):
        chosen[_for_rows(product, rows, gpu)] = rows
    return sorted(((rows, tile) for tile, rows in chosen.items()), key=lambda pair: pair[0])


def _for_rows(product: Product, rows: int, gpu: Gpu) -> Tile:
    """The largest tile that still gives every multiprocessor work."""
    if product.element_bytes == 4:  # no tensor cores
        return Tile(32, 32, 32, stages=2)
    candidates = [Tile(16, 64, 128), Tile(16, 32, 256), Tile(16, 16, 256)]
    if rows > 16:
        candidates = [
            Tile(128, 128, 64, 8, 3),
            Tile(64, 64, 128),
            Tile(64, 32, 128),
            Tile(64, 16, 256),
        ]
        if product.k >= 2048 and gpu.shared_bytes > 144 * 1024:
            candidates.insert(0, Tile(128, 256, 64, 8, 3))  # with a short k its epilogue shows
    for tile in candidates:
        if -(-rows // tile.m) * -(-product.n * product.parts // tile.n) >= _ENOUGH_PROGRAMS:
            break
    n, k = max(tile.n // product.parts, 16), min(tile.k, max(power_of_two(product.k), 16))
    fits = gpu.shared_bytes // ((tile.m + n * product.parts) * k * product.element_bytes)
    return Tile(tile.m, n, k, tile.warps, min(tile.stages, fits))
