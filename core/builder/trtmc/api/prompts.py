"""Prompts from Python values. Images travel beside the messages, which keep an empty part."""

from collections.abc import Iterable, Mapping
from typing import Any

from trtmc import _runtime
from trtmc.api import arguments, media
from trtmc.api.arguments import TokenIds
from trtmc.api.media import NativeImage
from trtmc.errors import UsageError

Prompt = str | Iterable[Mapping[str, Any]] | TokenIds

_IMAGE_KEYS = ("image", "path", "url", "image_url")


def native_prompt(
    value: object, images: list[NativeImage]
) -> tuple[str | _runtime.Messages | list[int], list[NativeImage]]:
    """The prompt, and all its images: those inside its messages and the given ones, in order."""
    if isinstance(value, str):
        return arguments.text("the prompt", value), images
    expected = "text, a list of messages or a list of token ids"
    parts = arguments.items("the prompt", value, expected)
    if not parts or not all(isinstance(part, Mapping) for part in parts):
        return arguments.token_ids("the prompt", parts, expected), images
    found: list[NativeImage | None] = []
    messages = [_without_images(message, found) for message in parts]
    return _runtime.Messages(arguments.as_json("the list of messages", messages)), _merge(
        found, images
    )


def _without_images(
    message: Mapping[str, Any], found: list[NativeImage | None]
) -> Mapping[str, Any]:
    """Appends each image part's image to `found`, or None if it holds none."""
    if not isinstance(message.get("content"), list | tuple):
        return message
    content = list(message["content"])
    for index, part in enumerate(content):
        if isinstance(part, Mapping) and part.get("type") in ("image", "image_url"):
            found.append(_image_of(f"image {len(found) + 1} of the messages", part))
            content[index] = {"type": "image"}
    return {**message, "content": content}


def _image_of(name: str, part: Mapping[str, Any]) -> NativeImage | None:
    held = {key: value for key, value in part.items() if key != "type" and value is not None}
    held.pop("text", None)
    if not held:
        return None
    key, value = held.popitem()
    if held or key not in _IMAGE_KEYS:
        arguments.refuse(name, dict(part), 'the keys "type" and either "image" or "path"')
    return media.image(name, value.get("url") if isinstance(value, Mapping) else value)


def _merge(found: list[NativeImage | None], given: list[NativeImage]) -> list[NativeImage]:
    empty = sum(image is None for image in found)
    if empty == len(found):
        return given
    if empty != len(given):
        raise UsageError(
            f"the messages have {empty} image parts without an image, and images has "
            f"{len(given)}; give each image in its own part"
        )
    rest = iter(given)
    return [next(rest) if image is None else image for image in found]
