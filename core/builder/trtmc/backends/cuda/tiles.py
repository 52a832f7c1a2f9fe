"""How products are cut into tiles: by a table of measurements, or else by rule."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from trtmc.backends.cuda.plan import power_of_two
from trtmc.backends.gpus import Gpu

WHOLE_ROW = 16384
"""The widest input that one matrix-vector tile holds."""
MOST_SPLIT_TILES = 256
"""K is split only when there are at most this many tiles."""
FP8_K = 128
"""The depth of an FP8 tile, which lies within one group of scales."""

_BUCKETS = (16, 64, 128, 256, 512, 1024, 2048, 4096)
_ENOUGH_PROGRAMS = 96
_ROW_PROGRAMS = 256  # a small matrix is still spread over about this many
_TABLES = Path(__file__).with_name("tables")


@dataclass(frozen=True, order=True)
class Product:
    n: int
    k: int
    parts: int
    """2 for a gated pair, each half of which has n outputs."""
    element_bytes: int
    taps: int = 0
    """Of a convolution's window; 0 for a plain product."""
    groups: int = 1
    codes: str = ""
    """The kind of a quantized weight."""
    span: int = 0
    """The columns that share one of its scales; 0 for all."""
    fp8: bool = False
    """Whether many rows are multiplied in FP8."""

    @property
    def columns(self) -> int:
        """Of one group."""
        return self.n * self.parts // self.groups


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    """Stored rows of the weight, so both halves of a pair."""
    k: int
    warps: int = 4
    stages: int = 4
    splits: int = 1
    """Programs that share the tile's K."""
    tma: bool = False
    resident: int = 0
    """If not 0, there are this many programs for each multiprocessor, and each takes many tiles."""
    turns: int = 1
    """For one row and a quantized weight: the tiles that a program takes, one after another."""

    def across(self, product: Product) -> int:
        return -(-product.columns // self.n) * product.groups

    def count(self, product: Product, rows: int) -> int:
        return -(-rows // self.m) * self.across(product)


Table = Mapping[tuple[Product, int], Tile]
"""The fastest tile for a product with a number of rows."""


def shipped_table(gpu: Gpu) -> Table:
    path = _TABLES / f"sm{gpu.sm}.jsonl"
    return parse_table(path.read_text()) if path.exists() else {}


def parse_table(text: str) -> dict[tuple[Product, int], Tile]:
    entries = map(json.loads, text.splitlines())
    return {(Product(*product), rows): Tile(*tile) for product, rows, tile in entries}


def format_table(table: Table) -> str:
    entries = ((astuple(key[0]), key[1], astuple(table[key])) for key in sorted(table))
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def buckets(fewest: int, most: int) -> list[int]:
    """The numbers of rows up to which a variant serves. Items of a fixed size count in fours."""
    sizes = (fewest * 4**power for power in range(8)) if fewest > 2 else _BUCKETS
    return sorted({min(size, most) for size in (*sizes, most)}) if most >= fewest else []


def is_fp8(product: Product, tile: Tile) -> bool:
    """A few rows stay as they are: rounding them would cost a kernel, and save nothing."""
    return product.fp8 and tile.m > 16


def for_one_row(product: Product, table: Table) -> Tile:
    if measured := table.get((product, 1)):
        return measured
    if product.codes:
        return _for_one_quantized_row(product)
    k = power_of_two(product.k) if product.k <= WHOLE_ROW else 2048
    rows = min(WHOLE_ROW // (k * product.parts), power_of_two(product.n) // _ROW_PROGRAMS, 64)
    return Tile(1, max(rows, 1), k, stages=1)


def _for_one_quantized_row(product: Product) -> Tile:
    """A thread takes 32 codes of each of four rows, since more would fill its registers."""
    k = max(power_of_two(product.k), 32) if product.k <= 8192 else 2048
    rows = 4 // product.parts
    turns = min(
        max(product.n // (rows * 2 * _ROW_PROGRAMS), 1),
        4 if product.codes in ("int4", "e2m1") else 2,
    )
    return Tile(1, rows, k, warps=max(k // 1024, 1), stages=1, turns=turns)


def for_buckets(
    product: Product, fewest: int, most: int, gpu: Gpu, table: Table
) -> list[tuple[int, Tile]]:
    """Tiles for more than one row, each with the most rows that it serves."""
    chosen: list[tuple[int, Tile]] = []
    for rows in buckets(fewest, most):
        tile = _nearest(product, rows, table) or _by_rule(product, rows, gpu)
        if chosen and chosen[-1][1] == tile:
            chosen.pop()
        chosen.append((rows, tile))
    return chosen


def _nearest(product: Product, rows: int, table: Table) -> Tile | None:
    """The measurement of a like product, whose sizes are within a factor of 1.5."""

    def distance(key: tuple[Product, int]) -> float:
        other, other_rows = key
        pairs = ((rows, other_rows), (product.columns, other.columns), (product.k, other.k))
        return max(abs(math.log(ours / theirs, 1.5)) for ours, theirs in pairs)

    alike = [
        key for key in table if key[1] > 1 and replace(key[0], n=product.n, k=product.k) == product
    ]
    best = min(alike, key=distance, default=None)
    if best is None or distance(best) > 1 or not _suits(table[best], product, rows):
        return None
    return table[best]


def _suits(tile: Tile, product: Product, rows: int) -> bool:
    few = tile.count(product, rows) <= MOST_SPLIT_TILES
    return tile.splits == 1 or (few and product.k >= 2 * tile.splits * tile.k)


def _by_rule(product: Product, rows: int, gpu: Gpu) -> Tile:
    """The largest tile that still gives every multiprocessor work."""
    if product.element_bytes == 4:  # no tensor cores
        return Tile(32, 32, 32, stages=2)
    if product.codes and not (product.fp8 and rows > 16):
        height = min(max(power_of_two(rows), 16), 128)
        tile = Tile(height, 64, 128, stages=3) if height < 128 else Tile(128, 128, 64, 8, 3)
        split = replace(tile, splits=4)
        return _fitted(split if _suits(split, product, rows) else tile, product, gpu)
    ranked = [Tile(16, 64, 128), Tile(16, 32, 256), Tile(16, 16, 256)]
    if rows > 16:
        ranked = [Tile(128, 128, 64, 8, 3), Tile(64, 64, 128), Tile(64, 32, 128), Tile(64, 16, 256)]
        if product.k >= 2048 and gpu.shared_bytes > 144 * 1024:
            widest = Tile(128, 256, 64, 8, 3)  # with a short k its epilogue shows
            if gpu.sm == 90 and not product.taps and not product.codes:
                widest = replace(widest, stages=4, tma=True, resident=int(product.k < 8192))
            ranked.insert(0, widest)
    tile = next((t for t in ranked if t.count(product, rows) >= _ENOUGH_PROGRAMS), ranked[-1])
    return _fitted(tile, product, gpu)


def _fitted(tile: Tile, product: Product, gpu: Gpu) -> Tile:
    n = max(min(tile.n, power_of_two(product.columns)), 16)
    k = max(min(tile.k, power_of_two(product.k)), 32 if product.codes else 16)
    k, element_bytes = (FP8_K, 1) if is_fp8(product, tile) else (k, product.element_bytes)
    fits = gpu.shared_bytes // ((tile.m + n) * k * element_bytes)
    return replace(tile, n=n, k=k, stages=max(min(tile.stages, fits, -(-product.k // k) + 1), 1))


def candidates(product: Product, rows: int, gpu: Gpu) -> list[Tile]:
    """What is worth measuring."""
    if rows == 1:
        usual = for_one_row(product, {})
        if product.codes:
            sizes = itertools.product((1, 2), (1, 2, 4) if usual.k >= product.k else (1,), (1, 2))
            return [
                replace(usual, n=usual.n * taller, turns=turns, warps=max(usual.warps // fewer, 1))
                for taller, turns, fewer in sizes
            ]
        heights = {max(usual.n * factor // 4, 1) for factor in (1, 2, 4, 8)}
        return [replace(usual, n=n, warps=warps) for n in sorted(heights) for warps in (4, 8)]
    found = [_by_rule(product, rows, gpu)]
    dequantizes = product.codes and not (product.fp8 and rows > 16)
    shapes = _dequantizing_shapes(rows) if dequantizes else _shapes(product, rows)
    for shape in shapes if product.element_bytes == 2 else ():
        tma = gpu.sm == 90 and not product.taps and shape.m > 16 and not dequantizes
        tile = replace(shape, tma=tma)
        tile = _fitted(tile, product, gpu)
        if _suits(tile, product, rows):
            found.append(tile)
    return list(dict.fromkeys(found))


def _dequantizing_shapes(rows: int) -> Iterator[Tile]:
    m = min(max(power_of_two(rows), 16), 256)
    shapes = [Tile(m, 64, 128, 4, 3), Tile(m, 64, 256, 4, 3), Tile(m, 32, 256, 2, 3)]
    if m > 64:
        shapes = [Tile(128, 64, 64, 4, 3), Tile(128, 128, 64, 8, 3), Tile(m, 128, 64, 8, 3)]
    for tile in shapes:
        yield from (replace(tile, splits=splits) for splits in ((1, 4, 8) if m <= 64 else (1, 2)))


def _shapes(product: Product, rows: int) -> Iterator[Tile]:
    small = [Tile(16, 16, 256), Tile(16, 32, 256), Tile(16, 64, 128), Tile(16, 128, 64)]
    medium = [Tile(64, 16, 128, 4, 6), Tile(64, 32, 128, 4, 6), Tile(64, 64, 128, 4, 5)]
    medium += [Tile(64, 64, 64), Tile(64, 128, 64, 4, 6), Tile(128, 64, 64, 4, 4)]
    large = [Tile(64, 128, 64), Tile(128, 64, 64, 8, 6), Tile(128, 128, 64, 4, 3)]
    large += [Tile(128, 128, 64, 8, 3), Tile(128, 128, 64, 8, 6), Tile(128, 256, 64, 8, 4)]
    for tile in small if rows <= 16 else medium + large:
        count = tile.count(product, rows)
        if tile.m >= 2 * max(rows, 64) or (count > 2048 and rows > 16 and tile.m * tile.n < 4096):
            continue
        splits = min(power_of_two(_ENOUGH_PROGRAMS // count + 1), 8)
        if count * splits >= _ENOUGH_PROGRAMS // 2 or tile.n <= 32:
            yield tile
            yield replace(tile, splits=splits)
        if count > 2 * _ENOUGH_PROGRAMS and not product.taps and tile in large:
            yield replace(tile, resident=2 if tile.stages <= 4 and tile.n < 256 else 1)
