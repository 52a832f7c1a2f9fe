"""A tiny decoder for tests of generation, with transformers as the reference."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import trtmc
from support.checkpoints import BOS, EOS, VOCABULARY, byte_tokenizer, edit_json, save_tiny
from trtmc import _runtime

TEMPLATE = (
    "{{ bos_token }}{% for tool in tools or [] %}[{{ tool | tojson }}]{% endfor %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ speaker | default('assistant') }}:{% endif %}"
)


def save(folder, *, limit=128, tokenizer=None, **generation):
    """`generation` goes into generation_config.json."""
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=limit,
        bos_token_id=BOS,
        eos_token_id=EOS,
    )
    save_tiny(folder, LlamaForCausalLM, config, tokenizer or byte_tokenizer())
    edit_json(folder / "generation_config.json", "_from_model_config", **generation)
    return folder


def load(folder, *, cache_share=0.8, **build_options):
    bundle = trtmc.build(folder, folder / "model.bundle", **build_options)
    return trtmc.load(bundle, threads=1, cache_share=cache_share)


def with_cache_of(tokens, folder):
    """The model with about that much cache; the share is of the memory that is free now."""
    bundle = folder / "model.bundle"
    share = (
        1e-3 * tokens / _runtime.Decoder(_runtime.Bundle(bundle), "decoder", 1, 1e-3).free_tokens
    )
    return trtmc.load(bundle, threads=1, cache_share=share)


def reference(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def greedy(model, prompt, count, **options):
    """The new tokens that transformers gives."""
    ids = torch.tensor([prompt])
    mask = torch.ones_like(ids)
    output = model.generate(
        ids, attention_mask=mask, max_new_tokens=count, do_sample=False, **options
    )
    return output[0, len(prompt) :].tolist()
