"""Windows, sinks, soft caps, norms of heads and the FP8 cache of a decoder, against NumPy."""

import json
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import trtmc
from support.decoders import TOKENS, Harness
from support.graphs import (
    TARGETS,
    TOLERANCE,
    SeededWeights,
    build_graph,
    check_rtx_builds,
    distances,
)
from trtmc.backends.cuda.fusion import fuse
from trtmc.graph import DecoderStep, Graph, Rope, RopeConfig, ops
from trtmc.graph.graph import PRECISIONS
from trtmc.request import BuildRequest


@dataclass(frozen=True)
class Case:
    shape: str = "grouped"
    window: int | None = None
    sinks: bool = False
    cap: float | None = None
    norms: bool = False
    value_scale: float = 1


CASES = {
    "window-and-sinks": Case(window=128, sinks=True),
    "narrow-window": Case("odd", window=3),
    "window-of-one-key": Case("plain", window=1, sinks=True),
    "sinks": Case("odd", sinks=True),
    "everything": Case("wide", window=200, sinks=True, cap=2.0, norms=True),
    "norms-and-cap": Case("odd", cap=1.5, norms=True),
}
FP8_CASES = {
    "plain": Case("plain"),
    "saturating": Case("plain", window=70, sinks=True, value_scale=256),
    "odd": Case("odd"),
    "wide": Case("wide", window=200, norms=True),
}


