"""The inputs that the runtime gives a graph, and the attention and pooling that depend on them."""

from typing import Any, Literal

from trtmc.errors import Error
from trtmc.graph.graph import Graph, Tensor

PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class EncoderStep:
    """Whole sequences, packed end to end."""

    def __init__(self, graph: Graph, model_limit: int) -> None:
        graph.limit_sequences(model_limit)
        self.tokens = graph.input("tokens", ("tokens",))
        self.positions = graph.input("positions", ("tokens",))
        self.token_types = graph.input("token_types", ("tokens",))
        self._sequences = graph.input("sequences", ("sequences", 2))  # first row, rows

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, heads: int, scale: float | None = None
    ) -> Tensor:
        """Every token attends to its whole sequence."""
        return _attention("trtmc.PackedAttention", q, k, v, self._sequences, heads, scale)

    def pool(self, x: Tensor, mode: PoolingMode) -> Tensor:
        """One row for each sequence."""
        inputs = [x, self._sequences]
        return x.graph.emit("trtmc.Pool", inputs, ("sequences", x.width), mode=mode)


class DecoderStep:
    """The next tokens of several sequences, packed end to end."""

    def __init__(self, graph: Graph, model_limit: int) -> None:
        graph.limit_sequences(model_limit)
        self.tokens = graph.input("tokens", ("tokens",))
        self.positions = graph.input("positions", ("tokens",))
        self.lengths = graph.input("lengths", ("tokens",))
        """For each row, its sequence's length after this step, or its whole prompt's if longer."""
        self._output_rows = graph.input("output_rows", ("outputs",))
        # First row, rows, position of the first row, and where the backend keeps its cache.
        self._sequences = graph.input("sequences", ("sequences", 4))

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, heads: int, scale: float | None = None
    ) -> Tensor:
        """Append k and v to a cache of this call's own, and attend to it causally."""
        cache = sum(node.op == "trtmc.CachedAttention" for node in q.graph.nodes)
        op = "trtmc.CachedAttention"
        return _attention(op, q, k, v, self._sequences, heads, scale, cache=cache)

    def output_rows(self, x: Tensor) -> Tensor:
        """The rows that want logits."""
        return x.graph.emit("Gather", [x, self._output_rows], ("outputs", x.width))


def _attention(
    op: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sequences: Tensor,
    heads: int,
    scale: float | None,
    **attributes: int,
) -> Tensor:
    key_width = q.width // heads
    kv_heads = k.width // max(key_width, 1)
    uneven = not key_width or q.width % heads or k.width % key_width
    if uneven or not kv_heads or heads % kv_heads or v.width % kv_heads:
        raise Error(
            f"attention with {heads} heads cannot divide queries of {q.width}, keys of {k.width} "
            f"and values of {v.width} evenly; check the head counts in config.json"
        )
    value_width = v.width // kv_heads
    sizes = {
        "heads": heads,
        "kv_heads": kv_heads,
        "key_width": key_width,
        "value_width": value_width,
        "scale": float(key_width**-0.5 if scale is None else scale),
    }
    settings: dict[str, Any] = sizes | attributes
    return q.graph.emit(op, [q, k, v, sequences], (q.rows, heads * value_width), **settings)
