"""Standard output and standard error."""

import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import trtmc


class ClosedPipeError(Exception):
    """The reader of standard output has left, which needs no message."""


def show(text: str) -> None:
    """Writes a line to standard output at once, as UTF-8 whatever the locale."""
    try:
        with open(1, "wb", closefd=False) as output:
            output.write(f"{text}\n".encode(errors="replace"))
    except BrokenPipeError as error:
        raise ClosedPipeError from error
    except OSError as error:
        space = "free some space, or " if error.errno == errno.ENOSPC else ""
        raise trtmc.Error(
            f"cannot write to standard output: {error.strerror}; {space}send the output elsewhere"
        ) from error


def show_json(value: object) -> None:
    import json

    show(json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")))


def note(message: str, *, fresh_line: bool = False) -> None:
    """One line on standard error. `fresh_line` steps past a terminal's ^C or a progress bar."""
    start = "\n" if fresh_line and os.isatty(2) else ""
    if sys.stderr is not None:
        with suppress(OSError):
            print(f"{start}trtmc: {message}", file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Lines whose columns are aligned to the left."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def quiet_libraries() -> None:
    """Keeps other libraries' warnings and logs out of the output, unless TRTMC_DEBUG is set."""
    import logging
    import warnings

    if os.environ.get("TRTMC_DEBUG"):
        return
    logging.disable()
    # Libraries put their own filters first, so a filter of ours would not hold.
    warnings.showwarning = lambda *arguments, **keywords: None
    if not os.isatty(2):
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
