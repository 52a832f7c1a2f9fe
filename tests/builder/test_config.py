import json
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from typing import Any, Literal, Optional

import pytest

from trtmc.checkpoint import Checkpoint
from trtmc.errors import Error
from trtmc.request import BuildRequest


@dataclass(frozen=True)
class Scaling:
    factor: float
    kind: Literal["linear"] = field(default="linear", metadata={"aliases": ("type",)})


@dataclass(frozen=True)
class Config:
    width: int = field(metadata={"aliases": ("n_embd", "d_model")})
    eps: float = 1e-5
    scaling: "Scaling | None" = field(default=None, metadata={"aliases": ("rope",)})
    labels: dict[int, str] = field(default_factory=dict)


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(BuildRequest(tmp_path, ("embedding",)))


@pytest.fixture
def parse(checkpoint):
    def parse(kind, **values):
        (checkpoint.folder / "config.json").write_text(json.dumps(values))
        return checkpoint.config(kind)

    return parse


def test_fields_are_filled_by_name_alias_or_default(parse):
    assert parse(Config, width=3, n_embd=4, other=1) == Config(3, 1e-5, None, {})
    assert parse(Config, d_model=5, scaling=None, rope={"factor": 2}, labels={"0": "O"}) == Config(
        5, 1e-5, Scaling(2.0), {0: "O"}
    )


def test_a_missing_key_is_named_with_its_other_spellings(parse):
    with pytest.raises(Error, match="width or n_embd or d_model is missing; expected an integer"):
        parse(Config)


def test_a_nested_fault_is_named_as_the_file_spells_it(parse):
    with pytest.raises(Error, match=r'rope\.type is "yarn", which is not supported.*"linear"'):
        parse(Config, width=1, rope={"factor": 2, "type": "yarn"})


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (float, 10000, 10000.0),
        (int, 4096.0, 4096),
        (Optional[int], None, None),  # noqa: UP045
        (int | list[int], [1, 2], [1, 2]),
        (tuple[int, ...], [1, 2, 3], (1, 2, 3)),
        (tuple[int, str], [1, "a"], (1, "a")),
        (Sequence[Literal["a", "b"]], ["b"], ("b",)),
        (dict[str, Any], {"a": [None]}, {"a": [None]}),
        (Literal[False], False, False),
    ],
)
def test_a_value_takes_its_fields_type(parse, kind, value, expected):
    found = parse(make_dataclass("One", [("key", kind)]), key=value).key
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (Literal["absolute"], "relative_key", 'key is "relative_key".*expected "absolute"'),
        (Literal[1], True, "key is true.*expected 1"),
        (int, True, "key is true.*an integer"),
        (int, 1.5, "key is 1.5.*an integer"),
        (int, "12", 'key is "12".*an integer'),
        (int, None, "key is null"),
        (bool, 1, "true or false"),
        (float, float("nan"), "key is NaN"),
        (float, 10**400, "a number"),
        (None, {"type": "new"}, "expected null"),
        (int | None, "x", "an integer or null"),
        (list[int] | None, [1, "x"], r'key\[1\] is "x"'),
        (list[str], "abc", "a list"),
        (tuple[int, int], [1], "a list of 2 values"),
        (dict[str, float], {"a": "b"}, r'key\.a is "b"'),
        (dict[int, str], {"x": "b"}, 'a key of key is "x"'),
    ],
)
def test_an_unsupported_value_fails_by_name(parse, kind, value, message):
    with pytest.raises(Error, match=f"config.json: .*{message}"):
        parse(make_dataclass("One", [("key", kind)]), key=value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_files_are_read_in_any_unicode_encoding(checkpoint, encoding):
    (checkpoint.folder / "a.json").write_text('{"é":\r\n1}', encoding)
    assert checkpoint.json("a.json") == {"é": 1}
    assert checkpoint.json("absent/b.json") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"width": 1,', "not valid JSON.*line 1"), ("[" * 100_000, "not valid"), ("[]", "object")],
    ids=["cut", "deep", "list"],
)
def test_a_broken_config_file_is_named(checkpoint, text, message):
    (checkpoint.folder / "config.json").write_text(text)
    with pytest.raises(Error, match=f"config.json is .*{message}"):
        checkpoint.config(Config)


def test_a_broken_link_is_not_taken_for_an_absent_file(checkpoint):
    (checkpoint.folder / "modules.json").symlink_to("gone")
    with pytest.raises(Error, match="broken link"):
        checkpoint.json("modules.json")


def test_a_json_name_cannot_leave_the_folder(checkpoint):
    with pytest.raises(Error, match="expected a path inside"):
        checkpoint.json("../config.json")
