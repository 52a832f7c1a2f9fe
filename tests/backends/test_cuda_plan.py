"""What the cuda compiler decides, checked without a GPU."""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import trtmc
from support.graphs import SeededWeights, build_graph
from trtmc import _runtime
from trtmc.backends import resolve_target
from trtmc.backends.cuda.lowering import lower
from trtmc.backends.cuda.lowering.rounds import add_draft
from trtmc.backends.cuda.memory import place_buffers
from trtmc.backends.cuda.plan import View
from trtmc.backends.description import Limits
from trtmc.backends.gpus import gpu_of
from trtmc.graph import DecoderStep, EncoderStep, Graph, Rope, RopeConfig, experts, ops
from trtmc.graph.passes import merge_linears
from trtmc.request import BuildRequest

OPERATORS = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
}


def evaluate(expression, variables):
    if isinstance(expression, list):
        return OPERATORS[expression[0]](*(evaluate(e, variables) for e in expression[1:]))
    return variables.get(expression, 0) if isinstance(expression, str) else expression


def describe_decoder(graph, weights, width=2048, layers=3):
    step = DecoderStep(graph, 4096)
    rope = Rope.of(step, RopeConfig(), 64)
    x = ops.embedding(step.tokens, weights / "table", 100, width)
    for index in range(layers):
        graph.mark_boundary(x)
        layer = weights / index
        h = ops.rms_norm(x, layer / "norm1", 1e-5)
        q, k, v = (ops.linear(h, layer / name, 128) for name in "qkv")
        x += ops.linear(step.attention(rope(q), rope(k), v, 2), layer / "o", width)
        h = ops.rms_norm(x, layer / "norm2", 1e-5)
        gate, up = (ops.linear(h, layer / name, 256) for name in ("gate", "up"))
        x += ops.linear(ops.silu(gate) * up, layer / "down", width)
    graph.output("logits", ops.linear(step.output_rows(x), weights / "table", 100))


@pytest.fixture(scope="module")
def plan():
    graph = Graph("graph", BuildRequest(Path(), (), "cuda", "bf16", sm=90))
    describe_decoder(graph, SeededWeights())
    merge_linears(graph)
    return lower(graph, Limits.of(graph, 2048, 64), gpu_of(90, "cuda"))


def kernels(plan, prefixes, **variables):
    chosen = [launch for launch in plan.launches if evaluate(launch.when.json, variables)]
    return [
        launch.kernel.function.__name__ for launch in chosen if launch.node.startswith(prefixes)
    ]


def test_decoding_one_token_takes_five_kernels_a_layer(plan):
    layer = kernels(plan, ("1.", "layer1."), tokens=1, longest=1, outputs=1)
    assert layer == ["matvec", "decode", "matvec", "matvec", "matvec"]


@pytest.mark.parametrize("tokens", [2, 16, 17, 128, 129, 512, 513, 2048])
def test_every_number_of_rows_has_exactly_one_variant(plan, tokens):
    layer = kernels(plan, ("1.", "layer1."), tokens=tokens, longest=tokens, outputs=1)
    attention, mlp = ["matmul", "append", "prefill", "matmul"], ["matmul", "matmul"]
    assert layer == ["rowwise", *attention, "rowwise", *mlp]


def test_a_round_runs_one_pass_a_guess_each_behind_a_barrier():
    request = BuildRequest(Path(), (), "cuda", "bf16", sm=90, draft="mtp", draft_length=3)
    decoder, draft, weights = Graph("graph", request), Graph("draft", request), SeededWeights()
    for graph, output in ((decoder, "features"), (draft, "carry")):
        describe_decoder(graph, weights, layers=1)
        x = graph.boundaries[0] if graph is decoder else graph.outputs["logits"]
        graph.output(output, ops.linear(x.cast(graph.dtype), weights / output, 16))
        merge_linears(graph)
    draft.draft_length = 3
    plan, own = (lower(it, Limits.of(it, 2048, 64), gpu_of(90, "cuda")) for it in (decoder, draft))
    add_draft(plan, [draft], [own])

    sizes = {"tokens": 4, "longest": 4, "outputs": 4, "sequences": 1}
    assert kernels(plan, ("features", "draft"), **sizes) == []
    assert kernels(plan, "features", drafts=1, **sizes) == ["matmul"]
    steps = [it for it in kernels(plan, "", drafts=2, **sizes) if it not in ("matmul", "rowwise")]
    first = ["verify", "combine", "greedy", "pick", "accept", "verify", "combine"]
    assert [it for it in steps if it != "matvec"] == [
        *first,
        *("greedy", "follow", "decode", "greedy", "follow"),
    ]
    assert all(it.barrier == (it.node == "draft.inputs") for it in plan.launches)


def test_buffers_share_memory_only_when_they_are_not_live_together(plan):
    offsets, size = place_buffers(plan)
    uses = {buffer: [] for buffer in offsets}
    for index, launch in enumerate(plan.launches):
        for view in launch.arguments:
            if isinstance(view, View) and view.buffer in uses:
                uses[view.buffer].append(index)
    for a, b in itertools.combinations(offsets, 2):
        if offsets[a] < offsets[b] + b.size and offsets[b] < offsets[a] + a.size:
            assert "permanent" not in (a.kind, b.kind)
            assert max(uses[a]) < min(uses[b]) or max(uses[b]) < min(uses[a])
    assert size < sum(buffer.size for buffer in offsets) / 2


