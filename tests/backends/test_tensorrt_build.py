"""Building with TensorRT-RTX, which needs no GPU, and the rule for families of GPUs."""

import json
import signal
import sys
import threading
from types import SimpleNamespace
from typing import get_args

import pytest

import trtmc
from support import tensorrt
from support.graphs import build_graph, check_rtx_builds
from trtmc.backends import resolve_target
from trtmc.backends.gpus import gpu_of
from trtmc.backends.tensorrt import engine
from trtmc.backends.tensorrt.product import Product
from trtmc.graph import DecoderStep, EncoderStep, Graph, ops
from trtmc.graph.steps import PoolingMode

RTX = {"backend": "tensorrt-rtx", "sm": 89}


@pytest.fixture(autouse=True)
def timings(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTMC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "timings"


@pytest.fixture
def rtx():
    return pytest.importorskip("tensorrt_rtx")


def decoder(limit=200, tokens=40, after=lambda x: x):
    def describe(graph, weights):
        step = DecoderStep(graph, limit)
        x = ops.embedding(step.tokens + step.positions, weights / "table", tokens, 64)
        x = after(step.attention(x, x, x, 2))
        graph.output("logits", ops.linear(step.output_rows(x), weights / "table", tokens))

    return describe


def build(folder, describe, precision="fp16", **options):
    build_graph(folder, describe, precision=precision, **RTX | options)
    return folder / f"tensorrt-rtx-{precision}.bundle"


def stored(path, suffix):
    return json.loads(tensorrt.sections(path, suffix)["graph"])


@pytest.mark.parametrize("backend", ["cuda", "tensorrt", "tensorrt-rtx"])
def test_one_bounded_rule_decides_for_every_backend(backend):
    assert vars(gpu_of(121, backend)) == vars(gpu_of(120, backend)) | {"sm": 121}
    if backend != "tensorrt-rtx":
        assert vars(gpu_of(103, backend)) == vars(gpu_of(100, backend)) | {"sm": 103}
    for sm in (70, 85, 91, 130, 999):
        with pytest.raises(trtmc.UsageError, match=f"{backend} backend does not support SM {sm};"):
            resolve_target(backend, None, sm, None)


@pytest.mark.parametrize(
    ("sm", "precision", "message"),
    [
        (90, None, "does not support SM 90; it has SM 75, 80, 86, 89 and 12x. .*cuda or tensorrt"),
        (103, None, "does not support SM 103"),
        (129, None, "does not know SM 129"),
        (75, "bf16", "SM 75 has no bf16"),
    ],
)
def test_what_tensorrt_rtx_lacks_is_refused_by_name(rtx, sm, precision, message):
    with pytest.raises(trtmc.UsageError, match=message):
        resolve_target("tensorrt-rtx", precision, sm, None)


def test_the_default_precision_is_the_checkpoints_where_the_gpu_has_it(rtx):
    targets = [resolve_target("tensorrt-rtx", None, sm, "bfloat16") for sm in (75, 121)]
    assert [target.precision for target in targets] == ["fp16", "bf16"]


@pytest.mark.parametrize(
    ("backend", "module", "message"),
    [
        ("tensorrt", None, "pip install 'tensorrt>=10.15'"),
        ("tensorrt-rtx", None, "pip install 'tensorrt-rtx-cu13>=1.7'"),
        ("tensorrt", SimpleNamespace(__version__="10.3.0.post1"), "TensorRT 10.3.0 is too old"),
    ],
)
def test_a_missing_or_old_package_gets_the_remedy(monkeypatch, backend, module, message):
    monkeypatch.setitem(sys.modules, backend.replace("-", "_"), module)
    with pytest.raises(trtmc.Error, match=message):
        resolve_target(backend, None, 89, None)


def test_tensorrt_builds_only_for_the_local_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="10.15.1.29"))
    monkeypatch.setattr("trtmc.backends.tensorrt.local_sm", lambda remedy: 110)
    assert resolve_target("tensorrt", None, None, None).sm == 110
    with pytest.raises(trtmc.UsageError, match=r"--sm is 90, .* this machine's GPU, SM 110"):
        resolve_target("tensorrt", None, 90, None)


