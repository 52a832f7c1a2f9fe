"""Sampling on the GPU chooses what the host sampler chooses from the same logits."""

import numpy as np
import pytest

import trtmc
from support.graphs import SeededWeights, build_graph
from trtmc import _runtime
from trtmc._runtime import Sequence
from trtmc.graph import DecoderStep, ops

pytestmark = pytest.mark.gpu

SETTINGS = [
    {},
    {"repetition_penalty": 1.7},
    {"temperature": 0.7},
    {"temperature": 1.5, "top_k": 5},
    {"temperature": 1.0, "top_k": 10**6},
    {"temperature": 2.0, "top_p": 0.3},
    {"temperature": 3.0, "min_p": 0.2},
    {"temperature": 2.0, "top_k": 40, "top_p": 0.6, "min_p": 0.05, "repetition_penalty": 0.8},
]


def decoder_of(tmp_path, table):
    """Its logits for token t are `table[t]`."""

    def describe(graph, weights):
        step = DecoderStep(graph, 64)
        x = ops.embedding(step.tokens, weights / "small", len(table), 16)
        _, offset = ops.split(step.attention(x, x, x, 1) * 0, [15, 1])
        logits = ops.embedding(step.tokens, weights / "table", *table.shape) + offset
        graph.output("logits", step.output_rows(logits))

    weights = SeededWeights(values={"table.weight": table.astype(np.float32)})
    return _runtime.Decoder(build_graph(tmp_path, describe, "cuda", "fp32", weights), "graph")


@pytest.mark.parametrize("vocabulary", [259, pytest.param(128256, id="128256-large")])
@pytest.mark.parametrize("ties", [False, True])
def test_tokens_and_log_probabilities_equal_the_hosts(tmp_path, request, vocabulary, ties):
    random = np.random.default_rng(0)
    table = random.standard_normal((8, vocabulary)) * 3
    decoder = decoder_of(tmp_path, np.round(table) if ties else table)
    slots = [decoder.acquire() for _ in SETTINGS]
    mask = random.integers(0, 2**32, -(-vocabulary // 32)).tolist()
    simulated = request.config.getoption("--simulate-gpu")
    batches = [[0], [7, 1]] if simulated else [[i] for i in range(8)] + [range(8)] * 30
    for batch in batches:
        sequences = [
            Sequence(
                slots[i],
                start=0,
                count=2,
                outputs=1 if simulated else 2,
                seed=int(random.integers(2**63)),
                history=np.argsort(-table[i])[:3].tolist(),
                allowed=mask if len(batch) > 1 and random.random() < 0.5 else [],
                **SETTINGS[i],
            )
            for i in batch
        ]
        tokens = [i for i in batch for _ in range(2)]
        result = decoder.step(sequences, tokens, logits=True, logprobs=len(batch) > 1)
        rows = [(sequence, p) for sequence in sequences for p in ([1] if simulated else [0, 1])]
        pairs = zip(result.logits, rows, strict=True)
        assert result.tokens == [_runtime.sample(logits, *row) for logits, row in pairs]
        if len(batch) > 1:
            expected = map(_runtime.log_probability, result.logits, result.tokens)
            assert result.logprobs == pytest.approx(list(expected), abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"temperature": 1.0}])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_logits_that_are_not_numbers_are_an_error(tmp_path, settings, poison):
    table = np.zeros((1, 259))
    table[0, 200] = poison
    decoder = decoder_of(tmp_path, table)
    with pytest.raises(trtmc.Error, match="logits"):
        decoder.step([Sequence(decoder.acquire(), 0, 1, **settings)], [0])
