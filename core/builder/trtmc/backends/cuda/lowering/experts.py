"""A mixture of experts: three kernels for a few rows, and grouped products for more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from trtmc.backends.cuda.codegen import Function
from trtmc.backends.cuda.fusion import Group
from trtmc.backends.cuda.kernels.experts import gate_pairs, mix_pairs
from trtmc.backends.cuda.kernels.grouped import add_pairs, grouped
from trtmc.backends.cuda.kernels.routing import list_pairs, route_row, route_rows
from trtmc.backends.cuda.packing import is_packed, packed
from trtmc.backends.cuda.plan import Expr, Plan, View, allocate, power_of_two, row_count
from trtmc.backends.cuda.tiles import WHOLE_ROW, Tile
from trtmc.graph import Node, Tensor
from trtmc.graph.experts import MATRICES, Routing
from trtmc.graph.graph import FLOAT32, INT32

_FEW_ROWS = 16
_AHEAD = 2  # blocks of weights that the L2 cache is asked for early
# Tiles for the gate with up and for down, each up to a mean number of rows for an expert.
_GROUPED = (
    (12, Tile(16, 64, 128, 4, 3), Tile(16, 64, 128, 4, 4)),
    (64, Tile(64, 64, 64, 4, 4), Tile(64, 128, 64, 4, 4)),
    (1 << 30, Tile(128, 128, 64, 8, 3), Tile(128, 128, 64, 8, 3)),
)
_FP32_TILE = Tile(32, 32, 32, stages=2)


def lower_route(plan: Plan, group: Group, groups: Sequence[Group]) -> None:
    node = group.anchor
    assert node
    x, *stored = node.inputs
    routing, rows, most = Routing(**node.attributes), row_count(x.rows), plan.most(x.rows)
    names = ("weight", "bias", "selection_bias", "chosen", "shares")
    given: dict[str, Any] = dict(zip(names, map(plan.view, (*stored, *node.outputs)), strict=True))
    given |= {"x": plan.view(x), "X_STRIDE": plan.view(x).stride, "K": x.width, "rows": rows}
    given |= {"ROUTING": routing, "arrivals": plan.counters(max(-(-most // 16), _FEW_ROWS))}
    given["logits"] = allocate(f"{node.name}.logits", (most, routing.experts), FLOAT32)

    few = _FEW_ROWS if x.width <= WHOLE_ROW else 0
    if few:
        before = Function(plan, x.width)
        if prologue := _prologue(x, group, groups):
            plan.exclude({prologue.name}, rows <= few)
            before.compute(prologue.nodes)
        before.give_back(x)
        given |= dict(zip(("PROLOGUE", "sources"), before.finish(), strict=True))
        given["MAKES_X"] = prologue is not None
        k = power_of_two(x.width)
        tile = Tile(1, min(WHOLE_ROW // k, 4), k, stages=1)
        grid = (rows, -(-routing.experts // tile.n))
        _launch(plan, node, route_row, grid, tile, rows <= few, given)
    if most > few:
        tile = Tile(16, 32 if routing.experts > 16 else 16, 32 if x.dtype == FLOAT32 else 256)
        grid = (rows.blocks(tile.m), -(-routing.experts // tile.n))
        _launch(plan, node, route_rows, grid, tile, rows > few, given)


def _prologue(x: Tensor, reader: Group, groups: Sequence[Group]) -> Group | None:
    """The group, such as a norm, that makes x and nothing else, if none reads x any earlier."""
    if next(group for group in groups if x in group.reads() and x not in group.tensors()) != reader:
        return None
    return next((group for group in groups if not group.anchor and group.results == [x]), None)


def lower_experts(plan: Plan, group: Group) -> None:
    node = group.anchor
    assert node
    x, chosen, shares = node.inputs[:3]
    gate, up, down = node.inputs[MATRICES]
    biases = [*map(plan.view, node.inputs[MATRICES.stop :]), None, None, None]
    count, top_k, inner = node.attributes["experts"], chosen.width, down.width
    rows, most = row_count(x.rows), plan.most(x.rows)
    pairs, hidden = rows * top_k, allocate(f"{node.name}.hidden", (most * top_k, inner), x.dtype)

    after = Function(plan, x.width)
    after.take_products(group.products, None)
    after.compute(group.nodes)
    for tensor in group.results:
        after.store(tensor)
    both: dict[str, Any] = dict(zip(("EPILOGUE", "operands"), after.finish(), strict=True))
    both |= {"chosen": plan.view(chosen), "shares": plan.view(shares), "TOP_K": top_k}
    both |= {"rows": rows, "pairs": pairs, "EXPERTS": count, "CAPACITY": most}
    both |= {"LIMIT": node.attributes["limit"], "SLOPE": node.attributes["slope"]}
    both["lists"] = allocate(f"{node.name}.lists", (count, most), INT32)
    both["counts"] = allocate(f"{node.name}.counts", (count,), INT32)
    first, second = both.copy(), both.copy()  # the gate with up, and down
    first |= {"x": plan.view(x), "X_STRIDE": plan.view(x).stride, "PAIRS_A_ROW": top_k}
    first |= {"out": hidden, "N": inner, "K": x.width, "bias": biases[0], "up_bias": biases[1]}
    first["matrix"], first["FORM"] = _matrix(plan, gate)
    first["up"], first["UP_FORM"] = _matrix(plan, up)
    second |= {"x": hidden, "X_STRIDE": inner, "PAIRS_A_ROW": 1, "N": x.width, "K": inner}
    second |= {"bias": biases[2], "up": None, "up_bias": None, "UP_FORM": None}
    second["out"] = allocate(f"{node.name}.results", (most * top_k, x.width), x.dtype)
    second["matrix"], second["FORM"] = _matrix(plan, down)

    # Beyond this, too many pairs would read an expert that another reads as well.
    few = min(max(count // (2 * top_k), 1), _FEW_ROWS)
    for kernel, height, given in ((gate_pairs, pairs, first), (mix_pairs, rows, second)):
        bits = given["FORM"].bits if given["FORM"] else 8 * x.dtype.itemsize
        tile = _pair_tile(given["K"], bits, matrices=2 if given["up"] else 1)
        if kernel is mix_pairs and not given["FORM"]:
            tile = _plain_mix_tile(given["N"], given["K"], bits)
        given["AHEAD"] = _AHEAD if plan.gpu.dependent_launch else 0
        _launch(plan, node, kernel, (height, -(-given["N"] // tile.n)), tile, rows <= few, given)
    if most <= few:
        return

    plan.launch(node.name, list_pairs, (count,), when=rows > few, BLOCK=1024, **both)
    served = few
    for limit, tiles in _buckets(few, most, count / top_k, x.dtype == FLOAT32):
        for tile, given in zip(tiles, (first, second), strict=True):
            blocks = pairs.blocks(tile.m).apply("add", count).at_most(pairs)
            grid = (blocks * -(-given["N"] // tile.n),)
            _launch(plan, node, grouped, grid, tile, (rows > served) * (rows <= limit), given)
        served = limit
    tile = Tile(1, min(power_of_two(x.width), 1024), 1)
    given = second | {"x": second["out"]}
    _launch(plan, node, add_pairs, (rows, -(-x.width // tile.n)), tile, rows > few, given)


def _matrix(plan: Plan, tensor: Tensor) -> tuple[tuple[View, ...], Any]:
    return packed(plan, tensor) if is_packed(tensor) else ((plan.view(tensor),), None)


def _pair_tile(columns: int, bits: int, matrices: int) -> Tile:
    """A thread takes 16 bytes of each row. Few of a block's columns lie past the end."""
    k = max(min(power_of_two(columns), 16384 // bits), 32)
    while k * bits > 4096 and -columns % k > columns // 8:
        k //= 2
    return Tile(1, 8 // matrices, k, max(k * bits // 4096, 1), stages=1)


def _plain_mix_tile(rows: int, columns: int, bits: int) -> Tile:
    """A program takes a row's pairs in turn, so small experts need few steps and many programs."""
    k = max(min(power_of_two(columns), 16384 // bits), 32)
    return Tile(1, min(max(power_of_two(rows) // 1024, 1), 8), k, max(k * bits // 4096, 1), 1)


def _buckets(
    few: int, most: int, rows_for_one: float, fp32: bool
) -> Iterator[tuple[int, Sequence[Tile]]]:
    """The most rows that each pair of tiles serves. `rows_for_one` give each expert one."""
    if fp32:  # no tensor cores
        yield most, (_FP32_TILE, _FP32_TILE)
        return
    for mean, *tiles in _GROUPED:
        if few < min(limit := int(mean * rows_for_one), most):
            yield (few := min(limit, most)), tiles


def _launch(
    plan: Plan,
    node: Node,
    kernel: Any,
    grid: tuple[Expr | int, ...],
    tile: Tile,
    when: Expr,
    given: dict[str, Any],
) -> None:
    tile = replace(tile, k=min(tile.k, max(power_of_two(given["K"]), 32)))
    sizes = {"BLOCK_M": tile.m, "BLOCK_N": tile.n, "BLOCK_K": tile.k}
    plan.launch(
        node.name, kernel, grid, when=when, warps=tile.warps, stages=tile.stages, **given, **sizes
    )
