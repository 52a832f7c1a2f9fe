"""Lowers jinja2's syntax tree to the one that a bundle stores: JSON lists headed by a tag."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from jinja2 import nodes
from jinja2.idtracking import VAR_LOAD_UNDEFINED, Symbols

from trtmc.text.template_support import UnsupportedError

Tree: TypeAlias = "str | int | float | Sequence[Tree] | None"

# The runtime reads JSON 256 levels deep, and two of them are the section's own.
MAX_NESTING = 254

_COMPARISONS = {
    "eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">=",
    "in": "in", "notin": "not in",
}  # fmt: skip
_UNARY = {"not": "not", "-": "negative", "+": "positive"}
_TAG_NAMES = {
    "CallBlock": "call",
    "FromImport": "from",
    "Scope": "autoescape",
    "ScopedEvalContextModifier": "autoescape",
}


@dataclass(frozen=True)
class _Place:
    """Where a statement stands."""

    symbols: Symbols
    in_loop: bool = False


def lower(template: nodes.Template) -> Tree:
    return _scope(template, template.body, _Place(Symbols()))


def nesting(tree: Tree) -> int:
    return 1 + max(map(nesting, tree)) if isinstance(tree, list) else 0


def _scope(owner: nodes.Node, body: list[nodes.Node], outer: _Place, **branch: str) -> Tree:
    """A block with variables of its own.

    In jinja2, a variable that a scope assigns before reading it hides the caller's variable of that
    name from the very start of the scope. jinja2's own analysis says which those are.
    """
    symbols = Symbols(parent=outer.symbols)
    symbols.analyze_node(owner, **branch)
    hidden = [
        ["variable", name]
        for name, reference in sorted(symbols.refs.items())
        if symbols.loads[reference][0] == VAR_LOAD_UNDEFINED
    ]
    declarations: list[Tree] = [["declare", *hidden]] if hidden else []
    return ["block", *declarations, *_statements(body, replace(outer, symbols=symbols))]


def _statements(body: list[nodes.Node], place: _Place) -> list[Tree]:
    trees: list[Tree] = []
    for node in body:
        if isinstance(node, nodes.Output):
            trees += map(_expression, node.nodes)
        else:
            trees.append(_statement(node, place))
    return trees


def _statement(node: nodes.Node, place: _Place) -> Tree:
    detached = replace(place, in_loop=False)
    match node:
        case nodes.If():
            branches = [(_expression(part.test), part.body) for part in (node, *node.elif_)]
            if node.else_:
                branches.append((True, node.else_))
            return [
                "if",
                *(
                    ["branch", test, ["block", *_statements(body, place)]]
                    for test, body in branches
                ),
            ]
        case nodes.For():
            if node.recursive:
                raise UnsupportedError("a recursive loop", node)
            return [
                "for",
                _target(node.target),
                _expression(node.iter),
                _expression(node.test) if node.test else True,
                _scope(node, node.body, replace(place, in_loop=True), for_branch="body"),
                _scope(node, node.else_, place, for_branch="else"),
            ]
        case nodes.Break() | nodes.Continue():
            tag = type(node).__name__.lower()
            if not place.in_loop:
                raise UnsupportedError(f"'{tag}' outside the body of a loop", node)
            return [tag]
        case nodes.Assign():
            return ["set", _target(node.target), _expression(node.node)]
        case nodes.AssignBlock():
            text = _filtered(node.filter, ["capture", _scope(node, node.body, detached)])
            return ["set", _target(node.target), text]
        case nodes.FilterBlock():
            return _filtered(node.filter, ["capture", _scope(node, node.body, detached)])
        case nodes.With():
            pairs = zip(node.targets, node.values, strict=True)
            bindings = (["binding", _target(name), _expression(value)] for name, value in pairs)
            return ["with", _scope(node, node.body, place), *bindings]
        case nodes.Macro():
            names = [argument.name for argument in node.args]
            required = names[: len(names) - len(node.defaults)]
            defaults = [
                *(["undefined", name] for name in required),
                *map(_expression, node.defaults),
            ]
            parameters = (["parameter", *pair] for pair in zip(names, defaults, strict=True))
            return ["macro", node.name, _scope(node, node.body, detached), *parameters]
    kind = type(node).__name__
    raise UnsupportedError(f"the tag '{_TAG_NAMES.get(kind, kind.lower())}'", node)


def _target(node: nodes.Node) -> Tree:
    match node:
        case nodes.Name():
            return ["variable", node.name]
        case nodes.NSRef():
            return ["field", node.attr, ["name", node.name]]
        case nodes.Tuple():
            return ["unpack", *map(_target, node.items)]
    raise UnsupportedError(f"an assignment to a {type(node).__name__}", node)


def _filtered(node: nodes.Node | None, text: Tree) -> Tree:
    """A block's chain of filters, whose innermost one has no operand, applied to `text`."""
    if not isinstance(node, nodes.Filter):
        return text
    return ["filter", node.name, _filtered(node.node, text), *_arguments(node)]


