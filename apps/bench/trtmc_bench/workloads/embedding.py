"""Embedding a batch: from seeded token ids on the host to vectors on the host."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from trtmc_bench.options import ENCODER_MODES, Run
from trtmc_bench.session import Session
from trtmc_bench.workloads import base
from trtmc_bench.workloads.base import Check, Phase, Shape, Timer, Workload


class Embedding(Workload):
    task = "embedding"
    unit = "sequences"
    flags = ("input_tokens", "output_tokens")

    def __init__(self, session: Session, run: Run) -> None:
        self._session, self._reference = session, session.reference
        self.units, length = run.batch or 1, run.input_tokens or 32
        self.shape = Shape(self.units, length, run.output_tokens or 128)
        self.description = f"ms per batch of {self.units} x {length} tokens"
        generator = torch.Generator().manual_seed(0)
        config = self._reference.config
        self._ids = torch.randint(config.vocab_size, (self.units, length), generator=generator)
        self._rows = self._ids.tolist()
        self._vectors = np.empty(0, np.float32)

    def ours(self) -> float:
        self._vectors, elapsed = base.timed(lambda: self._session.model.embed(self._rows))
        return elapsed

    def peer(self, name: str) -> Timer:
        known = [*ENCODER_MODES, *["sentence-transformers"] * (not self._session.is_random)]
        if name not in known:
            self.refuse(name, known)
        forward = base.compiled(self._mean(name), name) if name in ENCODER_MODES else self._modules
        return base.timer_of(lambda: forward(self._ids.to(self._reference.device)).cpu())

    def check(self) -> Check:
        forward = self._mean() if self._session.is_random else self._modules
        expected = forward(self._ids.to(self._reference.device)).float().cpu()
        least = float(cosine_similarity(torch.from_numpy(self._vectors), expected).min())
        return Check(
            least >= self._session.tolerance.cosine,
            f"the least cosine with the reference's vectors is {least:.6f}",
        )

    def phases(self) -> list[Phase]:
        network = self._reference.network("AutoModel")
        config, elements = network.config, base.matrix_elements(network)
        attention = 2 * config.num_hidden_layers * config.hidden_size * self._ids.shape[1]
        operations = 2.0 * (elements + attention) * self._ids.numel()
        return [(elements * network.dtype.itemsize, operations)]

    def _mean(self, peer: str = "") -> Any:
        network = base.encoder_of(self._reference.network("AutoModel"), peer)
        return lambda ids: network(ids).last_hidden_state.mean(1)

    def _modules(self, ids: Any) -> Any:
        features = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return self._reference.sentence_model(features)["sentence_embedding"]
