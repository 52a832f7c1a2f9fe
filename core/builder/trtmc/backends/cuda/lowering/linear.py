"""Linear layers and convolutions: a kernel for one row, and a tile for each bucket of more."""

from collections import Counter
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from trtmc.backends.cuda import tiles
from trtmc.backends.cuda.codegen import NORMS, Function, window_of
from trtmc.backends.cuda.fusion import Group
from trtmc.backends.cuda.kernels.convolution import convolve
from trtmc.backends.cuda.kernels.matmul import matmul
from trtmc.backends.cuda.kernels.matmul_sm90 import matmul_sm90
from trtmc.backends.cuda.kernels.matvec import matvec
from trtmc.backends.cuda.kernels.quantized import quantized_matmul, quantized_matvec
from trtmc.backends.cuda.lowering.rows import round_to_fp8
from trtmc.backends.cuda.packing import FP8, is_packed, packed
from trtmc.backends.cuda.plan import Expr, Plan, Tiled, View, allocate, power_of_two, row_count
from trtmc.backends.gpus import Gpu
from trtmc.graph import Graph, Node, Tensor
from trtmc.graph.graph import FLOAT32
from trtmc.weight import Array, Weight


@dataclass(frozen=True)
class Layer:
    """A product with the code after it and, for one row, the code before it."""

    node: Node
    group: Group
    prologue: Group | None
    gpu: Gpu

    @property
    def product(self) -> tiles.Product:
        x, weight = self.node.inputs[:2]
        sizes = self.node.attributes
        taps, groups = prod(sizes.get("kernel", [0])), sizes.get("groups", 1)
        parts = len(self.group.products)
        plain = tiles.Product(self.group.width, weight.width, parts, x.dtype.itemsize, taps, groups)
        if not (is_packed(weight) and weight.weight and (matrix := weight.weight.quantized)):
            return plain
        span = matrix.group if matrix.group < x.width else 0
        fits = x.dtype != FLOAT32 and x.width % 32 == 0 and span % tiles.FP8_K == 0
        fp8 = self.gpu.fp8 and matrix.kind == "e4m3" and matrix.quantized_inputs and fits
        return replace(plain, codes=matrix.kind, span=span, fp8=fp8)

    @property
    def weight(self) -> Tensor:
        """As the kernels read it."""
        given = self.node.inputs[1]
        if len(self.group.products) < 2 or not given.weight:
            return given
        weight = given.weight.rearranged(f"{given.name}.alternating", _alternating)
        return given.graph.constant(weight, given.dtype)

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
        if group.anchor and group.anchor.op in ("Conv", "Gemm"):
            x = group.anchor.inputs[0]
            fits = takes_one_row(plan, group) and reads[x] == 1 and x.width <= tiles.WHOLE_ROW
            found[group] = Layer(group.anchor, group, makers.get(x) if fits else None, plan.gpu)
    return found


def lower_linear(plan: Plan, layer: Layer, table: tiles.Table) -> None:
    rows, served = row_count(layer.group.rows), 0
    if takes_one_row(plan, layer.group):
        launch_tile(plan, layer, tiles.for_one_row(layer.product, table), rows, 1, rows <= 1)
        served = 1
    rounded = None
    for most, tile in tiles.for_buckets(layer.product, *layer.row_span(plan), plan.gpu, table):
        if not rounded and tiles.is_fp8(layer.product, tile):
            rounded = round_inputs(plan, layer, rows > served)
        launch_tile(plan, layer, tile, rows, most, (rows > served) * (rows <= most), rounded)
        served = most


def round_inputs(plan: Plan, layer: Layer, when: Expr) -> tuple[View, View]:
    """The input as FP8. The kernel that makes it also stands in for the prologue."""
    if layer.prologue:
        plan.exclude({layer.prologue.name}, when)
    nodes = layer.prologue.nodes if layer.prologue else []
    return round_to_fp8(plan, f"{layer.node.name}.fp8", nodes, layer.node.inputs[0], when)


