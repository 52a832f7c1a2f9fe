"""No section, template or message crashes or hangs the evaluator. The driver is sanitized."""

import copy
import json
import random

import pytest

from support.conversations import conversation
from support.templates import HI, OWN_TEMPLATES, Result, render, run, section_of
from trtmc.text.template_support import FILTERS, GLOBALS, METHODS, TESTS

NS = "{% set ns = namespace(x=[]) %}"


def repeated(times, body):
    return NS + f"{{% for i in range({times}) %}}{body}{{% endfor %}}"


@pytest.fixture(scope="module")
def driver(sanitized):
    return sanitized("template_driver")


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 800 levels"),
        ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "limit of 800 levels"),
        (NS + "{% set ns.x = ns %}{{ ns }}", "limit of 800 levels"),
        (repeated(999, "{% set ns.x = [ns.x] %}"), "limit of 256 levels"),
        (repeated(999, "{% set ns.x = ns.x|select %}"), "limit of 256 levels"),
        (repeated(999, "{% set ns.x = {'a': ns.x}.get %}"), "limit of 256 levels"),
        (repeated(999, "{% for j in range(99999) %}{% endfor %}"), "steps"),
        (repeated(99, "{% set ns.x = [ns.x, ns.x] %}") + "{{ ns.x }}", "steps"),
        (repeated(99, "{% set ns.x = ns.x ~ ns.x %}"), "steps"),
        ("{{ 'ab' * 10 ** 18 }}", "256 MiB of memory"),
        ("{{ '%999999999999s' % 1 }}", "MiB of memory"),
        ("{{ [1]|tojson(indent=10 ** 12) }}", "256 MiB of memory"),
        ("{% set s = 'a' * 1000 * 1000 %}" + repeated(34, "{{ s }}"), "limit of 32 MiB"),
        ("{{ 2 ** 64 }}", "does not fit in 64 bits"),
        ("{{ (-9223372036854775807 - 1) // -1 }}", "does not fit in 64 bits"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_runaway_template_stops_at_a_limit(driver, template, words):
    # A longer input is allowed more work, which lets the other limits come first.
    result = render(driver, template, padding="" if words == "steps" else " " * 2000)
    assert result.kind == "error"
    assert words in result.text


@pytest.mark.parametrize(
    "template",
    [
        repeated(20_000, "{% set ns.x = namespace(x=ns.x) %}"),
        repeated(20_000, "{% set x = ns.x %}{% macro m() %}{% endmacro %}{% set ns.x = m %}"),
        repeated(20_000, "{% for j in [ns.x] %}{% set ns.x = loop %}{% endfor %}"),
        NS + "{% set ns.x = ns %}",
        NS + "{% for i in [1] if i %}{% set ns.x = loop %}{% endfor %}{% set kept = ns.x %}",
    ],
    ids=["namespaces", "macros", "loops", "namespace cycle", "loop cycle"],
)
def test_chains_and_cycles_are_freed(driver, template):
    assert render(driver, template + "done", padding=" " * 500) == Result("text", "done")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "has version 2 and this runtime reads version 1"),
        ({"templates": {}}, "damaged (no template)"),
        ({"variables": {"bos_token": 1}}, "'bos_token' is not a string"),
        ({"templates": {"default": ["block", ["await"]]}}, "the node 'await'"),
        ({"templates": {"default": ["block", ["filter", "new", 1]]}}, "the filter 'new'"),
        ({"templates": {"default": ["block", ["not"]]}}, "a malformed 'not' node"),
        ({"templates": {"default": ["block", ["not", ["break"]]]}}, "a misplaced 'break' node"),
    ],
)
def test_a_damaged_or_newer_section_is_explained(driver, change, words):
    [result] = run(driver, [(json.loads(section_of("text")) | change, HI, {})])
    assert result.kind == "error"
    assert words in result.text


