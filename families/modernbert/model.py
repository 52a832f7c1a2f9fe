"""ModernBERT: pre-norm layers with RoPE and a gated MLP, most of which attend within a window."""

from dataclasses import dataclass
from typing import Any, Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Positive, Size, Weights
from trtmc.errors import Error
from trtmc.graph import EncoderStep, Graph, Rope, RopeConfig, Tensor, ops
from trtmc.request import BuildRequest
from trtmc.text.embedding import add_text_encoder
from trtmc.text.heads import Heads, vocabulary_logits

LayerType = Literal["full_attention", "sliding_attention"]


@dataclass(frozen=True)
class ModernBertConfig:
    vocab_size: Size = 50368
    hidden_size: Size = 768
    intermediate_size: Size = 1152
    num_hidden_layers: Size = 22
    num_attention_heads: Size = 12
    hidden_activation: str = "gelu"
    max_position_embeddings: Size = 8192
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    local_attention: Size = 128
    sliding_window: Size | None = None
    layer_types: tuple[LayerType, ...] | None = None
    global_attn_every_n_layers: Size = 3
    rope_parameters: dict[LayerType, dict[str, Any] | None] | None = None
    rope_scaling: dict[str, Any] | None = None
    global_rope_theta: Positive = 160000.0
    local_rope_theta: Positive = 10000.0
    classifier_pooling: Literal["cls", "mean"] = "cls"
    classifier_activation: str = "gelu"
    classifier_bias: bool = False
    decoder_bias: bool = True
    is_causal: Literal[False] | None = None


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(ModernBertConfig)
    graph = Graph("encoder", request)
    step = EncoderStep(graph, config.max_position_embeddings)
    kinds = layer_types(config)
    ropes = {kind: rope(step, config, kind) for kind in sorted(set(kinds))}

    root = checkpoint.weights
    model = root / "model" if root.has("model") else root
    table = model / "embeddings" / "tok_embeddings"
    x = ops.embedding(step.tokens, table, config.vocab_size, config.hidden_size)
    x = norm(x, model / "embeddings" / "norm", config)
    for index, kind in enumerate(kinds):
        graph.mark_boundary(x)
        layer = model / "layers" / index
        normed = norm(x, layer / "attn_norm", config) if index else x
        x += attention(normed, layer / "attn", config, step, ropes[kind], kind)
        x += mlp(norm(x, layer / "mlp_norm", config), layer / "mlp", config)
    graph.mark_boundary(x)
    x = norm(x, model / "final_norm", config)

    tasks = heads(checkpoint, table, config, step)
    add_text_encoder(writer, checkpoint, step, x, config.vocab_size, 0, tasks)


def layer_types(config: ModernBertConfig) -> tuple[LayerType, ...]:
    count, period = config.num_hidden_layers, config.global_attn_every_n_layers
    if config.layer_types is None:
        return tuple("sliding_attention" if i % period else "full_attention" for i in range(count))
    if len(config.layer_types) != count:
        raise Error(
            f"layer_types has {len(config.layer_types)} entries and num_hidden_layers is {count}; "
            "correct config.json"
        )
    return config.layer_types


def rope(step: EncoderStep, config: ModernBertConfig, kind: LayerType) -> Rope:
    settings = RopeConfig(
        max_position_embeddings=config.max_position_embeddings,
        rope_parameters=((config.rope_parameters or {}).get(kind) or {})
        | (config.rope_scaling or {}),
        rope_theta=config.global_rope_theta
        if kind == "full_attention"
        else config.local_rope_theta,
    )
    return Rope.of(step, settings, config.hidden_size // config.num_attention_heads)


def norm(x: Tensor, weights: Weights, config: ModernBertConfig) -> Tensor:
    return ops.layer_norm(x, weights, config.norm_eps, bias=config.norm_bias)


def attention(
    x: Tensor,
    weights: Weights,
    config: ModernBertConfig,
    step: EncoderStep,
    rotate: Rope,
    kind: LayerType,
) -> Tensor:
    bias, reach = config.attention_bias, config.sliding_window or config.local_attention // 2
    q, k, v = ops.split(ops.linear(x, weights / "Wqkv", 3 * x.width, bias=bias), [x.width] * 3)
    window = reach if kind == "sliding_attention" else None
    mixed = step.attention(rotate(q), rotate(k), v, config.num_attention_heads, window=window)
    return ops.linear(mixed, weights / "Wo", x.width, bias=bias, split="inputs")


def mlp(x: Tensor, weights: Weights, config: ModernBertConfig) -> Tensor:
    bias, width = config.mlp_bias, config.intermediate_size
    gate, up = ops.split(ops.linear(x, weights / "Wi", 2 * width, bias=bias), [width] * 2)
    hidden = ops.activation(gate, config.hidden_activation) * up
    return ops.linear(hidden, weights / "Wo", x.width, bias=bias, split="inputs")


def heads(
    checkpoint: Checkpoint, table: Weights, config: ModernBertConfig, step: EncoderStep
) -> Heads:
    root = checkpoint.weights

    def transform(x: Tensor) -> Tensor:
        x = ops.linear(x, root / "head" / "dense", x.width, bias=config.classifier_bias)
        return norm(ops.activation(x, config.classifier_activation), root / "head" / "norm", config)

    def label(x: Tensor, labels: int) -> Tensor:
        return ops.linear(transform(x), root / "classifier", labels, bias=True)

    def classify(x: Tensor, labels: int) -> Tensor:
        return label(step.pool(x, config.classifier_pooling), labels)

    def predict(x: Tensor) -> Tensor:
        head = root / "decoder"
        biases = [head] if config.decoder_bias else []
        return vocabulary_logits(transform(x), checkpoint, table, head, config.vocab_size, *biases)

    return Heads(classify, label, lambda x: label(x, 2), predict)
