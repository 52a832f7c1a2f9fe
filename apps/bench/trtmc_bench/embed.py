"""Embedding a batch: milliseconds from token ids on the host to vectors on the host."""

import time
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

import trtmc
from trtmc_bench.reference import matrix_elements
from trtmc_bench.workload import COMPILE_MODES, Check, Shape, Timer, compiled

_LEAST_COSINE = {torch.float32: 0.99999, torch.float16: 0.999, torch.bfloat16: 0.99}


class Embed:
    def __init__(
        self, model: trtmc.Model, reference: Any, shape: Shape, pipeline: Any | None
    ) -> None:
        """`pipeline` is the checkpoint in sentence-transformers, if it has real weights."""
        self._model, self._reference = model, reference
        self._pipeline = pipeline
        generator = torch.Generator().manual_seed(0)
        size = (shape.batch, shape.input_tokens)
        self._ids = torch.randint(reference.config.vocab_size, size, generator=generator)
        self._rows = self._ids.tolist()
        self._vectors = np.empty(0, np.float32)
        self.description = f"ms per batch of {shape.batch} x {shape.input_tokens} tokens"
        config, elements = reference.config, matrix_elements(reference)
        attention = 2 * config.num_hidden_layers * config.hidden_size * shape.input_tokens
        self.moved_bytes = float(elements * reference.dtype.itemsize)
        self.operations = 2.0 * (elements + attention) * shape.batch * shape.input_tokens

    def ours(self) -> float:
        start = time.perf_counter()
        self._vectors = self._model.embed(self._rows)
        return 1e3 * (time.perf_counter() - start)

    def peer(self, name: str) -> Timer:
        if name not in COMPILE_MODES and self._pipeline is None:
            raise trtmc.UsageError(f"{name} needs real weights; name another --peer")
        forward = compiled(self._mean, name) if name in COMPILE_MODES else self._modules

        def timer() -> float:
            start = time.perf_counter()
            forward(self._ids.to(self._reference.device)).cpu()
            return 1e3 * (time.perf_counter() - start)

        return timer

    def check(self) -> Check:
        forward = self._mean if self._pipeline is None else self._modules
        expected = forward(self._ids.to(self._reference.device)).float().cpu()
        least = float(cosine_similarity(torch.from_numpy(self._vectors), expected).min())
        return Check(
            least >= _LEAST_COSINE[self._reference.dtype],
            f"the least cosine with the reference's vectors is {least:.6f}",
        )

    def _mean(self, ids: Any) -> Any:
        return self._reference(ids).last_hidden_state.mean(1)

    def _modules(self, ids: Any) -> Any:
        assert self._pipeline is not None
        features = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return self._pipeline(features)["sentence_embedding"]
