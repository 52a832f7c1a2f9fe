"""Images and audio from Python values, in the forms that the runtime takes."""

import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trtmc.api import arguments
from trtmc.errors import Error, UsageError


class PillowImage(Protocol):
    def getexif(self) -> Any: ...


File = str | os.PathLike[str] | bytes
ImageInput = File | PillowImage | NDArray[np.uint8]
AudioInput = File | NDArray[np.floating[Any]]
NativeImage = Path | bytes | NDArray[np.uint8]
NativeAudio = Path | bytes | NDArray[np.float32]

_FILES = (str, os.PathLike, bytes, bytearray, memoryview)
_URL = re.compile(r"[a-z][a-z0-9+.-]+://|data:[\w.+-]+/[\w.+-]+[;,]", re.IGNORECASE)
_IMAGE = "a path, the bytes of a file, a PIL image or a uint8 array [height, width, 3]"
_AUDIO = "a path, the bytes of a file, or an array of samples"
_MOST_CHANNELS = 8


def images(value: Any) -> tuple[list[NativeImage], bool]:
    """The images, and whether `value` was a single one rather than a batch."""
    if isinstance(value, _FILES) or _is_pillow(value) or getattr(value, "ndim", 0) in (2, 3):
        return [image("the image", value)], True
    parts = value if getattr(value, "ndim", 0) else arguments.items("the image", value, _IMAGE)
    return [image(f"the image at index {i}", part) for i, part in enumerate(parts)], False


def image(name: str, value: Any) -> NativeImage:
    if isinstance(value, _FILES):
        return _file(name, value)
    if _is_pillow(value):
        return _pillow_pixels(name, value)
    if not hasattr(value, "ndim"):
        arguments.refuse(name, value, _IMAGE)
    pixels = np.asarray(value)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise UsageError(
            f"{name} is a {pixels.dtype} array {list(pixels.shape)}; expected uint8 "
            "[height, width, 3], in RGB order and neither resized nor normalised"
        )
    return np.ascontiguousarray(pixels)


def recordings(value: Any) -> tuple[list[NativeAudio], bool]:
    """The recordings, and whether `value` was a single one rather than a batch."""
    is_array = hasattr(value, "ndim") and np.asarray(value).dtype.kind not in "OU"
    if isinstance(value, _FILES) or is_array:
        return [_recording("the audio", value)], True
    parts = arguments.items("the audio", value, _AUDIO)
    if parts and arguments.is_real(parts[0]):
        return [_recording("the audio", parts)], True
    return [_recording(f"the audio at index {i}", part) for i, part in enumerate(parts)], False


def _recording(name: str, value: Any) -> NativeAudio:
    if isinstance(value, _FILES):
        return _file(name, value)
    if not hasattr(value, "ndim") and not isinstance(value, list | tuple):
        arguments.refuse(name, value, _AUDIO)
    samples = np.asarray(value)
    if samples.dtype.kind != "f":
        raise UsageError(
            f"{name} holds {samples.dtype}; expected floats from -1 to 1, such as int16 / 32768"
        )
    if samples.ndim == 2 and 0 < samples.shape[1] <= min(_MOST_CHANNELS, len(samples)):
        samples = samples.mean(axis=1)
    if samples.ndim != 1:
        raise UsageError(
            f"{name} has the shape {list(samples.shape)}; expected [samples] or "
            "[samples, channels], and a list for several recordings"
        )
    return np.ascontiguousarray(samples, np.float32)


def _file(name: str, value: Any) -> Path | bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str) and _URL.match(value):
        arguments.refuse(name, value, "a local file, since trtmc reads no URL; save it first")
    return arguments.path(name, value)


def _is_pillow(value: object) -> bool:
    # Whoever holds such an image has imported Pillow.
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def _pillow_pixels(name: str, value: Any) -> NDArray[np.uint8]:
    try:
        upright = importlib.import_module("PIL.ImageOps").exif_transpose(value)
        if upright.mode.startswith("I;16"):  # Pillow's own conversion clips these to white
            gray = (np.asarray(upright) >> 8).astype(np.uint8)
            return np.repeat(gray[..., None], 3, axis=2)
        return np.asarray(upright if upright.mode == "RGB" else upright.convert("RGB"))
    except (OSError, ValueError, SyntaxError) as error:
        raise Error(f"Pillow cannot read {name}: {error}") from error
