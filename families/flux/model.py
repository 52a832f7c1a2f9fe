"""FLUX.1: a rectified flow transformer over the text's tokens and the picture's together."""

from dataclasses import dataclass
from typing import Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size, Weights
from trtmc.diffusion.autoencoder import AutoencoderConfig, autoencoder
from trtmc.diffusion.denoiser import (
    DenoiserStep,
    embed_number,
    feed_forward,
    modulate,
    two_layers,
)
from trtmc.diffusion.prompts import Prompt, add_tokenizer, relative_encoder
from trtmc.diffusion.schedulers import EULER, scheduler_section
from trtmc.diffusion.section import Defaults, Latents, Pipeline
from trtmc.errors import Error
from trtmc.graph import Graph, Tensor, ops
from trtmc.graph.single import attention, stack_rows, turn_heads, unstack_rows
from trtmc.request import BuildRequest

from .pooled import pooled_encoder

EPSILON = 1e-6
MOST_TOKENS = 128 * 128  # 2048 x 2048 pixels
PATCH = 2

Waves = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Config:
    patch_size: Literal[1] = 1  # the pipeline makes the patches
    in_channels: Size = 64
    out_channels: Size | None = None
    num_layers: Size = 19
    num_single_layers: Size = 38
    attention_head_dim: Size = 128
    num_attention_heads: Size = 24
    joint_attention_dim: Size = 4096
    pooled_projection_dim: Size = 768
    guidance_embeds: bool = False
    axes_dims_rope: tuple[Size, Size, Size] = (16, 56, 56)

    def __post_init__(self) -> None:
        if sum(self.axes_dims_rope) != self.attention_head_dim:
            raise Error("the transformer's axes_dims_rope must add up to its attention_head_dim")

    @property
    def text_length(self) -> int:
        """schnell was distilled with shorter prompts."""
        return 512 if self.guidance_embeds else 256


