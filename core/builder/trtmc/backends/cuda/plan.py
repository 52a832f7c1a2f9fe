"""A launch plan: kernels, the buffers that they are given, and sizes known only at run time."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from trtmc.backends.description import Limits
from trtmc.backends.gpus import Gpu
from trtmc.errors import UsageError
from trtmc.graph import Tensor
from trtmc.graph.graph import INT32, DType


@dataclass(frozen=True)
class Expr:
    """An integer that the runtime works out for each call: a number, a variable or [op, a, b]."""

    json: Any

    def apply(self, op: str, other: Expr | int) -> Expr:
        return Expr([op, self.json, other.json if isinstance(other, Expr) else other])

    def __mul__(self, other: Expr | int) -> Expr:
        """Also "and", for conditions."""
        return self.apply("mul", other)

    def __le__(self, other: Expr | int) -> Expr:
        return self.apply("le", other)

    def __gt__(self, other: Expr | int) -> Expr:
        return self.apply("gt", other)

    def blocks(self, size: Expr | int) -> Expr:
        """Divided, rounding up."""
        return self.apply("cdiv", size)

    def at_most(self, other: Expr | int) -> Expr:
        return self.apply("min", other)


ALWAYS = Expr(1)


def row_factors(rows: int | str) -> tuple[str | None, int]:
    """An axis such as `sequences*49`, as its variable and its factor."""
    if isinstance(rows, int):
        return None, rows
    variable, *factors = rows.partition("+")[0].split("*")
    return variable, math.prod(map(int, factors))


def _leading(rows: int | str) -> int:
    """The fixed rows of a stack, such as `tokens+512`."""
    return int(str(rows).partition("+")[2] or 0)


def row_count(rows: int | str) -> Expr:
    variable, factor = row_factors(rows)
    if variable is None:
        return Expr(factor)
    count = Expr(variable) * factor if factor > 1 else Expr(variable)
    return count.apply("add", _leading(rows)) if _leading(rows) else count


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    kind: Literal["input", "constant", "temporary", "permanent"]
    """Temporaries share memory. A permanent buffer starts as zeros, and is its own."""
    size: int = 0
    constant: Tensor | None = None


@dataclass(frozen=True)
class View:
    """Rows in a buffer. The offset and the stride count elements."""

    buffer: Buffer
    dtype: DType
    stride: int = 0
    offset: int = 0

    def shifted(self, elements: int) -> View:
        return replace(self, offset=self.offset + elements)

    @property
    def can_tile(self) -> bool:
        """The copy engine needs a fixed address, and rows that start at multiples of 16 bytes."""
        aligned = all(size * self.dtype.itemsize % 16 == 0 for size in (self.offset, self.stride))
        return aligned and self.buffer.kind != "input"


@dataclass(frozen=True)
class Tiled:
    """A matrix that the copy engine (TMA) loads a tile at a time."""

    view: View
    shape: tuple[int, int]
    tile: tuple[int, int]


@dataclass(frozen=True)
class Source:
    """A generated Triton function named `generated`, passed to a kernel as a constant."""

    text: str
    constants: tuple[object, ...] = ()
    """What it knows as C0, C1 and so on."""


@dataclass(frozen=True)
class Pointer:
    dtype: DType
    aligned: bool


@dataclass(frozen=True)
class Descriptor:
    dtype: DType
    tile: tuple[int, int]


@dataclass(frozen=True)
class Integer:
    """Passed at run time, in 32 bits."""


@dataclass(frozen=True)
class Kernel:
    """Everything that decides a cubin."""

    function: Any
    parameters: tuple[tuple[str, Any], ...]
    """Each is a Pointer, a tuple of them, a Descriptor, an Integer or a constant."""
    warps: int
    stages: int


SUM = Kernel(None, (), 0, 0)
"""Stands for NCCL's all-reduce, whose arguments are the values, the total and their number."""
CALL = Kernel(None, (), 0, 1)
"""Stands for a function of the user's, whose arguments are each tensor's address and rows."""


@dataclass(frozen=True)
class Launch:
    node: str
    kernel: Kernel
    grid: tuple[Expr | int, ...]
    arguments: tuple[View | Tiled | Expr, ...]
    when: Expr
    given: Mapping[str, Any]
    """All that the kernel could have asked for, so that a target can give it to another."""
    barrier: bool = False
    """Whether the next kernel starts only when this one has finished."""
    waits: bool = False
    """Whether it starts only when every earlier kernel has finished."""

    def views(self) -> list[View]:
        given = (item.view if isinstance(item, Tiled) else item for item in self.arguments)
        return [item for item in given if isinstance(item, View)]


