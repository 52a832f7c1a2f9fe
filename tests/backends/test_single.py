"""The operators of graphs that run one input at a time, at sizes that fill several tiles."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support import graphs
from support.graphs import SeededWeights, relative_error
from trtmc import _runtime
from trtmc.graph import ops, single
from trtmc.graph.frames import Frames
from trtmc.graph.graph import FLOAT32


def run(folder, target, describe, weights, inputs, batch=1):
    bundle = graphs.build_graph(folder, describe, *target, weights=weights, max_batch_size=batch)
    inputs = {name: np.ascontiguousarray(values, np.float32) for name, values in inputs.items()}
    return _runtime.Engine(bundle, "graph").run(inputs, ["y"])[0]


@pytest.mark.parametrize("target", graphs.TARGETS)
@pytest.mark.parametrize("head", [72, 128])
def test_stacked_rows_are_turned_and_attend_together(tmp_path, target, head):
    width, leading, rows = 2 * head, 21, 150

    def describe(graph, weights):
        graph.sequence_length = 256
        text = single.given(graph, "text", leading, width).cast(graph.dtype)
        x = single.stack_rows(text, graph.input("x", ("tokens", width), FLOAT32).cast(graph.dtype))
        angles = graph.input("angles", ("tokens", head // 2), FLOAT32)
        waves = angles.unary("Cos"), angles.unary("Sin")
        q, k = (single.turn_heads(x, weights.tensor(name, (head,)), 0.1, waves) for name in "qk")
        graph.output("y", single.unstack_rows(single.attention(q, k, x, 2))[1])

    random, weights = np.random.default_rng(0), SeededWeights()
    x, angles = (
        random.standard_normal((leading + rows, width)),
        random.random((rows, head // 2)) * 9,
    )
    inputs = {"text": x[None, :leading], "x": x[leading:], "angles": angles}
    y = run(tmp_path, target, describe, weights, inputs)

    heads = x.reshape(-1, 2, head)
    heads = heads / np.sqrt(np.square(heads).mean(-1, keepdims=True) + 0.1)
    turns = np.exp(1j * np.pad(angles, ((leading, 0), (0, 0))))[:, None]
    q, k = (
        ((heads * weights.values[f".{name}"]).view(complex) * turns).view(float).reshape(x.shape)
        for name in "qk"
    )
    assert relative_error(y, graphs.attention(q, k, x, 2)[leading:]) < graphs.TOLERANCE[target[1]]


@pytest.mark.parametrize("target", graphs.TARGETS)
@pytest.mark.parametrize(("head", "group"), [(64, 0), (128, 0), (128, 200)])
def test_large_attention_is_right_around_the_edges_of_its_tiles(tmp_path, target, head, group):
    """The longest has more blocks than a GPU has multiprocessors. Unused rows hold NaN."""
    heads = 7

    def describe(graph, weights):
        graph.sequence_length = 2600
        x = graph.input("x", ("tokens", 3 * heads * head), FLOAT32).cast(graph.dtype)
        q, k, v = ops.split(x, [heads * head] * 3)
        graph.output("y", single.attention(q, k, v, heads, group=group))

    bundle = graphs.build_graph(tmp_path, describe, *target, max_batch_size=1)
    engine = _runtime.Engine(bundle, "graph")
    engine.run({"x": np.full((400, 3 * heads * head), np.nan, np.float32)}, ["y"])
    for rows in (200, 600) if group else (127, 128, 129, 256, 300, 2600):
        x = np.random.default_rng(rows).standard_normal((rows, 3 * heads * head), np.float32)
        parts = np.split(x, rows // (group or rows))
        expected = np.concatenate([graphs.attention(*np.split(it, 3, 1), heads) for it in parts])
        y = engine.run({"x": x}, ["y"])[0]
        assert relative_error(y, expected) < graphs.TOLERANCE[target[1]]


def test_attention_has_a_kernel_of_its_own_on_sm_90(tmp_path):
    def describe(graph, weights):
        graph.sequence_length = 256
        x = graph.input("x", ("tokens", 128), FLOAT32).cast(graph.dtype)
        graph.output("y", single.attention(x, x, x, 1, group=128))

    bundle = graphs.build_graph(tmp_path, describe, "cuda", "bf16", sm=90, max_batch_size=1)
    assert b'"entry": "full_sm90"' in bytes(bundle.bytes("graph.plan"))


def frames_of(graph, frames, name, channels):
    graph.sequence_length, graph.fixed_length = 1, True
    x = graph.input(name, ("sequences", frames.pixels, channels), FLOAT32)
    return frames.rows(x, channels).cast(graph.dtype)


def finish(graph, frames, x):
    graph.output("y", Frames(1, 1).rows(x, frames.pixels * x.width))


@pytest.mark.parametrize("target", graphs.TARGETS)
def test_group_norm_reads_only_its_mask(tmp_path, target):
    frames, weights = Frames(20, 24), SeededWeights()

    def describe(graph, weights):
        x, mask = frames_of(graph, frames, "x", 72), frames_of(graph, frames, "mask", 1)
        finish(graph, frames, frames.group_norm(x, mask, weights, 6, 0.01))

    x = np.random.default_rng(0).standard_normal((20, 24, 72)) + np.arange(72) / 20
    mask = np.pad(np.ones((17, 9)), ((0, 3), (0, 15)))
    inputs = {"x": x.reshape(1, -1, 72), "mask": mask.reshape(1, -1, 1)}
    y = run(tmp_path, target, describe, weights, inputs).reshape(x.shape)
    gain, bias = (torch.tensor(weights.values[name]).double() for name in (".weight", ".bias"))
    inside = torch.tensor(x[:17, :9]).permute(2, 0, 1)[None]
    expected = functional.group_norm(inside, 6, gain, bias, 0.01)[0].permute(1, 2, 0)
    assert relative_error(y[:17, :9], expected) < graphs.TOLERANCE[target[1]]


@pytest.mark.parametrize("target", graphs.TARGETS)
def test_a_causal_convolution_reads_only_earlier_frames(tmp_path, target):
    frames, weights = Frames(6, 9), SeededWeights()

    def describe(graph, weights):
        x = frames_of(graph, frames, "x", 16)
        finish(graph, frames, frames.causal_convolution(x, weights, 24, 3, 3))

    x = np.random.default_rng(0).standard_normal((4, 6, 9, 16))
    y = run(tmp_path, target, describe, weights, {"x": x.reshape(4, -1, 16)}, batch=5)
    filters, bias = (torch.tensor(weights.values[name]).double() for name in (".weight", ".bias"))
    padded = functional.pad(torch.tensor(x).permute(3, 0, 1, 2), (1, 1, 1, 1, 2, 0))
    expected = functional.conv3d(padded, filters, bias).permute(1, 2, 3, 0).reshape(4, -1)
    assert relative_error(y, expected) < graphs.TOLERANCE[target[1]]


@pytest.mark.parametrize("target", graphs.TARGETS)
def test_one_wide_head_attends_within_each_frame_and_its_mask(tmp_path, target):
    frames = Frames(5, 9)

    def describe(graph, weights):
        x, bias = frames_of(graph, frames, "x", 384), frames_of(graph, frames, "bias", 1)
        mixed = single.attention(x * 0.1, x, x, 1, key_bias=bias.cast(FLOAT32), group=frames.pixels)
        finish(graph, frames, mixed)

    random = np.random.default_rng(0)
    x, bias = random.standard_normal((2, 45, 384)), -1e4 * (random.random((2, 45)) < 0.3)
    y = run(tmp_path, target, describe, SeededWeights(), {"x": x, "bias": bias[..., None]}, batch=2)
    expected = [graphs.attention(it * 0.1, it, it, 1, own) for it, own in zip(x, bias, strict=True)]
    assert relative_error(y.reshape(x.shape), expected) < graphs.TOLERANCE[target[1]]
