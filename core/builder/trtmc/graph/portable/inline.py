"""Definitions are written in ONNX's text form, and become nodes of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx
import onnx.parser

from trtmc.graph.graph import Node

STEP_SHAPE = "step.shape"  # [sequences, rows]

_COMMON = """
    zero = Constant<value_int=0>()
    one = Constant<value_int=1>()
    table = Cast<to=7>(sequences)
    count = Gather<axis=1>(table, one)
"""


@dataclass(frozen=True)
class Definition:
    nodes: list[onnx.NodeProto]
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    """State, which becomes part of the model's own inputs and outputs."""
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)


def inline(
    node: Node, parameters: str, body: str, state: Mapping[str, str] | None = None
) -> list[onnx.NodeProto]:
    """Parse a body whose result is `y`, and give its values names of the node's own.

    With a parameter `sequences`, the body may read it as `table`, and its column 1 as `count`.
    """
    names = dict(zip(parameters.split(), (tensor.name for tensor in node.inputs), strict=True))
    common = _COMMON if "sequences" in names else ""
    names |= {"step": STEP_SHAPE, **(state or {})}
    if node.outputs:
        names["y"] = node.outputs[0].name
    nodes = list(onnx.parser.parse_graph(f"body () => () {{ {common} {body} }}").node)
    for inner in nodes:
        inner.name = f"{node.name}/{inner.output[0]}"
        for values in (inner.input, inner.output):
            values[:] = [names.get(value, f"{node.name}/{value}") for value in values]
    return nodes
