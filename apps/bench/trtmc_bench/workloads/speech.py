"""Transcribing one window to an exact number of tokens, from samples on the host."""

import copy
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache, StaticCache

import trtmc
from trtmc_bench.options import COMPILE_MODES, Run
from trtmc_bench.session import Session
from trtmc_bench.workloads import base
from trtmc_bench.workloads.base import Check, Phase, Shape, Timer, Workload
from trtmc_cli.verify.samples import SAMPLE_RATE, hum
from trtmc_cli.verify.speech import RECOGNISER


class Speech(Workload):
    task = "transcription"
    unit = "seconds of audio"
    flags = ("output_tokens",)

    def __init__(self, session: Session, run: Run) -> None:
        self._session, self._count, batch = session, run.output_tokens or 128, run.batch or 1
        self._extractor = session.reference.load("AutoFeatureExtractor")
        seconds = self._extractor.chunk_length
        self._recordings = [hum(seed, seconds) for seed in range(batch)]
        self.shape, self.units = Shape(batch, None, self._count), batch * seconds
        self.description = f"ms per batch of {batch} x {seconds} s of audio, {self._count} tokens"
        self._tokens: list[list[int]] = []

    def ours(self) -> float:
        transcripts, elapsed = base.timed(
            lambda: self._session.model.transcribe(
                self._recordings,
                sample_rate=SAMPLE_RATE,
                language="en",
                timestamps=False,
                min_new_tokens=self._count,
                max_new_tokens=self._count,
            )
        )
        self._tokens = [[t for s in it.segments for t in s.token_ids] for it in transcripts]
        if counts := {len(tokens) for tokens in self._tokens} - {self._count}:
            raise trtmc.UsageError(
                f"the model gave {min(counts)} tokens, not {self._count}; ask for fewer"
            )
        return elapsed

    def peer(self, name: str) -> Timer:
        """Features on the device, and then a bare loop that waits for it only at the end."""
        if name not in COMPILE_MODES:
            self.refuse(name, COMPILE_MODES)
        model, key = self._network, base.cache_keyword(self._network)
        encoder, decoder, head = model.get_encoder(), model.get_decoder(), model.proj_out
        prompt = torch.tensor([self._prompt()] * self.shape.batch, device=model.device)
        positions = torch.arange(prompt.shape[1], device=model.device).repeat(len(prompt), 1)
        config = copy.deepcopy(model.config)
        config.num_hidden_layers = config.decoder_layers
        lengths = (prompt.shape[1] + self._count, config.max_source_positions)
        static = EncoderDecoderCache(
            *(StaticCache(config=config, max_cache_len=n) for n in lengths)
        )

        def decode(tokens: Any, places: Any, audio: Any, cache: Any) -> Any:
            output = decoder(
                tokens, encoder_hidden_states=audio, position_ids=places, **{key: cache}
            )
            return head(output.last_hidden_state[:, -1:]).argmax(-1), places[:, -1:] + 1

        def begin(features: Any, cache: Any) -> Any:
            return decode(prompt, positions, encoder(features).last_hidden_state, cache)

        # Later steps take the audio's keys and values from the cache, if given any tensor.
        unread = torch.zeros(len(prompt), 1, config.d_model, device=model.device, dtype=model.dtype)
        first = base.compiled(begin, name)
        step = base.compiled(lambda token, place, cache: decode(token, place, unread, cache), name)
        if COMPILE_MODES[name]:
            begin(self._features(), static)  # which gives the cache its fixed addresses

        def transcribe() -> Any:
            if COMPILE_MODES[name]:
                static.reset()
                cache = static
            else:
                cache = EncoderDecoderCache(*(DynamicCache(config=config) for _ in range(2)))
            token, place = first(self._features(), cache)
            tokens = [token.clone()]
            for _ in range(self._count - 1):
                token, place = step(tokens[-1], place.clone(), cache)
                tokens.append(token.clone())
            return torch.cat(tokens, 1).tolist()

        return base.timer_of(transcribe)

    def check(self) -> Check:
        model, gaps = self._network, []
        for features, tokens in zip(self._features(), self._tokens, strict=True):
            text = torch.tensor([self._prompt() + tokens[:-1]], device=model.device)
            logits = model(features[None], decoder_input_ids=text).logits[0, -len(tokens) :]
            gaps.append(base.shortfalls(logits, base.banned_tokens(model, logits), tokens))
        return base.near_best(gaps, self._session.tolerance)

    def phases(self) -> list[Phase]:
        model, batch = self._network, self.shape.batch
        config, size, encoder = model.config, model.dtype.itemsize, model.get_encoder()
        frames, layers = config.max_source_positions, config.decoder_layers
        once = 2 * layers * config.d_model**2  # the keys and values of the audio
        operations = (
            base.operations_of(lambda: encoder(self._features())) + 2 * once * frames * batch
        )
        weights = base.matrix_elements(model) - base.matrix_elements(encoder) - once
        cached = 2 * layers * config.d_model * (frames + self._count / 2)
        step = (size * (weights + batch * cached), 2.0 * batch * (weights + cached))
        return [(size * (base.matrix_elements(encoder) + once), operations), *[step] * self._count]

    @property
    def _network(self) -> Any:
        return self._session.reference.network(RECOGNISER)

    def _features(self) -> Any:
        reference = self._session.reference
        batch = self._extractor(
            self._recordings,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            device=reference.device,
        )
        return reference.tensors(batch)["input_features"]

    def _prompt(self) -> list[int]:
        settings = self._network.generation_config
        if not hasattr(settings, "no_timestamps_token_id"):
            raise trtmc.Error(f"{self._session.reference} needs its generation_config.json; add it")
        named = []
        if getattr(settings, "is_multilingual", False):
            named = [settings.lang_to_id["<|en|>"], settings.task_to_id["transcribe"]]
        return [settings.decoder_start_token_id, *named, settings.no_timestamps_token_id]
