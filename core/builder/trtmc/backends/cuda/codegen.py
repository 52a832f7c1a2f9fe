"""Writes the Triton function that runs a group's nodes on one tile, in float32.

Every such function is `generated(a, b, row, column, rows, operands)`. `row` is [m, 1] and `column`
is [1, n]; `a` and `b` are a product's results, `rows` counts the rows, and `operands` are pointers.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from trtmc.backends.cuda.indexing import read_indexed
from trtmc.backends.cuda.packing import is_packed, packed
from trtmc.backends.cuda.plan import Plan, Source, View
from trtmc.graph import Node, Tensor

# The functions are those of kernels/elementwise.py.
ELEMENTWISE = {
    "Abs": "tl.abs({0})",
    "Add": "{0} + {1}",
    "And": "{0} & {1}",
    "Cast": "{0}.to({kind})",
    "Clip": "tl.where({0} < {1}, {1}, tl.where({0} > {2}, {2}, {0}))",
    "Cos": "tl.cos({0})",
    "Div": "{0} / {1}",
    "Elu": "tl.where({0} > 0, {0}, {alpha} * (tl.exp({0}) - 1))",
    "Equal": "{0} == {1}",
    "Erf": "tl.erf({0})",
    "Exp": "tl.exp({0})",
    "Floor": "tl.floor({0})",
    "Gelu": "gelu_{approximate}({0})",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "HardSigmoid": "tl.clamp({0} * {alpha} + {beta}, 0.0, 1.0, tl.PropagateNan.ALL)",
    "LeakyRelu": "tl.where({0} > 0, {0}, {0} * {alpha})",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Log": "tl.log({0})",
    "Max": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "Min": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Not": "{0} == 0",
    "Or": "{0} | {1}",
    "Reciprocal": "1.0 / {0}",
    "Relu": "tl.maximum({0}, 0.0, tl.PropagateNan.ALL)",
    "Sigmoid": "tl.sigmoid({0})",
    "Sin": "tl.sin({0})",
    "Sqrt": "tl.sqrt({0})",
    "Sub": "{0} - {1}",
    "Tanh": "2 * tl.sigmoid(2 * {0}) - 1",
    "Where": "tl.where({0}, {1}, {2})",
}
NORMS = {
    "LayerNormalization": "standardise({0}, mask, {width}, {epsilon}) * {1} + {2}",
    "LpNormalization": "unit_length({0}, mask)",
    "RMSNormalization": "scale_by_rms({0}, mask, {width}, {epsilon}) * {1}",
    "Softmax": "softmax({0}, mask)",
}
FROM_MEMORY = ("Gather", "RotaryEmbedding", "trtmc.Depthwise", "trtmc.Index", "trtmc.Spread")
"""These read other rows or columns than the one they give, so their inputs must be stored."""
DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "Elu": {"alpha": 1.0},
    "Gelu": {"approximate": "none"},
    "Gemm": {"transB": 0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LayerNormalization": {"epsilon": 1e-5},
    "LeakyRelu": {"alpha": 0.01},
    "RMSNormalization": {"epsilon": 1e-5},
    "Split": {"axis": 0},
}
"""What ONNX takes an attribute to be when a node leaves it out."""


class Function:
    def __init__(self, plan: Plan, width: int) -> None:
        self._plan = plan
        self.width = width
        self._lines: list[str] = []
        self._values: dict[Tensor, str] = {}
        self._operands: list[View] = []
        self._constants: list[object] = []

    def take_products(self, products: Sequence[Tensor], bias: Tensor | None) -> None:
        for index, (tensor, name) in enumerate(zip(products, "ab", strict=False)):
            if bias:
                name += " + " + self._vector(self._plan.view(bias).shifted(index * self.width))
            self._values[tensor] = self._assign(name)

    def compute(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            result = node.outputs[0]
            if node.op == "Gather":
                gather = self._gather_columns if node.attributes.get("axis") else self._gather
                self._values[result] = gather(*node.inputs)
                continue
            if node.op == "trtmc.Spread":
                self._values[result] = self._spread(node.inputs[0], **node.attributes)
                continue
            if node.op == "trtmc.Index":
                self._values[result] = self._index(node)
                continue
            if node.op == "trtmc.Depthwise":
                self._values[result] = self._depthwise(node)
                continue
            if node.op == "RotaryEmbedding":
                self._values[result] = self._rotate(node)
                continue
            template = (ELEMENTWISE | NORMS)[node.op]
            if node.op == "Div" and result.dtype.kind == "i":
                template = "{0} // {1}"  # Triton rounds towards zero, as ONNX does
            if node.op == "Gelu" and result.dtype.name == "bfloat16":
                template = "rough_gelu_{approximate}({0})"
            code = template.format(
                *map(self.value, node.inputs),
                "0.0",  # a norm's bias is optional
                kind=_kind(result),
                width=result.width,
                **{**DEFAULTS.get(node.op, {}), **node.attributes},
            )
            self._values[result] = self._assign(code)

    def value(self, tensor: Tensor) -> str:
        if tensor not in self._values:
            if tensor.weight and not tensor.shape:
                number = tensor.weight.read().astype(tensor.dtype).item()
                literal = repr(number) if math.isfinite(number) else f'float("{number}")'
                code = f"tl.full((1, 1), {literal}, {_kind(tensor)})"
            elif tensor.weight:
                code = self._vector(self._plan.view(tensor), tensor.width, _kind(tensor))
            else:
                address, mask = self._address(self._plan.view(tensor), tensor)
                code = f"tl.load({address}, {mask}, other=0).to({_kind(tensor)})"
            self._values[tensor] = self._assign(code)
        return self._values[tensor]

    def store(self, tensor: Tensor, destination: View | None = None) -> None:
        address, mask = self._address(destination or self._plan.view(tensor), tensor)
        self._lines.append(f"tl.store({address}, {self.value(tensor)}, {mask})")

    def store_fp8(self, tensor: Tensor, codes: View, scales: View) -> None:
        """With a scale for each row, all of which the tile must hold."""
        value = self.value(tensor)
        scale = self._assign(f"fp8_scale({value}, mask)")
        address, mask = self._address(codes, tensor)
        self._lines.append(f"tl.store({address}, {value} * (1.0 / {scale}), {mask})")
        self._lines.append(f"tl.store({self._pointer(scales)} + row, {scale}, row < rows)")

    def give_back(self, tensor: Tensor) -> None:
        self._lines.append(f"return {self.value(tensor)}")

    def finish(self) -> tuple[Source, tuple[View, ...]]:
        head = "def generated(a, b, row, column, rows, operands):"
        body = [f"mask = (row < rows) & (column < {self.width})", *self._lines]
        text = "\n    ".join([head, *body]) + "\n"
        return Source(text, tuple(self._constants)), tuple(self._operands)

    def _gather(self, table: Tensor, indices: Tensor) -> str:
        index = self.value(indices)
        if isinstance(table.rows, int):
            index = self._assign(f"tl.where({index} < 0, {index} + {table.rows}, {index})")
        inside = f"({index} >= 0) & ({index} < {self._plan.most(table.rows)})"
        if is_packed(table):
            views, form = packed(self._plan, table)
            self._constants.append(form)
            matrix, rows = ", ".join(map(self._pointer, views)), f"tl.where({inside}, {index}, 0)"
            place = f"({matrix}), {rows}.to(tl.int64), column, C{len(self._constants) - 1}"
            return self._assign(f"tl.where({inside}, look_up({place}), 0.0)")
        view = self._plan.view(table)
        # Each value of a stored vector is a row here.
        stride, width = (
            (1, 1) if table.weight and len(table.shape) == 1 else (view.stride, table.width)
        )
        address = f"{self._pointer(view)} + {index}.to(tl.int64) * {stride}"
        if width > 1:
            address, inside = f"{address} + column", f"mask & {inside}"
        return self._assign(f"tl.load({address}, {inside}, other=0).to({_kind(table)})")

    def _gather_columns(self, x: Tensor, indices: Tensor) -> str:
        view, index = self._plan.view(x), self.value(indices)
        address = f"{self._pointer(view)} + row * {view.stride} + {index}"
        return self._assign(f"tl.load({address}, mask, other=0).to({_kind(x)})")

    def _spread(self, x: Tensor, positions: int, leading: int) -> str:
        """Each item's rows, after `leading` rows of zeros."""
        view, length = self._plan.view(x), leading + positions
        place = self._assign(f"row % {length} - {leading}")
        address = (
            f"{self._pointer(view)} + (row // {length} * {positions} + {place}) * {view.stride}"
        )
        return self._assign(
            f"tl.load({address} + column, mask & ({place} >= 0), other=0).to({_kind(x)})"
        )

    def _index(self, node: Node) -> str:
        def pointer(tensor: Tensor) -> str:
            return self._pointer(self._plan.view(tensor))

        x = node.inputs[0]
        return read_indexed(node, _kind(x), self._plan.view(x).stride, pointer, self._assign)

    def _depthwise(self, node: Node) -> str:
        x, filters = map(self._plan.view, node.inputs)
        self._constants.append(window_of(node))
        sizes = f"{x.stride}, {self.width}, C{len(self._constants) - 1}"
        pointers = f"{self._pointer(x)}, {self._pointer(filters)}"
        return self._assign(f"depthwise({pointers}, row, column, mask, {sizes})")

    def _rotate(self, node: Node) -> str:
        (x, cos, _), sizes = node.inputs, node.attributes
        views = [self._plan.view(tensor) for tensor in node.inputs]
        starts = ", ".join(f"{self._pointer(view)} + row * {view.stride}" for view in views)
        head, neighbours = x.width // sizes["num_heads"], bool(sizes.get("interleaved"))
        return self._assign(f"rotate({starts}, column, mask, {cos.width}, {head}, {neighbours})")

    def _vector(self, view: View, width: int | None = None, kind: str = "tl.float32") -> str:
        column = "column" if (width or self.width) > 1 else "tl.zeros((1, 1), tl.int32)"
        load = f"tl.load({self._pointer(view)} + {column}, {column} < {self.width}, other=0)"
        return f"{load}.to({kind})"

    def _address(self, view: View, tensor: Tensor) -> tuple[str, str]:
        stride = 0 if tensor.rows == 1 else view.stride  # a single row serves every row
        address = f"{self._pointer(view)} + row * {stride}"
        whole = tensor.width == self.width
        return (f"{address} + column", "mask") if whole else (address, "row < rows")

    def _pointer(self, view: View) -> str:
        self._operands.append(view)
        return f"operands[{len(self._operands) - 1}]"

    def _assign(self, code: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {code}")
        return name


def window_of(node: Node) -> str:
    """The constant `WINDOW` of kernels/convolution.py."""
    parts = ("source", "target", "kernel", "stride", "dilation", "padding")
    return " ".join(str(size) for part in parts for size in node.attributes[part])


def _kind(tensor: Tensor) -> str:
    return {"i": "tl.int32", "b": "tl.int1"}.get(tensor.dtype.kind, "tl.float32")
