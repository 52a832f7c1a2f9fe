"""Every kind of tile gives the same product, and the tables choose among them as they say."""

from functools import partial

import numpy as np
import pytest
import torch

from support.graphs import TOLERANCE, SeededWeights, build_graph, relative_error
from trtmc import _runtime
from trtmc.backends.cuda import tiles
from trtmc.backends.cuda.tiles import Product, Tile
from trtmc.backends.gpus import gpu_of
from trtmc.graph import EncoderStep, ItemStep, maps, ops

KINDS = {
    "plain": Tile(64, 32, 64),
    "split": Tile(16, 32, 64, splits=2),
    "tma": Tile(64, 64, 64, tma=True),
    "tma-deep": Tile(64, 16, 128, 4, 3, tma=True),
    "tma-split": Tile(64, 32, 64, splits=4, tma=True),
    "resident": Tile(64, 32, 64, resident=1),
    "tma-resident-large": Tile(128, 256, 64, 8, 3, tma=True, resident=1),
}
WIDTH, INNER = 328, 136  # neither is a whole number of tiles


def describe_block(graph, weights):
    x = ops.embedding(EncoderStep(graph, 8192).tokens, weights / "table", 50, WIDTH)
    gate, up = (ops.linear(x, weights / name, INNER, bias=True) for name in ("gate", "up"))
    graph.output("y", x + ops.linear(ops.silu(gate) * up, weights / "down", WIDTH))


def block(w, tokens):
    x = w["table.weight"][tokens].astype(np.float64)
    gate, up = (x @ w[f"{name}.weight"].T + w[f"{name}.bias"] for name in ("gate", "up"))
    return x + (gate / (1 + np.exp(-gate)) * up) @ w["down.weight"].T


def force(monkeypatch, tile):
    monkeypatch.setattr(tiles, "for_buckets", lambda product, fewest, most, *_: [(most, tile)])
    monkeypatch.setattr(tiles, "MOST_SPLIT_TILES", 1 << 14)


def check_block(engine, weights, counts):
    for count in counts:
        tokens = np.random.default_rng(count).integers(0, 50, count, np.int32)
        first, *later = (engine.run({"tokens": tokens}, ["y"])[0] for _ in range(3))
        assert relative_error(first, block(weights.values, tokens)) < TOLERANCE["fp16"]
        assert all(np.array_equal(first, again) for again in later)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_a_gated_block_matches_numpy(tmp_path, monkeypatch, request, kind):
    simulated = request.config.getoption("--simulate-gpu")
    if KINDS[kind].tma and _runtime.probe_backend("cuda").sm != 90:
        pytest.skip("needs SM 90")
    force(monkeypatch, KINDS[kind])
    weights = SeededWeights()
    engine = _runtime.Engine(
        build_graph(tmp_path, describe_block, "cuda", "fp16", weights), "graph"
    )
    check_block(engine, weights, (1, 19) if simulated else (1, 2, 67, 8000))


def describe_wide(graph, weights, activation="gelu_new"):
    x = ops.embedding(EncoderStep(graph, 8192).tokens, weights / "table", 50, WIDTH)
    hidden = ops.activation(ops.linear(x, weights / "up", 2104, bias=True), activation)
    graph.output("y", x + ops.linear(ops.concatenate([x, hidden]), weights / "down", WIDTH) * x)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_widest_tile_serves_whole_waves_and_a_large_or_small_last_one(
    tmp_path, monkeypatch, precision
):
    if _runtime.probe_backend("cuda").sm != 90:
        pytest.skip("needs SM 90")
    force(monkeypatch, KINDS["tma-resident-large"])
    weights = SeededWeights()
    bundle = build_graph(tmp_path, describe_wide, "cuda", precision, weights)
    engine, w = _runtime.Engine(bundle, "graph"), weights.values
    x = w["table.weight"].astype(np.float64)
    hidden = torch.from_numpy(x @ w["up.weight"].T + w["up.bias"])
    both = np.hstack([x, torch.nn.functional.gelu(hidden, approximate="tanh")])
    expected = x + both @ w["down.weight"].T * x
    for count in (2, 67, 2100, 3500, 8000):
        tokens = np.random.default_rng(count).integers(0, 50, count, np.int32)
        errors = np.abs(engine.run({"tokens": tokens}, ["y"])[0] - expected[tokens])
        assert errors.max() < TOLERANCE[precision] * np.abs(expected).max()


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("activation", "count"), [("gelu", 2), ("gelu_new", 2), ("relu", 1)])
def test_the_widest_tile_has_a_kernel_of_its_own_on_sm_90(
    tmp_path, monkeypatch, precision, activation, count
):
    force(monkeypatch, KINDS["tma-resident-large"])
    describe = partial(describe_wide, activation=activation)
    plan = bytes(build_graph(tmp_path, describe, "cuda", precision, sm=90).bytes("graph.plan"))
    assert plan.count(b'"entry": "matmul_sm90"') == count


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [24, 64])
def test_a_split_convolution_matches_pytorch(tmp_path, monkeypatch, channels):
    def describe(graph, weights):
        x = ItemStep(graph).features(9, channels)
        graph.output("y", maps.channels_last(maps.convolution(x, weights / "c", 40, 4, padding=1)))

    force(monkeypatch, KINDS["split"])
    weights = SeededWeights()
    engine = _runtime.Engine(build_graph(tmp_path, describe, "cuda", "fp16", weights), "graph")
    x = np.random.default_rng(0).standard_normal((3, 9, channels), np.float32)
    filters = torch.from_numpy(weights.values["c.weight"])
    expected = torch.conv1d(torch.from_numpy(x).mT, filters, padding=1).mT
    assert relative_error(engine.run({"features": x}, ["y"])[0], expected) < TOLERANCE["fp16"]


def test_products_compile_with_descriptors_for_the_copy_engine(tmp_path, monkeypatch):
    force(monkeypatch, KINDS["tma-split"])
    bundle = build_graph(tmp_path, describe_block, "cuda", "fp16", sm=90)
    assert b'"tensor_map": {"shape": [272, 328], "box": [32, 64]' in bytes(
        bundle.bytes("graph.plan")
    )


def test_a_table_serves_like_products_and_the_rule_serves_others():
    gpu, measured = gpu_of(90, "cuda"), Tile(64, 16, 64, 4, 7)
    table = tiles.parse_table(tiles.format_table({(Product(1000, 1000, 1, 2), 64): measured}))

    def chosen(*product):
        return dict(tiles.for_buckets(Product(*product), 17, 64, gpu, table))[64]

    assert chosen(1000, 1000, 1, 2) == chosen(1400, 800, 1, 2) == measured
    assert measured not in [chosen(*p) for p in [(1600, 1000, 1, 2), (1000, 1000, 1, 4)]]
    assert chosen(1000, 1000, 1, 2, 9) != measured


@pytest.mark.gpu
def test_tuning_measures_a_large_model_once_and_keeps_its_values(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTMC_CACHE", str(tmp_path))
    weights, sizes = SeededWeights(), {"max_sequence_length": 16, "max_batch_size": 1}
    for _ in range(2):
        bundle = build_graph(tmp_path, describe_block, "cuda", "fp16", weights, tune=True, **sizes)
    check_block(_runtime.Engine(bundle, "graph"), weights, (1, 16))
    (kept,) = (tmp_path / "tiles").iterdir()
    assert len(tiles.parse_table(kept.read_text())) == len(kept.read_text().splitlines()) == 4
