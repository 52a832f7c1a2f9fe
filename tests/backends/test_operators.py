"""Each operator without state: `cpu` against PyTorch in float64, and `cuda` against `cpu`."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from support.graphs import TOLERANCE, SeededWeights, build_graph, relative_error
from trtmc import _runtime
from trtmc.graph import EncoderStep, ops
from trtmc.graph.graph import FLOAT32


def heads_of(x, heads):
    return x.unflatten(1, (heads, -1)).transpose(0, 1)


def attention(x, lengths, heads, kv_heads, widths):
    outputs = []
    for q, k, v in zip(*(part.split(lengths) for part in x.split(widths, 1)), strict=True):
        split = heads_of(q, heads), heads_of(k, kv_heads), heads_of(v, kv_heads)
        outputs.append(F.scaled_dot_product_attention(*split, enable_gqa=True))
    return torch.cat(outputs, 1).transpose(0, 1).flatten(1)


def attention_case(heads, kv_heads, key, value):
    widths = [heads * key, kv_heads * key, kv_heads * value]
    return (
        sum(widths),
        lambda x, w, step: step.attention(*ops.split(x, widths), heads),
        lambda x, w, lengths: attention(x, lengths, heads, kv_heads, widths),
    )


def pool_case(mode, reference):
    return (
        72,
        lambda x, w, step: step.pool(x, mode),
        lambda x, w, lengths: torch.stack([reference(part) for part in x.split(lengths)]),
    )


def activation_case(name, reference):
    return 40, lambda x, w, _: ops.activation(x * 3, name), lambda x, w, _: reference(x * 3)


def linear_case(inputs, outputs):
    return (
        inputs,
        lambda x, w, _: ops.linear(x, w / "a", outputs, bias=True),
        lambda x, w, _: F.linear(x, w["a.weight"], w["a.bias"]),
    )


def gated_block(x, w, _):
    h = ops.rms_norm(x, w / "n", 1e-5)
    gate, up = (ops.linear(h, w / name, 200, bias=True) for name in "ab")
    return x + ops.linear(ops.silu(gate) * up, w / "c", x.width)


def gated_reference(x, w, _):
    h = F.rms_norm(x, [x.shape[1]], w["n.weight"], 1e-5)
    gate, up = (F.linear(h, w[f"{name}.weight"], w[f"{name}.bias"]) for name in "ab")
    return x + F.linear(F.silu(gate) * up, w["c.weight"])


def weighted_mean(x):
    ranks = torch.arange(1, len(x) + 1, dtype=x.dtype)
    return ranks @ x / ranks.sum()


# The input's width, the graph, and the same in PyTorch.
CASES = {
    "arithmetic": (
        33,
        lambda x, w, _: (x - 0.5) * x / (x * x + 1),
        lambda x, w, _: (x - 0.5) * x / (x * x + 1),
    ),
    "where-sin-cos": (
        1100,
        lambda x, w, _: ops.where(
            x.binary("Greater", 0, np.dtype(bool)), x.unary("Sin"), x.unary("Cos")
        ),
        lambda x, w, _: torch.where(x > 0, x.sin(), x.cos()),
    ),
    "gelu": activation_case("gelu", F.gelu),
    "gelu-tanh": activation_case("gelu_new", lambda x: F.gelu(x, approximate="tanh")),
    "relu": activation_case("relu", F.relu),
    "silu": activation_case("silu", F.silu),
    "tanh": activation_case("tanh", torch.tanh),
    "rms-norm": (
        200,
        lambda x, w, _: ops.rms_norm(x, w / "n", 0.1),
        lambda x, w, _: F.rms_norm(x, [200], w["n.weight"], 0.1),
    ),
    "layer-norm": (
        200,
        lambda x, w, _: ops.layer_norm(x + 2, w / "n", 0.1),
        lambda x, w, _: F.layer_norm(x + 2, [200], w["n.weight"], w["n.bias"], 0.1),
    ),
    "unit-length": (
        50,
        lambda x, w, _: ops.unit_length(x.cast(FLOAT32)),
        lambda x, w, _: F.normalize(x),
    ),
    "split-concatenate": (
        30,
        lambda x, w, _: ops.concatenate(ops.split(x, [7, 1, 22])[::-1]),
        lambda x, w, _: torch.cat(x.split([7, 1, 22], 1)[::-1], 1),
    ),
    "broadcast": (
        9,
        lambda x, w, _: ops.split(x, [1, 8])[0] * 2 * ops.split(x, [1, 8])[1],
        lambda x, w, _: x[:, :1] * 2 * x[:, 1:],
    ),
    "linear": linear_case(256, 384),
    "linear-odd": linear_case(77, 53),
    "linear-one-output": linear_case(64, 1),
    "linear-long": linear_case(16500, 24),
    "gated-block": (96, gated_block, gated_reference),
    "attention": attention_case(2, 2, 64, 64),
    "attention-grouped-odd": attention_case(6, 2, 20, 36),
    "pool-cls": pool_case("cls", lambda x: x[0]),
    "pool-last": pool_case("lasttoken", lambda x: x[-1]),
    "pool-max": pool_case("max", lambda x: x.amax(0)),
    "pool-mean": pool_case("mean", lambda x: x.mean(0)),
    "pool-sqrt": pool_case("mean_sqrt_len_tokens", lambda x: x.sum(0) / len(x) ** 0.5),
    "pool-weighted": pool_case("weightedmean", weighted_mean),
}
# One batch for each bucket of rows. The repeated one is replayed from a captured graph.
BATCHES = [[1], [3, 1, 5], [3, 1, 5], [70, 2, 33], [129, 64, 65], [300, 250]]
ROWS = 101


def run_case(tmp_path, case, batches, **target):
    """Gives the ids of each batch, its outputs, and the weights."""
    width, body, _ = CASES[case]

    def describe(graph, weights):
        step = EncoderStep(graph, 300)
        x = ops.embedding(step.tokens, weights / "table", ROWS, width)
        graph.output("y", body(x, weights, step))

    weights, random = SeededWeights(), np.random.default_rng(0)
    bundle = build_graph(tmp_path, describe, weights=weights, max_batch_size=3, **target)
    engine = _runtime.Engine(bundle, "graph")
    ids = [random.integers(0, ROWS, sum(lengths), np.int32) for lengths in batches]
    outputs = []
    for lengths, tokens in zip(batches, ids, strict=True):
        table = np.stack([np.cumsum(lengths) - lengths, lengths], 1).astype(np.int32)
        outputs += engine.run({"tokens": tokens, "sequences": table}, ["y"])
    return ids, outputs, weights.values


@pytest.mark.parametrize("case", CASES)
def test_cpu_matches_pytorch(tmp_path, case):
    ids, outputs, values = run_case(tmp_path, case, BATCHES)
    weights = {name: torch.from_numpy(value).double() for name, value in values.items()}
    for lengths, tokens, ours in zip(BATCHES, ids, outputs, strict=True):
        expected = CASES[case][2](weights["table.weight"][tokens], weights, lengths)
        assert relative_error(ours, expected) < TOLERANCE["fp32"]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("case", CASES)
def test_cuda_matches_cpu(tmp_path, request, case, precision):
    batches = BATCHES[:4] if request.config.getoption("--simulate-gpu") else BATCHES
    expected = run_case(tmp_path, case, batches)[1]
    outputs = run_case(tmp_path, case, batches, backend="cuda", precision=precision)[1]
    # One number's error has no others to average with, so the batches are judged together.
    assert relative_error(np.concatenate(outputs), np.concatenate(expected)) < TOLERANCE[precision]
    for ours, reference in zip(outputs, expected, strict=True):
        assert (
            np.abs(ours - reference).max() < 10 * TOLERANCE[precision] * np.abs(expected[-1]).max()
        )
