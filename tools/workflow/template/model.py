"""A decoder: pre-norm layers of grouped-query attention with RoPE and a gated MLP."""

from dataclasses import dataclass
from typing import Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.tying import embedding_and_head
from trtmc.graph import DecoderStep, Graph, Rope, RopeConfig, Tensor, ops
from trtmc.request import BuildRequest


@dataclass(frozen=True, kw_only=True)
class Config(RopeConfig):
    """Every key of config.json that changes the maths, with the reference's default."""

    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    # Not implemented: any other value fails the build by name.
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    sliding_window: None = None

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(Config)
    graph = Graph("decoder", request)
    step = DecoderStep(graph, config.max_position_embeddings)
    rope = Rope.of(step, config, config.head_width)

    model, epsilon = checkpoint.weights / "model", config.rms_norm_eps
    shape, tied = (config.vocab_size, config.hidden_size), config.tie_word_embeddings
    table, head = embedding_and_head(
        model / "embed_tokens", checkpoint.weights / "lm_head", shape, tied
    )
    x = ops.embedding(step.tokens, table, *shape)  # [tokens, hidden]
    for index in range(config.num_hidden_layers):
        graph.mark_boundary(x)
        layer = model / "layers" / index
        normed = ops.rms_norm(x, layer / "input_layernorm", epsilon)
        x += attention(normed, layer / "self_attn", config, step, rope)
        normed = ops.rms_norm(x, layer / "post_attention_layernorm", epsilon)
        x += mlp(normed, layer / "mlp", config)
    graph.mark_boundary(x)
    x = ops.rms_norm(step.output_rows(x), model / "norm", epsilon)  # the rows that want logits
    graph.output("logits", ops.linear(x, head, config.vocab_size))

    writer.add_tokenizer(checkpoint)
    writer.add_generation(checkpoint)
    writer.add_engine(graph)


def attention(x: Tensor, weights: Weights, config: Config, step: DecoderStep, rope: Rope) -> Tensor:
    heads, width = config.num_attention_heads, config.head_width
    kv_heads = config.num_key_value_heads or heads
    q = ops.linear(x, weights / "q_proj", heads * width, split="outputs")
    k = ops.linear(x, weights / "k_proj", kv_heads * width, split="outputs")
    v = ops.linear(x, weights / "v_proj", kv_heads * width, split="outputs")
    mixed = step.attention(rope(q), rope(k), v, heads)  # [tokens, heads * width]
    return ops.linear(mixed, weights / "o_proj", x.width, split="inputs")


def mlp(x: Tensor, weights: Weights, config: Config) -> Tensor:
    gate = ops.linear(x, weights / "gate_proj", config.intermediate_size, split="outputs")
    up = ops.linear(x, weights / "up_proj", config.intermediate_size, split="outputs")
    hidden = ops.activation(gate, config.hidden_act) * up
    return ops.linear(hidden, weights / "down_proj", x.width, split="inputs")