def test_the_work_allowed_grows_with_the_conversation(driver):
    template = "{% for m in messages %}{% set r = range(50_000) %}{% endfor %}"
    assert render(driver, template + "done", HI * 40) == Result("text", "done")
    assert "steps" in render(driver, template.replace("messages", "range(40)")).text


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.randbytes(1), b"0", b"[", b'"', data[at - 9 : at]])
        data[at : at + rng.choice([0, 1, 1, 8, 10_000])] = piece
    return bytes(data)


def lists_in(tree):
    if isinstance(tree, list):
        yield tree
        for child in tree:
            yield from lists_in(child)


def mutate_tree(rng, section):
    section = json.loads(section)
    nodes = [node for node in lists_in(section["templates"]["default"]) if len(node) > 1]
    for _ in range(rng.choice([1, 1, 2, 4])):
        node, other = rng.choice(nodes), rng.choice(nodes)
        at = rng.randrange(1, max(2, len(node)))
        node[at : at + rng.choice([0, 1, 1, 1, 1, 1])] = rng.choice(
            [
                [],
                [copy.deepcopy(other)],
                [copy.deepcopy(rng.choice(other))],
                [rng.choice([None, True, -1, 2**63 - 1, 1e308, "", "loop", ["break"], {}])],
                [["filter", rng.choice(sorted(FILTERS)), copy.deepcopy(node[-1])]],
            ]
        )
        if rng.random() < 0.1:
            node[0] = other[0]
    return section


def assert_some_of_each(results, least):
    """Mutants that all fail, or all render, would exercise only half of the code."""
    rendered = sum(result.kind == "text" for result in results)
    assert min(rendered, len(results) - rendered) >= least
    assert all(result.text for result in results if result.kind != "text")


@pytest.mark.parametrize(("mutate", "least"), [(mutate_bytes, 5), (mutate_tree, 50)])
def test_mutated_sections_render_or_throw(driver, mutate, least):
    rng = random.Random(3)
    sections = [section_of(template) for template in OWN_TEMPLATES.values()]
    requests = [(mutate(rng, rng.choice(sections)), *conversation(rng)) for _ in range(500)]
    assert_some_of_each(run(driver, requests), least)


def test_mutated_messages_render_or_throw(driver):
    rng = random.Random(4)
    requests = []
    for section in map(section_of, OWN_TEMPLATES.values()):
        for _ in range(150):
            inputs = [json.dumps(part, ensure_ascii=False).encode() for part in conversation(rng)]
            which = rng.randrange(2)
            inputs[which] = mutate_bytes(rng, inputs[which])
            requests.append((section, *inputs))
    assert_some_of_each(run(driver, requests), 30)


def test_builtins_take_any_arguments_or_throw(driver):
    rng = random.Random(5)
    operands = [
        *["missing", "none", "true", "0", "-1", "3", "9223372036854775807", "1e308", "-0.5"],
        *["(-9223372036854775807 - 1)", "('nan'|float)", "''", "'é🦙 b'", "'a.0'", "('<'|safe)"],
        *["[]", "[2, 1]", "('a', 'é')", "{'a': 1}", "messages", "(messages|select)", "loop"],
        *["namespace()", "range", "range(2)", "messages[0].items()", "('%s{}' ~ '')"],
    ]
    forms = [
        *(f"x|{name}(%s)" for name in sorted(FILTERS - {"map"})),
        *(f"x is {name}(%s)" for name in sorted(TESTS) if name.isalpha()),
        *(f"{subject}.{name}(%s)" for name in sorted(METHODS) for subject in ("x", "'é🦙 b'")),
        *(f"{name}(%s)" for name in sorted(GLOBALS)),
    ]
    requests = []
    for form in forms:
        for count in (0, 0, 1, 1, 1, 2, 2, 3):
            # Through variables, so that the builder does not refuse a literal first.
            values = ", ".join(rng.choices(operands, k=4))
            call = form % ", ".join("abc"[:count])
            template = (
                f"{{% for i in [1] %}}{{% set x, a, b, c = {values} %}}{{% set r = {call} %}}"
            )
            template += "{{ r|list if r is iterable else r }}{% endfor %}"
            requests.append((section_of(template), HI, {}))
    assert_some_of_each(run(driver, requests), 200)
