"""The cuda kernels multiply by the values that a matrix's codes and scales stand for."""

import re

import ml_dtypes
import numpy as np
import pytest
import triton

from support.graphs import TOLERANCE, build_graph, relative_error
from trtmc import _runtime
from trtmc.backends.cuda import tiles
from trtmc.backends.cuda.tiles import Tile
from trtmc.graph import EncoderStep, ops
from trtmc.quantization import Quantized
from trtmc.weight import Weight

FP8, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
# The kind of codes, the columns of a group, the scales' type, and what else there is.
FORMS = {
    "int8": ("int8", None, np.float32, ""),
    "int8-groups": ("int8", 32, np.float16, "zeros"),
    "int4": ("int4", 32, np.float16, ""),
    "int4-zeros": ("int4", 128, ml_dtypes.bfloat16, "zeros"),
    "int4-64": ("int4", 64, ml_dtypes.bfloat16, "zeros"),
    "int4-rows": ("int4", None, np.float16, "zeros"),
    "int4-narrow": ("int4", 8, np.float16, ""),
    "fp8-weights": ("e4m3", None, np.float32, ""),
    "fp8": ("e4m3", None, np.float32, "inputs"),
    "fp8-blocks": ("e4m3", 128, np.float32, "inputs"),
    "nvfp4": ("e2m1", 16, FP8, "row_scales"),
    "mxfp4": ("e2m1", 32, ml_dtypes.float8_e8m0fnu, ""),
}
VOCABULARY = 50


class Matrices:
    """Stands in for a quantized checkpoint. `values` has what ml_dtypes makes of the codes."""

    def __init__(self, form, name="", values=None):
        self.form, self.name, self.values = form, name, {} if values is None else values

    def __truediv__(self, part):
        return Matrices(self.form, part, self.values)

    def tensor(self, leaf, shape):
        random = np.random.default_rng([*self.name.encode(), *shape])
        name = f"{self.name}.{leaf}"
        if len(shape) == 1:
            self.values[name] = random.standard_normal(shape).astype(np.float32)
            return Weight.of(name, self.values[name])
        kind, group, scale_type, further = FORMS[self.form]
        group = group or shape[1]
        grid, count = (shape[0], -(-shape[1] // group)), 16 if kind in ("int4", "e2m1") else 256
        codes = random.integers(0, count, shape, np.uint8)
        zeros = random.integers(0, count, grid, np.uint8) if further == "zeros" else None
        if kind.startswith("int"):
            numbers = codes - (
                count / 2 if zeros is None else zeros.repeat(group, 1)[:, : shape[1]].astype(float)
            )
        else:
            codes[codes & 127 == 127] = 0  # FP8's NaN
            numbers = codes.view(FP8 if kind == "e4m3" else FP4).astype(float)
        size, rows = 1 / numbers.std() / shape[1] ** 0.5, None
        if further == "row_scales":
            size, rows = 100, random.uniform(size / 200, size / 100, shape[0]).astype(np.float32)
        scales = (random.uniform(0.5, 2, grid) * size).astype(scale_type).astype(np.float32)
        self.values[name] = numbers * scales.repeat(group, 1)[:, : shape[1]]
        self.values[name] *= 1 if rows is None else rows[:, None]
        return Quantized(
            kind=kind,
            group=group,
            codes=Weight.of(name, codes),
            scales=Weight.of(name, scales),
            scale_type=np.dtype(scale_type),
            zeros=None if zeros is None else Weight.of(name, zeros),
            row_scales=None if rows is None else Weight.of(name, rows),
            quantized_inputs=further == "inputs",
        ).weight(name)


def block(width, inner):
    """A gated block between a table and the same table as its head."""

    def describe(graph, weights):
        x = ops.embedding(EncoderStep(graph, 1024).tokens, weights / "table", VOCABULARY, width)
        normed = ops.rms_norm(x, weights / "norm", 1e-6)
        gate, up = (ops.linear(normed, weights / n, inner, bias=True) for n in ("gate", "up"))
        hidden = ops.silu(gate) * up
        y = x + ops.linear(hidden, weights / "down", width)
        for name, stage in {"rows": x, "hidden": hidden, "added": y}.items():
            graph.output(name, stage)
        graph.output("y", ops.linear(y, weights / "table", VOCABULARY))

    return describe


def expected(w, tokens, rounded=False, given=None):
    """The block's three stages. With `given`, each starts from the given stage before it.

    With `rounded`, the products' inputs are rounded to FP8, from values that are stored at fp16.
    """

    def stored(x):
        return np.asarray(x, np.float16 if rounded else float).astype(float)

    def linear(x, name):
        if rounded:
            scale = np.abs(x).max(1, keepdims=True) / 448
            x = (x / scale).astype(FP8).astype(float) * scale
        return x @ w[f"{name}.weight"].T + stored(w.get(f"{name}.bias", 0))

    x = stored(w["table.weight"][tokens])
    normed = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * stored(w["norm.weight"])
    gate, up = linear(normed, "gate"), linear(normed, "up")
    hidden = gate / (1 + np.exp(-gate)) * up
    added = x + linear(stored(given[0] if given else hidden), "down")
    return hidden, added, linear(stored(given[1] if given else added), "table")


def check(folder, form, precision, width, inner, counts):
    weights = Matrices(form)
    bundle = build_graph(folder, block(width, inner), "cuda", precision, weights, max_batch_size=1)
    engine = _runtime.Engine(bundle, "graph")
    for count in counts:
        tokens = np.random.default_rng(count).integers(0, VOCABULARY, count, np.int32)
        rows, *stages = engine.run({"tokens": tokens}, ["rows", "hidden", "added", "y"])
        assert relative_error(rows, weights.values["table.weight"][tokens]) < TOLERANCE[precision]
        exact = expected(weights.values, tokens)
        if relative_error(stages[-1], exact[-1]) < TOLERANCE[precision]:
            continue
        # Only many rows may be rounded to FP8. A value near a midpoint can go the other way, and
        # sends more the other way in the next product, so each is checked from its own input.
        assert FORMS[form][3] == "inputs" and count > 16 and precision != "fp32"
        exact, rounded = (expected(weights.values, tokens, it, stages) for it in (False, True))
        for ours, plain, wanted in zip(stages, exact, rounded, strict=True):
            assert relative_error(ours, wanted) < 0.3 * relative_error(wanted, plain)


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_exact_where_no_size_is_a_whole_tile(tmp_path, form):
    check(tmp_path, form, "fp32", 152, 72, [1, 3])


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_each_form_serves_every_number_of_rows(tmp_path, form):
    check(tmp_path, form, "fp16", 384, 4480, [1, 2, 16, 17, 100, 700])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tile",
    [Tile(64, 64, 128, splits=2), Tile(128, 128, 128, 8, 3, tma=True, resident=1)],
    ids=["split", "tma"],
)
@pytest.mark.parametrize("form", ["fp8", "fp8-blocks"])
def test_each_kind_of_tile_multiplies_in_fp8(tmp_path, monkeypatch, form, tile):
    monkeypatch.setattr(tiles, "for_buckets", lambda product, fewest, most, *_: [(most, tile)])
    monkeypatch.setattr(tiles, "MOST_SPLIT_TILES", 1 << 14)
    check(tmp_path, form, "fp16", 384, 416, [17, 300])


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["int4-64", "nvfp4", "fp8"])
def test_the_measured_tiles_are_right_at_the_size_of_an_8b_model(tmp_path, form):
    check(tmp_path, form, "fp16", 4096, 14336, [1, 6, 130])


