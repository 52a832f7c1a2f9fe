"""Llama-3.2-1B's layers on one GPU of SM 90. Tiles were measured on an H100, in whole steps.

The general path multiplies two or more rows on tensor cores, after a kernel for the norm. Up to
four rows, it is faster to stream the weights as for one row, with five kernels a layer.
"""

from collections.abc import Mapping
from functools import partial

from trtmc.backends.cuda.kernels.matvec import matvec
from trtmc.backends.cuda.plan import Plan
from trtmc.targets import TunedTarget

from .kernels.few_rows import few_rows

# A product's outputs and inputs.
_QKV, _OUTPUT, _GATE_UP, _DOWN = (3072, 2048), (2048, 2048), (8192, 2048), (2048, 8192)
# The outputs of one program, and whether it takes its rows together.
_TWO = {_QKV: (4, False), _OUTPUT: (4, False), _GATE_UP: (2, False), _DOWN: (2, False)}
_FOUR = {_QKV: (8, True), _OUTPUT: (4, False), _GATE_UP: (4, True), _DOWN: (2, False)}


def _stream(rows: int, tiles: Mapping[tuple[int, int], tuple[int, bool]], plan: Plan) -> None:
    """Serves steps of more than half of `rows`, and at most that many."""
    for launch in [launch for launch in plan.launches if launch.kernel.function is matvec]:
        given = launch.given
        if tile := tiles.get((given["N"], given["K"])):
            outputs, together = tile
            served = (given["rows"] > rows // 2) * (given["rows"] <= rows)
            plan.exclude({launch.node, given["prologue"]}, served)
            sizes = {"BLOCK_M": rows, "BLOCK_N": outputs, "TOGETHER": together}
            plan.insert(launch, few_rows, (given["N"] // outputs,), served, warps=4, **sizes)


TARGET = TunedTarget(
    "llama_3_2_1b_sm90",
    {"two-rows": partial(_stream, 2, _TWO), "four-rows": partial(_stream, 4, _FOUR)},
)
