"""The operators of graph/single.py and graph/frames.py."""

from collections import Counter
from typing import Any

from trtmc.backends.cuda.fusion import Group
from trtmc.backends.cuda.kernels.frames import channel_sums, delay, group_scales
from trtmc.backends.cuda.kernels.full import full, turn_heads
from trtmc.backends.cuda.kernels.full_sm90 import HALF, TILE, full_sm90
from trtmc.backends.cuda.lowering.rows import copy_rows, dense_view, lower_reshape
from trtmc.backends.cuda.plan import Expr, Plan, Tiled, View, allocate, power_of_two, row_count
from trtmc.graph import Node, Tensor
from trtmc.graph.graph import FLOAT32

_TILE = 2048
_PARTS = 256


def place_stacked(plan: Plan, groups: list[Group]) -> None:
    """Heads that are turned and then stacked are written where they belong."""
    anchors = [group.anchor for group in groups if group.anchor]
    turned = {node.outputs[0] for node in anchors if node.op == "trtmc.TurnHeads"}
    for node in (node for node in anchors if node.op == "trtmc.StackRows"):
        for part, view in _places(plan, node):
            if part in turned:
                plan.views.setdefault(part, view)


def place_beside(plan: Plan, groups: list[Group]) -> None:
    """Attention and a product that are only joined side by side write where they belong."""
    makers = {x: group.anchor.op for group in groups if group.anchor for x in group.results}
    reads = Counter(x for group in groups for x in group.reads())
    for node in (g.anchor for g in groups if g.anchor and g.anchor.op == "Concat"):
        if [makers.get(x) for x in node.inputs] != ["trtmc.FullAttention", "Gemm"]:
            continue
        view = plan.view(node.outputs[0])
        for part in node.inputs:
            if reads[part] == 1 and part not in part.graph.outputs.values():
                plan.views.setdefault(part, view)
            view = view.shifted(part.width)


def _places(plan: Plan, node: Node) -> list[tuple[Tensor, View]]:
    (leading, x), view = node.inputs, plan.view(node.outputs[0])
    return [(leading, view), (x, view.shifted(int(leading.rows) * view.stride))]


def _stack_rows(plan: Plan, node: Node) -> None:
    for part, view in _places(plan, node):
        if plan.views.get(part) != view:
            copy_rows(plan, node.name, part, view)


def _take_rows(plan: Plan, node: Node) -> None:
    view = plan.view(node.inputs[0])
    plan.views[node.outputs[0]] = view.shifted(node.attributes["first"] * view.stride)


def _delay(plan: Plan, node: Node) -> None:
    y = node.outputs[0]
    values = row_count(y.rows) * y.width
    plan.launch(
        node.name,
        delay,
        (values.blocks(_TILE),),
        x=dense_view(plan, node.name, node.inputs[0]),
        out=plan.view(y),
        values=values,
        DISTANCE=node.attributes["rows"] * y.width,
        BLOCK=_TILE,
    )


def _attention(plan: Plan, node: Node) -> None:
    a, (q, k, v) = node.attributes, map(plan.view, node.inputs[:3])
    queries, keys = (row_count(x.rows) for x in node.inputs[:2])
    groups = queries.blocks(a["group"]) if a["group"] else Expr(1)
    if a["group"]:
        queries = keys = Expr(a["group"])
    given: dict[str, Any] = {"out": plan.view(node.outputs[0]), "queries": queries, "keys": keys}
    given |= {"HEADS": a["heads"], "D": a["key_width"], "SCALE": a["scale"]}
    given["OUT_STRIDE"] = given["out"].stride
    if _suits_sm90(plan, node):
        tasks = queries.blocks(TILE.value) * groups * a["heads"]
        for name, x, rows in zip("qkv", node.inputs, (HALF, TILE, TILE), strict=True):
            shape, tile = (plan.most(x.rows), x.width), (rows.value, a["key_width"])
            given[f"{name}_tiles"] = Tiled(plan.view(x), shape, tile)
        grid, enough = (tasks.at_most(Expr("multiprocessors")),), keys > TILE.value - 1
        plan.launch(node.name, full_sm90, grid, when=enough, stages=1, tasks=tasks, **given)
        if (a["group"] or plan.fewest(node.inputs[1].rows)) >= TILE.value:
            return
        given["when"] = enough <= 0

    # The widest tiles whose keys and values fit in shared memory, a few stages deep.
    head_bytes = power_of_two(a["key_width"]) * q.dtype.itemsize
    block_m, block_n, stages = 128, 128 if plan.gpu.shared_bytes >= 224 * 1024 else 64, 3
    if q.dtype == FLOAT32 or head_bytes > 256:
        block_m, block_n, stages = (16, 16, 1) if q.dtype == FLOAT32 else (16, 32, 1)
    plan.launch(
        node.name,
        full,
        (queries.blocks(block_m), a["heads"], groups),
        warps=8,
        stages=stages,
        q=q,
        k=k,
        v=v,
        key_bias=dense_view(plan, node.name, node.inputs[3]) if "key_bias" in a else None,
        Q_STRIDE=q.stride,
        K_STRIDE=k.stride,
        V_STRIDE=v.stride,
        BLOCK_M=block_m,
        BLOCK_N=block_n,
        **given,
    )