def launch_tile(
    plan: Plan,
    layer: Layer,
    tile: tiles.Tile,
    rows: Expr,
    most: int,
    when: Expr,
    rounded: tuple[View, View] | None = None,
) -> None:
    """`rounded` is what `round_inputs` gave, for a tile that multiplies in FP8."""
    node, group, product = layer.node, layer.group, layer.product
    x, _, *bias = node.inputs
    after = Function(plan, group.width)
    after.take_products(group.products, bias[0] if bias else None)
    after.compute(group.nodes)
    for tensor in group.results:
        after.store(tensor)
    given: dict[str, Any] = dict(zip(("EPILOGUE", "operands"), after.finish(), strict=True))
    if product.codes:
        given["matrix"], given["FORM"] = packed(plan, layer.weight)
        stored = replace(given["matrix"][0], dtype=FP8)  # as an FP8 product reads it
    else:
        given |= {"matrix": None, "FORM": None}
        stored = plan.view(layer.weight)
    given |= {"weight": stored, "N": product.n, "K": product.k, "PAIRED": product.parts == 2}
    given |= {"BLOCK_M": tile.m, "BLOCK_N": tile.n, "BLOCK_K": tile.k}
    given |= {"warps": tile.warps, "stages": tile.stages, "when": when}

    if tile.m == 1:
        _launch_row(plan, layer, tile, given | {"rows": rows})
        return

    in_fp8 = tiles.is_fp8(product, tile)
    view, given["x_scales"] = rounded if rounded and in_fp8 else (plan.view(x), None)
    programs = rows.blocks(tile.m) * tile.across(product)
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
    if product.codes and not in_fp8:
        plan.launch(node.name, quantized_matmul, (programs, tile.splits), **given)
        return

    given |= {"x_tiles": None, "weight_tiles": None, "RESIDENT": tile.resident > 0}
    if tile.tma and view.can_tile and stored.can_tile:
        given["x_tiles"] = Tiled(view, (plan.most(x.rows), product.k), (tile.m, tile.k))
        given["weight_tiles"] = Tiled(stored, (product.columns, product.k), (tile.n, tile.k))
        if _suits_sm90(layer, tile):
            given["x_tiles"] = replace(given["x_tiles"], tile=(tile.m // 2, tile.k))
            given |= {"warps": 4, "stages": 1}
            plan.launch(node.name, matmul_sm90, (Expr("multiprocessors"),), **given)
            return
    if tile.resident:
        programs = programs.at_most(Expr("multiprocessors") * tile.resident)
    plan.launch(node.name, matmul, (programs, tile.splits), **given)


def _suits_sm90(layer: Layer, tile: tiles.Tile) -> bool:
    """Gluon takes generated code that makes no tensor from nothing, such as from a number."""
    product, nodes = layer.product, layer.group.nodes
    return (
        (layer.gpu.sm, tile.m, tile.n, tile.k, tile.splits) == (90, 128, 256, 64, 1)
        and (product.element_bytes, product.parts, product.codes) == (2, 1, "")
        and all(node.op in ("Add", "Cast", "Gelu", "Mul") for node in nodes)
        and all(x.width == product.n > 1 for node in (*nodes, layer.node) for x in node.outputs)
        and all(x.width == product.n for node in nodes for x in node.inputs)
    )


def _launch_row(plan: Plan, layer: Layer, tile: tiles.Tile, given: dict[str, Any]) -> None:
    x, product = layer.node.inputs[0], layer.product
    nodes = layer.prologue.nodes if layer.prologue else []
    before = Function(plan, x.width)
    before.compute(nodes)
    before.give_back(x)
    given |= dict(zip(("PROLOGUE", "sources"), before.finish(), strict=True))
    if any(node.op in NORMS for node in nodes):
        given["BLOCK_K"] = max(tile.k, power_of_two(product.k))
    turns = tile.turns if given["BLOCK_K"] >= product.k else 1
    given |= {"TURNS": turns, "AHEAD": tile.stages - 1}
    given["prologue"] = layer.prologue and layer.prologue.name
    kernel = quantized_matvec if product.codes else matvec
    plan.launch(layer.node.name, kernel, (-(-product.n // (tile.n * turns)),), **given)


def _alternating(halves: Weight) -> Weight:
    """The rows of the two halves in turn, so that a tile holds both parts of its outputs."""
    height = halves.shape[0] // 2

    def rows(start: int, stop: int) -> Array:
        first, last = start // 2, (stop + 1) // 2
        both = np.stack([halves.rows(top + first, top + last) for top in (0, height)], axis=1)
        return both.reshape(-1, *halves.shape[1:])[start % 2 :][: stop - start]

    return Weight(halves.name, halves.shape, rows)
