"""The limits of a step, and the ranges of shapes that TensorRT optimises for."""

from collections.abc import Mapping
from dataclasses import dataclass

from trtmc.backends.description import Limits, is_decoder
from trtmc.errors import Error
from trtmc.graph import Graph
from trtmc.graph.portable import cache_length, head_width
from trtmc.progress import announce

# A linear cache is reserved whole and read whole, so a model's own limit is a poor default.
_DEFAULT_LENGTH = 4096
_MOST_ELEMENTS = 2**31 - 1  # in one tensor


@dataclass(frozen=True)
class Profile:
    name: str
    axes: Mapping[str, tuple[int, int]]
    """The typical and the largest size of each named axis. The smallest is 1."""


def plan_steps(graph: Graph) -> tuple[Limits, list[Profile]]:
    """A decoder's sequence limit is lowered here, unless one was asked for."""
    if not any(node.op.endswith("Attention") for node in graph.nodes):
        raise Error(
            f"the {graph.request.backend} backend takes graphs that attend over sequences, and "
            f"{graph.name} does not; use --backend cpu or cuda"
        )
    return _decoder(graph) if is_decoder(graph) else _encoder(graph)


def _decoder(graph: Graph) -> tuple[Limits, list[Profile]]:
    model_limit = graph.sequence_length
    if graph.request.max_sequence_length is None:
        graph.sequence_length = min(model_limit, _DEFAULT_LENGTH)
    limits = Limits.of(graph, tokens=512, sequences=4)
    length, batch = limits.sequence_length, limits.step_sequences

    layers = [node for node in graph.nodes if node.op == "trtmc.CachedAttention"]
    widths = [node.attributes["kv_heads"] * head_width(node) for node in layers]
    if batch * cache_length(graph) * max(widths) > _MOST_ELEMENTS:
        raise Error(
            f"a cache of {batch} sequences of {length} tokens is beyond TensorRT's 2^31 values in "
            "a tensor; lower --max-batch-size or --max-sequence-length"
        )
    mebibytes = -(-2 * sum(widths) * cache_length(graph) * graph.dtype.itemsize // 2**20)
    lowered = f" (the model allows {model_limit})" if length < model_limit else ""
    announce(
        f"The cache takes {mebibytes} MiB of GPU memory for each of up to {batch} sequences of "
        f"{length} tokens{lowered}; --max-batch-size and --max-sequence-length change that"
    )

    rows = min(limits.step_tokens, length)
    outputs = min(limits.step_outputs, rows)
    return limits, [
        Profile("decode", {"sequences": (1, batch), "rows": (1, 1), "outputs": (1, batch)}),
        Profile(
            "prefill",
            {"sequences": (1, 1), "rows": (min(rows, 128), rows), "outputs": (1, outputs)},
        ),
    ]


def _encoder(graph: Graph) -> tuple[Limits, list[Profile]]:
    """Many short sequences or a few long ones, so that neither needs memory for both at once."""
    limits = Limits.of(graph, tokens=8192, sequences=64)
    length, tokens = limits.sequence_length, limits.step_tokens
    batch = min(limits.step_sequences, tokens)
    shapes = {"short": (batch, min(length, tokens // batch))}
    if shapes["short"][1] < length:
        shapes["long"] = (tokens // length, length)
    return limits, [
        Profile(name, {"sequences": (min(sequences, 8), sequences), "rows": (rows, rows)})
        for name, (sequences, rows) in shapes.items()
    ]
