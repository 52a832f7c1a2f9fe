"""_runtime.pyi against the signatures that nanobind reports for the built module."""

import ast
import re
from pathlib import Path

import trtmc
from trtmc import _runtime

STUB = ast.parse((Path(trtmc.__file__).parent / "_runtime.pyi").read_text())


def parameters(function):
    """Each parameter's name and default, without `self`."""
    names = [argument.arg for argument in function.args.posonlyargs + function.args.args]
    defaults = [ast.literal_eval(default) for default in function.args.defaults]
    defaults = [...] * (len(names) - len(defaults)) + defaults
    return [pair for pair in zip(names, defaults, strict=True) if pair[0] != "self"]


def declared(body):
    members = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            members[node.name] = declared(node.body)
        elif isinstance(node, ast.FunctionDef):
            members[node.name] = "read-only" if node.decorator_list else parameters(node)
        elif isinstance(node, ast.AnnAssign):
            members[node.target.id] = "writable"
    return members


def bound(owner):
    members = {}
    for name, member in vars(owner).items():
        if isinstance(member, type):
            members[name] = bound(member)
        elif isinstance(member, property):
            members[name] = "writable" if member.fset else "read-only"
        elif hasattr(member, "__nb_signature__"):
            ((signature, _, defaults, *_),) = member.__nb_signature__
            signature = re.sub(r"ndarray\[[^]]*]", "ndarray", signature)  # not valid Python
            # A default is written as a backslash and its index.
            written = iter(defaults or ())
            signature = re.sub(r"\\=?\d+", lambda _, rest=written: repr(next(rest)), signature)
            members[name] = parameters(ast.parse(f"{signature}: ...").body[0])
    return members


def test_the_stub_has_every_name_parameter_and_default_of_the_module():
    assert declared(STUB.body) == bound(_runtime)
