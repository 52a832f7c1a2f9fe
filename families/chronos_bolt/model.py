"""Chronos-Bolt: a T5 encoder over patches of a series, and one decoder token for every quantile."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Positive, Size, Weights
from trtmc.checkpoint.tying import embedding_and_head
from trtmc.errors import Error, UsageError
from trtmc.graph import EncoderStep, Graph, Tensor, ops
from trtmc.graph.buckets import bucket_bias
from trtmc.graph.graph import FLOAT32
from trtmc.request import BuildRequest


@dataclass(frozen=True)
class SeriesConfig:
    context_length: Size
    prediction_length: Size
    input_patch_size: Size
    input_patch_stride: Size
    quantiles: list[Positive]
    use_reg_token: bool = False


@dataclass(frozen=True)
class BoltConfig:
    chronos_config: SeriesConfig
    d_model: Size = 512
    d_kv: Size = 64
    d_ff: Size = 2048
    num_layers: Size = 6
    num_decoder_layers: Size | None = None
    num_heads: Size = 8
    relative_attention_num_buckets: Size = 32
    relative_attention_max_distance: Size = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: Literal["relu"] = "relu"
    dense_act_fn: Literal["relu"] = "relu"
    is_gated_act: Literal[False] = False
    decoder_start_token_id: Literal[0] = 0


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(BoltConfig)
    series = config.chronos_config
    check(series, request)
    graph = Graph("encoder", request)
    patches = math.ceil(series.context_length / series.input_patch_size)
    step = EncoderStep(graph, patches + series.use_reg_token)
    missing = graph.input("key_bias", ("tokens",), FLOAT32)

    root = checkpoint.weights
    x = decode(encode(step, missing, root, config), step, missing, root, config)
    width = len(series.quantiles) * series.prediction_length
    graph.output("quantiles", residual_block(x, root / "output_patch_embedding", width, config))

    settings = {
        "context_length": series.context_length,
        "horizon": series.prediction_length,
        "quantiles": series.quantiles,
        "patch_size": series.input_patch_size,
        "closing_row": series.use_reg_token,
    }
    writer.add_json("forecasting", settings)
    writer.add_engine(graph)


def check(series: SeriesConfig, request: BuildRequest) -> None:
    if request.max_sequence_length is not None:
        raise UsageError("--max-sequence-length does not apply to this model; leave it out")
    if series.input_patch_stride != series.input_patch_size:
        raise Error(
            f"input_patch_stride is {series.input_patch_stride} in config.json, which is not "
            f"supported; expected input_patch_size, {series.input_patch_size}"
        )
    levels = series.quantiles
    if not levels or levels != sorted(set(levels)) or levels[-1] >= 1:
        raise Error(f"quantiles is {levels} in config.json; expected rising numbers below 1")


def embed(tokens: Tensor, root: Weights, config: BoltConfig) -> Tensor:
    """Token 0 starts the decoder, and token 1, [REG], closes the encoder's input."""
    shape = (1 + config.chronos_config.use_reg_token, config.d_model)
    table, _ = embedding_and_head(root / "shared", root / "decoder.embed_tokens", shape, True)
    return ops.embedding(tokens, table, *shape)


def encode(step: EncoderStep, missing: Tensor, root: Weights, config: BoltConfig) -> Tensor:
    graph, series = step.graph, config.chronos_config
    patches = graph.input("patches", ("tokens", 2 * series.input_patch_size), FLOAT32)
    x = residual_block(
        patches.cast(graph.dtype), root / "input_patch_embedding", config.d_model, config
    )
    if series.use_reg_token:
        closing = step.tokens.reshape(1).binary("Greater", 0, np.dtype(bool))
        x = ops.where(closing, embed(step.tokens, root, config), x)

    bias = bucket_bias(
        root / "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
        config.num_heads,
        config.relative_attention_num_buckets,
        config.relative_attention_max_distance,
    )
    for index in range(config.num_layers):
        graph.mark_boundary(x)
        layer = root / "encoder" / "block" / index / "layer"
        normed, weights = norm(x, layer / 0, config), layer / 0 / "SelfAttention"
        q, k, v = (project(normed, weights / name, config) for name in "qkv")
        mixed = step.attention(q, k, v, config.num_heads, 1, relative_bias=bias, key_bias=missing)
        x += ops.linear(mixed, weights / "o", x.width, split="inputs")
        x += feed_forward(x, layer / 1, config)
    return ops.rms_norm(x, root / "encoder" / "final_layer_norm", config.layer_norm_epsilon)


def decode(
    encoded: Tensor, step: EncoderStep, missing: Tensor, root: Weights, config: BoltConfig
) -> Tensor:
    """[sequences, hidden]."""
    x = embed(step.graph.input("queries", ("sequences",)), root, config)
    for index in range(config.num_decoder_layers or config.num_layers):
        step.graph.mark_boundary(x)
        layer = root / "decoder" / "block" / index / "layer"
        # A token that attends to itself alone gets its own value.
        weights = layer / 0 / "SelfAttention"
        value = project(norm(x, layer / 0, config), weights / "v", config)
        x += ops.linear(value, weights / "o", x.width, split="inputs")

        weights = layer / 1 / "EncDecAttention"
        q = project(norm(x, layer / 1, config), weights / "q", config)
        k, v = (project(encoded, weights / name, config) for name in "kv")
        mixed = step.attention(q, k, v, config.num_heads, 1, key_bias=missing)
        x += ops.linear(mixed, weights / "o", x.width, split="inputs")
        x += feed_forward(x, layer / 2, config)
    step.graph.mark_boundary(x)
    return ops.rms_norm(x, root / "decoder" / "final_layer_norm", config.layer_norm_epsilon)


def residual_block(x: Tensor, weights: Weights, width: int, config: BoltConfig) -> Tensor:
    hidden = ops.linear(x, weights / "hidden_layer", config.d_ff, bias=True).unary("Relu")
    out = ops.linear(hidden, weights / "output_layer", width, bias=True)
    return out + ops.linear(x, weights / "residual_layer", width, bias=True)


def feed_forward(x: Tensor, layer: Weights, config: BoltConfig) -> Tensor:
    weights = layer / "DenseReluDense"
    hidden = ops.linear(norm(x, layer, config), weights / "wi", config.d_ff, split="outputs")
    return ops.linear(hidden.unary("Relu"), weights / "wo", x.width, split="inputs")


def project(x: Tensor, weights: Weights, config: BoltConfig) -> Tensor:
    return ops.linear(x, weights, config.num_heads * config.d_kv, split="outputs")


def norm(x: Tensor, layer: Weights, config: BoltConfig) -> Tensor:
    return ops.rms_norm(x, layer / "layer_norm", config.layer_norm_epsilon)