def build(request: BuildRequest, writer: BundleWriter) -> None:
    checkpoint = Checkpoint(request)
    transformer = checkpoint.part("transformer", "FluxTransformer2DModel")
    vae = checkpoint.part("vae", "AutoencoderKL")
    config, vae_config = transformer.config(Config), vae.config(AutoencoderConfig)
    scheduler = scheduler_section(checkpoint, EULER)
    scale, length = vae_config.scale, config.text_length
    latents = Latents(vae_config.latent_channels, scale, vae_config.sample_size // scale)
    if {config.in_channels, config.out_channels} - {PATCH * PATCH * latents.channels, None}:
        raise Error(
            f"the transformer has in_channels {config.in_channels} and out_channels "
            f"{config.out_channels}; expected 4 times the VAE's {latents.channels} latent_channels"
        )

    short = add_tokenizer(writer, checkpoint.part("tokenizer"))
    long = add_tokenizer(writer, checkpoint.part("tokenizer_2"))
    pooled, first = pooled_encoder(checkpoint.part("text_encoder", "CLIPTextModel"), short)
    second = Prompt("text_encoder_2", "tokenizer_2", length, length, long and long.pad_token_id)
    encoder = checkpoint.part(second.encoder, "T5EncoderModel")
    side, is_dev = 128 * scale, config.guidance_embeds
    defaults = Defaults(side, side, 28, 3.5) if is_dev else Defaults(side, side, 4)
    guidance: Literal["embedded", "none"] = "embedded" if is_dev else "none"
    Pipeline([first, second], scheduler, latents, PATCH, guidance, defaults).write(
        writer,
        pooled,
        relative_encoder(encoder, length, shared_bias=True),
        denoiser(request, transformer.weights, config),
        autoencoder(vae, latents, vae_config.shift_factor or 0),
    )


def denoiser(request: BuildRequest, root: Weights, config: Config) -> Graph:
    step = DenoiserStep(request, MOST_TOKENS)
    width, embed = config.num_attention_heads * config.attention_head_dim, root / "time_text_embed"
    vector = embed_number(step.number("timestep"), embed / "timestep_embedder", width)
    if config.guidance_embeds:
        vector += embed_number(step.number("guidance") * 1000, embed / "guidance_embedder", width)
    pooled = step.text("text_encoder", 1, config.pooled_projection_dim)
    vector += two_layers(pooled, embed / "text_embedder", width, "silu")
    waves = step.waves(*config.axes_dims_rope)

    text = step.text("text_encoder_2", config.text_length, config.joint_attention_dim)
    text = ops.linear(text, root / "context_embedder", width, bias=True)
    x = step.patches(root / "x_embedder", width, [config.in_channels])
    for index in range(config.num_layers):
        step.graph.mark_boundary(x)
        text, x = double_block(text, x, vector, waves, root / "transformer_blocks" / index, config)
    x = stack_rows(text, x)
    for index in range(config.num_single_layers):
        step.graph.mark_boundary(x)
        x = single_block(x, vector, waves, root / "single_transformer_blocks" / index, config)
    step.graph.mark_boundary(x)

    scale, shift = modulation(vector, root / "norm_out", 2)
    x = modulate(unstack_rows(x)[1], shift, scale, EPSILON)
    step.graph.output("prediction", ops.linear(x, root / "proj_out", config.in_channels, bias=True))
    return step.graph


def double_block(
    text: Tensor, x: Tensor, vector: Tensor, waves: Waves, block: Weights, config: Config
) -> tuple[Tensor, Tensor]:
    """The text and the picture have weights of their own, and attend together."""
    attn = block / "attn"
    for_text, for_x = (modulation(vector, block / name, 6) for name in ("norm1_context", "norm1"))
    normed_text = modulate(text, for_text[0], for_text[1], EPSILON)
    of_text = heads(normed_text, attn, "add_{}_proj", "norm_added_{}", None, config)
    of_x = heads(modulate(x, for_x[0], for_x[1], EPSILON), attn, "to_{}", "norm_{}", waves, config)
    q, k, v = map(stack_rows, of_text, of_x)
    mixed_text, mixed_x = unstack_rows(attention(q, k, v, config.num_attention_heads))

    def finish(y: Tensor, mixed: Tensor, vectors: tuple[Tensor, ...], out: str, ff: str) -> Tensor:
        gate, shift, scale, mlp_gate = vectors[2:]
        y += ops.linear(mixed, attn / out, y.width, bias=True) * gate
        hidden = modulate(y, shift, scale, EPSILON)
        return y + feed_forward(hidden, block / ff, 4 * y.width) * mlp_gate

    return (
        finish(text, mixed_text, for_text, "to_add_out", "ff_context"),
        finish(x, mixed_x, for_x, "to_out.0", "ff"),
    )


def single_block(x: Tensor, vector: Tensor, waves: Waves, block: Weights, config: Config) -> Tensor:
    """Attention and the feed-forward run side by side."""
    shift, scale, gate = modulation(vector, block / "norm", 3)
    normed, width = modulate(x, shift, scale, EPSILON), x.width
    q, k, v = heads(normed, block / "attn", "to_{}", "norm_{}", waves, config)
    mixed = attention(q, k, v, config.num_attention_heads)
    # The Reshape keeps this product apart from the three above, so that its activation is fused.
    hidden = ops.linear(normed.reshape(width), block / "proj_mlp", 4 * width, bias=True)
    hidden = ops.activation(hidden, "gelu_new")
    both = ops.concatenate([mixed, hidden])
    return x + ops.linear(both, block / "proj_out", width, bias=True) * gate


def modulation(vector: Tensor, norm: Weights, count: int) -> tuple[Tensor, ...]:
    joined = ops.linear(ops.silu(vector), norm / "linear", count * vector.width, bias=True)
    return ops.split(joined, [vector.width] * count)


def heads(
    x: Tensor, attn: Weights, layer: str, norm: str, waves: Waves | None, config: Config
) -> tuple[Tensor, Tensor, Tensor]:
    """Queries, keys and values. The text lies at the origin, where RoPE turns nothing."""
    q, k, v = (ops.linear(x, attn / layer.format(name), x.width, bias=True) for name in "qkv")
    q_gain, k_gain = (
        (attn / norm.format(name)).tensor("weight", (config.attention_head_dim,)) for name in "qk"
    )
    return turn_heads(q, q_gain, EPSILON, waves), turn_heads(k, k_gain, EPSILON, waves), v