@pytest.mark.gpu
@pytest.mark.parametrize("depth", [32, 256])
def test_one_row_takes_its_tiles_in_turn(tmp_path, monkeypatch, depth):
    monkeypatch.setattr(tiles, "for_one_row", lambda *_: Tile(1, 8, depth, 2, 3, turns=3))
    monkeypatch.setattr(tiles, "buckets", lambda fewest, most: [most])
    check(tmp_path, "nvfp4", "fp32", 152, 72, [1])


@pytest.mark.parametrize(("form", "sm"), [("fp8", 80), ("fp8-blocks", 121), ("nvfp4", 90)])
def test_the_bundle_holds_codes_and_not_values(tmp_path, monkeypatch, form, sm):
    monkeypatch.setattr(tiles, "buckets", lambda fewest, most: [most])
    weights = Matrices(form)
    bundle = build_graph(tmp_path, block(256, 512), "cuda", "bf16", weights, sm=sm)
    count = sum(values.size for values in weights.values.values())
    assert 8 * len(bundle.bytes("graph.weights")) / count < (4.9 if form == "nvfp4" else 8.6)


def test_no_dequantized_product_is_in_flight_while_the_next_tile_is_made(tmp_path, monkeypatch):
    """Its weights are in registers, which the next turn of the loop writes."""
    waits, compile_kernel = set(), triton.compile

    def watched(*arguments):
        compiled = compile_kernel(*arguments)
        waits.update(re.findall(r"wgmma.wait_group.sync.aligned (\d+)", compiled.asm["ptx"]))
        return compiled

    monkeypatch.setattr(triton, "compile", watched)
    monkeypatch.setattr(tiles, "buckets", lambda fewest, most: [most])
    build_graph(tmp_path, block(256, 512), "cuda", "bf16", Matrices("nvfp4"), sm=90)
    assert waits == {"0"}
