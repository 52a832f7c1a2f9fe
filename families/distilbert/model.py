"""DistilBERT: post-norm layers of bidirectional attention, without token types or a pooler."""

from dataclasses import dataclass, field

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.graph import EncoderStep, Graph, Tensor, ops
from trtmc.request import BuildRequest
from trtmc.text.embedding import add_text_encoder
from trtmc.text.heads import Heads, vocabulary_logits

EPSILON = 1e-12


@dataclass(frozen=True)
class DistilBertConfig:
    vocab_size: Size = 30522
    hidden_size: Size = field(default=768, metadata={"aliases": ("dim",)})
    hidden_dim: Size = 3072
    num_hidden_layers: Size = field(default=6, metadata={"aliases": ("n_layers",)})
    num_attention_heads: Size = field(default=12, metadata={"aliases": ("n_heads",)})
    activation: str = "gelu"
    max_position_embeddings: Size = 512


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    config = checkpoint.config(DistilBertConfig)
    graph = Graph("encoder", request)
    step = EncoderStep(graph, config.max_position_embeddings)

    root = checkpoint.weights
    model = root / "distilbert" if root.has("distilbert") else root
    x = embeddings(step, model / "embeddings", config)
    for index in range(config.num_hidden_layers):
        graph.mark_boundary(x)
        layer = model / "transformer" / "layer" / index
        x += attention(x, layer / "attention", config, step)
        x = ops.layer_norm(x, layer / "sa_layer_norm", EPSILON)
        x += mlp(x, layer / "ffn", config)
        x = ops.layer_norm(x, layer / "output_layer_norm", EPSILON)
    graph.mark_boundary(x)

    tasks = heads(checkpoint, model, config, step)
    add_text_encoder(writer, checkpoint, step, x, config.vocab_size, 0, tasks)


def embeddings(step: EncoderStep, weights: Weights, config: DistilBertConfig) -> Tensor:
    """Sinusoidal positions are stored in the checkpoint, as learned ones are."""
    width, positions = config.hidden_size, config.max_position_embeddings
    x = ops.embedding(step.tokens, weights / "word_embeddings", config.vocab_size, width)
    x += ops.embedding(step.positions, weights / "position_embeddings", positions, width)
    return ops.layer_norm(x, weights / "LayerNorm", EPSILON)


def attention(x: Tensor, weights: Weights, config: DistilBertConfig, step: EncoderStep) -> Tensor:
    q, k, v = (
        ops.linear(x, weights / name, x.width, bias=True, split="outputs")
        for name in ("q_lin", "k_lin", "v_lin")
    )
    mixed = step.attention(q, k, v, config.num_attention_heads)
    return ops.linear(mixed, weights / "out_lin", x.width, bias=True, split="inputs")


def mlp(x: Tensor, weights: Weights, config: DistilBertConfig) -> Tensor:
    hidden = ops.linear(x, weights / "lin1", config.hidden_dim, bias=True, split="outputs")
    hidden = ops.activation(hidden, config.activation)
    return ops.linear(hidden, weights / "lin2", x.width, bias=True, split="inputs")


def heads(
    checkpoint: Checkpoint, model: Weights, config: DistilBertConfig, step: EncoderStep
) -> Heads:
    root = checkpoint.weights

    def label(x: Tensor, labels: int) -> Tensor:
        return ops.linear(x, root / "classifier", labels, bias=True)

    def classify(x: Tensor, labels: int) -> Tensor:
        pooled = ops.linear(step.pool(x, "cls"), root / "pre_classifier", x.width, bias=True)
        return label(ops.activation(pooled, "relu"), labels)

    def predict(x: Tensor) -> Tensor:
        x = ops.linear(x, root / "vocab_transform", x.width, bias=True)
        x = ops.layer_norm(ops.activation(x, config.activation), root / "vocab_layer_norm", EPSILON)
        table, head = model / "embeddings" / "word_embeddings", root / "vocab_projector"
        return vocabulary_logits(x, checkpoint, table, head, config.vocab_size, head)

    return Heads(
        classify, label, lambda x: ops.linear(x, root / "qa_outputs", 2, bias=True), predict
    )
