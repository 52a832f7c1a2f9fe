"""Attention over packed sequences, and over the paged cache."""

from itertools import accumulate
from typing import Any

import numpy as np

from trtmc.backends.cuda import tiles
from trtmc.backends.cuda.kernels import attention as kernels
from trtmc.backends.cuda.lowering.rows import dense_view
from trtmc.backends.cuda.plan import Buffer, Expr, Plan, View, allocate
from trtmc.backends.description import caches
from trtmc.graph import Graph, Node
from trtmc.graph.graph import FLOAT32, INT32

_LONGEST, _SEQUENCES = Expr("longest"), Expr("sequences")
_PAGES = View(Buffer("tables", "input"), np.dtype(np.int64))


def lower_packed(plan: Plan, node: Node) -> None:
    given = _arguments(plan, node)
    grid = (_LONGEST.blocks(given["BLOCK_M"]), given["HEADS"], _SEQUENCES)
    plan.launch(node.name, kernels.packed, grid, **given)


class CachedAttention:
    def __init__(self, plan: Plan, graph: Graph) -> None:
        self._plan = plan
        shapes = caches(graph)
        sizes = [c["kv_heads"] * (c["key_width"] + c["value_width"]) for c in shapes]
        self._offsets = [0, *accumulate(sizes)]
        tasks = plan.limits.step_sequences * max((c["kv_heads"] for c in shapes), default=0)
        self._arrivals = allocate("arrivals", (tasks,), INT32, permanent=True)

    def lower(self, node: Node) -> None:
        plan, given = self._plan, _arguments(self._plan, node)
        heads, kv_heads = given["HEADS"], given["KV_HEADS"]
        rotation = [dense_view(plan, node.name, tensor) for tensor in node.inputs[4:]]
        cos, sin = rotation or [given["q"]] * 2
        given |= {"cos": cos, "sin": sin, "ROTARY": bool(rotation), "pages": _PAGES}
        given["offset"] = Expr(self._offsets[node.attributes["cache"]])

        # Rows that start inside a page can reach into one more.
        pages = _LONGEST.blocks(kernels.PAGE.value).apply("add", 1)
        plan.launch(
            node.name, kernels.append, (pages, kv_heads, _SEQUENCES), **given, when=_LONGEST > 1
        )
        grid = (heads, _LONGEST.blocks(given["BLOCK_M"]), _SEQUENCES)
        plan.launch(node.name, kernels.prefill, grid, **given, when=_LONGEST > 1)

        splits = Expr(tiles.DECODE_PROGRAMS).blocks(_SEQUENCES * kv_heads)
        programs = tiles.DECODE_PROGRAMS + plan.limits.step_sequences * kv_heads
        partial_heads = programs * heads // kv_heads
        given |= {
            "partials": allocate(f"{node.name}.partials", (partial_heads, given["DV"]), FLOAT32),
            "log_totals": allocate(f"{node.name}.log_totals", (partial_heads,), FLOAT32),
            "arrivals": self._arrivals,
            "LEAST_PAGES": tiles.decode_pages(
                max(given["D"], given["DV"]) * given["q"].dtype.itemsize
            ),
        }
        grid = (kv_heads, _SEQUENCES, splits.at_most(tiles.DECODE_SPLITS))
        plan.launch(
            node.name, kernels.decode, grid, **given, when=_LONGEST <= 1, warps=tiles.DECODE_WARPS
        )


def _arguments(plan: Plan, node: Node) -> dict[str, Any]:
    q, k, v, sequences = map(plan.view, node.inputs[:4])
    return {
        "q": q,
        "k": k,
        "v": v,
        "sequences": sequences,
        "out": plan.view(node.outputs[0]),
        "Q_STRIDE": q.stride,
        "K_STRIDE": k.stride,
        "V_STRIDE": v.stride,
        "HEADS": node.attributes["heads"],
        "KV_HEADS": node.attributes["kv_heads"],
        "D": node.attributes["key_width"],
        "DV": node.attributes["value_width"],
        "SCALE": node.attributes["scale"],
        "BLOCK_M": 16 if q.dtype == FLOAT32 else 64,
    }
