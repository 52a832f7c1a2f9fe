"""The TensorRT backends' host code, over the stand-in: slots, padding and mismatches."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import trtmc
from support import tensorrt
from support.decoders import SHAPES, Harness
from support.graphs import TOLERANCE, SeededWeights, build_graph, relative_error
from trtmc import _runtime
from trtmc._runtime import Sequence
from trtmc.backends.tensorrt.network import Network
from trtmc.graph import EncoderStep, ops

TARGET = (tensorrt.STAND_IN, "fp32")
SLOT_BYTES = 2 * 2 * 2 * 512 * 16 * 4  # layers, keys and values, heads, places, width, fp32


def machine(monkeypatch, **changes):
    found = zip(("sm", "version", "free"), os.environ["TRTMC_STAND_IN"].split(), strict=True)
    monkeypatch.setenv("TRTMC_STAND_IN", " ".join(map(str, (dict(found) | changes).values())))


@pytest.mark.parametrize("limit", [127, 128])
def test_idle_slots_keep_their_cache_even_when_it_is_full(tmp_path, limit):
    model = Harness(tmp_path, TARGET, limit=limit)
    first, full, empty, closed, almost, last = (model.open() for _ in range(6))
    model.step({full: limit, almost: limit - 1, first: 3})
    model.decoder.release(closed)
    for _ in range(2):
        model.step({last: 1, first: 1})
    del model.texts[full][-1:]
    model.step({almost: 1, empty: 1, full: 1})
    with pytest.raises(trtmc.Error, match=f"at most {limit} in all"):
        model.decoder.step([Sequence(full, limit, 1)], [0])


def test_random_steps_match_whole_attention(tmp_path, monkeypatch):
    monkeypatch.setitem(SHAPES, "narrow values", (4, 2, 40, 24, True))
    model, random, slots = (
        Harness(tmp_path, TARGET, "narrow values", limit=40),
        np.random.default_rng(1),
        [],
    )
    for _ in range(150):
        if len(slots) < 6:
            slots.append(model.open(slots[0] if slots and random.random() < 0.3 else None))
        if random.random() < 0.2 and len(slots) > 1:
            model.decoder.release(slots.pop(random.integers(len(slots))))
        counts = {}
        for slot in random.permutation(slots)[: random.integers(1, 5)].tolist():
            counts[slot] = int(random.choice([1, 1, 1, 2, 9]))
            del model.texts[slot][40 - counts[slot] :]
        model.step(counts, outputs=int(random.integers(4)))


def test_neither_padding_nor_an_earlier_sequence_leaks_nan(tmp_path):
    class Poisoned(Harness):
        """Token 0, which idle rows are given, has infinite keys and values."""

        lowest_token = 1

        def describe(self, graph, weights):
            super().describe(graph, weights)
            for table in weights.values.values():
                table[0] = np.inf

    model = Poisoned(tmp_path, TARGET)
    a, b, c = (model.open() for _ in range(3))
    model.step({b: 2})
    model.step({a: 1, c: 1})
    model.step({b: 1})
    with pytest.raises(trtmc.Error, match="logits"):
        model.decoder.step([Sequence(b, 3, 9)], [0] * 9)
    model.decoder.release(b)
    assert model.open() == b
    model.step({a: 1, b: 1, c: 1})


def test_the_slots_are_as_many_as_fit_in_the_caches_share(tmp_path, monkeypatch):
    bundle = Harness(tmp_path, TARGET).bundle
    machine(monkeypatch, free=5 * SLOT_BYTES)
    decoder = _runtime.Decoder(bundle, "graph", cache_share=0.5)
    assert (decoder.limits.step_sequences, decoder.free_tokens) == (2, 400)
    assert (decoder.acquire(), decoder.acquire(), decoder.free_tokens) == (0, 1, 0)
    for take in (decoder.acquire, lambda: decoder.fork(0)):
        with pytest.raises(trtmc.Error, match="the cache is full at 2 sequences"):
            take()
    with pytest.raises(trtmc.Error, match=r"400 tokens needs 1 MiB.*lower --max-sequence-length"):
        _runtime.Decoder(bundle, "graph", cache_share=0.1)


@pytest.mark.parametrize("counts", [[1], [3, 600, 1, 129], [128] * 63 + [5], [200] + [7] * 40])
def test_an_encoder_pads_and_groups_ragged_sequences(tmp_path, counts):
    def describe(graph, weights):
        step = EncoderStep(graph, 600)
        x = ops.embedding(step.tokens, weights / "table", 32, 8)
        weights.values["table.weight"][0] = np.inf  # so padding with token 0 would show
        x = step.attention(x, x, x, 1)
        graph.output("states", x)
        graph.output("means", step.pool(x, "mean"))

    weights = SeededWeights()
    engine = _runtime.Engine(build_graph(tmp_path, describe, *TARGET, weights), "graph")
    tokens = np.random.default_rng(0).integers(1, 32, sum(counts), np.int32)
    table = np.array([np.cumsum(counts) - counts, counts], np.int32).T.copy()
    means, states = engine.run({"tokens": tokens, "sequences": table}, ["means", "states"])
    rows = torch.from_numpy(weights.values["table.weight"][tokens]).double().split(counts)
    expected = [F.scaled_dot_product_attention(x[None], x[None], x[None])[0] for x in rows]
    assert relative_error(states, torch.cat(expected)) < TOLERANCE["fp32"]
    assert relative_error(means, torch.stack([x.mean(0) for x in expected])) < TOLERANCE["fp32"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sm": 86}, "needs an NVIDIA GPU with SM 89, and this CPU has SM 86; .* --sm 86"),
        ({"version": "1.6.1.120"}, r"needs .* [\d.]+, and this machine has 1.6.1.120; install"),
    ],
)
def test_another_gpu_or_version_is_explained(tmp_path, monkeypatch, changes, message):
    bundle = Harness(tmp_path, TARGET).bundle
    machine(monkeypatch, **changes)
    with pytest.raises(trtmc.Error, match=message):
        _runtime.Decoder(bundle, "graph")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda n: n["inputs"][0].update(dtype="int64"), 'binds .*"int32".* has .*"int64"'),
        (lambda n: n["inputs"][-1]["shape"].__setitem__(2, 400), "binds .*512.* has .*400"),
        (lambda n: n["outputs"].pop(), "present_value.1.* no such tensor"),
        (lambda n: n["inputs"].append({"name": "extra"}), "does not bind"),
        (lambda n: n["profiles"].pop(), "do not cover its limits"),
        (lambda n: n["profiles"][0]["shapes"]["tokens"][0].__setitem__(0, 2), "other shapes"),
        (lambda n: n["profiles"][1]["shapes"]["tokens"][2].__setitem__(1, 9999), "beyond its"),
        (lambda n: n.pop("sm"), "not the expected JSON"),
        (lambda n: n.update(format=2), "format 2 .* upgrade trtmc"),
    ],
)
def test_a_network_that_differs_from_the_bindings_is_refused(tmp_path, monkeypatch, edit, message):
    def edited(network, describe=Network.describe):
        edit(described := describe(network))
        return described

    monkeypatch.setattr(Network, "describe", edited)
    with pytest.raises(trtmc.Error, match=message):
        Harness(tmp_path, TARGET)


def test_a_gpu_that_the_product_lacks_is_not_listed_as_usable(tmp_path, monkeypatch):
    for name in tensorrt.PRODUCTS:
        (tmp_path / f"libtrtmc_backend_{name}.so").touch()
    status = SimpleNamespace(usable=True, detail="an H100", sm=90)
    monkeypatch.setattr(_runtime, "library_folder", lambda: tmp_path)
    monkeypatch.setattr(_runtime, "probe_backend", lambda name: status)
    full, rtx = trtmc.list_backends()[2:]
    assert (full.usable, rtx.usable) == (True, False)
    assert "does not support SM 90" in rtx.detail


def test_every_backend_is_listed_whether_or_not_it_was_compiled():
    backends = {backend.name: backend for backend in trtmc.list_backends()}
    assert list(backends) == ["cpu", "cuda", *tensorrt.PRODUCTS]
    for name in tensorrt.PRODUCTS:
        compiled = (_runtime.library_folder() / f"libtrtmc_backend_{name}.so").exists()
        assert ("installed without" in backends[name].detail) != compiled
