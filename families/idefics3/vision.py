"""The processor's settings, and the tower that encodes one tile."""

from dataclasses import dataclass
from typing import Literal

from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.config import parse_config
from trtmc.checkpoint.weights import Tensors
from trtmc.errors import Error
from trtmc.graph import Graph, ItemStep, Tensor, maps, ops
from trtmc.media.preprocessing import PixelSettings, processor_type, processor_values
from trtmc.weight import Array, Weight

PROCESSOR = "Idefics3ImageProcessor"


@dataclass(frozen=True)
class VisionConfig:
    hidden_size: Size = 1152
    intermediate_size: Size = 3072
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 16
    num_channels: Literal[3] = 3
    image_size: Size = 224
    patch_size: Size = 32
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6

    @property
    def side(self) -> int:
        """How many patches lie along a tile."""
        return self.image_size // self.patch_size


@dataclass(frozen=True)
class Edge:
    longest_edge: Size


@dataclass(frozen=True)
class Processor(PixelSettings):
    resample: Literal[0, 1, 2, 3, 4] = 1
    do_resize: bool = True
    size: Edge = Edge(4 * 364)
    do_image_splitting: bool = True
    max_image_size: Edge = Edge(364)


def read_processor(
    checkpoint: Checkpoint, config: VisionConfig, factor: int
) -> tuple[Processor, str]:
    """Also gives the fields of the runtime's `Tiling`, in order."""
    tile, rows = config.image_size, (config.side // factor) ** 2
    usual = {"size": {"longest_edge": 4 * tile}, "max_image_size": {"longest_edge": tile}}
    values, file = processor_values(checkpoint, usual)
    if (kind := processor_type(values, PROCESSOR)) != PROCESSOR:
        raise Error(f"{file} names the image processor {kind}; expected {PROCESSOR}")
    processor = parse_config(Processor, values, file)
    if processor.max_image_size.longest_edge != tile:
        raise Error(
            f"{file} has the max_image_size {processor.max_image_size.longest_edge}, and "
            f"config.json the image_size {tile}; make them the same"
        )
    if not rows or config.side % factor:
        raise Error(
            f"config.json has the scale_factor {factor}; expected one that divides the "
            f"{config.side} patches along a tile"
        )
    outer = checkpoint.json("processor_config.json")
    if isinstance(outer, dict) and outer.get("image_seq_len", rows) != rows:
        raise Error(
            f"processor_config.json has the image_seq_len {outer['image_seq_len']}, and the model "
            f"gives {rows} rows for a tile; correct it"
        )
    edge = processor.size.longest_edge if processor.do_resize else 0
    return processor, f"{edge} {tile} {processor.do_image_splitting:d} {processor.filter} {rows}"


def vision_graph(
    checkpoint: Checkpoint, config: VisionConfig, processor: Processor, factor: int, features: int
) -> Graph:
    graph = Graph("vision", checkpoint.request)
    side, patch, width = config.side, config.patch_size, config.hidden_size
    step = ItemStep(graph, side * side)

    model, epsilon = checkpoint.weights / "model" / "vision_model", config.layer_norm_eps
    stored = model / "embeddings"
    x = step.pixels(config.image_size, config.image_size, *processor.scale_and_offset())
    x = maps.convolution(x, stored / "patch_embedding", width, patch, stride=patch, bias=True)
    x = step.to_tokens(x)
    x += ops.embedding(step.positions, stored / "position_embedding", side * side, width)
    for index in range(config.num_hidden_layers):
        graph.mark_boundary(x)
        layer = model / "encoder" / "layers" / index
        normed = ops.layer_norm(x, layer / "layer_norm1", epsilon)
        x += attention(normed, layer / "self_attn", config, step)
        x += mlp(ops.layer_norm(x, layer / "layer_norm2", epsilon), layer / "mlp", config)
    graph.mark_boundary(x)
    x = step.to_map(ops.layer_norm(x, model / "post_layernorm", epsilon), side, side)

    filters = Weights(AsFilters(checkpoint.weights.tensors), "model.connector.modality_projection")
    x = maps.convolution(x, filters / "proj", features, factor, stride=factor)
    graph.output("embeddings", maps.channels_last(x))
    return graph


@dataclass(frozen=True)
class AsFilters:
    """The pixel shuffle joins each square of patches row by row, and a linear layer follows.

    Together they are a strided convolution, whose filters are that layer's rows rearranged.
    """

    tensors: Tensors

    def has(self, name: str) -> bool:
        return self.tensors.has(name)

    def tensor(self, name: str, shape: tuple[int, ...]) -> Weight:
        features, width, down, across = shape
        matrix = self.tensors.tensor(name, (features, down * across * width))

        def rows(start: int, stop: int) -> Array:
            return matrix.rows(start, stop).reshape(-1, down, across, width).transpose(0, 3, 1, 2)

        return Weight(name, shape, rows)


def attention(x: Tensor, weights: Weights, config: VisionConfig, step: ItemStep) -> Tensor:
    q, k, v = (
        ops.linear(x, weights / name, x.width, bias=True, split="outputs")
        for name in ("q_proj", "k_proj", "v_proj")
    )
    mixed = step.attention(q, k, v, config.num_attention_heads)
    return ops.linear(mixed, weights / "out_proj", x.width, bias=True, split="inputs")


def mlp(x: Tensor, weights: Weights, config: VisionConfig) -> Tensor:
    hidden = ops.linear(x, weights / "fc1", config.intermediate_size, bias=True, split="outputs")
    hidden = ops.activation(hidden, config.hidden_act)
    return ops.linear(hidden, weights / "fc2", x.width, bias=True, split="inputs")
