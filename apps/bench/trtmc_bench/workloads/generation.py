"""Greedy decoding from seeded token ids: a step, a draft's round, the prompt, or a whole batch."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache, StaticCache, StaticLayer, StaticSlidingWindowLayer

import trtmc
from trtmc_bench import rounding
from trtmc_bench.options import COMPILE_MODES, PLAIN, Run
from trtmc_bench.peers import llama_cpp
from trtmc_bench.session import Session
from trtmc_bench.workloads import base
from trtmc_bench.workloads.base import Check, Phase, Shape, Timer, Workload, timed
from trtmc_bench.workloads.decoder_work import DecoderWork
from trtmc_bench.workloads.rounds import time_rounds

_CHECKED_REQUESTS = 16
_ROUNDED_REQUESTS = 4


def last_logits(network: Any, text: Any, count: int, chunk: int = 2048) -> Any:
    """A long prompt is read in chunks, since attention at fp32 holds all of its scores."""
    cache, start = {base.cache_keyword(network): DynamicCache(config=network.config)}, 0
    while text.shape[1] - count - start > chunk:
        network(text[:, start : start + chunk], logits_to_keep=1, **cache)
        start += chunk
    return network(text[:, start:], logits_to_keep=count, **cache).logits[0]


def _static_cache(config: Any, length: int) -> Any:
    """A window's own layer counts in Python, so each step would compile anew. A mask does it."""
    cache = StaticCache(config=config, max_cache_len=length)
    cache.layers = [
        StaticLayer(length) if type(layer) is StaticSlidingWindowLayer else layer
        for layer in cache.layers
    ]
    return cache


@contextmanager
def _decoding(network: Any) -> Iterator[None]:
    """On a GPU, `generate` multiplies a step's experts as a batch, which is faster for few rows."""
    is_grouped = network.config._experts_implementation == "grouped_mm"
    if not is_grouped or network.device.type == "cpu":
        yield
        return
    network.set_experts_implementation("batched_mm")
    try:
        yield
    finally:
        network.set_experts_implementation("grouped_mm")


