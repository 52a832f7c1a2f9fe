"""Idefics3: a vision tower turns each tile of an image into rows of a Llama decoder's prompt."""

from dataclasses import dataclass, field
from typing import Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.tying import embedding_and_head
from trtmc.graph import DecoderStep, Graph, Rope, RopeConfig, Tensor, ops
from trtmc.media.preprocessing import processor_chat_template
from trtmc.request import BuildRequest

from .vision import VisionConfig, read_processor, vision_graph


@dataclass(frozen=True, kw_only=True)
class TextConfig(RopeConfig):
    model_type: Literal["llama"] = "llama"
    vocab_size: Size = 32000
    hidden_size: Size = 4096
    intermediate_size: Size = 11008
    num_hidden_layers: Size = 32
    num_attention_heads: Size = 32
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    is_causal: Literal[True] = True
    sliding_window: None = field(default=None, metadata={"aliases": ("attention_chunk_size",)})

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


@dataclass(frozen=True)
class Idefics3Config:
    text_config: TextConfig
    vision_config: VisionConfig = field(default_factory=VisionConfig)
    image_token_id: int = 128257
    scale_factor: Size = 2
    tie_word_embeddings: bool = False


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(Idefics3Config)
    vision, factor = config.vision_config, config.scale_factor
    processor, tiling = read_processor(checkpoint, vision, factor)
    tower = vision_graph(checkpoint, vision, processor, factor, config.text_config.hidden_size)
    decoder = decoder_graph(checkpoint, config.text_config, config.tie_word_embeddings)

    writer.add("tiling", f"{tiling} {config.image_token_id}".encode())
    writer.add_tokenizer(checkpoint, chat_template=processor_chat_template(checkpoint))
    writer.add_generation(checkpoint)
    writer.add_engine(tower)
    writer.add_engine(decoder)


def decoder_graph(checkpoint: Checkpoint, config: TextConfig, tied: bool) -> Graph:
    graph = Graph("decoder", checkpoint.request)
    step = DecoderStep(graph, config.max_position_embeddings)
    rope = Rope.of(step, config, config.head_width)

    root, epsilon = checkpoint.weights, config.rms_norm_eps
    model, shape = root / "model" / "text_model", (config.vocab_size, config.hidden_size)
    table, head = embedding_and_head(model / "embed_tokens", root / "lm_head", shape, tied)
    x = step.or_embeddings(ops.embedding(step.tokens, table, *shape))
    for index in range(config.num_hidden_layers):
        graph.mark_boundary(x)
        layer = model / "layers" / index
        normed = ops.rms_norm(x, layer / "input_layernorm", epsilon)
        x += attention(normed, layer / "self_attn", config, step, rope)
        normed = ops.rms_norm(x, layer / "post_attention_layernorm", epsilon)
        x += mlp(normed, layer / "mlp", config)
    graph.mark_boundary(x)
    x = ops.rms_norm(step.output_rows(x), model / "norm", epsilon)
    graph.output("logits", ops.linear(x, head, config.vocab_size))
    return graph


def attention(
    x: Tensor, weights: Weights, config: TextConfig, step: DecoderStep, rope: Rope
) -> Tensor:
    heads, bias = config.num_attention_heads, config.attention_bias
    kv_heads = config.num_key_value_heads or heads
    q, k, v = (
        ops.linear(x, weights / name, count * config.head_width, bias=bias, split="outputs")
        for name, count in (("q_proj", heads), ("k_proj", kv_heads), ("v_proj", kv_heads))
    )
    mixed = step.attention(rope(q), rope(k), v, heads)
    return ops.linear(mixed, weights / "o_proj", x.width, bias=bias, split="inputs")


def mlp(x: Tensor, weights: Weights, config: TextConfig) -> Tensor:
    width, bias = config.intermediate_size, config.mlp_bias
    gate = ops.linear(x, weights / "gate_proj", width, bias=bias, split="outputs")
    up = ops.linear(x, weights / "up_proj", width, bias=bias, split="outputs")
    hidden = ops.activation(gate, config.hidden_act) * up
    return ops.linear(hidden, weights / "down_proj", x.width, bias=bias, split="inputs")
