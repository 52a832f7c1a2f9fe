"""BART: an encoder and a decoder of post-norm layers, with learned positions."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.tying import embedding_and_head
from trtmc.errors import Error
from trtmc.graph import DecoderStep, EncoderStep, Graph, Tensor, ops
from trtmc.request import BuildRequest
from trtmc.text.heads import add_text_classifier, label_count
from trtmc.weight import Weight

Attend = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""From queries, keys, values and the number of heads."""

EPSILON = 1e-5
UNUSED_POSITIONS = 2  # the table's first rows


@dataclass(frozen=True)
class BartConfig:
    vocab_size: Size = 50265
    max_position_embeddings: Size = 1024
    d_model: Size = field(default=1024, metadata={"aliases": ("hidden_size",)})
    encoder_layers: Size = 12
    encoder_ffn_dim: Size = 4096
    encoder_attention_heads: Size = 16
    decoder_layers: Size = 12
    decoder_ffn_dim: Size = 4096
    decoder_attention_heads: Size = 16
    activation_function: str = "gelu"
    scale_embedding: bool = False
    tie_word_embeddings: bool = True
    is_encoder_decoder: Literal[True] = True
    # Older files of its relatives have this model type, and these set.
    normalize_before: Literal[False] = False
    add_final_layer_norm: Literal[False] = False
    static_position_embeddings: Literal[False] = False


@dataclass(frozen=True)
class ClassifierTokens:
    decoder_start_token_id: int = 2
    eos_token_id: int = 2


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(BartConfig)
    root = checkpoint.weights
    model = root if root.has("encoder") else root / "model"
    add = add_generator if "text-generation" in request.tasks else add_classifier
    add(writer, checkpoint, model, config)


def add_generator(
    writer: BundleWriter, checkpoint: Checkpoint, model: Weights, config: BartConfig
) -> None:
    request, root = checkpoint.request, checkpoint.weights
    limit = config.max_position_embeddings
    source = EncoderStep(Graph("decoder.context", request), limit)
    step = DecoderStep(Graph("decoder", request), limit, context=source)
    encoded = encode(source, model, config)
    x = embed(step.tokens, step.positions, model, "decoder", config)
    x = decode(x, encoded, model, config, step.attention, step.cross_attention)
    logits = ops.linear(
        step.output_rows(x), table(model, root / "lm_head", config), config.vocab_size
    )
    if root.has("final_logits_bias"):
        bias = root.tensor("final_logits_bias", (1, config.vocab_size))
        if (values := bias.read()[0]).any():  # it is not trained, so it is nearly always zero
            logits += step.graph.constant(Weight.of(bias.name, values))
    step.graph.output("logits", logits)

    writer.add_tokenizer(checkpoint)
    writer.add_generation(checkpoint, encoder_decoder=True)
    writer.add_engine(step.graph)


def add_classifier(
    writer: BundleWriter, checkpoint: Checkpoint, model: Weights, config: BartConfig
) -> None:
    """The decoder reads the same text one token later, so both stacks are one packed graph."""
    tokens = checkpoint.config(ClassifierTokens)
    special = (tokens.decoder_start_token_id, tokens.eos_token_id)
    if not all(0 <= token < config.vocab_size for token in special):
        raise Error(
            f"decoder_start_token_id and eos_token_id are {special[0]} and {special[1]} in "
            f"config.json; expected 0 to {config.vocab_size - 1}"
        )
    graph = Graph("encoder", checkpoint.request)
    step = EncoderStep(graph, config.max_position_embeddings)
    encoded = encode(step, model, config)
    # For earlier keys, the query's own, and later ones.
    hide_later = np.tile(np.array([0, 0, -1e30], np.float32), (config.decoder_attention_heads, 1))
    causal = partial(step.attention, relative_bias=Weight.of("causal_bias", hide_later))
    x = embed(graph.input("decoder_tokens", ("tokens",)), step.positions, model, "decoder", config)
    x = step.pool(decode(x, encoded, model, config, causal, step.attention), "lasttoken")

    head = checkpoint.weights / "classification_head"
    x = ops.linear(x, head / "dense", x.width, bias=True).unary("Tanh")
    logits = ops.linear(x, head / "out_proj", label_count(checkpoint), bias=True)
    writer.add("start_and_end", struct.pack("<2i", *special))
    add_text_classifier(writer, checkpoint, logits, config.vocab_size)


def table(model: Weights, own: Weights, config: BartConfig) -> Weights:
    """`own`, or the shared table that it is tied to. That may be stored under any of its names."""
    names = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
    shared = model / next(filter(model.has, names), "shared")
    shape = (config.vocab_size, config.d_model)
    return embedding_and_head(shared, own, shape, config.tie_word_embeddings)[1]


def embed(
    tokens: Tensor, positions: Tensor, model: Weights, stack: str, config: BartConfig
) -> Tensor:
    graph, weights = tokens.graph, model / stack
    words = table(model, weights / "embed_tokens", config)
    x = ops.embedding(tokens, words, config.vocab_size, config.d_model)
    if config.scale_embedding:
        x *= config.d_model**0.5
    count, skip = config.max_position_embeddings, UNUSED_POSITIONS
    stored = weights.tensor("embed_positions.weight", (skip + count, x.width))
    used = Weight(stored.name, (count, x.width), lambda a, b: stored.rows(skip + a, skip + b))
    x += graph.emit("Gather", [graph.constant(used), positions], x.shape)
    return ops.layer_norm(x, weights / "layernorm_embedding", EPSILON)


def encode(step: EncoderStep, model: Weights, config: BartConfig) -> Tensor:
    x = embed(step.tokens, step.positions, model, "encoder", config)
    for index in range(config.encoder_layers):
        step.graph.mark_boundary(x)
        layer = model / "encoder" / "layers" / index
        x = attention(x, x, layer, "self_attn", config.encoder_attention_heads, step.attention)
        x = feed_forward(x, layer, config.encoder_ffn_dim, config)
    step.graph.mark_boundary(x)
    return x


def decode(
    x: Tensor, encoded: Tensor, model: Weights, config: BartConfig, causal: Attend, cross: Attend
) -> Tensor:
    for index in range(config.decoder_layers):
        x.graph.mark_boundary(x)
        layer = model / "decoder" / "layers" / index
        x = attention(x, x, layer, "self_attn", config.decoder_attention_heads, causal)
        x = attention(x, encoded, layer, "encoder_attn", config.decoder_attention_heads, cross)
        x = feed_forward(x, layer, config.decoder_ffn_dim, config)
    x.graph.mark_boundary(x)
    return x


def attention(
    x: Tensor, seen: Tensor, layer: Weights, name: str, heads: int, attend: Attend
) -> Tensor:
    q, k, v = (
        ops.linear(rows, layer / name / projection, x.width, bias=True, split="outputs")
        for rows, projection in ((x, "q_proj"), (seen, "k_proj"), (seen, "v_proj"))
    )
    mixed = attend(q, k, v, heads)
    x += ops.linear(mixed, layer / name / "out_proj", x.width, bias=True, split="inputs")
    return ops.layer_norm(x, layer / f"{name}_layer_norm", EPSILON)


def feed_forward(x: Tensor, layer: Weights, width: int, config: BartConfig) -> Tensor:
    hidden = ops.linear(x, layer / "fc1", width, bias=True, split="outputs")
    hidden = ops.activation(hidden, config.activation_function)
    x += ops.linear(hidden, layer / "fc2", x.width, bias=True, split="inputs")
    return ops.layer_norm(x, layer / "final_layer_norm", EPSILON)
