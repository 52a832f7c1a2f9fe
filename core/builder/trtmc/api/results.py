"""What the results of several tasks share."""

import reprlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from trtmc.errors import BatchError, Error

Fields = TypeVar("Fields")
Result = TypeVar("Result")


class TruncationWarning(UserWarning):
    """Text was cut to the model's limit."""


@dataclass(frozen=True)
class Prediction:
    label: str
    index: int
    score: float


def predictions(rows: Iterable[tuple[str, int, float]]) -> list[Prediction]:
    return [Prediction(*row) for row in rows]


def unpack(
    outcomes: Sequence[Fields | str], convert: Callable[[Fields], Result], single: bool
) -> list[Result]:
    """The results of native outcomes, in which a string is the message of a failure."""
    errors = {index: it for index, it in enumerate(outcomes) if isinstance(it, str)}
    if not errors:
        return [convert(it) for it in outcomes if not isinstance(it, str)]
    if single:
        raise Error(errors[0])
    raise BatchError([None if isinstance(it, str) else convert(it) for it in outcomes], errors)


def cut_inputs(outcomes: Sequence[tuple[object, bool] | str]) -> list[int]:
    return [index for index, it in enumerate(outcomes) if not isinstance(it, str) and it[1]]


def warn_of_cuts(cut: list[int], single: bool, verb: str) -> None:
    """Call it from a public method, so that the warning names that method's caller."""
    if cut:
        which = "the text was" if single else f"the inputs at {reprlib.repr(cut)} were"
        message = f"{which} cut to the model's limit; split long text to {verb} all of it"
        warnings.warn(message, TruncationWarning, stacklevel=3)
