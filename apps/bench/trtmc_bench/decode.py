"""Greedy decoding: milliseconds for each step after the first new token."""

import time
from inspect import signature
from typing import Any

import torch
from transformers import DynamicCache, StaticCache

import trtmc
from trtmc_bench.reference import matrix_elements
from trtmc_bench.workload import COMPILE_MODES, Check, Shape, Timer, compiled

# How far below the reference's best logit ours may be, in standard deviations of the logits.
_NEAR_TIE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.25}


class Decode:
    def __init__(self, model: trtmc.Model, reference: Any, shape: Shape) -> None:
        if shape.output_tokens < 2:
            raise trtmc.UsageError("--output-tokens must be at least 2 to time a decode step")
        self._model, self._reference, self._shape = model, reference, shape
        generator = torch.Generator().manual_seed(0)
        size = (shape.batch, shape.input_tokens)
        self._prompts = torch.randint(reference.config.vocab_size, size, generator=generator)
        self._tokens: list[list[int]] = []
        self.description = (
            f"ms per decode step, batch {shape.batch}, "
            f"{shape.input_tokens} tokens in, {shape.output_tokens} out"
        )
        self.moved_bytes = float(matrix_elements(reference) * reference.dtype.itemsize)
        self.operations = 2.0 * matrix_elements(reference) * shape.batch

    def ours(self) -> float:
        count = self._shape.output_tokens
        results = self._model.generate_batch(
            self._prompts.tolist(), max_new_tokens=count, min_new_tokens=count, repetition_penalty=1
        )
        self._tokens = [list(result.token_ids) for result in results]
        if any(len(tokens) != count for tokens in self._tokens):
            raise trtmc.UsageError(f"the model stopped before {count} tokens; ask for fewer")
        # A batch that is more than one step holds runs in waves, all of which count.
        first = min(result.prefill_ms for result in results)
        last = max(result.prefill_ms + result.decode_ms for result in results)
        return (last - first) / (count - 1)

    def peer(self, name: str) -> Timer:
        """A bare loop that never waits for the device, which is faster than `generate`."""
        if name not in COMPILE_MODES:
            raise trtmc.UsageError(f"{name} does not generate text; name another --peer")
        model, shape = self._reference, self._shape
        prompts = self._prompts.to(model.device)
        length = shape.input_tokens + shape.output_tokens
        positions = torch.arange(length, device=model.device).expand(shape.batch, -1)
        static = StaticCache(config=model.config, max_cache_len=length)

        # Later versions of transformers renamed this argument.
        key = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"

        def forward(tokens: Any, places: Any, cache: Any) -> Any:
            logits = model(tokens, position_ids=places, logits_to_keep=1, **{key: cache}).logits
            return logits[:, -1].argmax(-1, keepdim=True), places[:, -1:] + 1

        step = compiled(forward, name)

        def timer() -> float:
            static.reset()
            cache = static if COMPILE_MODES[name] else DynamicCache(config=model.config)
            token, place = forward(prompts, positions[:, : shape.input_tokens], cache)
            token.cpu()
            start = time.perf_counter()
            for _ in range(shape.output_tokens - 1):
                token, place = step(token.clone(), place.clone(), cache)
            token.cpu()
            return 1e3 * (time.perf_counter() - start) / (shape.output_tokens - 1)

        return timer

    def check(self) -> Check:
        model, gaps = self._reference, []
        ends = model.generation_config.eos_token_id
        for prompt, tokens in zip(self._prompts.tolist(), self._tokens, strict=True):
            text = torch.tensor([prompt + tokens], device=model.device)
            logits = model(text[:, :-1], logits_to_keep=len(tokens)).logits[0].float()
            spread = logits.std(-1)
            logits[:, [] if ends is None else ends] = float("-inf")  # as min_new_tokens does
            chosen = logits.gather(1, text[0, len(prompt) :, None])[:, 0]
            gaps.append((logits.amax(-1) - chosen) / spread)
        gap = torch.cat(gaps)
        return Check(
            bool(gap.max() <= _NEAR_TIE[model.dtype]),
            f"{int((gap == 0).sum())} of {len(gap)} tokens are the reference's choice; the worst "
            f"is {float(gap.max()):.3f} standard deviations below its best logit",
        )
