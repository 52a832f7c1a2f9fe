"""MPNet: post-norm layers whose attention shares one learned bias for each relative position."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.errors import Error
from trtmc.graph import EncoderStep, Graph, Tensor, ops
from trtmc.request import BuildRequest
from trtmc.text.embedding import add_text_encoder
from trtmc.text.heads import Heads, vocabulary_logits
from trtmc.weight import Weight

PADDING = 1  # whatever config.json says; positions count from after it
SPAN = 128  # keys that are further away share a bucket


@dataclass(frozen=True)
class MPNetConfig:
    vocab_size: Size = 30527
    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 12
    hidden_act: str = "gelu"
    max_position_embeddings: Size = 512
    layer_norm_eps: float = 1e-12
    relative_attention_num_buckets: Literal[32] = 32


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(MPNetConfig)
    limit = config.max_position_embeddings - PADDING - 1
    if limit < 1:
        raise Error(
            f"max_position_embeddings is {config.max_position_embeddings}; expected more than "
            f"{PADDING + 1}, so check config.json"
        )
    graph = Graph("encoder", request)
    step = EncoderStep(graph, limit)

    root = checkpoint.weights
    model = root / "mpnet" if root.has("mpnet") else root
    bias = relative_bias(model / "encoder" / "relative_attention_bias", config)
    x = embeddings(step, model / "embeddings", config)
    for index in range(config.num_hidden_layers):
        graph.mark_boundary(x)
        layer = model / "encoder" / "layer" / index
        x += attention(x, layer / "attention" / "attn", config, step, bias)
        x = ops.layer_norm(x, layer / "attention" / "LayerNorm", config.layer_norm_eps)
        x += mlp(x, layer, config)
        x = ops.layer_norm(x, layer / "output" / "LayerNorm", config.layer_norm_eps)
    graph.mark_boundary(x)

    tasks = heads(checkpoint, model, config, step)
    add_text_encoder(
        writer, checkpoint, step, x, config.vocab_size, 0, tasks, position_padding=PADDING
    )


def embeddings(step: EncoderStep, weights: Weights, config: MPNetConfig) -> Tensor:
    width, positions = config.hidden_size, config.max_position_embeddings
    x = ops.embedding(step.tokens, weights / "word_embeddings", config.vocab_size, width)
    x += ops.embedding(step.positions, weights / "position_embeddings", positions, width)
    return ops.layer_norm(x, weights / "LayerNorm", config.layer_norm_eps)


def bucket(offset: int) -> int:
    """Sixteen on each side: one for each distance below 8, and then two for each doubling."""
    distance = abs(offset)
    index = distance if distance < 8 else min((distance**2).bit_length() + 1, 15)
    return index + 16 * (offset > 0)


def relative_bias(weights: Weights, config: MPNetConfig) -> Weight:
    """[heads, 2 * SPAN + 1], by the key's offset from the query."""
    shape = (config.relative_attention_num_buckets, config.num_attention_heads)
    table = weights.tensor("weight", shape).read().astype(np.float32)
    return Weight.of(weights.name, table[[*map(bucket, range(-SPAN, SPAN + 1))]].T)


def attention(
    x: Tensor, weights: Weights, config: MPNetConfig, step: EncoderStep, bias: Weight
) -> Tensor:
    q, k, v = (ops.linear(x, weights / name, x.width, bias=True, split="outputs") for name in "qkv")
    mixed = step.attention(q, k, v, config.num_attention_heads, relative_bias=bias)
    return ops.linear(mixed, weights / "o", x.width, bias=True, split="inputs")


def mlp(x: Tensor, layer: Weights, config: MPNetConfig) -> Tensor:
    up, down = layer / "intermediate" / "dense", layer / "output" / "dense"
    hidden = ops.linear(x, up, config.intermediate_size, bias=True, split="outputs")
    hidden = ops.activation(hidden, config.hidden_act)
    return ops.linear(hidden, down, x.width, bias=True, split="inputs")


def heads(checkpoint: Checkpoint, model: Weights, config: MPNetConfig, step: EncoderStep) -> Heads:
    root = checkpoint.weights

    def label(x: Tensor, labels: int) -> Tensor:
        return ops.linear(x, root / "classifier", labels, bias=True)

    def classify(x: Tensor, labels: int) -> Tensor:
        head = root / "classifier"
        pooled = ops.linear(step.pool(x, "cls"), head / "dense", x.width, bias=True)
        return ops.linear(ops.activation(pooled, "tanh"), head / "out_proj", labels, bias=True)

    def predict(x: Tensor) -> Tensor:
        head = root / "lm_head"
        x = ops.activation(ops.linear(x, head / "dense", x.width, bias=True), "gelu")
        x = ops.layer_norm(x, head / "layer_norm", config.layer_norm_eps)
        table, decoder = model / "embeddings" / "word_embeddings", head / "decoder"
        return vocabulary_logits(x, checkpoint, table, decoder, config.vocab_size, decoder, head)

    return Heads(
        classify, label, lambda x: ops.linear(x, root / "qa_outputs", 2, bias=True), predict
    )
