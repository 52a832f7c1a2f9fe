"""The names that the runtime's evaluator knows, and the check that a template keeps to them."""

import re

from jinja2 import nodes


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


FILTERS = _names("""
    abs capitalize count d default dictsort e escape first float format indent int items join last
    length list lower map max min reject rejectattr replace reverse round safe select selectattr
    sort string sum title tojson trim unique upper
""")
TESTS = _names("""
    != < <= == > >= boolean callable defined divisibleby eq equalto even false float ge greaterthan
    gt in integer iterable le lessthan lower lt mapping ne none number odd sameas sequence string
    true undefined upper
""")
METHODS = _names("""
    capitalize changed copy count cycle endswith find format get index isalnum isalpha isdigit
    islower isspace isupper items join keys lower lstrip partition removeprefix removesuffix replace
    rfind rpartition rsplit rstrip split splitlines startswith strip title upper values
""")
GLOBALS = _names("dict namespace raise_exception range strftime_now")

# transformers cannot call these either: its sandbox forbids changing a list or a dict, and JSON has
# no dates. Published templates have them in branches that are never taken.
_UNCALLABLE_METHODS = _names("""
    append clear extend insert pop popitem remove reverse setdefault sort strftime update
""")
# jinja2 defines these and the evaluator does not, so even reading one would differ.
_JINJA_NAMES = _names("caller cycler joiner kwargs lipsum self varargs")

# For the filters that take the name of a test or a filter: its kind, and which argument it is.
_NAMING_FILTERS = {
    "map": ("filter", 0),
    "reject": ("test", 0),
    "rejectattr": ("test", 1),
    "select": ("test", 0),
    "selectattr": ("test", 1),
}
_PERCENT_FORMAT = re.compile(r"([^%]|%%|%(\([^)]*\))?-?\d*+([di]|(\.\d*)?[srf]))*")
_BRACE_FORMAT = re.compile(r"([^{}]|\{\{|\}\}|\{[^{}!:.\[]*\})*")


class UnsupportedError(Exception):
    """Names a construct that the evaluator lacks."""

    def __init__(self, what: str, node: nodes.Node) -> None:
        super().__init__(f"{what} on line {node.lineno}" if node.lineno else what)


def check_names(template: nodes.Template) -> None:
    """Raises UnsupportedError for a filter, test, method, global or format that is not listed."""
    own = {name.name for name in template.find_all(nodes.Name) if name.ctx != "load"}
    own |= {macro.name for macro in template.find_all(nodes.Macro)}
    for node in template.find_all(nodes.Expr):
        match node:
            case nodes.Name(name=name) if name in _JINJA_NAMES - own:
                raise UnsupportedError(f"the global '{name}'", node)
            case nodes.Call(node=nodes.Name(name=name)) if name not in GLOBALS | own:
                raise UnsupportedError(f"the global '{name}'", node)
            case nodes.Call(
                node=nodes.Getattr(node=subject, attr=name)
                | nodes.Getitem(node=subject, arg=nodes.Const(value=str(name)))
            ):
                if name not in METHODS | _UNCALLABLE_METHODS:
                    raise UnsupportedError(f"the method '{name}'", node)
                if name == "format":
                    _check_format(subject, _BRACE_FORMAT)
            case nodes.Mod():
                _check_format(node.left, _PERCENT_FORMAT)
            case nodes.Test():
                _check_name("test", node.name, node)
            case nodes.Filter():
                _check_filter(node)


def _check_name(kind: str, name: object, node: nodes.Node) -> None:
    if name not in (FILTERS if kind == "filter" else TESTS):
        raise UnsupportedError(f"the {kind} '{name}'", node)


def _check_filter(node: nodes.Filter) -> None:
    _check_name("filter", node.name, node)
    if node.name == "format":
        _check_format(node.node, _PERCENT_FORMAT)
    name, arguments = node.name, node.args
    while name in _NAMING_FILTERS:  # more than once for `map("select", "odd")`
        kind, index = _NAMING_FILTERS[name]
        if index >= len(arguments) or not isinstance(named := arguments[index], nodes.Const):
            return
        _check_name(kind, named.value, node)
        name, arguments = named.value, arguments[index + 1 :]


def _check_format(node: nodes.Node | None, supported: re.Pattern[str]) -> None:
    match node:
        case nodes.Const(value=str(text)) if not supported.fullmatch(text):
            raise UnsupportedError(f"the format string {text!r}", node)