class Generation(Workload):
    task = "text-generation"

    def __init__(self, session: Session, run: Run) -> None:
        self._session, self._run, self._measure = session, run, run.measure or "decode"
        self._batch, self._length = run.batch or 1, run.input_tokens or 32
        self._count = 1 if self._measure == "prefill" else run.output_tokens or 128
        if self._measure in ("decode", "round") and self._count < 2:
            raise trtmc.UsageError("--output-tokens must be at least 2 to time a decode step")
        self.shape = Shape(self._batch, self._length, self._count)
        self.flags = ("measure", "input_tokens") + ("output_tokens", "guesses") * (
            self._measure != "prefill"
        )
        self._built = session.header["options"]
        if self._measure == "round" and not run.guesses:
            raise trtmc.UsageError("--measure round times a fixed number of guesses; add --guesses")
        self.library = PLAIN if self._measure == "round" else self.library
        what, self.unit, each = {
            "decode": ("decode step", "output tokens", 1),
            "prefill": ("prefill", "prompt tokens", self._length),
            "throughput": ("call", "output tokens", self._count),
            "round": (f"round of {run.guesses} guesses", "rounds", 1),
        }[self._measure]
        self.units = each * self._batch
        self.description = (
            f"ms per {what}, batch {self._batch}, {self._length} tokens in, {self._count} out"
        )
        self._random = torch.Generator().manual_seed(0)
        self._options: trtmc.GenerationOptions = {
            "max_new_tokens": self._count,
            "min_new_tokens": self._count,
            "repetition_penalty": 1,
            "num_beams": 1,
            "draft_length": run.guesses,
        }
        self._results: list[trtmc.GenerationResult] = []
        self._rounds: list[list[trtmc.GenerationResult]] = []

    def ours(self) -> float:
        self._results, elapsed = self._time(self._session.model, self._options)
        self._rounds.append(self._results)
        return elapsed

    def beside(self, model: trtmc.Model) -> Timer:
        return lambda: self._time(model, self._options | {"draft_length": None})[1]

    def _time(
        self, model: trtmc.Model, options: trtmc.GenerationOptions
    ) -> tuple[list[trtmc.GenerationResult], float]:
        prompts = self._prompts().tolist()
        if self._measure == "round":
            return time_rounds(model, prompts, self._count - 1, options)
        results, whole = timed(lambda: model.generate_batch(prompts, **options))
        if any(len(result.token_ids) != self._count for result in results):
            raise trtmc.UsageError(f"the model stopped before {self._count} tokens; ask for fewer")
        if self._measure != "decode":
            return results, whole
        # A batch that is more than one step holds runs in waves, all of which count.
        first = min(result.prefill_ms for result in results)
        last = max(result.prefill_ms + result.decode_ms for result in results)
        return results, float(last - first) / (self._count - 1)

    def latency(self, rounds: int) -> dict[str, Any]:
        results = [result for batch in self._rounds[-rounds:] for result in batch]
        figures = {"first_token_ms": _percentiles([it.prefill_ms for it in results])}
        if self._count > 1 and self._measure != "round":
            gaps = self._streamed_gaps()
            spread = _percentiles(gaps or [it.decode_ms / (self._count - 1) for it in results])
            figures["inter_token_ms"] = spread | {"over": "tokens" if gaps else "requests"}
        return figures | base.draft_figures(results)

    def peer(self, name: str) -> Timer:
        """A bare loop that never waits for the device, which is faster than `generate`."""
        if self._measure == "round":
            self.refuse(name, [PLAIN, "none"])
        if name == "llama.cpp":
            return llama_cpp.timer(self._session, self._run, self._length, self._count - 1)
        if name not in COMPILE_MODES:
            self.refuse(name, [*COMPILE_MODES, "llama.cpp", PLAIN])
        model, key = self._network, base.cache_keyword(self._network)
        prompts = self._prompts()
        positions = torch.arange(self._length, device=model.device).expand(self._batch, -1)
        static = _static_cache(model.config, self._length + self._count)

        def forward(tokens: Any, places: Any, cache: Any) -> Any:
            past = {"use_cache": False} if cache is None else {key: cache}
            logits = model(tokens, position_ids=places, logits_to_keep=1, **past).logits
            return logits[:, -1].argmax(-1, keepdim=True), places[:, -1:] + 1

        step = base.compiled(forward, name)

        def prefill() -> Any:
            return step(prompts.to(model.device), positions, None)[0].cpu()

        def timer() -> float:
            static.reset()
            cache = static if COMPILE_MODES[name] else DynamicCache(config=model.config)
            start = time.perf_counter()
            token, place = forward(prompts.to(model.device), positions, cache)
            token.cpu()
            read = time.perf_counter() - start
            with _decoding(model):
                first = time.perf_counter()
                for _ in range(self._count - 1):
                    token, place = step(token.clone(), place.clone(), cache)
                token.cpu()
                steps = time.perf_counter() - first
            return 1e3 * (steps / (self._count - 1) if self._measure == "decode" else read + steps)

        return base.timer_of(prefill) if self._measure == "prefill" else timer

    def check(self) -> Check:
        model, tolerance = self._network, self._session.tolerance
        places = np.linspace(0, self._batch - 1, min(self._batch, _CHECKED_REQUESTS)).round()
        results = [self._results[int(place)] for place in places]
        if kind := rounding.rounding_of(self._built):
            return self._check_quantized(results, kind)

        def judged() -> Iterator[tuple[Any, Any]]:
            for result in results:
                tokens = list(result.token_ids)
                text = torch.tensor([result.prompt_token_ids + tokens[:-1]], device=model.device)
                logits = last_logits(model, text, len(tokens))
                yield logits, base.banned_tokens(model, logits)

        def gaps(judges: Iterable[tuple[Any, Any]], answers: Iterable[Any]) -> list[Any]:
            return [base.shortfalls(*judge, it) for judge, it in zip(judges, answers, strict=True)]

        rounded, ours = list(judged()), [result.token_ids for result in results]
        verdict = base.near_best(gaps(rounded, ours), tolerance)
        if verdict.passed or model.dtype == torch.float32:
            return verdict
        # A deep model magnifies rounding, the reference's as much as ours. So fp32 judges both.
        theirs = [
            logits.masked_fill(banned, -inf).argmax(-1).tolist() for logits, banned in rounded
        ]
        with base.in_fp32(model):
            exact = list(judged())
        return base.as_near_as(gaps(exact, ours), gaps(exact, theirs), tolerance)

    def _check_quantized(self, results: list[trtmc.GenerationResult], kind: str) -> Check:
        model, ours = self._network, []
        pairs: list[tuple[Any, Any]] = []
        for result in results:
            tokens = result.token_ids
            text = torch.tensor([result.prompt_token_ids + tokens[:-1]], device=model.device)
            logits = last_logits(model, text, len(tokens))
            ours.append(base.shortfalls(logits, base.banned_tokens(model, logits), tokens))
            if len(pairs) < _ROUNDED_REQUESTS:
                with rounding.rounded(model, kind):
                    pairs.append((logits, last_logits(model, text, len(tokens))))
        return rounding.as_good_as_rounding(ours, pairs, self._session.tolerance.near_tie, kind)

    def phases(self) -> list[Phase]:
        return self._phases(DecoderWork.plain(self._network))

    def own_phases(self) -> list[Phase]:
        """Of a draft's passes only a known number of an MTP layer's are counted."""
        draft, guesses = self._built.get("draft"), self._run.guesses
        work = DecoderWork.of_bundle(self._network, self._session.header)
        if work and draft == "mtp" and guesses and self._measure == "round":
            return work.mtp_round(self._batch, self._length + self._count / 2, guesses)
        return self._phases(work) if work and (not draft or (draft, guesses) == ("mtp", 0)) else []

    def _phases(self, work: DecoderWork) -> list[Phase]:
        step = work.step(self._batch, self._length + self._count / 2)
        if self._measure in ("decode", "round"):
            return [step]
        return [work.prefill(self._batch, self._length), *[step] * (self._count - 1)]

    @property
    def _network(self) -> Any:
        return self._session.reference.network("AutoModelForCausalLM")

    def _prompts(self) -> Any:
        """New ones each time, so that no round finds its prompt in the cache."""
        vocabulary = self._session.reference.config.vocab_size
        return torch.randint(vocabulary, (self._batch, self._length), generator=self._random)

    def _streamed_gaps(self) -> list[float]:
        """Between the pieces of one more answer. A batch is not streamed, nor are bare ids."""
        sections = {section["name"] for section in self._session.header["sections"]}
        if self._batch > 1 or "tokenizer" not in sections:
            return []
        stream = self._session.model.stream(self._prompts()[0].tolist(), **self._options)
        arrivals = [time.perf_counter() for _ in stream]
        return [1e3 * (later - earlier) for earlier, later in pairwise(arrivals)]


def _percentiles(values: Any) -> dict[str, Any]:
    return {"median": float(np.median(values)), "p99": float(np.percentile(values, 99))}