def _suits_sm90(plan: Plan, node: Node) -> bool:
    a, (q, k, *_) = node.attributes, node.inputs
    return (
        plan.gpu.sm == 90
        and q.dtype != FLOAT32
        and a["key_width"] in (64, 128)
        and "key_bias" not in a
        and (a["group"] or plan.most(k.rows)) >= TILE.value
        and all(plan.view(x).can_tile for x in node.inputs)
    )


def _turn_heads(plan: Plan, node: Node) -> None:
    x, gain, *waves = node.inputs
    cos, sin = [dense_view(plan, node.name, wave) for wave in waves] or (None, None)
    columns, rows, out = power_of_two(gain.width), row_count(x.rows), plan.view(node.outputs[0])
    block = max(_TILE // columns, 1)
    plan.launch(
        node.name,
        turn_heads,
        (rows.blocks(block), x.width // gain.width),
        warps=8,
        x=plan.view(x),
        gain=plan.view(gain),
        cos=cos,
        sin=sin,
        out=out,
        rows=rows,
        X_STRIDE=plan.view(x).stride,
        OUT_STRIDE=out.stride,
        RUN=gain.width,
        PAIRS=waves[0].width if waves else 0,
        LEADING=node.attributes["leading"],
        EPSILON=node.attributes["epsilon"],
        BLOCK_M=block,
        BLOCK_N=columns,
    )


def _group_scales(plan: Plan, node: Node) -> None:
    a, (x, mask, gain, bias) = node.attributes, node.inputs
    rows, columns = a["height"] * a["width"], min(power_of_two(x.width), 64)
    block, each = _TILE // columns, x.width // a["groups"]
    parts = min(power_of_two(-(-rows // block)), _PARTS)
    partials = allocate(f"{node.name}.partials", (3 * x.width, parts), FLOAT32)
    plan.launch(
        node.name,
        channel_sums,
        (parts, -(-x.width // columns)),
        warps=8,
        x=plan.view(x),
        mask=dense_view(plan, node.name, mask),
        partials=partials,
        X_STRIDE=plan.view(x).stride,
        ROWS=rows,
        N=x.width,
        PARTS=parts,
        BLOCK_M=block,
        BLOCK_N=columns,
    )
    plan.launch(
        node.name,
        group_scales,
        (a["groups"],),
        x=plan.view(x),
        partials=partials,
        gain=plan.view(gain),
        bias=plan.view(bias),
        out=plan.view(node.outputs[0]),
        N=x.width,
        EACH=each,
        PARTS=parts,
        EPSILON=a["epsilon"],
        BLOCK=power_of_two(each),
    )


LOWERINGS = {
    "trtmc.Delay": _delay,
    "trtmc.FullAttention": _attention,
    "trtmc.GroupScales": _group_scales,
    "trtmc.OnlyItem": lower_reshape,
    "trtmc.StackRows": _stack_rows,
    "trtmc.TakeRows": _take_rows,
    "trtmc.TurnHeads": _turn_heads,
}
