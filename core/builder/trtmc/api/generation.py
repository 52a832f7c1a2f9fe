"""The options, results and streams of text generation."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict

from trtmc import _runtime
from trtmc.api import arguments
from trtmc.errors import UsageError


class GenerationOptions(TypedDict, total=False):
    """The keyword arguments of `generate`, `generate_batch` and `stream`. None is the default."""

    max_new_tokens: int | None
    """By default a chat runs to an end token or the model's limit, and plain text to 256."""
    min_new_tokens: int | None
    """End tokens are not allowed before this many new tokens."""
    temperature: float | None
    """Greedy by default, but 1 when top_k, top_p or min_p is set."""
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    """By default the checkpoint's."""
    seed: int | None
    stop: str | Sequence[str] | None
    """The text ends before the first of these."""
    system: str | None
    chat_template: bool | None
    """False takes the prompt as plain text."""
    template_args: Mapping[str, Any] | None
    """Further variables for the chat template, such as `tools`."""


@dataclass(frozen=True)
class GenerationResult:
    text: str
    token_ids: list[int]
    """The new tokens, the end token included."""
    prompt_token_ids: list[int]
    finish_reason: Literal["eos", "stop", "length", "cancelled"]
    prefill_ms: float
    """Until the first new token."""
    decode_ms: float
    """From the first new token to the last."""


class Stream:
    """An iterator over pieces of text. Closing or dropping it cancels the request."""

    def __init__(self, native: _runtime.Stream) -> None:
        self._state: _runtime.Stream | GenerationResult = native
        self._lock = threading.RLock()  # a signal handler may close it during a read

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        with self._lock:
            if isinstance(self._state, _runtime.Stream) and (piece := self._state.read()):
                return piece
        self.close()
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def result(self) -> GenerationResult:
        """The result so far. Its finish reason is "cancelled" until the request ends."""
        with self._lock:
            return self._result()

    def close(self) -> None:
        with self._lock:
            self._state = self._result()

    def _result(self) -> GenerationResult:
        state = self._state
        return state if isinstance(state, GenerationResult) else result_of(state.result())


def result_of(native: _runtime.GenerationResult) -> GenerationResult:
    return GenerationResult(
        native.text,
        native.token_ids,
        native.prompt_token_ids,
        native.finish_reason,
        native.prefill_ms,
        native.decode_ms,
    )


def _stop(name: str, value: object) -> list[str]:
    stops = [value] if isinstance(value, str) else arguments.items(name, value, "strings")
    return [arguments.text("a stop string", stop) for stop in stops]


def _template_args(name: str, value: object) -> str:
    if not isinstance(value, Mapping):
        arguments.refuse(name, value, "a dict of variables")
    return arguments.as_json(name, value) if value else ""


_CONVERTERS: Mapping[str, Callable[[str, Any], object]] = {
    "max_new_tokens": arguments.integer,
    "min_new_tokens": arguments.integer,
    "temperature": arguments.number,
    "top_k": arguments.integer,
    "top_p": arguments.number,
    "min_p": arguments.number,
    "repetition_penalty": arguments.number,
    "seed": lambda name, value: arguments.integer(name, value, range(2**64)),
    "stop": _stop,
    "system": arguments.text,
    "chat_template": arguments.flag,
    "template_args": _template_args,
}


def native_options(options: GenerationOptions) -> _runtime.GenerationOptions:
    """Checks the types; the runtime checks the ranges."""
    native = _runtime.GenerationOptions()
    for name, value in options.items():
        if name not in _CONVERTERS:
            raise UsageError(f"{name} is not a generation option; use {', '.join(_CONVERTERS)}")
        if value is not None:
            setattr(native, name, _CONVERTERS[name](name, value))
    return native
