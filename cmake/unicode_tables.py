"""Writes the tokenizer's Unicode tables, by asking the `tokenizers` library about each character.

That library mixes several versions of Unicode, so no published table gives its answers.
"""

import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import normalizers, pre_tokenizers

BLOCK = 128
# Surrogates are not characters, and planes 4 to 13 are empty.
CHARACTERS = [
    chr(code) for code in (*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0x110000))
]


def normalized(normalizer: Any, texts: Iterable[str]) -> dict[str, str]:
    """The texts that the normalizer changes, and what they become. One call keeps this quick."""
    separator = "~|"
    before = list(texts)
    after = normalizer.normalize_str(separator.join(before)).split(separator)
    return {old: new for old, new in zip(before, after, strict=True) if old != new}


def pieces(pre_tokenizer: Any) -> list[str]:
    """The pieces of a text that has every character between two letters."""
    text = "".join(f"a{character}" for character in CHARACTERS) + "a"
    return [piece for piece, _ in pre_tokenizer.pre_tokenize_str(text)]


def isolated(pre_tokenizer: Any) -> set[str]:
    return {piece for piece in pieces(pre_tokenizer) if len(piece) == 1} - {"a"}


def bert(**switch: bool) -> dict[str, str]:
    off = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return normalized(normalizers.BertNormalizer(**off | switch), CHARACTERS)


def removed(changes: dict[str, str]) -> set[str]:
    return {character for character, text in changes.items() if not text}


def classes() -> list[set[str]]:
    """In the order of `Class` in unicode.h."""
    whitespace = set(CHARACTERS) - set("".join(pieces(pre_tokenizers.WhitespaceSplit())))
    return [
        whitespace,
        removed(bert(clean_text=True)),
        isolated(pre_tokenizers.Punctuation()),
        set(bert(handle_chinese_chars=True)),
        removed(bert(strip_accents=True)),
        removed(normalized(normalizers.StripAccents(), CHARACTERS)),
        isolated(pre_tokenizers.Digits(individual_digits=True)),
        set(CHARACTERS) - whitespace - isolated(pre_tokenizers.Whitespace()),
    ]


def combining_classes() -> dict[str, int]:
    """Unicode never changes a class, so Python's values hold for the marks that get reordered."""
    marks = [character for character in CHARACTERS if unicodedata.combining(character)]
    # U+0345 has the highest class and U+0334 the lowest: only an unknown mark keeps them apart.
    moved = normalized(normalizers.NFD(), (f"\u0345{mark}\u0334" for mark in marks))
    return {
        old[1]: unicodedata.combining(old[1]) for old, new in moved.items() if new[0] != "\u0345"
    }


def compositions() -> list[tuple[int, int, int]]:
    pairs = {}
    for character in CHARACTERS:
        parts = unicodedata.decomposition(character).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            pairs["".join(chr(int(part, 16)) for part in parts)] = character
    composed = normalized(normalizers.NFC(), pairs)
    return sorted(
        (ord(pair[0]), ord(pair[1]), ord(character))
        for pair, character in pairs.items()
        if composed.get(pair) == character
    )


def array(kind: str, name: str, rows: Iterable[int | tuple[int, ...]]) -> str:
    body = ",\n".join(str(row).replace("(", "{").replace(")", "}") for row in rows)
    return f"constexpr {kind} {name}[] = {{\n{body}}};\n"


def property_tables() -> str:
    """Two levels: a block for each 128 characters, and blocks that are equal stored once."""
    values = [0] * 0x110000
    for bit, members in enumerate(classes()):
        for character in members:
            values[ord(character)] |= 1 << bit
    for character, combining in combining_classes().items():
        values[ord(character)] |= combining << 8
    blocks: dict[tuple[int, ...], int] = {}
    index = [
        blocks.setdefault(tuple(values[start : start + BLOCK]), len(blocks))
        for start in range(0, len(values), BLOCK)
    ]
    return array("std::uint16_t", "kBlockIndex", index) + array(
        "std::uint16_t", "kProperties", (value for block in blocks for value in block)
    )


def mapping_tables() -> str:
    # Hangul syllables decompose by arithmetic.
    characters = [character for character in CHARACTERS if not "\uac00" <= character <= "\ud7a3"]
    pool: list[int] = []
    source = ""
    for name, normalizer in (
        ("kLowercase", normalizers.Lowercase()),
        ("kCanonical", normalizers.NFD()),
        ("kCompatible", normalizers.NFKD()),
    ):
        rows = []
        for character, text in normalized(normalizer, characters).items():
            rows.append((ord(character), len(pool), len(text)))
            pool += map(ord, text)
        source += array("Mapping", name, rows)
    return source + array("char32_t", "kPool", pool)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(
        property_tables() + mapping_tables() + array("Composition", "kCompositions", compositions())
    )
