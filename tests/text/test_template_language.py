"""Each construct of the template language renders as it does in transformers."""

import json
import random
import re
import subprocess
import sys
import unicodedata
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import pytest

from support.templates import Case, assert_agree, render, render_both, section_of
from trtmc.text import template_support

LINES = [
    line
    for line in Path(__file__).with_name("template_cases.txt").read_text("utf-8").split("\n")
    if line and not line.startswith("#")
]
VARIABLES = {
    "n": 5,
    "s": "Straße ΟΔΟΣ 🦙",
    "l": [3, 1, 2],
    "d": {"c": 1, "a": 2, "B": 3},
    "big": [2**63, -(10**30)],
    "people": [
        {"name": "b", "age": 30, "tags": ["x"]},
        {"name": "A", "age": 30},
        {"name": "c", "age": 4, "tags": []},
    ],
}
STRING_METHODS = """
    {{ [a.strip(), a.lstrip(), a.rstrip(), a.strip(b), a.lstrip(b), a.rstrip(b)] }}
    {{ [a.split(), a.split(none, i), a.rsplit(none, i), a.splitlines(), a.splitlines(true)] }}
    {{ [a.split(b, i), a.rsplit(b, i), a.rsplit(b), a.partition(b), a.rpartition(b)] if b }}
    {{ [a.replace(b, 'é'), a.replace(b, '', i), a.removeprefix(b), a.removesuffix(b)] }}
    {{ [a.find(b), a.rfind(b), a.count(b), a.startswith(b), a.endswith(b), b in a, a < b] }}
    {{ [a.find(b, i, j), a.rfind(b, i), a.count(b, i, j), a.startswith(b, i)] }}
    {{ a.endswith(b, i, j) }}
    {{ [a.lower(), a.upper(), a.title(), a.capitalize(), a|title, a|indent(i), a[i:j], a[::-2]] }}
    {{ [a.isalnum(), a.isalpha(), a.isdigit(), a.islower(), a.isspace(), a.isupper()] }}
"""


def source(line):
    return line.removeprefix("! ").replace("⏎", "\n")


@pytest.fixture(scope="module")
def driver(sanitized):
    return sanitized("template_driver")


@pytest.fixture(scope="module")
def outcomes(driver):
    cases = [Case(source(line), arguments=VARIABLES) for line in LINES]
    return dict(zip(LINES, render_both(driver, cases), strict=True))


@pytest.fixture(scope="module")
def runtime_names(driver):
    listing = subprocess.run([driver, "names"], capture_output=True, text=True, check=True).stdout
    names = defaultdict(set)
    for kind, name in map(str.split, listing.splitlines()):
        names[kind].add(name)
    return names


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:50])
def test_construct_renders_as_in_transformers(outcomes, line):
    ours, expected = outcomes[line]
    if line.startswith("! "):
        assert expected is None
        assert ours.kind != "text"
    else:
        assert (ours.kind, ours.text) == ("text", expected)


def test_string_methods_equal_pythons_on_random_text(driver):
    rng = random.Random(1)

    def text(longest):
        alphabet = rng.choice(["aab", "aé🦙 ", "aΣ'ß1-ǅ \n\r\x1c\u2028"])
        return "".join(rng.choices(alphabet, k=rng.randint(0, longest)))

    def arguments():
        return {"a": text(8), "b": text(2), "i": rng.randint(-3, 4), "j": rng.randint(-3, 9)}

    cases = [Case(STRING_METHODS, arguments=arguments()) for _ in range(400)]
    assert assert_agree(driver, cases) == len(cases)


def test_case_and_escapes_equal_pythons_across_unicode(driver):
    everything = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    cased = [char for char in everything if char.lower() != char or char.upper() != char]
    spaces = [char for char in everything if unicodedata.category(char)[0] == "Z"]
    sample = everything[:0x300] + spaces + everything[::397]
    template = "{{ [s, s.lower(), s.upper(), s.title(), s.split()] }}{{ s|tojson(true) }}"
    cases = [Case(template, arguments={"s": " ".join(chars)}) for chars in (cased, sample)]
    assert assert_agree(driver, cases) == len(cases)


def test_strftime_now_gives_the_local_date(driver):
    form = "%A %d %B %Y, %H:%M"
    before = datetime.now().strftime(form)
    result = render(driver, "{{ strftime_now(form) }}", form=form)
    assert result.text in (before, datetime.now().strftime(form))


def test_builder_and_runtime_know_the_same_names(runtime_names):
    assert runtime_names["filter"] == template_support.FILTERS
    assert runtime_names["test"] == template_support.TESTS
    assert runtime_names["method"] == template_support.METHODS
    assert runtime_names["global"] == template_support.GLOBALS


def test_cases_use_every_node_and_name_of_the_runtime(runtime_names):
    used = defaultdict(set)

    def visit(node):
        if isinstance(node, list):
            used["node"].add(node[0])
            if len(node) > 1 and isinstance(node[1], str):
                used[{"attribute": "method", "name": "global"}.get(node[0], node[0])].add(node[1])
            for child in node:
                visit(child)

    for template in [*map(source, LINES), STRING_METHODS]:
        visit(json.loads(section_of(template))["templates"]["default"])
        used["test"].update(re.findall(r"select\('(.+?)'", template))
    assert used["node"] == runtime_names["node"]
    for kind in ("filter", "test", "method", "global"):
        assert runtime_names[kind] - used[kind] == set()