@dataclass
class Plan:
    gpu: Gpu
    limits: Limits
    launches: list[Launch] = field(default_factory=list)
    outputs: dict[str, Buffer] = field(default_factory=dict)
    views: dict[Tensor, View] = field(default_factory=dict)
    _counters: dict[int, View] = field(default_factory=dict)

    def counters(self, count: int) -> View:
        """Zeros, which a kernel that counts its programs' arrivals leaves as zeros."""
        return self._counters.setdefault(count, allocate("counters", (count,), INT32, True))

    def view(self, tensor: Tensor) -> View:
        """Where a tensor lives. One that has no place yet gets a buffer."""
        if tensor not in self.views:
            if tensor.weight:
                buffer = Buffer(tensor.name, "constant", constant=tensor)
                self.views[tensor] = View(buffer, tensor.dtype, tensor.width)
            else:
                shape = (self.most(tensor.rows), tensor.width)
                self.views[tensor] = allocate(tensor.name, shape, tensor.dtype)
        return self.views[tensor]

    def kernels(self) -> list[Kernel]:
        return [launch.kernel for launch in self.launches if launch.kernel.function]

    def constants(self) -> list[Tensor]:
        views = [view for launch in self.launches for view in launch.views()]
        return [view.buffer.constant for view in views if view.buffer.constant]

    def most(self, rows: int | str) -> int:
        variable, factor = row_factors(rows)
        return factor * (self.limits.rows()[variable] if variable else 1) + _leading(rows)

    def fewest(self, rows: int | str) -> int:
        variable, factor = row_factors(rows)
        whole_items = variable == "tokens" and self.limits.fixed_length
        return factor * (self.limits.sequence_length if whole_items else 1) + _leading(rows)

    def launch(
        self,
        node: str,
        function: Any,
        grid: tuple[Expr | int, ...],
        *,
        when: Expr = ALWAYS,
        warps: int = 4,
        stages: int = 3,
        **given: Any,
    ) -> None:
        """The kernel takes the values that it names, so related kernels can be given one set.

        Views and expressions are passed at run time, and other values are compiled in.
        """
        given["PDL"] = self.gpu.dependent_launch
        parameters, arguments = [], []
        for name in function.arg_names:
            value = given[name]
            parameters.append((name, parameter_of(value)))
            items = value if isinstance(value, tuple) else [value]
            arguments += [item for item in items if isinstance(item, View | Tiled | Expr)]
        kernel = Kernel(function, tuple(parameters), warps, stages)
        self.launches.append(Launch(node, kernel, grid, tuple(arguments), when, given))

    def exclude(self, nodes: Collection[str], when: Expr) -> None:
        """Keeps the launches of those nodes from running while a condition holds."""
        self.launches = [
            replace(launch, when=launch.when * (when <= 0)) if launch.node in nodes else launch
            for launch in self.launches
        ]

    def insert(
        self,
        like: Launch,
        function: Any,
        grid: tuple[Expr | int, ...],
        when: Expr,
        warps: int,
        **changed: Any,
    ) -> None:
        """Adds a launch of another kernel, in the place and with the values of `like`."""
        place = next(i for i, launch in enumerate(self.launches) if launch.given is like.given)
        given = {**like.given, **changed}
        self.launch(like.node, function, grid, when=when, warps=warps, stages=1, **given)
        self.launches.insert(place, self.launches.pop())


def allocate(name: str, shape: tuple[int, ...], dtype: DType, permanent: bool = False) -> View:
    if math.prod(shape) >= 2**31:  # kernels index activations with 32 bits
        raise UsageError(f"{name} would hold {math.prod(shape)} values; lower --max-batch-size")
    size = math.prod(shape) * dtype.itemsize
    return View(Buffer(name, "permanent" if permanent else "temporary", size), dtype, shape[-1])


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def parameter_of(value: Any) -> Any:
    match value:
        case View():
            return Pointer(value.dtype, value.offset * value.dtype.itemsize % 16 == 0)
        case tuple():
            return tuple(map(parameter_of, value))
        case Tiled():
            return Descriptor(value.view.dtype, value.tile)
        case Expr():
            return Integer()
    return value
