"""Turns fused groups into launches."""

from trtmc.backends.cuda.forms import unsupported
from trtmc.backends.cuda.fusion import Group, fuse
from trtmc.backends.cuda.lowering import attention, linear, rows, sampling
from trtmc.backends.cuda.plan import Buffer, Plan, View
from trtmc.backends.description import Limits, is_decoder
from trtmc.backends.gpus import Gpu
from trtmc.graph import Graph


def lower(graph: Graph, limits: Limits, gpu: Gpu) -> Plan:
    plan = Plan(gpu, limits)
    for tensor in graph.inputs():
        plan.views[tensor] = View(Buffer(tensor.name, "input"), tensor.dtype, tensor.width)
    groups = fuse(graph)
    prologues = linear.prologues(groups, graph)
    cached = attention.CachedAttention(plan, graph)
    for group in groups:
        if group.anchor is None:
            rows.lower_rows(plan, group, has_stand_in=group in prologues.values())
        elif group.anchor.op == "Gemm":
            linear.lower_linear(plan, group, prologues.get(group))
        else:
            _lower_alone(plan, group, cached)

    plan.outputs = {name: plan.view(tensor).buffer for name, tensor in graph.outputs.items()}
    if is_decoder(graph):
        sampling.lower_sampling(plan, graph.outputs["logits"])
    return plan


def _lower_alone(plan: Plan, group: Group, cached: attention.CachedAttention) -> None:
    node = group.anchor
    assert node
    match node.op:
        case "Concat":
            rows.lower_concat(plan, node)
        case "Split":
            rows.lower_split(plan, node)
        case "trtmc.CachedAttention":
            cached.lower(node)
        case "trtmc.PackedAttention":
            attention.lower_packed(plan, node)
        case "trtmc.Pool":
            rows.lower_pool(plan, node)
        case _:
            unsupported(node)
