"""Rewrites feature maps as rows with their channels last, which is all that the kernels know."""

import math
from dataclasses import replace

import numpy as np

from trtmc.backends.cuda.codegen import ELEMENTWISE
from trtmc.backends.cuda.forms import unsupported
from trtmc.graph import Graph, Node, Tensor, maps
from trtmc.weight import Array, Weight

PIXEL_WIDTH = 4
"""An image gains a channel of zeros, so that a pixel is one aligned load."""
_LEAST_GROUP = 16  # the narrowest tile of a product
_WINDOWS = ("AveragePool", "Conv", "MaxPool")
_WINDOW_ATTRIBUTES = {"dilations", "group", "kernel_shape", "pads", "strides"}


def channels_last(graph: Graph) -> list[Node]:
    """The graph's nodes. A map's rows are named like `sequences*49`."""
    rows: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        reads_map = any(tensor in rows for tensor in node.inputs)
        if node.op in ("trtmc.Pixels", "trtmc.ToMap") or reads_map:
            node = _rewrite(node, rows)
        elif node.op in (*_WINDOWS, "GlobalAveragePool", "trtmc.FromMap"):
            unsupported(node, " of anything but a feature map")
        nodes.append(node)
    return nodes


def _rewrite(node: Node, rows: dict[Tensor, Tensor]) -> Node:
    x, y = node.inputs[0], node.outputs[0]
    inputs = tuple(rows.get(tensor, tensor) for tensor in node.inputs)
    if node.op == "trtmc.FromMap" and node.attributes["leading"]:
        sizes = {"positions": math.prod(maps.sides(x)), **node.attributes}
        return replace(node, op="trtmc.Spread", inputs=inputs, attributes=sizes)
    if node.op == "trtmc.FromMap" or (node.op == "Reshape" and math.prod(maps.sides(x)) == 1):
        return replace(node, op="Reshape", inputs=inputs[:1], attributes={})
    if y in y.graph.outputs.values():
        unsupported(node, " that gives a feature map as an output")

    readers = y.graph.consumers()[y] if node.op == "trtmc.Pixels" else []
    padded = readers and all(n.op == "Conv" and n.attributes.get("group", 1) == 1 for n in readers)
    rows[y] = _as_rows(y, PIXEL_WIDTH if padded else maps.channels(y))
    result = replace(node, inputs=inputs, outputs=(rows[y],))
    if node.op == "trtmc.ToMap":
        return replace(result, op="Reshape")
    if node.op in _WINDOWS:
        result = replace(result, attributes=_geometry(node))
        return _convolution(result) if node.op == "Conv" else result
    if node.op == "GlobalAveragePool":
        sizes = {"mode": "mean", "rows": math.prod(maps.sides(x))}
        return replace(result, op="trtmc.Pool", attributes=sizes)
    if node.op in ELEMENTWISE:
        return replace(result, inputs=tuple(_operand(node, tensor, rows) for tensor in node.inputs))
    if node.op != "trtmc.Pixels":
        unsupported(node, " of a feature map")
    return result


def _as_rows(x: Tensor, width: int) -> Tensor:
    positions = math.prod(maps.sides(x))
    rows = x.rows if positions == 1 else f"{x.rows}*{positions}"
    if positions > 1 and x.graph.fixed_length and positions == x.graph.sequence_length:
        rows = "tokens"
    return Tensor(x.graph, x.name, (rows, width), x.dtype)


def _operand(node: Node, x: Tensor, rows: dict[Tensor, Tensor]) -> Tensor:
    shape = node.outputs[0].shape
    if x in rows and x.shape == shape:
        return rows[x]
    if x.weight and not x.shape:
        return x
    if not x.weight or x.shape != (shape[1], *[1] * len(shape[2:])):
        unsupported(node, " that broadcasts over a feature map")
    return x.graph.constant(Weight.of(f"{x.name}.flat", x.weight.read().ravel()), x.dtype)


def _geometry(node: Node) -> dict[str, tuple[int, ...] | int]:
    """Every size as (height, width). A map with one side is one row high."""
    given, rank = node.attributes, len(maps.sides(node.inputs[0]))
    for name in given.keys() - _WINDOW_ATTRIBUTES:
        unsupported(node, f" with {name} {given[name]!r}")
    if rank > 2 or "kernel_shape" not in given:
        unsupported(node, " with three sides, or without kernel_shape")

    def pair(values: object, default: int) -> tuple[int, ...]:
        listed = values if isinstance(values, list | tuple) else [default] * rank
        return (default, *listed[:rank])[-2:]

    return {
        "source": pair(maps.sides(node.inputs[0]), 1),
        "target": pair(maps.sides(node.outputs[0]), 1),
        "kernel": pair(given["kernel_shape"], 1),
        "stride": pair(given.get("strides"), 1),
        "dilation": pair(given.get("dilations"), 1),
        "padding": pair(given.get("pads"), 0),
        "groups": given.get("group", 1),
    }


def _convolution(node: Node) -> Node:
    """Its filters become a matrix, [features, taps * channels], and narrow groups are joined."""
    (x, filters, *bias), sizes = node.inputs, node.attributes
    if not all(tensor.weight for tensor in (filters, *bias)):
        unsupported(node, " whose filters are not stored")
    assert filters.weight
    stored, groups = filters.weight, sizes["groups"]
    features, channels = stored.shape[:2]
    narrowest = min(channels, features // groups)
    joined = next(
        count
        for count in range(1, groups + 1)
        if groups % count == 0 and (count * narrowest >= _LEAST_GROUP or count == groups)
    )
    width, taps = x.width * joined // groups, math.prod(sizes["kernel"])

    def matrix(start: int, stop: int) -> Array:
        values = stored.rows(start, stop).reshape(stop - start, channels, taps)
        result = np.zeros((stop - start, taps, width), values.dtype)
        for row, own in enumerate(values):
            first = (start + row) // (features // groups) % joined * channels
            result[row, :, first : first + channels] = own.T
        return result.reshape(stop - start, -1)

    weight = Weight(f"{stored.name}.by_tap", (features, taps * width), matrix)
    inputs = (x, x.graph.constant(weight, filters.dtype), *bias)
    in_place = sizes["source"] == sizes["target"] and sizes["stride"] == (1, 1)
    if taps == 1 and joined == groups and in_place:
        return replace(node, op="Gemm", inputs=inputs, attributes={"transB": 1})
    return replace(node, inputs=inputs, attributes={**sizes, "groups": groups // joined})
