"""The section `<graph>.engine`: what the runtime must know of a graph, whatever the backend."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from trtmc.graph import Graph, Tensor

_OUTPUT_ROWS = 32


@dataclass(frozen=True)
class Limits:
    sequence_length: int
    step_tokens: int
    step_sequences: int
    step_outputs: int

    @staticmethod
    def of(graph: Graph, tokens: int, sequences: int) -> Limits:
        """From a backend's preferred step size."""
        length = graph.sequence_length
        sequences = graph.request.max_batch_size or sequences
        # A decoder splits a prompt over steps; an encoder needs a whole sequence at once.
        least = sequences if is_decoder(graph) else length
        tokens = min(max(tokens, least), length * sequences)
        return Limits(length, tokens, sequences, min(max(sequences, _OUTPUT_ROWS), tokens))

    def rows(self) -> dict[str, int]:
        """The most rows along each named axis."""
        return {
            "tokens": self.step_tokens,
            "sequences": self.step_sequences,
            "outputs": self.step_outputs,
        }


def caches(graph: Graph) -> list[dict[str, int]]:
    return [
        {key: node.attributes[key] for key in ("kv_heads", "key_width", "value_width")}
        for node in graph.nodes
        if node.op == "trtmc.CachedAttention"
    ]


def is_decoder(graph: Graph) -> bool:
    return bool(caches(graph))


def describe(graph: Graph, limits: Limits) -> dict[str, Any]:
    def port(tensor: Tensor) -> dict[str, Any]:
        return {"name": tensor.name, "dtype": tensor.dtype.name, "shape": list(tensor.shape)}

    return {
        "precision": graph.request.precision,
        "limits": asdict(limits),
        "inputs": [port(tensor) for tensor in graph.inputs()],
        "outputs": [port(tensor) for tensor in graph.outputs.values()],
        "caches": caches(graph),
    }
