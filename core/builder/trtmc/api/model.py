"""A loaded bundle and its tasks."""

import reprlib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack, overload

import numpy as np
from numpy.typing import NDArray

from trtmc import _runtime
from trtmc.api import arguments
from trtmc.api.arguments import Prompt, TextInput, TokenIds
from trtmc.api.generation import (
    GenerationOptions,
    GenerationResult,
    Stream,
    native_options,
    result_of,
)
from trtmc.errors import Error


class TruncationWarning(UserWarning):
    """Text was cut to the model's limit."""


@dataclass(frozen=True, eq=False)
class EncodedText:
    token_ids: list[int]
    hidden_states: NDArray[np.float32]
    """[tokens, hidden], after the last layer."""


class Model:
    """What `trtmc.load` gives. Threads may share it, and its calls release the GIL."""

    def __init__(self, bundle: _runtime.Bundle, native: _runtime.Model) -> None:
        self._bundle = bundle
        self._native = native

    def __repr__(self) -> str:
        return f"<trtmc.Model {self.family} on {self.backend} for {', '.join(self.tasks)}>"

    @property
    def family(self) -> str:
        return self._bundle.family

    @property
    def tasks(self) -> tuple[str, ...]:
        """The default task first."""
        return tuple(self._bundle.tasks)

    @property
    def backend(self) -> str:
        return self._bundle.backend

    def generate(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> GenerationResult:
        """Continue text or token ids, or answer messages. A chat model takes text as a message."""
        return self.generate_batch([prompt], **options)[0]

    def generate_batch(
        self, prompts: Iterable[Prompt], **options: Unpack[GenerationOptions]
    ) -> list[GenerationResult]:
        """Run any number of prompts together, and give their results in order."""
        batch = [*map(arguments.prompt, arguments.items("prompts", prompts, "a list of prompts"))]
        return [*map(result_of, self._generation.generate(batch, native_options(options)))]

    def stream(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Stream:
        """Like `generate`, a piece of text at a time. The arguments are checked at once."""
        return Stream(self._generation.stream(arguments.prompt(prompt), native_options(options)))

    def logits(self, token_ids: TokenIds) -> NDArray[np.float32]:
        """The logits after each token: [tokens, vocabulary]."""
        return self._generation.logits(arguments.token_ids("token_ids", token_ids))

    def tokenize(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Token ids as AutoTokenizer gives them, without any chat template."""
        special = arguments.flag("add_special_tokens", add_special_tokens)
        return self._tokenizer.encode(arguments.text("text", text), special).ids

    def detokenize(self, token_ids: TokenIds, *, skip_special_tokens: bool = True) -> str:
        skip = arguments.flag("skip_special_tokens", skip_special_tokens)
        return self._tokenizer.decode(arguments.token_ids("token_ids", token_ids), skip)

    def embed(self, inputs: str | TokenIds | Iterable[TextInput]) -> NDArray[np.float32]:
        """A vector for one input, or [inputs, dimensions] for a list of texts, pairs or token ids.

        Long text is cut to the model's limit, with a TruncationWarning.
        """
        batch, single = arguments.text_inputs(inputs)
        vectors, cut = _runtime.embed(self._native, batch)
        if cut:
            which = "the text was" if single else f"the inputs at {reprlib.repr(cut)} were"
            message = f"{which} cut to the model's limit; split long text to embed all of it"
            warnings.warn(message, TruncationWarning, stacklevel=2)
        return vectors.reshape(-1) if single else vectors

    @overload
    def encode(self, inputs: str | TokenIds) -> EncodedText: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, inputs: Iterable[TextInput]) -> list[EncodedText]: ...
    def encode(
        self, inputs: str | TokenIds | Iterable[TextInput]
    ) -> EncodedText | list[EncodedText]:
        """Each token's last hidden state, for one input or a list. Long text is an error."""
        batch, single = arguments.text_inputs(inputs)
        results = [EncodedText(*result) for result in _runtime.encode(self._native, batch)]
        return results[0] if single else results

    @cached_property
    def _generation(self) -> _runtime.TextGeneration:
        return _runtime.TextGeneration(self._native)

    @cached_property
    def _tokenizer(self) -> _runtime.Tokenizer:
        if not self._bundle.has("tokenizer"):
            raise Error(f"{self._bundle.path} has no tokenizer; use a model that has one")
        return _runtime.Tokenizer(self._bundle.bytes("tokenizer"))
