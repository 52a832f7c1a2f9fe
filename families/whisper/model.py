"""Whisper: an encoder over one window of log-mel frames, and a decoder that attends to it."""

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Weights
from trtmc.checkpoint.tying import embedding_and_head
from trtmc.graph import DecoderStep, Graph, ItemStep, Tensor, maps, ops
from trtmc.request import BuildRequest

from .settings import WhisperConfig, add_features, prompt_section

EPSILON = 1e-5


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(WhisperConfig)
    add_features(checkpoint, config, writer)
    writer.add_json("prompt", prompt_section(checkpoint, config))

    root = checkpoint.weights
    model = root if root.has("encoder") else root / "model"
    window = ItemStep(Graph("decoder.context", request), config.max_source_positions)
    audio = encode(window, model / "encoder", config)

    graph = Graph("decoder", request)
    step = DecoderStep(graph, config.max_target_positions, context=window)
    decoder, heads = model / "decoder", config.decoder_attention_heads
    shape, tied = (config.vocab_size, config.d_model), config.tie_word_embeddings
    table, head = embedding_and_head(decoder / "embed_tokens", root / "proj_out", shape, tied)
    x = ops.embedding(step.tokens, table, *shape)
    x += ops.embedding(
        step.positions, decoder / "embed_positions", config.max_target_positions, x.width
    )
    for index in range(config.decoder_layers):
        graph.mark_boundary(x)
        layer = decoder / "layers" / index
        own, cross = layer / "self_attn", layer / "encoder_attn"
        y = ops.layer_norm(x, layer / "self_attn_layer_norm", EPSILON)
        x += merge(step.attention(*project(y, y, own), heads), own)
        y = ops.layer_norm(x, layer / "encoder_attn_layer_norm", EPSILON)
        x += merge(step.cross_attention(*project(y, audio, cross), heads), cross)
        x += mlp(x, layer, config.decoder_ffn_dim, config)
    graph.mark_boundary(x)
    x = ops.layer_norm(step.output_rows(x), decoder / "layer_norm", EPSILON)
    graph.output("logits", ops.linear(x, head, config.vocab_size))

    writer.add_tokenizer(checkpoint)
    writer.add_generation(checkpoint)
    writer.add_engine(graph)


def encode(step: ItemStep, weights: Weights, config: WhisperConfig) -> Tensor:
    rows, width = config.max_source_positions, config.d_model
    x = step.features(2 * rows, config.num_mel_bins)
    for name, stride in (("conv1", 1), ("conv2", 2)):
        x = maps.convolution(x, weights / name, width, 3, stride=stride, padding=1, bias=True)
        x = ops.activation(x, "gelu")
    x = step.to_tokens(x) + ops.embedding(step.positions, weights / "embed_positions", rows, width)
    for index in range(config.encoder_layers):
        step.graph.mark_boundary(x)
        layer = weights / "layers" / index
        own = layer / "self_attn"
        y = ops.layer_norm(x, layer / "self_attn_layer_norm", EPSILON)
        x += merge(step.attention(*project(y, y, own), config.encoder_attention_heads), own)
        x += mlp(x, layer, config.encoder_ffn_dim, config)
    step.graph.mark_boundary(x)
    return ops.layer_norm(x, weights / "layer_norm", EPSILON)


def project(x: Tensor, source: Tensor, weights: Weights) -> tuple[Tensor, Tensor, Tensor]:
    return (
        ops.linear(x, weights / "q_proj", x.width, bias=True, split="outputs"),
        ops.linear(source, weights / "k_proj", x.width, split="outputs"),
        ops.linear(source, weights / "v_proj", x.width, bias=True, split="outputs"),
    )


def merge(x: Tensor, weights: Weights) -> Tensor:
    return ops.linear(x, weights / "out_proj", x.width, bias=True, split="inputs")


def mlp(x: Tensor, layer: Weights, width: int, config: WhisperConfig) -> Tensor:
    hidden = ops.layer_norm(x, layer / "final_layer_norm", EPSILON)
    hidden = ops.linear(hidden, layer / "fc1", width, bias=True, split="outputs")
    hidden = ops.activation(hidden, config.activation_function)
    return ops.linear(hidden, layer / "fc2", x.width, bias=True, split="inputs")
