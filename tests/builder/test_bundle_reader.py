"""The C++ reader, under ASan and UBSan, against a reading of the format written here."""

import copy
import json
import os
import random
import re
import struct
import subprocess

import pytest

from trtmc.bundle import BundleWriter
from trtmc.request import BuildRequest

ODD_VALUES = [
    *(None, True, 0, 1, 2, -1, 1.0, 24, 4095, 4096, 8192, 2**31, 2**32 + 1, 2**63, 2**64 - 1),
    *(2**64 - 4096, 2**64, 1e300, "", "a", "first", "../x", "a\0b", "É", "x" * 129, [], {}),
    *(["a"], [[]], {"a": "b"}, {"a": {"name": "a", "offset": 4096, "length": 1}}),
]


@pytest.fixture(scope="module")
def driver(sanitized):
    return sanitized("bundle_driver")


@pytest.fixture
def read(driver, tmp_path):
    def read(files):
        paths = []
        for index, file in enumerate(files):
            paths.append(tmp_path / f"{index}.bundle" if isinstance(file, bytes) else file)
            if isinstance(file, bytes):
                paths[-1].write_bytes(file)
        result = subprocess.run(
            [driver], input="\n".join(map(str, paths)), capture_output=True, text=True, timeout=120
        )
        assert (result.returncode, result.stderr) == (0, "")
        lines = result.stdout.splitlines()
        assert len(lines) == len(paths)
        return lines

    return read


@pytest.fixture
def good(output):
    with BundleWriter(output) as writer:
        writer.add("first", bytes(range(200)))
        writer.add("empty", b"")
        writer.add("last.bin", b"\7" * 9)
        writer.commit(BuildRequest(output.parent, ("embedding", "text-generation")), "toy_2")
    return output.read_bytes()


def header_of(data):
    return json.loads(data[struct.unpack_from("<Q", data, 8)[0] :])


def with_header(data, header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    (offset,) = struct.unpack_from("<Q", data, 8)
    return data[:16] + struct.pack("<Q", len(text)) + data[24:offset] + text


def expected_line(data):
    """What the driver must print for a valid bundle; None for an invalid one."""
    try:
        magic, offset, length = struct.unpack_from("<8sQQ", data)
        assert magic == b"\x89TRTMC\r\n"
        assert offset + length <= len(data)
        header = json.loads(data[offset : offset + length].decode())
        assert type(header["format"]) is int
        assert header["format"] == 1
        assert re.fullmatch("[a-z0-9_]{1,128}", header["family"])
        assert type(header["tasks"]) is type(header["sections"]) is list
        assert header["tasks"]
        names = [header["backend"], *header["tasks"]]
        assert all(re.fullmatch("[a-z0-9-]{1,128}", name) for name in names)
        sections, end = {}, 24
        for section in header["sections"]:
            name, start, size = section["name"], section["offset"], section["length"]
            assert re.fullmatch("[a-z0-9_.-]{1,128}", name)
            assert name not in sections
            assert type(start) is type(size) is int
            assert start % 4096 == 0
            assert end <= start <= start + size <= offset
            end = start + size
            sections[name] = f"{name}:{start}:{size}:{sum(data[start:end])}"
    except (AssertionError, KeyError, TypeError, ValueError, struct.error):
        return None
    return " ".join(["ok 1", header["family"], *names, *sections.values()])


def assert_agrees(read, files):
    expected = [expected_line(file) for file in files]
    for file, line, wanted in zip(files, read(files), expected, strict=True):
        assert (None if line.startswith("error ") else line) == wanted, (line, file[-600:])
    assert len(files) / 20 < expected.count(None) < len(files) * 19 / 20


def test_the_runtime_reads_what_the_writer_wrote(read, good):
    assert read([good]) == [
        "ok 1 toy_2 cpu embedding text-generation "
        "first:4096:200:19900 empty:8192:0:0 last.bin:8192:9:63"
    ]


def test_a_bundle_cut_anywhere_is_reported_as_truncated(read, good):
    sizes = [*range(1, 40), *range(40, len(good), 97), len(good) - 1]
    for size, line in zip(sizes, read([good[:size] for size in sizes]), strict=True):
        assert f"is truncated: it ends after {size} bytes" in line


def test_a_foreign_file_is_not_a_bundle(read, good):
    files = [b"", b"GGUF\3\0\0\0" + bytes(99), b"{}", good.replace(b"\r\n", b"\n", 1)]
    assert all("is not a trtmc bundle" in line for line in read(files))


def test_a_path_that_is_no_file_is_explained(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    folder, pipe, absent = read([tmp_path, tmp_path / "pipe", tmp_path / "absent"])
    assert "is not a file" in folder
    assert "is not a file" in pipe
    assert "No such file" in absent


def test_a_newer_format_asks_for_an_upgrade_whatever_else_changed(read, good):
    (line,) = read([with_header(good, {"format": 2, "sections": "new"})])
    assert re.search("has bundle format 2 and .* up to format 1; upgrade trtmc", line)


def test_unknown_header_keys_are_ignored(read, good):
    later = {"not nesting": '\\"' + "[" * 99, "long": [{}] * 100_000}
    first, second = read([good, with_header(good, header_of(good) | later)])
    assert first == second


def test_an_oversized_header_is_refused(read, good):
    files = [with_header(good, b"[" * 100_000), with_header(good, b" " * 2**25)]
    deep, long = read(files)
    assert "nested too deeply" in deep
    assert "too long" in long


def test_mutated_bytes_are_read_exactly_or_refused(read, good):
    generator = random.Random(0)
    places = [*range(24), *range(4096, 4120), *range(8192, len(good))]
    files = []
    for _ in range(1500):
        data = bytearray(good)
        for _ in range(generator.randint(1, 2)):
            data[generator.choice(places)] = generator.choice(
                [0, 255, generator.randrange(256), *b'019a"]},']
            )
        files.append(bytes(data))
    assert_agrees(read, files)


def test_mutated_header_structure_is_read_exactly_or_refused(read, good):
    def slots(value):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from slots(value[key])

    generator = random.Random(0)
    files = [with_header(good, value) for value in ODD_VALUES]
    for key in header_of(good):
        files += [with_header(good, header_of(good) | {key: value}) for value in ODD_VALUES]
    for _ in range(1200):
        header = header_of(good)
        for _ in range(generator.randint(1, 2)):
            parent, key = generator.choice(list(slots(header)))
            other, other_key = generator.choice(list(slots(header)))
            if generator.random() < 0.15:
                del parent[key]
            else:
                value = generator.choice([other[other_key], *generator.sample(ODD_VALUES, 4)])
                parent[key] = copy.deepcopy(value)
        files.append(with_header(good, header))
    assert_agrees(read, files)
