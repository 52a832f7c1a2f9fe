"""Turns fused groups into launches."""

from trtmc.backends.cuda.forms import unsupported
from trtmc.backends.cuda.fusion import Group, fuse
from trtmc.backends.cuda.lowering import (
    arrays,
    attention,
    experts,
    latent,
    linear,
    maps,
    rows,
    sampling,
)
from trtmc.backends.cuda.lowering.blocks import lower_blocks
from trtmc.backends.cuda.lowering.custom import lower_call, lower_triton
from trtmc.backends.cuda.lowering.mixing import lower_fourier, lower_neighbours
from trtmc.backends.cuda.lowering.recurrent import lower_recurrent
from trtmc.backends.cuda.lowering.single import LOWERINGS, place_beside, place_stacked
from trtmc.backends.cuda.lowering.sums import lower_sum
from trtmc.backends.cuda.plan import Buffer, Expr, Plan, View
from trtmc.backends.cuda.tiles import Table, shipped_table
from trtmc.backends.description import Limits, is_decoder
from trtmc.backends.gpus import Gpu
from trtmc.graph import Graph, recurrent


def lower(graph: Graph, limits: Limits, gpu: Gpu, table: Table | None = None) -> Plan:
    plan = Plan(gpu, limits)
    for tensor in graph.inputs():
        plan.views[tensor] = View(Buffer(tensor.name, "input"), tensor.dtype, tensor.width)
    groups = fuse(graph)
    rows.place_parts(plan, groups)
    place_stacked(plan, groups)
    place_beside(plan, groups)
    layers = linear.layers(plan, groups, graph)
    prologues = {layer.prologue for layer in layers.values()}
    table = {**shipped_table(gpu), **(table or {})}
    cached = attention.CachedAttention(plan, graph)
    chooses = is_decoder(graph) and not graph.draft_length  # `add_draft` takes a draft's guesses
    if chooses:
        sampling.lower_chaining(plan, graph)
    for group in groups:
        if group.anchor is None:
            rows.lower_rows(plan, group, has_stand_in=group in prologues)
        elif group.anchor.op == "trtmc.Route":
            experts.lower_route(plan, group, groups)
        elif group.anchor.op == "trtmc.Experts":
            experts.lower_experts(plan, group)
        elif group.products:
            linear.lower_linear(plan, layers[group], table)
        else:
            _lower_alone(plan, group, cached)

    plan.outputs |= {name: plan.view(tensor).buffer for name, tensor in graph.outputs.items()}
    if chooses:
        sampling.lower_sampling(plan, graph.outputs["logits"])
    for fast_path in graph.target.fast_paths.values() if graph.target else ():
        fast_path(plan)
    if chooses and "features" in graph.outputs:
        plan.exclude(_beyond_logits(graph, groups), Expr("drafts") <= 0)
    return plan


def _beyond_logits(graph: Graph, groups: list[Group]) -> set[str]:
    """The groups that only another output needs."""
    needed, names = {graph.outputs["logits"]}, set()
    for group in reversed(groups):
        if group.results and needed.isdisjoint(group.results):
            names.add(group.name)
        else:
            needed.update(group.reads())
    return names


def _lower_alone(plan: Plan, group: Group, cached: attention.CachedAttention) -> None:
    node = group.anchor
    assert node
    match node.op:
        case "Concat":
            rows.lower_concat(plan, node)
        case "Split":
            rows.lower_split(plan, node)
        case "Reshape":
            rows.lower_reshape(plan, node)
        case "AveragePool" | "MaxPool":
            maps.lower_window(plan, node)
        case "trtmc.Products":
            arrays.lower_products(plan, node)
        case "trtmc.ReduceRows":
            arrays.lower_reduction(plan, node)
        case "trtmc.Pixels":
            maps.lower_pixels(plan, node)
        case "trtmc.CachedAttention" | "trtmc.CrossAttention":
            cached.lower(node)
        case "trtmc.LatentAttention":
            latent.lower_attention(plan, node)
        case "trtmc.ChooseKeys":
            latent.lower_choice(plan, node)
        case op if op in recurrent.OPERATORS:
            lower_recurrent(plan, node)
        case "trtmc.WriteContext":
            cached.lower_write(node)
        case "trtmc.PackedAttention":
            attention.lower_packed(plan, node)
        case "trtmc.Neighbours":
            lower_neighbours(plan, node)
        case "trtmc.Fourier":
            lower_fourier(plan, node)
        case "trtmc.BlockAttention" | "trtmc.GridAttention":
            lower_blocks(plan, node)
        case op if op in LOWERINGS:
            LOWERINGS[op](plan, node)
        case "trtmc.AllReduce":
            lower_sum(plan, node)
        case "trtmc.Call":
            lower_call(plan, node)
        case "trtmc.Triton":
            lower_triton(plan, node)
        case "trtmc.Pool":
            rows.lower_pool(plan, node)
        case _:
            unsupported(node)
