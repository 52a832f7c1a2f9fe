"""A throw-away family and its checkpoints, for testing the builder without a real model."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save, save_file

SUPPORT = '''"""A table of numbers.

Only for tests."""


def tasks(files):
    return ("embedding", "encoding") if files.model_type == {model_type!r} else ()
'''

# With TOY_PAUSE set, it stops halfway through its weights until its input is closed.
MODEL = """
import os
import sys

import numpy as np
from trtmc.checkpoint import Checkpoint
from trtmc.weight import Weight

from .config import Config


def pause(start, stop):
    if os.environ.get("TOY_PAUSE"):
        print("paused", flush=True)
        sys.stdin.read()
    return np.zeros(1)


def build(request, writer):
    checkpoint = Checkpoint(request)
    config = checkpoint.config(Config)
    table = (checkpoint.weights / "table").tensor("weight", (config.rows, config.columns))
    writer.add_weights("table", [(table, np.float32)])
    writer.add_weights("pause", [(Weight("pause", (1,), pause), np.float32)])
"""

CONFIG = """
from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    rows: int
    columns: int = 8
"""


def write_family(root, name="toy", model_type="toy"):
    folder = root / name
    folder.mkdir(parents=True)
    (folder / "support.py").write_text(SUPPORT.format(model_type=model_type))
    (folder / "model.py").write_text(MODEL)
    (folder / "config.py").write_text(CONFIG)
    return folder


def table(seed=0, rows=4):
    return np.random.default_rng(seed).standard_normal((rows, 8), np.float32)


def checkpoint_files(seed=0, **config):
    return {
        "config.json": json.dumps({"model_type": "toy", "rows": 4} | config).encode(),
        "model.safetensors": save({"table.weight": table(seed)}),
    }


def write_checkpoint(folder, seed=0, rows=4, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "toy", "rows": rows} | config))
    save_file({"table.weight": table(seed, rows)}, folder / "model.safetensors")
    return folder


def read_bundle(path):
    """The header and the sections, read as docs/bundle-format.md describes them."""
    data = Path(path).read_bytes()
    magic, offset, length = struct.unpack_from("<8sQQ", data)
    assert (magic, offset + length) == (b"\x89TRTMC\r\n", len(data))
    header = json.loads(data[offset:])
    return header, {s["name"]: data[s["offset"] :][: s["length"]] for s in header["sections"]}


def holds_table(path, seed=0, rows=4):
    return read_bundle(path)[1]["table"] == table(seed, rows).tobytes()


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]
