"""Linear layers and convolutions: a kernel for one row, and a tile for each bucket of more."""

from collections import Counter
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from trtmc.backends.cuda import tiles
from trtmc.backends.cuda.codegen import Function
from trtmc.backends.cuda.fusion import Group
from trtmc.backends.cuda.kernels.convolution import convolve
from trtmc.backends.cuda.kernels.matmul import matmul
from trtmc.backends.cuda.kernels.matvec import matvec
from trtmc.backends.cuda.lowering.maps import window_of
from trtmc.backends.cuda.plan import Expr, Plan, Tiled, View, allocate, row_count
from trtmc.graph import Graph, Node, Tensor
from trtmc.graph.graph import FLOAT32
from trtmc.weight import Array, Weight


@dataclass(frozen=True)
class Layer:
    """A product with the code after it and, for one row, the code before it."""

    node: Node
    group: Group
    prologue: Group | None

    @property
    def product(self) -> tiles.Product:
        x, weight = self.node.inputs[:2]
        sizes = self.node.attributes
        taps, groups = prod(sizes.get("kernel", [0])), sizes.get("groups", 1)
        parts = len(self.group.products)
        return tiles.Product(self.group.width, weight.width, parts, x.dtype.itemsize, taps, groups)

    @property
    def weight(self) -> Tensor:
        """As the kernels read it."""
        given = self.node.inputs[1]
        return _alternating(given) if len(self.group.products) == 2 else given

    def row_span(self, plan: Plan) -> tuple[int, int]:
        """The fewest and the most rows that tiles serve."""
        rows = self.group.rows
        return plan.fewest(rows) + takes_one_row(plan, self.group), plan.most(rows)


def takes_one_row(plan: Plan, group: Group) -> bool:
    return bool(group.anchor and group.anchor.op == "Gemm") and plan.fewest(group.rows) == 1


def layers(plan: Plan, groups: list[Group], graph: Graph) -> dict[Group, Layer]:
    """A prologue is a group, such as a norm, whose only purpose is to make a product's input."""
    reads = Counter(tensor for group in groups for tensor in group.reads())
    reads.update(graph.outputs.values())
    makers = {g.results[0]: g for g in groups if g.anchor is None and len(g.results) == 1}
    found = {}
    for group in groups:
        if group.anchor and group.products:
            x = group.anchor.inputs[0]
            fits = takes_one_row(plan, group) and reads[x] == 1 and x.width <= tiles.WHOLE_ROW
            found[group] = Layer(group.anchor, group, makers.get(x) if fits else None)
    return found


def lower_linear(plan: Plan, layer: Layer, table: tiles.Table) -> None:
    rows, served = row_count(layer.group.rows), 0
    if takes_one_row(plan, layer.group):
        launch_tile(plan, layer, tiles.for_one_row(layer.product, table), rows, 1, rows <= 1)
        served = 1
    for most, tile in tiles.for_buckets(layer.product, *layer.row_span(plan), plan.gpu, table):
        launch_tile(plan, layer, tile, rows, most, (rows > served) * (rows <= most))
        served = most


def launch_tile(
    plan: Plan, layer: Layer, tile: tiles.Tile, rows: Expr, most: int, when: Expr
) -> None:
    node, group, product = layer.node, layer.group, layer.product
    x, _, *bias = node.inputs
    after = Function(plan, group.width)
    after.take_products(group.products, bias[0] if bias else None)
    after.compute(group.nodes)
    for tensor in group.results:
        after.store(tensor)
    given: dict[str, Any] = dict(zip(("EPILOGUE", "operands"), after.finish(), strict=True))
    stored = plan.view(layer.weight)
    given |= {"weight": stored, "N": product.n, "K": product.k, "PAIRED": product.parts == 2}
    given |= {"BLOCK_M": tile.m, "BLOCK_N": tile.n, "BLOCK_K": tile.k}
    given |= {"warps": tile.warps, "stages": tile.stages, "when": when}

    if tile.m == 1:
        before = Function(plan, x.width)
        before.compute(layer.prologue.nodes if layer.prologue else [])
        before.give_back(x)
        given |= dict(zip(("PROLOGUE", "sources"), before.finish(), strict=True))
        given |= {"rows": rows, "prologue": layer.prologue and layer.prologue.name}
        plan.launch(node.name, matvec, (-(-product.n // tile.n),), **given)
        return

    view, programs = plan.view(x), rows.blocks(tile.m) * tile.across(product)
    given |= {"x": view, "rows": rows, "X_STRIDE": view.stride, "SPLITS": tile.splits}
    given |= {"partials": None, "arrivals": None}
    if tile.splits > 1:
        shape = (tile.count(product, most), tile.splits * tile.m * tile.n)
        given["partials"] = allocate(f"{node.name}.partials", shape, FLOAT32)
        given["arrivals"] = plan.counters(tiles.MOST_SPLIT_TILES)
    if node.op == "Conv":
        given |= {"WINDOW": window_of(node), "GROUPS": product.groups}
        plan.launch(node.name, convolve, (programs, tile.splits), **given)
        return

    given |= {"x_tiles": None, "weight_tiles": None, "RESIDENT": tile.resident > 0}
    if tile.tma and _can_tile(view) and _can_tile(stored):
        given["x_tiles"] = Tiled(view, (plan.most(x.rows), product.k), (tile.m, tile.k))
        given["weight_tiles"] = Tiled(stored, (product.columns, product.k), (tile.n, tile.k))
    if tile.resident:
        programs = programs.at_most(Expr("multiprocessors") * tile.resident)
    plan.launch(node.name, matmul, (programs, tile.splits), **given)


def _can_tile(view: View) -> bool:
    """The copy engine needs a fixed address, and rows that start at multiples of 16 bytes."""
    aligned = all(size * view.dtype.itemsize % 16 == 0 for size in (view.offset, view.stride))
    return aligned and view.buffer.kind != "input"


def _alternating(pair: Tensor) -> Tensor:
    """The rows of the two halves in turn, so that a tile holds both parts of its outputs."""
    halves = pair.weight
    assert halves
    height = halves.shape[0] // 2

    def rows(start: int, stop: int) -> Array:
        first, last = start // 2, (stop + 1) // 2
        both = np.stack([halves.rows(top + first, top + last) for top in (0, height)], axis=1)
        return both.reshape(-1, pair.width)[start % 2 :][: stop - start]

    return pair.graph.constant(Weight(f"{halves.name}.alternating", halves.shape, rows), pair.dtype)