@pytest.mark.parametrize(
    ("precision", "dtype", "sm"),
    [("fp16", "float16", 75), ("bf16", "bfloat16", 121), ("fp32", "float32", 86)],
)
def test_a_decoder_stores_its_tensors_profiles_and_needs(tmp_path, rtx, precision, dtype, sm):
    network = stored(build(tmp_path, decoder(), precision, sm=sm, max_batch_size=3), ".network")
    assert (network["version"], network["sm"]) == (rtx.__version__, sm)
    found = {t["name"]: (t["dtype"], t["shape"]) for t in network["inputs"] + network["outputs"]}
    caches = [f"{when}_{part}.0" for when in ("past", "present") for part in ("key", "value")]
    assert found == dict.fromkeys(caches, (dtype, [-1, 2, 256, 32])) | {
        "tokens": ("int32", [-1, -1]),
        "positions": ("int32", [-1, -1]),
        "output_rows": ("int32", [-1]),
        "sequences": ("int32", [-1, 4]),
        "logits": ("float32", [-1, 40]),
    }
    assert {profile["name"]: profile["shapes"]["tokens"] for profile in network["profiles"]} == {
        "decode": [[1, 1], [1, 1], [3, 1]],
        "prefill": [[1, 1], [1, 128], [1, 200]],
    }


def test_both_profiles_and_a_tied_head_share_one_copy_of_the_weights(tmp_path, rtx):
    small, large = (
        len(tensorrt.sections(build(tmp_path, decoder(tokens=tokens)), ".tensorrt")["graph"])
        for tokens in (1000, 101000)
    )
    assert (large - small) / (100000 * 64 * 2) == pytest.approx(1, abs=0.05)


def test_a_long_limit_is_lowered_and_announced_unless_it_is_asked_for(tmp_path, capsys):
    def limit(**options):
        bundle = build_graph(tmp_path, decoder(131072), tensorrt.STAND_IN, **options)
        return trtmc._runtime.Decoder(bundle, "graph").limits.sequence_length

    assert limit() == 4096
    assert "3 MiB of GPU memory for each of up to 4 sequences of 4096 tokens (the model allows" in (
        capsys.readouterr().err
    )
    assert limit(max_sequence_length=9000) == 9000
    with pytest.raises(trtmc.Error, match="1000 sequences of 131072 tokens is beyond"):
        limit(max_sequence_length=131072, max_batch_size=1000)


@pytest.mark.parametrize(("key", "value"), [(24, 40), (40, 24)])
def test_keys_and_values_of_different_widths_build(tmp_path, rtx, key, value):
    def describe(graph, weights):
        step, widths = DecoderStep(graph, 100), [2 * key, key, value]
        x = ops.embedding(step.tokens, weights / "table", 8, sum(widths))
        graph.output("logits", step.output_rows(step.attention(*ops.split(x, widths), 2)))

    shapes = [tensor["shape"] for tensor in stored(build(tmp_path, describe), ".network")["inputs"]]
    assert shapes[-2:] == [[-1, 1, 128, 40]] * 2


def test_an_encoder_with_every_pooling_builds_for_short_and_long_batches(tmp_path, rtx):
    def describe(graph, weights):
        step = EncoderStep(graph, 512)
        x = ops.embedding(step.tokens, weights / "table", 8, 32)
        x = step.attention(*(ops.linear(x, weights / name, 32) for name in "qkv"), 1)
        pooled = ops.concatenate([step.pool(x, mode) for mode in get_args(PoolingMode)])
        graph.output("vectors", ops.unit_length(pooled))

    network = stored(build(tmp_path, describe), ".network")
    assert network["outputs"] == [{"name": "vectors", "dtype": "float32", "shape": [-1, 6 * 32]}]
    largest = {profile["name"]: profile["shapes"]["tokens"][2] for profile in network["profiles"]}
    assert largest == {"short": [64, 128], "long": [16, 512]}


