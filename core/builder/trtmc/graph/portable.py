"""What our operators mean, in standard ONNX. A backend with no kernel for one runs this.

The attention definitions take padded steps: each sequence has the same number of rows, of which the
first `sequences[:, 1]` are real. The cache is then linear, and a slot is a row of the batch.
"""

from dataclasses import dataclass, field

import onnx
import onnx.parser
from onnx import helper

from trtmc.errors import Error
from trtmc.graph.graph import Node


@dataclass(frozen=True)
class Definition:
    nodes: list[onnx.NodeProto]
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    """State, which becomes part of the model's own inputs and outputs."""
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)


def define(node: Node) -> Definition:
    match node.op:
        case "trtmc.CachedAttention":
            return _cached_attention(node)
        case "trtmc.PackedAttention":
            return _packed_attention(node)
        case "trtmc.Pool":
            return _pool(node)
    raise Error(f"the operator {node.op} of node {node.name} has no definition")


_COMMON = """
    zero = Constant<value_int=0>()
    one = Constant<value_int=1>()
    table = Cast<to=7>(sequences)
    count = Gather<axis=1>(table, one)
"""


def _heads(name: str, heads: int, width: int) -> str:
    """[batch * rows, heads * width] to [batch, heads, rows, width]."""
    return f"""
        {name}_tail = Constant<value_ints=[-1, {heads}, {width}]>()
        {name}_shape = Concat<axis=0>(batch, {name}_tail)
        {name}_split = Reshape({name}, {name}_shape)
        {name}_heads = Transpose<perm=[0, 2, 1, 3]>({name}_split)
    """


def _attend(node: Node, masking: str, keys: str, values: str) -> str:
    a = node.attributes
    return f"""
        batch = Shape<end=1>(sequences)
        {_heads("q", a["heads"], a["key_width"])}
        {_heads("k", a["kv_heads"], a["key_width"])}
        {_heads("v", a["kv_heads"], a["value_width"])}
        sizes = Shape(q_split)
        rows = Gather(sizes, one)
        row = Range(zero, rows, one)
        inner = Constant<value_ints=[1, 2, 3]>()
        column = Constant<value_ints=[1]>()
        query = Unsqueeze(row, column)
        {masking}
        mixed = Attention<scale={a["scale"]:.9e}>(q_heads, {keys}, {values}, mask)
        by_row = Transpose<perm=[0, 2, 1, 3]>(mixed)
        flat = Constant<value_ints=[-1, {node.outputs[0].width}]>()
        y = Reshape(by_row, flat)
    """


def _cached_attention(node: Node) -> Definition:
    length, a = node.inputs[0].graph.sequence_length, node.attributes
    masking = f"""
        two = Constant<value_int=2>()
        start = Gather<axis=1>(table, two)
        present_key = TensorScatter<axis=2>(past_key, k_heads, start)
        present_value = TensorScatter<axis=2>(past_value, v_heads, start)
        length = Constant<value_int={length}>()
        key = Range(zero, length, one)
        starts = Unsqueeze(start, inner)
        position = Add(starts, query)
        mask = LessOrEqual(key, position)
    """
    kind = helper.np_dtype_to_tensor_dtype(node.inputs[1].dtype)
    state = {
        f"{when}_{part}": helper.make_tensor_value_info(
            f"{when}_{part}.{a['cache']}",
            kind,
            ["sequences", a["kv_heads"], length, a[f"{part}_width"]],
        )
        for when in ("past", "present")
        for part in ("key", "value")
    }
    body = _attend(node, masking, "present_key", "present_value")
    nodes = _inline(node, "q k v sequences", body, {key: v.name for key, v in state.items()})
    values = list(state.values())
    return Definition(nodes, values[:2], values[2:])


def _packed_attention(node: Node) -> Definition:
    masking = """
        counts = Unsqueeze(count, inner)
        real = Less(row, counts)
        every = GreaterOrEqual(query, zero)
        mask = And(real, every)
    """
    body = _attend(node, masking, "k_heads", "v_heads")
    return Definition(_inline(node, "q k v sequences", body, {}))


def _pool(node: Node) -> Definition:
    mode = node.attributes["mode"]
    body = "first = Gather<axis=1>(table, zero)\n"
    if mode == "cls":
        body += "y = Gather(x, first)"
    elif mode == "lasttoken":
        body += "end = Add(first, count)  last = Sub(end, one)  y = Gather(x, last)"
    else:
        # `offset` and `member` are [sequences, tokens].
        body += """
            column = Constant<value_ints=[1]>()
            sizes = Shape(x)
            tokens = Gather(sizes, zero)
            row = Range(zero, tokens, one)
            firsts = Unsqueeze(first, column)
            counts = Unsqueeze(count, column)
            offset = Sub(row, firsts)
            after = GreaterOrEqual(offset, zero)
            before = Less(offset, counts)
            member = And(after, before)
            wide = Cast<to=1>(x)
        """
        body += _MAXIMUM if mode == "max" else _AVERAGE.format(**_AVERAGES[mode])
        body += f"y = Cast<to={helper.np_dtype_to_tensor_dtype(node.inputs[0].dtype)}>(pooled)"
    return Definition(_inline(node, "x sequences", body, {}))


_MAXIMUM = """
    last_axis = Constant<value_ints=[2]>()
    members = Unsqueeze(member, last_axis)
    lowest = Constant<value_float=-3.0e38>()
    own = Where(members, wide, lowest)
    pooled = ReduceMax<keepdims=0>(own, column)
"""
_AVERAGE = """
    rank = Add(offset, one)
    counted = Where(member, {weight}, zero)
    weights = Cast<to=1>(counted)
    total = ReduceSum(weights, column)
    divisor = {divisor}(total)
    sum = MatMul(weights, wide)
    pooled = Div(sum, divisor)
"""
_AVERAGES = {
    "mean": {"weight": "one", "divisor": "Identity"},
    "mean_sqrt_len_tokens": {"weight": "one", "divisor": "Sqrt"},
    "weightedmean": {"weight": "rank", "divisor": "Identity"},
}


def _inline(node: Node, parameters: str, body: str, state: dict[str, str]) -> list[onnx.NodeProto]:
    """Parse a body whose result is `y`, and give its values names of the node's own."""
    names = dict(zip(parameters.split(), (tensor.name for tensor in node.inputs), strict=True))
    names |= state | {"y": node.outputs[0].name}
    nodes = list(onnx.parser.parse_graph(f"body () => () {{ {_COMMON} {body} }}").node)
    for inner in nodes:
        inner.name = f"{node.name}/{inner.output[0]}"
        for values in (inner.input, inner.output):
            values[:] = [names.get(value, f"{node.name}/{value}") for value in values]
    return nodes