def describe_activation(op):
    def describe(graph, weights):
        x = ops.embedding(EncoderStep(graph, 8).tokens, weights / "table", 4, 16)
        graph.output("y", x.unary(op))

    return describe


def test_an_operator_that_the_backend_lacks_fails_the_build_by_name(tmp_path):
    with pytest.raises(trtmc.Error, match=r"no operator Softplus.*input\.Softplus"):
        build_graph(tmp_path, describe_activation("Softplus"), "cuda", "fp16", sm=90)


@pytest.mark.parametrize(
    "sm", [86, *(pytest.param(sm, marks=pytest.mark.nightly) for sm in (80, 89, 100, 120, 121))]
)
def test_a_decoder_compiles_for_each_family_of_gpus(tmp_path, sm):
    def describe(graph, weights):
        describe_decoder(graph, weights, width=128, layers=1)

    bundle = build_graph(tmp_path, describe, "cuda", "bf16", sm=sm, max_batch_size=1)
    stored, cubins = json.loads(bundle.bytes("graph.plan")), bundle.bytes("graph.cubins")
    assert (stored["sm"], stored["dependent_launch"]) == (sm, sm >= 90)
    for kernel in stored["kernels"]:
        assert cubins[kernel["offset"] :].startswith(b"\x7fELF")
        assert kernel["shared_bytes"] <= gpu_of(sm, "cuda").shared_bytes


@pytest.mark.parametrize("sm", [70, 75, 110, 130])
def test_other_gpus_are_refused_by_name(sm):
    with pytest.raises(trtmc.UsageError, match=f"SM {sm}"):
        resolve_target("cuda", None, sm, None)


@pytest.mark.gpu
def test_a_bundle_for_another_gpu_is_refused_before_any_kernel_loads(tmp_path):
    local = _runtime.probe_backend("cuda").sm
    other = 86 if local == 89 else 89
    bundle = build_graph(tmp_path, describe_activation("Relu"), "cuda", "fp16", sm=other)
    with pytest.raises(trtmc.Error, match=f"SM {other}.*--sm {local}"):
        _runtime.Engine(bundle, "graph")


@pytest.mark.parametrize(
    ("status", "backend", "reason"),
    [
        ((True, "Some GPU (SM 90)", 90), "cuda", "found Some GPU"),
        ((True, "Old GPU (SM 61)", 61), "cpu", "does not support SM 61"),
        ((False, "this machine has no NVIDIA driver", 0), "cpu", "no NVIDIA driver"),
    ],
)
def test_auto_says_what_it_chose_and_why(monkeypatch, capsys, status, backend, reason):
    found = SimpleNamespace(**dict(zip(("usable", "detail", "sm"), status, strict=True)))
    monkeypatch.setattr(_runtime, "probe_backend", lambda name: found)
    assert resolve_target("auto", None, None, "bfloat16").backend == backend
    said = capsys.readouterr().err
    assert f"chose {backend}" in said
    assert reason in said


QUICK_SAMPLE = [
    *("gated-block-fp16", "linear-odd-fp32", "grouped-odd-fp32", "pool-weighted-fp32"),
    *("another_gpu", "pixels_become and False-0-cuda-fp16", "tiles_in_turn and 256"),
    *("several_graphs_guess", "prefill_decode_and_mixed_steps and plain-cuda-fp16"),
]
SLOW_SAMPLE = [
    *("its_own_context and plain-cuda-fp16", "rollbacks_do_not_disturb", "False-259"),
    "ragged_steps_forks and 70-cuda",
]


@pytest.mark.parametrize(
    "tests",
    [QUICK_SAMPLE, pytest.param(SLOW_SAMPLE, marks=pytest.mark.nightly)],
    ids=["quick", "slow"],
)
def test_kernels_and_executor_pass_in_the_simulator(tests):
    """A sample of the GPU tests that touches most kernels; `--simulate-gpu` runs them all."""
    sample = " or ".join(f"({test})" for test in tests)
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--simulate-gpu", "-k", sample]
    done = subprocess.run([*command, Path(__file__).parent], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert f"\n{len(tests)} passed" in done.stdout


@pytest.mark.parametrize("tokens", [1, 4, 5, 16, 17, 96, 97, 512, 513, 2048])
def test_experts_take_three_kernels_for_a_few_rows_with_their_norm_and_residual(tokens):
    graph, weights = (
        Graph("graph", BuildRequest(Path(), (), "cuda", "bf16", sm=90)),
        SeededWeights(),
    )
    x = ops.embedding(EncoderStep(graph, 2048).tokens, weights / "table", 100, 64)
    x += ops.linear(x, weights / "before", 64)
    graph.mark_boundary(x)
    h = ops.rms_norm(x, weights / "own.norm", 1e-5)
    choice = experts.route(h, weights / "own.router", experts.Routing(experts=16, top_k=2))
    stored = experts.Experts.fused(weights / "own.experts", 16, 64, 32)
    graph.output("y", x + experts.mix(h, choice, stored))
    plan = lower(graph, Limits.of(graph, 2048, 64), gpu_of(90, "cuda"))
    routing = ["route_row"] if tokens <= 16 else ["rowwise", "route_rows"]
    many = ["list_pairs", "grouped", "grouped", "add_pairs"]
    mixing = ["gate_pairs", "mix_pairs"] if tokens <= 4 else many
    assert kernels(plan, ("own.", "layer0.", "output."), tokens=tokens) == routing + mixing
