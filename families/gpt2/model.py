"""GPT-2: learned positions and pre-norm layers, with its matrices stored transposed."""

from dataclasses import dataclass, field
from typing import Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.tying import embedding_and_head
from trtmc.graph import DecoderStep, Graph, Tensor, ops
from trtmc.request import BuildRequest


@dataclass(frozen=True)
class Gpt2Config:
    vocab_size: Size = 50257
    n_positions: Size = field(default=1024, metadata={"aliases": ("max_position_embeddings",)})
    n_embd: Size = field(default=768, metadata={"aliases": ("hidden_size",)})
    n_layer: Size = field(default=12, metadata={"aliases": ("num_hidden_layers",)})
    n_head: Size = field(default=12, metadata={"aliases": ("num_attention_heads",)})
    n_inner: Size | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    is_causal: Literal[True] = True
    add_cross_attention: Literal[False] = False


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(Gpt2Config)
    graph = Graph("decoder", request)
    step = DecoderStep(graph, config.n_positions)

    root, epsilon = checkpoint.weights, config.layer_norm_epsilon
    model = root if root.has("h") else root / "transformer"
    shape, tied = (config.vocab_size, config.n_embd), config.tie_word_embeddings
    table, head = embedding_and_head(model / "wte", root / "lm_head", shape, tied)
    x = ops.embedding(step.tokens, table, *shape)
    x += ops.embedding(step.positions, model / "wpe", config.n_positions, config.n_embd)
    for index in range(config.n_layer):
        graph.mark_boundary(x)
        layer = model / "h" / index
        x += attention(
            ops.layer_norm(x, layer / "ln_1", epsilon), layer / "attn", config, step, index
        )
        x += mlp(ops.layer_norm(x, layer / "ln_2", epsilon), layer / "mlp", config)
    graph.mark_boundary(x)
    x = ops.layer_norm(step.output_rows(x), model / "ln_f", epsilon)
    graph.output("logits", ops.linear(x, head, config.vocab_size))

    writer.add_tokenizer(checkpoint)
    writer.add_generation(checkpoint)
    writer.add_engine(graph)


def attention(
    x: Tensor, weights: Weights, config: Gpt2Config, step: DecoderStep, index: int
) -> Tensor:
    scale = (x.width / config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
    if config.scale_attn_by_inverse_layer_idx:
        scale /= index + 1
    qkv = ops.linear(
        x, weights / "c_attn", 3 * x.width, bias=True, split="outputs", transposed=True
    )
    q, k, v = ops.split(qkv, [x.width] * 3)
    mixed = step.attention(q, k, v, config.n_head, scale)
    return ops.linear(
        mixed, weights / "c_proj", x.width, bias=True, split="inputs", transposed=True
    )


def mlp(x: Tensor, weights: Weights, config: Gpt2Config) -> Tensor:
    width = config.n_inner or 4 * x.width
    hidden = ops.linear(x, weights / "c_fc", width, bias=True, split="outputs", transposed=True)
    hidden = ops.activation(hidden, config.activation_function)
    return ops.linear(
        hidden, weights / "c_proj", x.width, bias=True, split="inputs", transposed=True
    )
