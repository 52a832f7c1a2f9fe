"""ViT: patches after a class token, learned positions, and pre-norm layers of attention."""

from dataclasses import dataclass
from typing import Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.labels import Labels
from trtmc.errors import Error
from trtmc.graph import Graph, ItemStep, Tensor, maps, ops
from trtmc.media.image import CLASSIFICATION, add_image_model, with_class_token
from trtmc.media.preprocessing import read_preprocessing
from trtmc.request import BuildRequest


@dataclass(frozen=True)
class ViTConfig:
    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 12
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    image_size: Size | tuple[Size, Size] = 224
    patch_size: Size = 16
    num_channels: Literal[3] = 3
    qkv_bias: bool = True
    head_dim: None = None


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(ViTConfig)
    size, patch, width = config.image_size, config.patch_size, config.hidden_size
    size = size if isinstance(size, tuple) else (size, size)
    preprocessing = read_preprocessing(checkpoint, "ViTImageProcessor", size)
    if preprocessing.crop != size:
        raise Error(
            f"the image processor gives images of {list(preprocessing.crop)} and config.json has "
            f"the image_size {list(size)}; make them the same"
        )
    rows = 1 + (size[0] // patch) * (size[1] // patch)
    graph = Graph("encoder", request)
    step = ItemStep(graph, rows)

    root, classifies = checkpoint.weights, CLASSIFICATION in request.tasks
    model = root / "vit" if classifies or root.has("vit") else root
    stored = model / "embeddings"
    filters = stored / "patch_embeddings" / "projection"
    x = maps.convolution(preprocessing.pixels(step), filters, width, patch, stride=patch, bias=True)
    positions = stored.tensor("position_embeddings", (1, rows, width)).read()[0]
    x = with_class_token(step, x, stored.tensor("cls_token", (1, 1, width)), positions)
    epsilon = config.layer_norm_eps
    for index in range(config.num_hidden_layers):
        graph.mark_boundary(x)
        layer = model / "encoder" / "layer" / index
        normed = ops.layer_norm(x, layer / "layernorm_before", epsilon)
        x += attention(normed, layer / "attention", config, step)
        x += mlp(ops.layer_norm(x, layer / "layernorm_after", epsilon), layer, config)
    graph.mark_boundary(x)
    x = ops.layer_norm(x, model / "layernorm", epsilon)

    labels = Labels.read(checkpoint) if classifies else None
    add_image_model(writer, preprocessing, x, step.pool(x, "cls"), root / "classifier", labels)


def attention(x: Tensor, weights: Weights, config: ViTConfig, step: ItemStep) -> Tensor:
    q, k, v = (
        ops.linear(x, weights / "attention" / name, x.width, bias=config.qkv_bias, split="outputs")
        for name in ("query", "key", "value")
    )
    mixed = step.attention(q, k, v, config.num_attention_heads)
    return ops.linear(mixed, weights / "output" / "dense", x.width, bias=True, split="inputs")


def mlp(x: Tensor, layer: Weights, config: ViTConfig) -> Tensor:
    width = config.intermediate_size
    hidden = ops.linear(x, layer / "intermediate" / "dense", width, bias=True, split="outputs")
    hidden = ops.activation(hidden, config.hidden_act)
    return ops.linear(hidden, layer / "output" / "dense", x.width, bias=True, split="inputs")