def test_queries_keys_and_values_may_be_one_tensor(tmp_path):
    def describe(graph, weights):
        step = EncoderStep(graph, 64)
        x = ops.embedding(step.tokens, weights / "table", 8, 32)
        graph.output("y", step.attention(x, x, x, 1))

    check_rtx_builds(tmp_path, describe)


def test_a_decoder_with_a_context_has_slots_for_beams_and_a_lowered_limit(tmp_path, capsys):
    def describe(graph, weights):
        source = EncoderStep(Graph("graph.context", graph.request), 10**6)
        step = DecoderStep(graph, 100, context=source)
        x, kv = (ops.embedding(s.tokens, weights / "table", 8, 32) for s in (step, source))
        x = step.cross_attention(step.attention(x, x, x, 1), kv, kv, 1)
        graph.output("logits", step.output_rows(x))

    opened = trtmc._runtime.Decoder(build_graph(tmp_path, describe, tensorrt.STAND_IN), "graph")
    assert (opened.limits.step_sequences, opened.context_limits.sequence_length) == (8, 2048)
    assert "with a context of 2048 tokens (the model allows 1000000)" in capsys.readouterr().err


def test_a_parser_error_names_the_node(tmp_path, rtx):
    describe = decoder(after=lambda x: x.graph.emit("Det", [x], x.shape, name="mixer.det"))
    with pytest.raises(trtmc.Error, match=r"cannot read the graph: node mixer.det \(Det\)"):
        build(tmp_path, describe)


def test_a_graph_whose_rows_no_input_gives_is_refused_by_name(tmp_path, rtx):
    def describe(graph, weights):
        graph.limit_sequences(8)
        graph.output(
            "x", ops.embedding(graph.input("ids", ("sequences",)), weights / "table", 4, 4)
        )

    with pytest.raises(trtmc.Error, match="cannot tell the rows of graph's sequences"):
        build(tmp_path, describe)


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_a_damaged_timing_cache_is_replaced(tmp_path, rtx, timings, monkeypatch):
    monkeypatch.setattr(Product, "times_kernels", True)  # TensorRT-RTX has only the same calls
    path = timings / f"tensorrt-rtx-{rtx.__version__}-sm89"
    timings.mkdir(parents=True)
    path.write_bytes(b"not timings")
    build(tmp_path, decoder())
    assert path.read_bytes() != b"not timings"


@pytest.mark.parametrize("when", ["waiting", "starting a thread", "another thread gets it"])
def test_ctrl_c_stops_the_builder_and_leaves_no_file(tmp_path, rtx, timings, monkeypatch, when):
    report, start, answers = engine._Monitor.step_complete, threading.Thread.start, []

    def start_slowly(thread):
        start(thread)
        threading.Event().wait(1)

    def interrupt(monitor, phase, step):
        if not answers:
            other = when == "another thread gets it"
            receiver = threading.current_thread() if other else threading.main_thread()
            signal.pthread_kill(receiver.ident, signal.SIGINT)
            for _ in range(6000):
                if not monitor.wanted:
                    break
                threading.Event().wait(0.01)
        answers.append(report(monitor, phase, step))
        return answers[-1]

    monkeypatch.setattr(engine._Monitor, "step_complete", interrupt)
    if when == "starting a thread":
        monkeypatch.setattr(threading.Thread, "start", start_slowly)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            build(tmp_path, decoder())
    finally:
        signal.signal(signal.SIGINT, before)
    assert 0 < len(answers) < 10
    assert not any(answers)
    assert not list(tmp_path.iterdir())
