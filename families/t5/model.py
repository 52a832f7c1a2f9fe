"""T5: an encoder and a decoder of pre-norm layers, with a learned bias for each distance."""

from dataclasses import dataclass, field
from typing import Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.checkpoint.tying import embedding_and_head
from trtmc.graph import DecoderStep, EncoderStep, Graph, Tensor, ops
from trtmc.graph.buckets import bucket_bias
from trtmc.request import BuildRequest
from trtmc.weight import Weight


@dataclass(frozen=True)
class T5Config:
    vocab_size: Size = 32128
    d_model: Size = field(default=512, metadata={"aliases": ("hidden_size",)})
    d_kv: Size = field(default=64, metadata={"aliases": ("head_dim",)})
    d_ff: Size = 2048
    num_layers: Size = field(default=6, metadata={"aliases": ("num_hidden_layers",)})
    num_decoder_layers: Size | None = None
    num_heads: Size = field(default=8, metadata={"aliases": ("num_attention_heads",)})
    n_positions: Size = 512
    relative_attention_num_buckets: Size = 32
    relative_attention_max_distance: Size = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    tie_word_embeddings: bool | None = None
    is_encoder_decoder: Literal[True] = True
    # These follow from the keys above, unless the file has them.
    dense_act_fn: str | None = None
    is_gated_act: bool | None = None
    scale_decoder_outputs: bool | None = None

    @property
    def activation(self) -> str:
        name = self.feed_forward_proj
        return self.dense_act_fn or {"gated-gelu": "gelu_new"}.get(
            name, name.removeprefix("gated-")
        )

    @property
    def gated(self) -> bool:
        named = self.feed_forward_proj.startswith("gated-")
        return named if self.is_gated_act is None else self.is_gated_act

    @property
    def scaled(self) -> bool:
        tied = self.tie_word_embeddings is not False
        return tied if self.scale_decoder_outputs is None else self.scale_decoder_outputs


@dataclass(frozen=True)
class Mt5Config(T5Config):
    vocab_size: Size = 250112
    d_ff: Size = 1024
    num_layers: Size = field(default=8, metadata={"aliases": ("num_hidden_layers",)})
    num_heads: Size = field(default=6, metadata={"aliases": ("num_attention_heads",)})
    n_positions: Size = 1024
    feed_forward_proj: str = "gated-gelu"

    @property
    def scaled(self) -> bool:
        return False


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    multilingual = (checkpoint.json("config.json") or {}).get("model_type") == "mt5"
    config = checkpoint.config(Mt5Config if multilingual else T5Config)
    # Positions are relative, so the length that it was trained on is only the default.
    limit = request.max_sequence_length or config.n_positions
    source = EncoderStep(Graph("decoder.context", request), limit)
    step = DecoderStep(Graph("decoder", request), limit, context=source)

    root = checkpoint.weights
    x = decode(step, encode(source, root, config), root, config)
    if config.scaled:
        x *= config.d_model**-0.5
    step.graph.output("logits", ops.linear(x, table(root, "lm_head", config), config.vocab_size))

    writer.add_tokenizer(checkpoint)
    writer.add_generation(checkpoint, encoder_decoder=True)
    writer.add_engine(step.graph)


def table(root: Weights, name: str, config: T5Config) -> Weights:
    """Whatever the config says, a table is the shared one unless the file holds another."""
    names = ("shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head")
    shared = root / next(filter(root.has, names), "shared")
    return embedding_and_head(shared, root / name, (config.vocab_size, config.d_model), True)[1]


def encode(step: EncoderStep, root: Weights, config: T5Config) -> Tensor:
    tokens = table(root, "encoder.embed_tokens", config)
    x = ops.embedding(step.tokens, tokens, config.vocab_size, config.d_model)
    bias = distances(root / "encoder", config, causal=False)
    for index in range(config.num_layers):
        step.graph.mark_boundary(x)
        layer = root / "encoder" / "block" / index / "layer"
        x += self_attention(x, layer / 0, config, step, bias)
        x += feed_forward(x, layer / 1, config)
    step.graph.mark_boundary(x)
    return ops.rms_norm(x, root / "encoder" / "final_layer_norm", config.layer_norm_epsilon)


def decode(step: DecoderStep, source: Tensor, root: Weights, config: T5Config) -> Tensor:
    tokens = table(root, "decoder.embed_tokens", config)
    x = ops.embedding(step.tokens, tokens, config.vocab_size, config.d_model)
    bias = distances(root / "decoder", config, causal=True)
    for index in range(config.num_decoder_layers or config.num_layers):
        step.graph.mark_boundary(x)
        layer = root / "decoder" / "block" / index / "layer"
        x += self_attention(x, layer / 0, config, step, bias)
        x += cross_attention(x, source, layer / 1, config, step)
        x += feed_forward(x, layer / 2, config)
    step.graph.mark_boundary(x)
    x = step.output_rows(x)
    return ops.rms_norm(x, root / "decoder" / "final_layer_norm", config.layer_norm_epsilon)


def distances(stack: Weights, config: T5Config, causal: bool) -> Weight:
    """The first layer holds the bias of all."""
    return bucket_bias(
        stack / "block.0.layer.0.SelfAttention.relative_attention_bias",
        config.num_heads,
        config.relative_attention_num_buckets,
        config.relative_attention_max_distance,
        causal=causal,
    )


def self_attention(
    x: Tensor, layer: Weights, config: T5Config, step: EncoderStep | DecoderStep, bias: Weight
) -> Tensor:
    x, weights = norm(x, layer, config), layer / "SelfAttention"
    q, k, v = (project(x, weights / name, config) for name in "qkv")
    mixed = step.attention(q, k, v, config.num_heads, scale=1, relative_bias=bias)
    return ops.linear(mixed, weights / "o", config.d_model, split="inputs")


def cross_attention(
    x: Tensor, source: Tensor, layer: Weights, config: T5Config, step: DecoderStep
) -> Tensor:
    weights = layer / "EncDecAttention"
    q = project(norm(x, layer, config), weights / "q", config)
    k, v = (project(source, weights / name, config) for name in "kv")
    mixed = step.cross_attention(q, k, v, config.num_heads, scale=1)
    return ops.linear(mixed, weights / "o", config.d_model, split="inputs")


def feed_forward(x: Tensor, layer: Weights, config: T5Config) -> Tensor:
    x, weights = norm(x, layer, config), layer / "DenseReluDense"
    first = ops.linear(
        x, weights / ("wi_0" if config.gated else "wi"), config.d_ff, split="outputs"
    )
    hidden = ops.activation(first, config.activation)
    if config.gated:
        hidden *= ops.linear(x, weights / "wi_1", config.d_ff, split="outputs")
    return ops.linear(hidden, weights / "wo", config.d_model, split="inputs")


def project(x: Tensor, weights: Weights, config: T5Config) -> Tensor:
    return ops.linear(x, weights, config.num_heads * config.d_kv, split="outputs")


def norm(x: Tensor, layer: Weights, config: T5Config) -> Tensor:
    return ops.rms_norm(x, layer / "layer_norm", config.layer_norm_epsilon)
