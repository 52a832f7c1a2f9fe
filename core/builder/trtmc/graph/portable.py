"""What our operators mean, in standard ONNX. A backend with no kernel for one runs this.

The attention definitions take padded steps: each sequence has the same number of rows, of which the
first `sequences[:, 1]` are real, and `pad_inputs` gives the inputs that shape. The cache is then
linear, and a slot is a row of the batch.
"""

from dataclasses import dataclass, field

import onnx
import onnx.parser
from onnx import helper

from trtmc.errors import Error
from trtmc.graph.graph import Graph, Node

_STEP_SHAPE = "step.shape"  # [sequences, rows]


@dataclass(frozen=True)
class Definition:
    nodes: list[onnx.NodeProto]
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    """State, which becomes part of the model's own inputs and outputs."""
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)


def cache_length(graph: Graph) -> int:
    """Idle rows of a batch write at the sequence limit. Rounding up keeps each row aligned."""
    return (graph.sequence_length // 128 + 1) * 128


def pad_inputs(body: onnx.GraphProto) -> None:
    """If the attention is portable, make each `[tokens, ...]` input `[sequences, rows, ...]`.

    With two axes, a compiler can bound each on its own, and knows when there is just one row.
    """
    if not any(_STEP_SHAPE in node.input for node in body.node):
        return
    first: list[onnx.NodeProto] = []
    flat = {}
    for value in body.input:
        kind = value.type.tensor_type
        if kind.shape.dim[0].dim_param != "tokens":
            continue
        name, row = value.name, [axis.dim_value for axis in kind.shape.dim[1:]]
        if not first:
            first.append(helper.make_node("Shape", [name], [_STEP_SHAPE], _STEP_SHAPE, end=2))
        shape, flat[name] = f"{name}/shape", f"{name}/flat"
        first += [
            helper.make_node("Constant", [], [shape], shape, value_ints=[-1, *row]),
            helper.make_node("Reshape", [name, shape], [flat[name]], flat[name]),
        ]
        value.CopyFrom(
            helper.make_tensor_value_info(name, kind.elem_type, ["sequences", "rows", *row])
        )
    for node in body.node:
        node.input[:] = [flat.get(name, name) for name in node.input]
    for node in reversed(first):
        body.node.insert(0, node)


def define(node: Node) -> Definition:
    match node.op:
        case "trtmc.CachedAttention":
            return _cached_attention(node)
        case "trtmc.PackedAttention":
            return _packed_attention(node)
        case "trtmc.Pool":
            return _pool(node)
        case "trtmc.Pixels" | "trtmc.ToMap" | "trtmc.FromMap":
            return _layout(node)
    raise Error(f"the operator {node.op} of node {node.name} has no definition")


_COMMON = """
    zero = Constant<value_int=0>()
    one = Constant<value_int=1>()
    table = Cast<to=7>(sequences)
    count = Gather<axis=1>(table, one)
"""


def head_width(node: Node) -> int:
    """Fused attention takes keys and values of one width, so the narrower are padded with zeros."""
    return int(max(node.attributes["key_width"], node.attributes["value_width"]))


def _heads(name: str, heads: int, width: int, padded: int) -> str:
    """[batch * rows, heads * width] to [batch, heads, rows, padded]."""
    widen = f"""
        {name}_pads = Constant<value_ints=[0, 0, 0, 0, 0, 0, 0, {padded - width}]>()
        {name}_wide = Pad({name}_split, {name}_pads)
    """
    return f"""
        {name}_tail = Constant<value_ints=[{heads}, {width}]>()
        {name}_shape = Concat<axis=0>(step, {name}_tail)
        {name}_split = Reshape({name}, {name}_shape)
        {widen if padded > width else ""}
        {name}_heads = Transpose<perm=[0, 2, 1, 3]>({name}_{"wide" if padded > width else "split"})
    """


def _attend(node: Node, masking: str, keys: str, values: str) -> str:
    a, padded = node.attributes, head_width(node)
    extra = padded - a["value_width"]
    narrow = f"""
        widths = Constant<value_ints=[{a["value_width"]}, {extra}]>()
        narrow, unused = Split<axis=3>(mixed, widths)
    """
    return f"""
        {_heads("q", a["heads"], a["key_width"], padded)}
        {_heads("k", a["kv_heads"], a["key_width"], padded)}
        {_heads("v", a["kv_heads"], a["value_width"], padded)}
        rows = Gather(step, one)
        row = Range(zero, rows, one)
        inner = Constant<value_ints=[1, 2, 3]>()
        column = Constant<value_ints=[1]>()
        query = Unsqueeze(row, column)
        counts = Unsqueeze(count, inner)
        {masking}
        mixed = Attention<scale={a["scale"]:.9e}>(q_heads, {keys}, {values}, mask)
        {narrow if extra else ""}
        by_row = Transpose<perm=[0, 2, 1, 3]>({"narrow" if extra else "mixed"})
        flat = Constant<value_ints=[-1, {node.outputs[0].width}]>()
        y = Reshape(by_row, flat)
    """


def _cached_attention(node: Node) -> Definition:
    length, a = cache_length(node.inputs[0].graph), node.attributes
    kind = helper.np_dtype_to_tensor_dtype(node.inputs[1].dtype)
    # Padding writes zeros: a masked value is still multiplied, so it must never be infinite.
    masking = f"""
        two = Constant<value_int=2>()
        start = Gather<axis=1>(table, two)
        real = Less(query, counts)
        float_zero = Constant<value_float=0.0>()
        blank = Cast<to={kind}>(float_zero)
        new_key = Where(real, k_heads, blank)
        new_value = Where(real, v_heads, blank)
        present_key = TensorScatter<axis=2>(past_key, new_key, start)
        present_value = TensorScatter<axis=2>(past_value, new_value, start)
        length = Constant<value_int={length}>()
        key = Range(zero, length, one)
        starts = Unsqueeze(start, inner)
        position = Add(starts, query)
        mask = LessOrEqual(key, position)
    """
    state = {
        f"{when}_{part}": helper.make_tensor_value_info(
            f"{when}_{part}.{a['cache']}",
            kind,
            ["sequences", a["kv_heads"], length, head_width(node)],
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


def _layout(node: Node) -> Definition:
    """Between feature maps, whose channels come first, and rows, whose channels come last."""
    y, a = node.outputs[0], node.attributes
    if node.op == "trtmc.FromMap":
        body = f"""
            flat = Constant<value_ints=[0, 0, -1]>()
            line = Reshape(x, flat)
            rows = Transpose<perm=[0, 2, 1]>(line)
            pads = Constant<value_ints=[0, {a["leading"]}, 0, 0, 0, 0]>()
            padded = {"Pad(rows, pads)" if a["leading"] else "Identity(rows)"}
            shape = Constant<value_ints={[-1, *y.shape[1:]]}>()
            y = Reshape(padded, shape)
        """
    else:
        rank = len(y.shape)
        body = f"shape = Constant<value_ints={[-1, *y.shape[2:], y.shape[1]]}>()"
        if node.op == "trtmc.Pixels":
            scale, offset = (", ".join(f"{v:.9e}" for v in a[k]) for k in ("scale", "offset"))
            body += f"""
                bytes = Cast<to=1>(x)
                scale = Constant<value=float[3, 1, 1] {{{scale}}}>()
                offset = Constant<value=float[3, 1, 1] {{{offset}}}>()
                map = Transpose<perm=[0, 3, 1, 2]>(bytes)
                scaled = Mul(map, scale)
                shifted = Add(scaled, offset)
                y = Cast<to={helper.np_dtype_to_tensor_dtype(y.dtype)}>(shifted)
            """
        else:
            body += f"""
                rows = Reshape(x, shape)
                y = Transpose<perm={[0, rank - 1, *range(1, rank - 1)]}>(rows)
            """
    return Definition(_inline(node, "x", body, {}, common=""))


def _inline(
    node: Node, parameters: str, body: str, state: dict[str, str], common: str = _COMMON
) -> list[onnx.NodeProto]:
    """Parse a body whose result is `y`, and give its values names of the node's own."""
    names = dict(zip(parameters.split(), (tensor.name for tensor in node.inputs), strict=True))
    names |= state | {"y": node.outputs[0].name, "step": _STEP_SHAPE}
    nodes = list(onnx.parser.parse_graph(f"body () => () {{ {common} {body} }}").node)
    for inner in nodes:
        inner.name = f"{node.name}/{inner.output[0]}"
        for values in (inner.input, inner.output):
            values[:] = [names.get(value, f"{node.name}/{value}") for value in values]
    return nodes
