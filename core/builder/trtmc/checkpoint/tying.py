"""Which tensors a language model's embedding and head read."""

import numpy as np

from trtmc.checkpoint.weights import Weights


def embedding_and_head(
    table: Weights, head: Weights, shape: tuple[int, int], tied: bool
) -> tuple[Weights, Weights]:
    """As transformers: a tied pair shares whichever is stored, unless both are, and differ."""
    if not tied:
        return table, head
    if not head.has("weight"):
        return table, table
    if not table.has("weight"):
        return head, head
    blocks = (weights.tensor("weight", shape).blocks(np.dtype("f4")) for weights in (table, head))
    same = all(np.array_equal(a, b) for a, b in zip(*blocks, strict=True))
    return table, table if same else head
