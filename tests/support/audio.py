"""Recordings for tests: synthetic speech, and sounds that need no synthesiser."""

import io
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

RATE = 16000


@cache
def spoken_wav(text, voice="en-us"):
    """As espeak-ng writes it to a pipe: 22,050 Hz, with no true length in its header."""
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng to make speech; install the system package of that name")
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", "145", text]
    return subprocess.run(command, capture_output=True, check=True).stdout


def speak(text, voice="en-us", rate=RATE):
    samples, own_rate = soundfile.read(io.BytesIO(spoken_wav(text, voice)))
    return (0.7 * resample_poly(samples, rate, own_rate)).astype(np.float32)


def tones(seconds, rate=RATE, pitches=(220, 1370, 2900)):
    """The same sound at any rate. It fades in and out, so it has no energy at other pitches."""
    time = np.arange(round(seconds * rate)) / rate
    waves = sum(np.sin(2 * np.pi * pitch * time) for pitch in pitches) / len(pitches)
    return (0.8 * waves * np.sin(np.pi * time / seconds) ** 2).astype(np.float32)


def babble(seconds, seed=0):
    """A pitch and a loudness for each tenth of a second, over faint noise."""
    random, count = np.random.default_rng(seed), round(seconds * RATE)
    pitch, level = (
        np.repeat(random.uniform(low, high, count // 1600 + 1), 1600)[:count]
        for low, high in ((100, 7000), (0.02, 0.7))
    )
    wave = level * np.sin(np.cumsum(2 * np.pi * pitch / RATE))
    return (wave + random.normal(0, 0.003, count)).astype(np.float32)


def encode(samples, rate=RATE, format="WAV", subtype=None, **options):
    """The bytes of a file."""
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()
