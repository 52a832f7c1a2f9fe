"""The decoder step on each backend, against attention over whole sequences in PyTorch."""

import numpy as np
import pytest

import trtmc
from support.decoders import SHAPES, Harness
from support.graphs import (
    EXACT_TARGETS,
    PAGED_TARGETS,
    TARGETS,
    TOLERANCE,
    SeededWeights,
    build_graph,
    relative_error,
)
from trtmc import _runtime
from trtmc._runtime import Sequence
from trtmc.graph import DecoderStep, ops


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", SHAPES)
def test_prefill_decode_and_mixed_steps_match_whole_attention(tmp_path, shape, target):
    model = Harness(tmp_path, target, shape)
    a, b, c = (model.open() for _ in range(3))
    model.step({a: 1})
    model.step({b: 62, c: 5})
    for _ in range(3):  # b crosses into its second page
        model.step({c: 1, a: 1, b: 1})
    model.step({a: 70}, outputs=0)
    model.step({a: 3, b: 1, c: 66})
    model.step({b: 1})


@pytest.mark.parametrize("target", PAGED_TARGETS)
def test_long_and_short_contexts_decode_together(tmp_path, request, target):
    chunks = 1 if request.config.getoption("--simulate-gpu") else 20
    model = Harness(tmp_path, target, "odd" if chunks == 1 else "grouped", limit=10000)
    long, short = model.open(), model.open()
    model.step({short: 2})
    for _ in range(chunks):
        model.decoder.step([Sequence(long, len(model.texts[long]), 448, 0)], list(range(32)) * 14)
        model.texts[long] += list(range(32)) * 14
    for counts in ({long: 1}, {long: 1}, {short: 1, long: 1}, {long: 5}):
        model.step(counts)


@pytest.mark.parametrize("target", EXACT_TARGETS)
def test_forks_and_rollbacks_do_not_disturb_each_other(tmp_path, target):
    model = Harness(tmp_path, target)
    parent = model.open()
    model.step({parent: 70})
    first, second = model.open(parent), model.open(parent)
    model.step({first: 1, second: 1})
    model.step({parent: 2})
    del model.texts[first][30:]
    del model.texts[second][64:]
    model.step({first: 4, second: 1})
    model.decoder.release(first)
    model.step({model.open(): 9, parent: 1, second: 1})


@pytest.mark.parametrize("target", EXACT_TARGETS[:1])
def test_a_full_cache_refuses_the_step_and_released_pages_come_back(tmp_path, target):
    model = Harness(tmp_path, target, limit=10**6, cache_share=1e-5)
    room = model.decoder.free_tokens
    slot = model.open()
    while model.decoder.free_tokens:
        model.step({slot: 64})
    assert model.decoder.length(slot) == room > 0
    with pytest.raises(trtmc.Error, match="cache is full"):
        model.decoder.step([Sequence(slot, room, 1)], [0])
    del model.texts[slot][-1:]
    model.step({slot: 1})
    model.decoder.release(slot)
    assert model.decoder.free_tokens == room


@pytest.mark.parametrize(
    ("sequences", "tokens", "message"),
    [
        ([], [], "0 sequences"),
        ([(7, 0, 1)], [0], "slot 7"),
        ([(0, 3, 1)], [0], "starts at 3"),
        ([(0, 2, 0)], [], "adds 0 tokens"),
        ([(0, 2, 399)], [0] * 399, "at most 400"),
        ([(0, 2, 1, 2)], [0], "2 outputs from 1"),
        ([(0, 2, 40, 40)], [0] * 40, "40 outputs"),
        ([(0, 2, 1), (0, 2, 1)], [0, 0], "twice"),
        ([(0, 2, 2)], [0], "2 rows and 1 tokens"),
        ([(0, 2, 1)], [-1], "token -1"),
    ],
)
def test_a_malformed_step_is_refused_and_changes_nothing(tmp_path, sequences, tokens, message):
    model = Harness(tmp_path, ("cpu", "fp32"))
    slot = model.open()
    model.step({slot: 2})
    with pytest.raises(trtmc.Error, match=message):
        model.decoder.step([Sequence(*fields) for fields in sequences], tokens)
    model.step({slot: 1})


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("inputs", "outputs"), [(77, 53), (5, 2), (512, 1030)])
def test_cpu_linear_layers_match_numpy_for_every_number_of_rows(tmp_path, inputs, outputs, threads):
    def describe(graph, weights):
        step = DecoderStep(graph, 64)
        x = ops.embedding(step.tokens, weights / "table", 32, inputs)
        x += step.attention(x, x, x, 1) * 0
        x = ops.linear(step.output_rows(x), weights / "a", outputs, bias=True)
        graph.output("logits", ops.linear(x, weights / "b", 32))

    weights = SeededWeights()
    decoder = _runtime.Decoder(build_graph(tmp_path, describe, weights=weights), "graph", threads)
    w, slot = {name: v.astype(np.float64) for name, v in weights.values.items()}, decoder.acquire()
    expected = (w["table.weight"] @ w["a.weight"].T + w["a.bias"]) @ w["b.weight"].T
    for rows in range(1, 20):
        logits = decoder.step([Sequence(slot, 0, rows, rows)], range(rows), logits=True).logits
        assert relative_error(logits, expected[:rows]) < TOLERANCE["fp32"]
