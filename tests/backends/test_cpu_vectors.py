"""The cpu backend's kernels for each width of vector. A process chooses its width once."""

import os
import subprocess
import sys

import numpy as np
import pytest

from support.graphs import TOLERANCE, SeededWeights, attention, build_graph, relative_error
from trtmc.graph import DecoderStep, ops

HEADS, WIDTH, FEATURES = 2, 2 * 93, 53  # 93 takes a tile of every size
COUNTS = [70, *range(1, 9)]
STEPS = f"""
import sys, numpy as np
from trtmc._runtime import Bundle, Decoder, Sequence
decoder = Decoder(Bundle(sys.argv[1]), "graph", 1)
slot, logits = decoder.acquire(), []
for count in {COUNTS}:
    start = decoder.length(slot)
    tokens = [position % {FEATURES} for position in range(start, start + count)]
    step = [Sequence(slot, start, count, min(count, 8))]
    logits += list(decoder.step(step, tokens, logits=True).logits)
np.save(sys.argv[2], logits)
"""


def describe(graph, weights):
    step = DecoderStep(graph, 128)
    x = ops.embedding(step.tokens, weights / "table", FEATURES, 3 * WIDTH)
    x = step.output_rows(step.attention(*ops.split(x, [WIDTH] * 3), HEADS))
    graph.output("logits", ops.linear(x, weights / "a", FEATURES, bias=True))


def run_steps(folder, bits, weights=None):
    build_graph(folder, describe, weights=weights)
    command = [sys.executable, "-c", STEPS, folder / "cpu-fp32.bundle", folder / "logits.npy"]
    variables = os.environ | {"TRTMC_CPU_VECTOR_BITS": bits}
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("bits", ["128", "256", "512"])
def test_attention_and_linear_layers_match_numpy(tmp_path, bits):
    weights = SeededWeights()
    assert not run_steps(tmp_path, bits, weights).stderr
    w, rows = weights.values, np.arange(sum(COUNTS))
    causal = np.where(rows > rows[:, None], -np.inf, 0)
    x = attention(*np.split(w["table.weight"][rows % FEATURES], 3, 1), HEADS, causal)
    expected = x[COUNTS[0] - 8 :] @ w["a.weight"].T + w["a.bias"]
    for ours, reference in zip(np.load(tmp_path / "logits.npy"), expected, strict=True):
        assert relative_error(ours, reference) < TOLERANCE["fp32"]


def test_an_unknown_width_is_refused(tmp_path):
    assert "TRTMC_CPU_VECTOR_BITS is 'wide'; set it to" in run_steps(tmp_path, "wide").stderr
