"""Loads the reference libraries' models, at fp32 on the CPU. No checkpoint's own code is run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import trtmc


def require(module: str) -> None:
    if find_spec(module) is None:
        raise trtmc.Error(
            f"verify needs {module}, which is not installed; run `pip install 'trtmc[verify]'`"
        )


@dataclass(frozen=True)
class Reference:
    model: str
    revision: str | None = None

    @staticmethod
    def named(model: str) -> Reference:
        path = Path(model).expanduser()
        if (path / "config.json").is_file():
            return Reference(str(path))
        if path.exists() or model.startswith(("/", ".", "~")):
            raise trtmc.Error(
                f"there is no {path / 'config.json'}; --reference takes a checkpoint or a Hub id"
            )
        return Reference(model)

    def __str__(self) -> str:
        return f"{self.model}@{self.revision[:8]}" if self.revision else self.model

    @cached_property
    def max_positions(self) -> int | None:
        limit: int | None = getattr(self._load("AutoConfig"), "max_position_embeddings", None)
        return limit

    @cached_property
    def tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    def network(self, auto_class: str) -> Any:
        return self._load(auto_class, dtype="float32").eval().requires_grad_(False)

    @cached_property
    def sentence_model(self) -> Any:
        require("sentence_transformers")
        with self._loading():
            from sentence_transformers import SentenceTransformer

            return SentenceTransformer(
                self.model, revision=self.revision, device="cpu", model_kwargs={"dtype": "float32"}
            )

    def _load(self, auto_class: str, **options: object) -> Any:
        with self._loading():
            import transformers

            return getattr(transformers, auto_class).from_pretrained(
                self.model, revision=self.revision, trust_remote_code=False, **options
            )

    @contextmanager
    def _loading(self) -> Iterator[None]:
        # Otherwise transformers asks the Hub to convert a checkpoint that has no safetensors.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        with self.explained("load"):
            yield

    @contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        """Turns a failure of the reference libraries into one message."""
        try:
            yield
        except Exception as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise trtmc.Error(
                f"cannot {verb} the reference {self} ({cause}); "
                "give --reference the Hub id or folder that the bundle was built from"
            ) from error
