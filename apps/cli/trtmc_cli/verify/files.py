"""Text and JSON Lines files, as people save them."""

import json
import re
from pathlib import Path
from typing import Any

import trtmc

_BLANK = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte order marks


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32, with any line ending."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise trtmc.Error(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise trtmc.Error(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8") from error
    return re.sub(r"\r\n?", "\n", text).removesuffix("\x1a")


def read_records(path: Path) -> list[tuple[int, Any]]:
    """Each JSON value and the line that it starts on. One array of objects counts as its items."""
    text, decoder = read_text(path), json.JSONDecoder()
    records, counted, end, line = [], 0, 0, 1
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise trtmc.Error(
                f"{path} is not JSON from line {line} ({error}); expected one JSON value a line"
            ) from error
        records.append((line, value))
    only = records[0][1] if len(records) == 1 else None
    if isinstance(only, list) and all(isinstance(item, dict | list) for item in only):
        records = [(line, item) for item in only]
    if not records:
        raise trtmc.Error(f"{path} is empty; expected one JSON value a line")
    return records