def _arguments(node: nodes.Call | nodes.Filter | nodes.Test) -> list[Tree]:
    arguments = [_expression(argument) for argument in node.args]
    if node.dyn_args:
        arguments.append(["*", _expression(node.dyn_args)])
    arguments += (["keyword", str(pair.key), _expression(pair.value)] for pair in node.kwargs)
    if node.dyn_kwargs:
        arguments.append(["**", _expression(node.dyn_kwargs)])
    return arguments


def _literal(value: str | int | float | None, node: nodes.Node) -> Tree:
    if isinstance(value, str) and any("\ud800" <= char <= "\udfff" for char in value):
        raise UnsupportedError("a string with a surrogate", node)
    if value == math.inf or (isinstance(value, int) and value >= 2**63):
        raise UnsupportedError("a number beyond 64 bits", node)
    return value


def _expression(node: nodes.Node | None) -> Tree:
    match node:
        case None:
            return None
        case nodes.Const(value=value) | nodes.TemplateData(data=value):
            return _literal(value, node)
        case nodes.Name():
            return ["name", node.name]
        case nodes.Getattr():
            return ["attribute", node.attr, _expression(node.node)]
        case nodes.Getitem(arg=nodes.Slice() as bounds):
            return ["slice", *map(_expression, (node.node, bounds.start, bounds.stop, bounds.step))]
        case nodes.Getitem():
            return ["item", _expression(node.node), _expression(node.arg)]
        case nodes.List():
            return ["list", *map(_expression, node.items)]
        case nodes.Tuple():
            return ["tuple", *map(_expression, node.items)]
        case nodes.Dict():
            return ["dict", *map(_expression, node.items)]
        case nodes.Pair():
            return ["pair", _expression(node.key), _expression(node.value)]
        case nodes.UnaryExpr():
            return [_UNARY[node.operator], _expression(node.node)]
        case nodes.And() | nodes.Or():
            return [node.operator, _expression(node.left), _expression(node.right)]
        case nodes.BinExpr():
            return ["arithmetic", node.operator, _expression(node.left), _expression(node.right)]
        case nodes.CondExpr():
            otherwise = _expression(node.expr2) if node.expr2 else ["undefined", "else"]
            return ["choice", _expression(node.test), _expression(node.expr1), otherwise]
        case nodes.Concat():
            return ["concat", *map(_expression, node.nodes)]
        case nodes.Compare():
            return ["compare", _expression(node.expr), *map(_expression, node.ops)]
        case nodes.Operand():
            return ["operand", _COMPARISONS[node.op], _expression(node.expr)]
        case nodes.Call():
            return ["call", _expression(node.node), *_arguments(node)]
        case nodes.Filter():
            return ["filter", node.name, _expression(node.node), *_arguments(node)]
        case nodes.Test():
            return ["test", node.name, _expression(node.node), *_arguments(node)]
    raise UnsupportedError(f"the expression '{type(node).__name__}'", node)
