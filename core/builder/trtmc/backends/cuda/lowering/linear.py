"""Linear layers: a matrix-vector kernel for one row, and a tile for each bucket of more."""

from collections import Counter
from typing import Any

from trtmc.backends.cuda import tiles
from trtmc.backends.cuda.codegen import Function
from trtmc.backends.cuda.fusion import Group
from trtmc.backends.cuda.kernels.linear import matmul, matvec
from trtmc.backends.cuda.plan import Expr, Plan
from trtmc.graph import Graph


def prologues(groups: list[Group], graph: Graph) -> dict[Group, Group]:
    """For each product, the group, such as a norm, whose only purpose is to make its input."""
    reads = Counter(tensor for group in groups for tensor in group.reads())
    reads.update(graph.outputs.values())
    makers = {g.results[0]: g for g in groups if g.anchor is None and len(g.results) == 1}
    inputs = {group: group.reads()[0] for group in groups if group.products}
    return {
        group: makers[x]
        for group, x in inputs.items()
        if x in makers and reads[x] == 1 and x.width <= tiles.WHOLE_ROW
    }


def lower_linear(plan: Plan, group: Group, prologue: Group | None) -> None:
    node = group.anchor
    assert node
    x, weight, *bias = node.inputs
    problem = tiles.Product(group.width, x.width, len(group.products), x.dtype.itemsize)
    rows = Expr(x.rows)

    after = Function(plan, group.width)
    after.take_products(group.products, bias[0] if bias else None)
    after.compute(group.nodes)
    for tensor in group.results:
        after.store(tensor)
    epilogue, operands = after.finish()
    shared: dict[str, Any] = {
        "weight": plan.view(weight),
        "operands": operands,
        "EPILOGUE": epilogue,
        "N": problem.n,
        "K": problem.k,
        "PAIRED": problem.parts == 2,
    }

    def launch(kernel: Any, tile: tiles.Tile, grid: tuple[Expr | int, ...], **more: Any) -> None:
        more |= {"warps": tile.warps, "stages": tile.stages, "BLOCK_N": tile.n, "BLOCK_K": tile.k}
        plan.launch(node.name, kernel, grid, **shared, **more)

    before = Function(plan, x.width)
    before.compute(prologue.nodes if prologue else [])
    before.give_back(x)
    source, sources = before.finish()
    tile = tiles.for_one_row(problem)
    launch(
        matvec, tile, (-(-problem.n // tile.n),), when=rows <= 1, sources=sources, PROLOGUE=source
    )

    fewest = 1
    for most, tile in tiles.for_buckets(problem, plan.most(x.rows), plan.gpu):
        launch(
            matmul,
            tile,
            (rows.blocks(tile.m), -(-problem.n // tile.n)),
            when=(rows > fewest) * (rows <= most),
            x=plan.view(x),
            rows=rows,
            X_STRIDE=plan.view(x).stride,
            BLOCK_M=tile.m,
        )
        fewest = most