class Model(Harness):
    """Only its first layer has the window."""

    graph_name = "decoder"  # which a draft asks for

    def __init__(self, folder, target, case, fp8=False):
        self.case, self.fp8, self.dtype = case, fp8, PRECISIONS[target[1]]
        # With a draft, cuda has a third kernel, for a few rows.
        options = {"draft": "ngram"} if target[0] == "cuda" else {}
        options |= {"cache_precision": "fp8"} if fp8 else {}
        super().__init__(folder, target, case.shape, 700, options)

    def describe(self, graph, weights):
        graph.name = self.graph_name
        case, step = self.case, DecoderStep(graph, self.limit)
        rope = Rope.of(step, RopeConfig(), self.key) if self.rotary else lambda x: x
        layers = []
        for name, window in (("table0", case.window), ("table1", None)):
            x = ops.embedding(step.tokens, weights / name, TOKENS, sum(self.widths))
            q, k, v = ops.split(x, self.widths)
            if case.norms:
                q = ops.rms_norm(q, weights / name / "q", 0.5, head_width=self.key)
                k = ops.rms_norm(k, weights / name / "k", 0.5, head_width=self.key)
            sinks = (weights / name).tensor("sinks", (self.heads,)) if case.sinks else None
            if sinks:
                weights.values[sinks.name] += 2
            settings = {"sliding_window": window, "sinks": sinks, "soft_cap": case.cap}
            v = v * case.value_scale if case.value_scale != 1 else v
            layers.append(step.attention(rope(q), rope(k), v, self.heads, **settings))
        graph.output("logits", step.output_rows(layers[0] + layers[1]))

    def reference(self, text, rows):
        layers = (("table0", self.case.window), ("table1", None))
        return list(sum(self.layer(name, text, rows, window) for name, window in layers))

    def layer(self, name, text, rows, window):
        case, weights = self.case, self.weights.values
        table = weights[f"{name}.weight"].astype(self.dtype).astype(np.float64)
        q, k, v = np.split(table[text], np.cumsum(self.widths)[:2], 1)
        q, k = (self.turned(x, weights.get(f"{name}.{n}.weight")) for x, n in ((q, "q"), (k, "k")))
        v = v.reshape(len(text), self.kv_heads, -1) * case.value_scale
        if self.fp8:
            k, v = (x.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(float) for x in (k, v))
        k, v = (x.repeat(self.heads // self.kv_heads, 1) for x in (k, v))
        scores = np.einsum("qhd,khd->hqk", q[-rows:], k) * self.key**-0.5
        scores = case.cap * np.tanh(scores / case.cap) if case.cap else scores
        away = -distances(len(text))[-rows:]
        shares = np.exp(scores) * ((away >= 0) & (away < (window or len(text))))
        sinks = np.exp(weights[f"{name}.sinks"])[:, None, None] if case.sinks else 0
        shares /= shares.sum(-1, keepdims=True) + sinks
        return np.einsum("hqk,khd->qhd", shares, v).reshape(rows, -1)

    def turned(self, x, norm):
        x = x.reshape(len(x), -1, self.key)
        if norm is not None:
            x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * norm
        if not self.rotary:
            return x
        angles = np.arange(len(x))[:, None, None] / 1e4 ** (np.arange(0, self.key, 2) / self.key)
        pairs = (x[..., : self.key // 2] + 1j * x[..., self.key // 2 :]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    def check(self, simulated):
        a, b = self.open(), self.open()
        self.step({a: 1})
        self.step({b: 128, a: 5}, outputs=16)
        for count in (1, 4, 1):
            self.step({a: count, b: count}, outputs=4)
        if simulated:
            return
        for count in (55, 1, 1, 5, 1, 125, 4, 1, 270, 3, 1):  # windows start at and around pages
            self.step({b: count}, outputs=32)
        many = [a, b, *(self.open(b) for _ in range(8))]
        for count in (1, 3, 1):
            self.step(dict.fromkeys(many, count))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_prefill_decode_and_a_few_rows_match_numpy(tmp_path, request, name, target):
    Model(tmp_path, target, CASES[name]).check(request.config.getoption("--simulate-gpu"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "precision"),
    [("plain", "bf16"), ("saturating", "fp16"), *((n, "fp32") for n in ("plain", "odd", "wide"))],
)
def test_an_fp8_cache_matches_numpy_that_rounds_keys_and_values(tmp_path, request, name, precision):
    model = Model(tmp_path, ("cuda", precision), FP8_CASES[name], fp8=True)
    model.tolerance = max(TOLERANCE[precision], TOLERANCE["fp16"])  # products are in fp16
    model.check(request.config.getoption("--simulate-gpu"))


@pytest.mark.gpu
def test_an_fp8_cache_holds_twice_the_tokens(tmp_path):
    plain, narrow = (
        Harness(tmp_path, ("cuda", "fp16"), limit=10**8, options=options, cache_share=1e-3)
        for options in ({}, {"cache_precision": "fp8"})
    )
    assert narrow.decoder.free_tokens == pytest.approx(2 * plain.decoder.free_tokens, rel=0.05)


def with_every_option(graph, weights):
    step = DecoderStep(graph, 300)
    rope = Rope.of(step, RopeConfig(), 32)
    x = ops.embedding(step.tokens, weights / "table", 32, 64)
    q, k, v = (ops.linear(x, weights / name, 64 if name == "q" else 32) for name in "qkv")
    q, k = (rope(ops.rms_norm(x, weights / "norm", 1e-6, head_width=32)) for x in (q, k))
    x = step.attention(q, k, v, 2, sliding_window=9, sinks=weights.tensor("s", (2,)), soft_cap=5)
    graph.output("logits", step.output_rows(x))


def test_every_option_compiles_for_cuda_with_an_fp8_cache(tmp_path):
    def describe(graph, weights):
        graph.name = "decoder"
        with_every_option(graph, weights)

    options = {"sm": 90, "cache_precision": "fp8", "draft": "ngram", "max_batch_size": 1}
    bundle = build_graph(tmp_path, describe, "cuda", "bf16", **options)
    assert json.loads(bundle.bytes("decoder.engine"))["cache_precision"] == "fp8"


def test_cuda_gives_the_norms_of_heads_no_kernel_of_their_own():
    graph = Graph("decoder", BuildRequest(Path(), ("test",), "cuda", "bf16", sm=90))
    with_every_option(graph, SeededWeights())
    assert sum(node.op == "RMSNormalization" for node in graph.nodes) == 2
    fused = [node.op for group in fuse(graph) for node in (group.anchor, *group.nodes) if node]
    assert {"RMSNormalization", "RotaryEmbedding", "Reshape"}.isdisjoint(fused)


def test_tensorrt_rtx_builds_every_option(tmp_path):
    check_rtx_builds(tmp_path, with_every_option)


@pytest.mark.parametrize(
    ("model_type", "sm", "message"),
    [("llama", 86, "FP8 conversions, which SM 86 lacks"), ("bert", 90, "models that write text")],
)
def test_an_fp8_cache_is_refused_where_it_does_not_apply(tmp_path, model_type, sm, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises(trtmc.UsageError, match=f"--cache-precision .*{message}"):
        trtmc.build(tmp_path, tmp_path / "x.bundle", backend="cuda", sm=sm, cache_precision="fp8")
