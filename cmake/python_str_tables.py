"""Writes the character classes and case mappings of Python's `str` as C++ tables.

Chat templates call Python's string methods, so the evaluator takes its Unicode data from Python.
"""

import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path


def is_case_ignorable(char: str) -> bool:
    """Python shows this property only by looking through such characters for a final sigma."""
    return f"A{char}Σ".lower()[-1] == "ς" and f"{char}Σ".lower()[-1] != "ς"


CLASSES: dict[str, Callable[[str], bool]] = {
    "Alphabetic": str.isalpha,
    "Alphanumeric": str.isalnum,
    "CaseIgnorable": is_case_ignorable,
    "Cased": lambda char: char.islower() or char.istitle(),
    "Decimal": str.isdecimal,
    "Digit": str.isdigit,
    "Lowercase": str.islower,
    "Printable": str.isprintable,
    "Space": str.isspace,
    "Uppercase": str.isupper,
}
MAPPINGS = {"Lower": str.lower, "Title": str.title, "Upper": str.upper}


def tables() -> Iterator[str]:
    everything = map(chr, range(sys.maxunicode + 1))
    chars = [char for char in everything if unicodedata.category(char) not in ("Cn", "Co", "Cs")]
    for name, holds in CLASSES.items():
        codes = {ord(char) for char in chars if holds(char)}
        firsts = sorted(code for code in codes if code - 1 not in codes)
        lasts = sorted(code for code in codes if code + 1 not in codes)
        rows = "".join(f"{{{first},{last}}}," for first, last in zip(firsts, lasts, strict=True))
        yield f"constexpr CodeRange k{name}[] = {{{rows}}};\n"
    for name, convert in MAPPINGS.items():
        rows = "".join(
            f"{{{ord(char)},{{{','.join(str(ord(part)) for part in convert(char))}}}}},"
            for char in chars
            if convert(char) != char
        )
        yield f"constexpr CaseMapping kTo{name}[] = {{{rows}}};\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("".join(tables()), encoding="ascii")
