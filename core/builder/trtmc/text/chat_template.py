"""Stores a tokenizer's chat templates as syntax trees for the runtime's evaluator.

docs/chat-templates.md describes the section.
"""

import json
from collections.abc import Mapping
from typing import Protocol

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from trtmc.errors import Error
from trtmc.text.template_support import UnsupportedError, check_names
from trtmc.text.template_tree import MAX_NESTING, Tree, lower, nesting

SECTION_VERSION = 1


class ChatTokenizer(Protocol):
    """The part of a transformers tokenizer that a chat template depends on."""

    @property
    def chat_template(self) -> str | Mapping[str, str] | None: ...

    @property
    def special_tokens_map(self) -> Mapping[str, object]: ...


def chat_template_section(tokenizer: ChatTokenizer) -> bytes | None:
    """The contents of the `chat_template` section, or None for a model without a template."""
    sources = tokenizer.chat_template
    if not sources:
        return None
    if isinstance(sources, str):
        sources = {"default": sources}
    section = {
        "version": SECTION_VERSION,
        "variables": {name: str(token) for name, token in tokenizer.special_tokens_map.items()},
        "templates": {name: _compile(name, source) for name, source in sources.items()},
    }
    return json.dumps(section, ensure_ascii=False, separators=(",", ":")).encode()


class _Generation(Extension):
    """transformers' `generation` block, which marks text for training and renders as a scope."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.With([], [], body, lineno=line)


def _compile(name: str, source: object) -> Tree:
    subject = "the chat template" if name == "default" else f"the chat template '{name}'"
    remedy = "edit the template in a local copy of the checkpoint"
    too_deep = f"{subject} is nested beyond the limit of {MAX_NESTING} levels; {remedy}"
    if not isinstance(source, str):
        raise Error(f"{subject} is a {type(source).__name__} instead of text; {remedy}")
    # Only the parser runs: compiling would evaluate the template's constant expressions.
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    try:
        template = environment.parse(source)
        tree = lower(template)
        check_names(template)
        if nesting(tree) > MAX_NESTING:
            raise Error(too_deep)
    except jinja2.TemplateSyntaxError as error:
        cause = f"line {error.lineno}: {error.message}"
        raise Error(f"{subject} is not valid Jinja ({cause}); {remedy}") from None
    except UnsupportedError as error:
        raise Error(f"{subject} uses {error}, which trtmc does not support; {remedy}") from None
    except RecursionError:
        raise Error(too_deep) from None
    except ValueError as error:  # from a number literal that Python refuses to convert
        raise Error(f"{subject} is not valid Jinja ({error}); {remedy}") from None
    return tree
