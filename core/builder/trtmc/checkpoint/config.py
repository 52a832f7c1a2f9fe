"""Turns JSON into a dataclass, so that a family's types say which configs it supports."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from trtmc.errors import Error

Config = TypeVar("Config")

Size = Annotated[int, "positive"]
"""A count or a width."""
Positive = Annotated[float, "positive"]
"""A finite number above zero, such as a scale."""

_SCALARS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    NoneType: "null",
}


class _Mismatch(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def parse_config(kind: type[Config], values: Mapping[str, Any], file: str) -> Config:
    """Keys that `kind` lacks are ignored. `file` is for messages."""
    try:
        config: Config = _convert(values, kind, "")
    except _Mismatch as mismatch:
        raise Error(f"{file}: {mismatch}") from None
    return config


def _fill(kind: Any, values: Mapping[str, Any], parent: str) -> Any:
    types = get_type_hints(kind, include_extras=True)
    prefix = f"{parent}." if parent else ""
    arguments = {}
    for field in dataclasses.fields(kind):
        if not field.init:
            continue
        names = (field.name, *field.metadata.get("aliases", ()))
        # A null under one spelling does not hide a value under another.
        given = sorted((name for name in names if name in values), key=lambda n: values[n] is None)
        if given:
            arguments[field.name] = _convert(values[given[0]], types[field.name], prefix + given[0])
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise _Mismatch(
                prefix + field.name,
                f"{' or '.join(prefix + name for name in names)} is missing; "
                f"expected {_describe(types[field.name])}",
            )
    return kind(**arguments)


def _convert(value: Any, kind: Any, key: str) -> Any:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if kind is Any or kind is object:
        return value
    if origin in (Union, UnionType):
        inner = None
        for option in arguments:
            try:
                return _convert(value, option, key)
            except _Mismatch as mismatch:
                if mismatch.key != key:  # the right container, with a wrong item: say which
                    inner = inner or mismatch
        if inner:
            raise inner
    elif kind == Size:
        if type(value) in (int, float) and 0 < value < 2**31 and value == int(value):
            return int(value)
    elif kind == Positive:
        if type(value) in (int, float) and 0 < value < 2**1000:
            return float(value)
    elif origin is Literal:
        for option in arguments:
            if value == option and isinstance(value, bool) == isinstance(option, bool):
                return option
    elif kind is float:
        if (type(value) is float and not math.isnan(value)) or (
            type(value) is int and abs(value) < 2**1000
        ):
            return float(value)
    elif kind in _SCALARS:
        if type(value) is kind:
            return value
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
    elif origin in (list, tuple, Sequence):
        if isinstance(value, list) and len(kinds := _item_kinds(kind, len(value))) == len(value):
            items = [_convert(item, kinds[i], f"{key}[{i}]") for i, item in enumerate(value)]
            return items if origin is list else tuple(items)
    elif origin in (dict, Mapping):
        if isinstance(value, dict):
            key_kind, item_kind = arguments or (str, Any)
            return {
                _convert_key(name, key_kind, key): _convert(item, item_kind, f"{key}.{name}")
                for name, item in value.items()
            }
    elif dataclasses.is_dataclass(kind):
        if isinstance(value, Mapping):
            return _fill(kind, value, key)
    else:
        raise TypeError(f"a config field cannot have the type {kind}")
    found = json.dumps(value)
    found = found if len(found) <= 200 else f"{found[:200]}..."
    raise _Mismatch(key, f"{key} is {found}, which is not supported; expected {_describe(kind)}")


def _convert_key(name: str, kind: Any, parent: str) -> Any:
    """JSON spells integer keys, such as id2label's, as strings."""
    is_number = kind is int and name.removeprefix("-").isdecimal()
    return _convert(int(name) if is_number else name, kind, f"a key of {parent}")


def _item_kinds(kind: Any, length: int) -> tuple[Any, ...]:
    arguments = get_args(kind)
    if get_origin(kind) is tuple and Ellipsis not in arguments:
        return arguments
    return (arguments[0] if arguments else Any,) * length


def _describe(kind: Any) -> str:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if kind == Size:
        return "a positive integer"
    if kind == Positive:
        return "a number above 0"
    if origin is Literal:
        return " or ".join(map(json.dumps, arguments))
    if get_origin(kind) is tuple and Ellipsis not in arguments:
        return f"a list of {len(arguments)} values"
    if origin in (list, tuple, Sequence):
        return "a list"
    return "a value" if kind is Any else _SCALARS.get(kind, "an object")
