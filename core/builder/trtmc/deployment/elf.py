"""What a 64-bit little-endian ELF file asks of the dynamic linker."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trtmc.errors import Error

_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<40xQ12xH")  # the offset of the section table, and its length
_SECTION = struct.Struct("<4xI16xQQII16x")  # type, offset, size, link, info
_DYNAMIC = struct.Struct("<qQ")  # tag, value
_VERSION_FILE = struct.Struct("<2xH4xII")  # versions, the step to the first, the step to the next
_VERSION = struct.Struct("<8xII")  # name, the step to the next
_SHT_DYNAMIC, _SHT_GNU_VERNEED, _DT_NEEDED = 6, 0x6FFFFFFE, 1


@dataclass(frozen=True)
class Needs:
    libraries: tuple[str, ...]
    versions: tuple[str, ...]
    """Symbol versions, such as GLIBC_2.34."""


def read_needs(path: Path) -> Needs:
    try:
        return _parse(path.read_bytes())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, IndexError, OverflowError, struct.error) as error:
        raise Error(
            f"{path} is damaged, or is not a 64-bit Linux library; build or install it again"
        ) from error


def _parse(data: bytes) -> Needs:
    if not data.startswith(_MAGIC):
        raise ValueError
    table, count = _HEADER.unpack_from(data)
    sections = [_SECTION.unpack_from(data, table + i * _SECTION.size) for i in range(count)]

    def text(section: int, offset: int) -> str:
        start = sections[section][1] + offset
        return data[start : data.index(0, start)].decode()

    libraries: list[str] = []
    versions: list[str] = []
    for kind, offset, size, strings, entries in sections:
        if kind == _SHT_DYNAMIC:
            rows = _DYNAMIC.iter_unpack(data[offset : offset + size])
            libraries += (text(strings, value) for tag, value in rows if tag == _DT_NEEDED)
        elif kind == _SHT_GNU_VERNEED:
            versions += (text(strings, name) for name in _version_names(data, offset, entries))
    return Needs(tuple(libraries), tuple(versions))


def _version_names(data: bytes, offset: int, files: int) -> Iterator[int]:
    for _ in range(files):
        count, first, next_file = _VERSION_FILE.unpack_from(data, offset)
        position = offset + first
        for _ in range(count):
            name, step = _VERSION.unpack_from(data, position)
            yield name
            position += step
        if next_file == 0:
            return
        offset += next_file
