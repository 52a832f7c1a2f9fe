"""The built-in inputs: sentences, and images, speech and series that are made when needed."""

import io
import math
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtmc_cli.verify.reference import require

SAMPLE_RATE = 16000

PROMPTS = (
    "Why is the sky blue?",
    "Žižkov, 東京 and 🙂 cost €12.50.",
    "def add(a, b):\n    return",
    # Longer than a page of the cache and a tile of attention.
    "The keeper climbed the stairs at dusk, trimmed the wick and wrote down the wind, the tide and "
    "the names of three passing ships. By midnight the fog had hidden the rocks, so she rang the "
    "bell every two minutes until a fishing boat answered from somewhere to the north. In the "
    "morning its crew brought her bread, coffee and a letter from her brother, which said",
)

# Each sentence, with a question that it answers.
_FACTS = (
    ("Who won?", "Ada won."),
    ("Where did Maria move?", "Maria Keller moved from Hamburg to Lisbon to work for Siemens."),
    ("How was the soup?", "The soup was cold, and nobody came to take it away."),
    ("When does the train leave?", "The night train to Vienna leaves at a quarter past nine."),
    (
        "What closed the road?",
        "After three days of rain the river rose over its banks and closed the only road into the "
        "valley, so the Red Cross brought water, blankets and medicine by boat.",
    ),
    ("What did I love?", "I loved the ending."),
    ("What do bees carry?", "Bees carry pollen from one flower to the next."),
    (
        "Who repaired the clock?",
        "When the town hall clock stopped in January, the council asked Thomas Okafor, a retired "
        "engineer from Leeds, to look at it, and he repaired it with a part from a bicycle.",
    ),
    ("What should be closed?", "Please close the window before you leave."),
    ("How long does the battery last?", "The battery lasts two days, which is more than I hoped."),
    ("What fell?", "Shares in Toyota fell by two percent in Tokyo on Monday morning."),
    (
        "Why was the meeting moved?",
        "We have moved the meeting to Thursday because half of the team will be at a conference in "
        "Toronto, and the other half would rather finish the report first; if that does not suit "
        "you, tell Priya by noon tomorrow and she will try to find another room.",
    ),
    ("What is missing?", "My order arrived late and the charger is missing."),
    ("How long should the dough rest?", "Let the dough rest for an hour in a warm place."),
    (
        "What does the library lend?",
        "Besides books, the library now lends tools, musical instruments and a small telescope.",
    ),
    ("Is it raining?", "It is raining again."),
)
QUESTIONS, SENTENCES = (tuple(column) for column in zip(*_FACTS, strict=True))


def pixels(seed: int, height: int, width: int) -> NDArray[np.uint8]:
    """Discs on a gradient, with grain."""
    random = np.random.default_rng(seed)
    y, x = np.ogrid[:height, :width]
    top, bottom = random.uniform(0, 255, (2, 3))
    picture = np.broadcast_to(top + (bottom - top) * (y / height)[..., None], (height, width, 3))
    for row, column, radius in random.uniform(0.1, 0.9, (6, 3)):
        inside = np.hypot(y - row * height, x - column * width) < radius * height / 4
        picture = np.where(inside[..., None], random.uniform(0, 255, 3), picture)
    return np.asarray((picture + random.normal(0, 4, picture.shape)).clip(0, 255), np.uint8)


def write_image(folder: Path, index: int) -> Path:
    height, width = ((480, 640), (500, 375), (333, 500))[index % 3]
    path = folder / f"{index}.jpg"
    require("PIL.Image").fromarray(pixels(index, height, width)).save(path, quality=90)
    return path


def hum(seed: int, seconds: float) -> NDArray[np.float32]:
    """A voice without words: harmonics that glide, and swell a few times a second."""
    random = np.random.default_rng(seed)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(random.uniform(110, 200) + 30 * np.sin(2 * time)) / SAMPLE_RATE
    voice = sum(np.sin(n * phase) / n for n in range(1, 12)) * np.sin(9 * time) ** 2
    return np.asarray(0.2 * voice + random.normal(0, 0.003, len(time)), np.float32)


def write_speech(folder: Path, index: int) -> Path:
    """About fifteen seconds of English if espeak-ng is installed, and otherwise a hum."""
    samples = hum(index, 15)
    if program := shutil.which("espeak-ng"):
        text = " ".join(SENTENCES[(3 * index + n) % len(SENTENCES)] for n in (2, 3, 4))
        command = [program, "--stdout", "-v", "en-us", "-s", "160", text]
        done = subprocess.run(command, capture_output=True)
        if done.returncode == 0:
            samples = read_audio(io.BytesIO(done.stdout))[0]
    path = folder / f"{index}.wav"
    require("soundfile").write(path, 0.8 * samples, SAMPLE_RATE)
    return path


def read_audio(file: Any) -> tuple[NDArray[np.float32], int]:
    """One channel at SAMPLE_RATE, and the file's own rate."""
    channels, rate = require("soundfile").read(file, dtype="float32", always_2d=True)
    samples = channels.mean(1)
    if rate != SAMPLE_RATE:
        common = math.gcd(rate, SAMPLE_RATE)
        resample = require("scipy.signal").resample_poly
        samples = resample(samples, SAMPLE_RATE // common, rate // common)
    return np.asarray(samples, np.float32), rate


def series(index: int) -> NDArray[np.float64]:
    """A trend, a season and noise. Lengths and scales differ, and some have a gap."""
    random = np.random.default_rng(index)
    time = np.arange((512, 100, 365, 37)[index % 4])
    season = np.sin(2 * np.pi * time / (24, 12, 7)[index % 3])
    values = 10.0 ** (index % 3) * (2 + time / 200 + season + random.normal(0, 0.1, len(time)))
    if index % 2:
        values[10:13] = np.nan
    return np.asarray(values)
