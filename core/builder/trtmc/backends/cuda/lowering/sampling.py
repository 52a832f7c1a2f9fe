"""The launches around a decoder step. The runtime's variables say which of them a step needs."""

from typing import Any

from trtmc.backends.cuda.kernels import sampling as kernels
from trtmc.backends.cuda.plan import Buffer, Expr, Plan, View, allocate, power_of_two
from trtmc.graph import Graph, Tensor
from trtmc.graph.graph import FLOAT32, INT32


def lower_chaining(plan: Plan, graph: Graph) -> None:
    """The step's first launch, which takes tokens from the choices of the step before."""
    choices = allocate("sampling.choices", (plan.most("outputs"), 2), INT32, permanent=True)
    plan.outputs["choices"], rows, block = choices.buffer, Expr("tokens"), 256
    given: dict[str, Any] = {
        "tokens": View(Buffer("tokens", "input"), INT32),
        "choices": choices,
        "rows": rows,
    }
    if any(tensor.name == "tokens" for tensor in graph.inputs()):
        grid = (rows.blocks(block),)
        plan.launch("chaining", kernels.chain, grid, when=Expr("chained"), **given, BLOCK=block)


def lower_sampling(plan: Plan, logits: Tensor) -> None:
    rows, chunks = plan.most("outputs"), kernels.CHUNKS.value
    given: dict[str, Any] = {
        "logits": plan.view(logits),
        "draws": View(Buffer("draws", "input"), INT32),
        "masks": View(Buffer("tables", "input"), INT32),
        "choices": View(plan.outputs["choices"], INT32, 2),
        "VOCABULARY": logits.width,
        "BLOCK": max(power_of_two(-(-logits.width // chunks)), 128),
    }
    for name, width, dtype in (
        ("scores", logits.width, FLOAT32),
        ("peaks", chunks, FLOAT32),
        ("log_totals", chunks, FLOAT32),
        ("best", chunks, FLOAT32),
        ("tokens", chunks, INT32),
        ("counts", kernels.WEIGHINGS.value, FLOAT32),
        ("masses", kernels.WEIGHINGS.value, FLOAT32),
    ):
        given[name] = allocate(f"sampling.{name}", (rows, width), dtype)

    def launch(kernel: Any, when: Expr, programs: int = chunks, **more: Any) -> None:
        grid = (programs, Expr("outputs"))
        plan.launch("sampling", kernel, grid, when=when, warps=8, **given, **more)

    shaped = Expr("shaped")
    launch(kernels.greedy, shaped <= 0)
    launch(kernels.pick, shaped <= 0, programs=1, SHAPED=False)
    launch(kernels.shape, shaped)
    for cut, by_mass in (("top_k", False), ("top_p", True)):
        for step in range(kernels.PASSES.value):
            launch(kernels.weigh, Expr(cut), step=Expr(step), MASS=by_mass)
    launch(kernels.draw, shaped)
    launch(kernels.pick, shaped, programs=1, SHAPED=True)
