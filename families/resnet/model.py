"""ResNet: stages of residual blocks of convolutions, each with its batch norm folded in."""

from dataclasses import dataclass
from typing import Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.labels import Labels
from trtmc.graph import Graph, ItemStep, Tensor, maps, ops
from trtmc.media.image import CLASSIFICATION, add_image_model
from trtmc.media.preprocessing import read_preprocessing
from trtmc.request import BuildRequest


@dataclass(frozen=True)
class ResNetConfig:
    num_channels: Literal[3] = 3
    embedding_size: Size = 64
    hidden_sizes: tuple[Size, ...] = (256, 512, 1024, 2048)
    depths: tuple[Size, ...] = (3, 4, 6, 3)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: str = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(ResNetConfig)
    preprocessing = read_preprocessing(checkpoint, "ConvNextImageProcessor")
    graph = Graph("encoder", request)

    root, classifies = checkpoint.weights, CLASSIFICATION in request.tasks
    model = root / "resnet" if classifies or root.has("resnet") else root
    x = preprocessing.pixels(ItemStep(graph))
    x = convolution(x, model / "embedder" / "embedder", config.embedding_size, 7, 2)
    x = maps.max_pool(ops.activation(x, config.hidden_act), 3, 2, 1)
    for stage, (width, depth) in enumerate(zip(config.hidden_sizes, config.depths, strict=False)):
        layers = model / "encoder" / "stages" / stage / "layers"
        for index in range(depth):
            halves = index == 0 and (stage > 0 or config.downsample_in_first_stage)
            x = block(x, layers / index, width, 2 if halves else 1, config)

    labels = Labels.read(checkpoint) if classifies else None
    states, vector = maps.channels_last(x), maps.global_average(x)
    add_image_model(writer, preprocessing, states, vector, root / "classifier" / 1, labels)


def block(x: Tensor, weights: Weights, width: int, stride: int, config: ResNetConfig) -> Tensor:
    if config.layer_type == "basic":
        layers = [(width, 3, stride), (width, 3, 1)]  # features, kernel, stride
    else:
        first, second = (stride, 1) if config.downsample_in_bottleneck else (1, stride)
        layers = [(width // 4, 1, first), (width // 4, 3, second), (width, 1, 1)]
    shortcut = x
    if maps.channels(x) != width or stride != 1:
        shortcut = convolution(x, weights / "shortcut", width, 1, stride)
    for index, shape in enumerate(layers):
        # Inside a block, transformers uses ReLU whatever hidden_act says.
        x = convolution(x.unary("Relu") if index else x, weights / "layer" / index, *shape)
    return ops.activation(x + shortcut, config.hidden_act)


def convolution(x: Tensor, weights: Weights, features: int, kernel: int, stride: int) -> Tensor:
    filters, norm = weights / "convolution", weights / "normalization"
    return maps.convolution(
        x, filters, features, kernel, stride=stride, padding=kernel // 2, batch_norm=norm
    )
