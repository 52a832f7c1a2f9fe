"""Translates a tokenizer's regular expression from Oniguruma's syntax to PCRE2's.

The two share most spellings but not all meanings, so only known constructs get through.
"""

import re
from typing import NoReturn

from trtmc.errors import Error

# What each shorthand stands for inside a class. PCRE2's own \s also takes U+180E.
_SHORTHANDS = {
    "s": r"\t-\r\x{85}\p{Z}",
    "d": r"\p{Nd}",
    "h": "0-9a-fA-F",
    "w": r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}",
}
# Outside a class, Oniguruma's \w also takes the superscripts and fractions of Latin-1.
_WORD = rf"[{_SHORTHANDS['w']}\x{{b2}}\x{{b3}}\x{{b9}}\x{{bc}}-\x{{be}}]"
_BOUNDARY = f"(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD})"
_OUTSIDE_CLASSES = {
    "^": r"(?:\A|(?<=\n)(?!\z))",
    "$": r"(?=\n|\z)",
    ".": r"[^\n]",
    "|": "|",
    ")": ")",
    r"\A": r"\A",
    r"\z": r"\z",
    r"\Z": r"(?=\n?\z)",
    r"\b": f"(?:{_BOUNDARY})",
    r"\B": f"(?!{_BOUNDARY})",
    r"\w": _WORD,
    r"\W": f"[^{_WORD[1:]}",
}
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v", "a": "\a", "e": "\x1b"}
_CATEGORY = "L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfson]?"


def translate(source: str) -> str:
    """The same expression for PCRE2, with the options UTF and UCP."""
    return _Parser(source).expression()


def _quote(character: str) -> str:
    plain = character.isascii() and (character.isalnum() or character in " '")
    return character if plain else rf"\x{{{ord(character):x}}}"


def _complement(atom: str) -> str:
    return rf"(?:(?!{atom})\p{{Any}})"


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.at = 0

    def take(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(pattern, re.DOTALL).match(self.source, self.at)
        if match:
            self.at = match.end()
        return match

    def refuse(self) -> NoReturn:
        raise Error(
            f"the tokenizer's regular expression {self.source} has a construct that the runtime "
            f"lacks, at {self.source[self.at : self.at + 8]}; rewrite it in tokenizer.json"
        )

    def expression(self) -> str:
        out = ""
        while self.at < len(self.source):
            out += self.element()
        return out

    def element(self) -> str:
        if match := self.take(r"[$^.|)]|\\[AzZbBwW]"):
            return _OUTSIDE_CLASSES[match[0]]
        # A flag with no group of its own spans different alternatives in the two, unless it leads.
        if self.at == 0 and (match := self.take(r"\(\?i\)")):
            return match[0]
        if match := self.take(r"\(\?(?:-?i:|[:=!>]|<[=!])|[*+?][?+]?"):
            return match[0]
        if self.take(r"\((?![?*])"):
            return "(?:"
        # After an interval, + repeats it in Oniguruma; so does ? after an exact one.
        if match := self.take(r"\{\d+\}(?![?+*])|\{(?:\d+,\d*|,\d+)\}(?![+*])\??"):
            return match[0].replace("{,", "{0,")
        if re.match(r"\(|\{,?\d+,?\d*\}", self.source[self.at :]):
            self.refuse()
        if self.take(r"\["):
            return self.character_class()
        if named := self.named_class():
            members, negated = named
            return f"[{'^' * negated}{members}]"
        return _quote(self.character())

    def named_class(self) -> tuple[str, bool] | None:
        """A shorthand or a property: its members, and whether it means all but those."""
        if match := self.take(r"\\([sdhwSDHW])"):
            return _SHORTHANDS[match[1].lower()], match[1].isupper()
        if match := self.take(r"\\([pP])\{(\^?)(\w+)\}"):
            # Any other name must be a script, which PCRE2 would widen to its extensions.
            name = match[3] if re.fullmatch(_CATEGORY, match[3]) else f"sc:{match[3]}"
            negated = (match[1] == "P") != bool(match[2])
            return rf"\{'P' if negated else 'p'}{{{name}}}", False
        return None

    def character(self) -> str:
        if match := self.take(r"\\(?:x\{([\da-fA-F]{1,6})\}|x([0-7][\da-fA-F])|u([\da-fA-F]{4}))"):
            return chr(int(match[1] or match[2] or match[3], 16))
        if match := self.take(r"\\([tnrfvae])"):
            return _CONTROLS[match[1]]
        return (self.take(r"\\[^a-zA-Z0-9]|[^\\]") or self.refuse())[0][-1]

    def character_class(self) -> str:
        """After its `[`. PCRE2 neither nests nor intersects classes, so those become lookaheads."""
        negated = bool(self.take(r"\^"))
        operands = [self.union()]
        while self.take("&&"):
            operands.append(self.union())
        if not self.take(r"\]"):
            self.refuse()
        *others, atom = operands
        if others:
            atom = f"(?:{''.join(f'(?={other})' for other in others)}{atom})"
        if not negated:
            return atom
        return f"[^{atom[1:]}" if re.match(r"\[(?!\^)", atom) else _complement(atom)

    def union(self) -> str:
        members = ""
        atoms: list[str] = []
        while not (members or atoms) or not self.source.startswith(("]", "&&"), self.at):
            if self.source.startswith(("[:", "&&"), self.at):
                self.refuse()
            if self.take(r"\["):
                atom = self.character_class()
                if re.match(r"\[(?!\^)", atom):
                    members += atom[1:-1]
                else:
                    atoms.append(atom)
            elif named := self.named_class():
                if named[1]:
                    atoms.append(f"[^{named[0]}]")
                else:
                    members += named[0]
            else:
                members += _quote(self.character())
                if self.take(r"-(?![\[\]]|&&)"):
                    members += f"-{_quote(self.character())}"
        if members:
            atoms.append(f"[{members}]")
        return atoms[0] if len(atoms) == 1 else f"(?>{'|'.join(atoms)})"
