"""DINOv2: a vision transformer with scaled branches, whose positions stretch to the image."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Positive, Size, Weights
from trtmc.checkpoint.labels import Labels
from trtmc.graph import Graph, ItemStep, Tensor, maps, ops
from trtmc.media.image import CLASSIFICATION, add_image_model, with_class_token
from trtmc.media.preprocessing import read_preprocessing
from trtmc.request import BuildRequest
from trtmc.weight import Array


@dataclass(frozen=True)
class Dinov2Config:
    hidden_size: Size = 768
    mlp_ratio: Positive = 4
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 12
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-6
    image_size: Size = 224
    patch_size: Size = 14
    num_channels: Literal[3] = 3
    qkv_bias: bool = True
    use_swiglu_ffn: bool = False
    head_dim: None = None


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(Dinov2Config)
    preprocessing = read_preprocessing(checkpoint, "BitImageProcessor")
    patch, width = config.patch_size, config.hidden_size
    down, across = (side // patch for side in preprocessing.crop)
    graph = Graph("encoder", request)
    step = ItemStep(graph, 1 + down * across)

    root, classifies = checkpoint.weights, CLASSIFICATION in request.tasks
    model = root / "dinov2" if classifies or root.has("dinov2") else root
    stored = model / "embeddings"
    filters = stored / "patch_embeddings" / "projection"
    x = maps.convolution(preprocessing.pixels(step), filters, width, patch, stride=patch, bias=True)
    token = stored.tensor("cls_token", (1, 1, width))
    x = with_class_token(step, x, token, positions(stored, down, across, config))
    epsilon = config.layer_norm_eps
    for index in range(config.num_hidden_layers):
        graph.mark_boundary(x)
        layer = model / "encoder" / "layer" / index
        normed = ops.layer_norm(x, layer / "norm1", epsilon)
        x += scaled(attention(normed, layer / "attention", config, step), layer / "layer_scale1")
        normed = ops.layer_norm(x, layer / "norm2", epsilon)
        x += scaled(mlp(normed, layer / "mlp", config), layer / "layer_scale2")
    graph.mark_boundary(x)
    x = ops.layer_norm(x, model / "layernorm", epsilon)

    vector, labels = step.pool(x, "cls"), None
    if classifies:
        # The head also reads the mean of the patches: that of all rows, without the class token.
        mean = step.pool(x, "mean")
        vector = ops.concatenate([vector, mean + (mean - vector) / (down * across)])
        labels = Labels.read(checkpoint)
    add_image_model(writer, preprocessing, x, vector, root / "classifier", labels)


def positions(weights: Weights, down: int, across: int, config: Dinov2Config) -> Array:
    """The class token's row, then the trained grid stretched to `down` by `across` patches."""
    side, width = config.image_size // config.patch_size, config.hidden_size
    table = weights.tensor("position_embeddings", (1, 1 + side * side, width)).read()[0]
    table = table.astype(np.float64)
    grid = bicubic(side, down) @ table[1:].reshape(side, side * width)
    grid = bicubic(side, across) @ grid.reshape(down, side, width)
    return np.concatenate([table[:1], grid.reshape(-1, width)])


def bicubic(old: int, new: int) -> Array:
    """`[new, old]`, as PyTorch interpolates: four taps, a = -0.75, and the edges repeated."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    shares = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return matrix


def scaled(x: Tensor, weights: Weights) -> Tensor:
    return x * x.graph.constant(weights.tensor("lambda1", (x.width,)))


def attention(x: Tensor, weights: Weights, config: Dinov2Config, step: ItemStep) -> Tensor:
    q, k, v = (
        ops.linear(x, weights / "attention" / name, x.width, bias=config.qkv_bias, split="outputs")
        for name in ("query", "key", "value")
    )
    mixed = step.attention(q, k, v, config.num_attention_heads)
    return ops.linear(mixed, weights / "output" / "dense", x.width, bias=True, split="inputs")


def mlp(x: Tensor, weights: Weights, config: Dinov2Config) -> Tensor:
    width = int(x.width * config.mlp_ratio)
    if not config.use_swiglu_ffn:
        hidden = ops.linear(x, weights / "fc1", width, bias=True, split="outputs")
        hidden = ops.activation(hidden, config.hidden_act)
        return ops.linear(hidden, weights / "fc2", x.width, bias=True, split="inputs")
    width = (int(width * 2 / 3) + 7) // 8 * 8
    gate, up = ops.split(ops.linear(x, weights / "weights_in", 2 * width, bias=True), [width] * 2)
    return ops.linear(ops.silu(gate) * up, weights / "weights_out", x.width, bias=True)
