import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import LlamaConfig, LlamaForCausalLM

import trtmc
from support import families
from support.checkpoints import EOS, VOCABULARY, edit_json, save_tiny

TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 88,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "eos_token_id": EOS,
}
TRAINED = {"original_max_position_embeddings": 32}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [2.0 + i for i in range(8)],
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, **TRAINED}
ROPES = {
    "theta": {"rope_type": "default", "rope_theta": 500.0},
    "linear": {"rope_type": "linear", "factor": 4.0},
    "dynamic": {"rope_type": "dynamic", "factor": 4.0},
    "llama3": LLAMA3 | TRAINED,
    "yarn": YARN,
    "yarn-tuned": YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False},
    "yarn-mscale": YARN | {"mscale": 1.5, "mscale_all_dim": 0.5},
    "yarn-attention-factor": YARN | {"attention_factor": 1.4},
    "longrope-long": LONGROPE | TRAINED,
    "longrope-crossing": LONGROPE | {"original_max_position_embeddings": 73},
    "proportional": {"rope_type": "proportional", "partial_rotary_factor": 0.5},
}
SWITCHES = {
    "grouped-heads": {},
    "equal-heads": {"num_key_value_heads": 4},
    "one-key-head": {"num_key_value_heads": 1},
    "head-dim": {"head_dim": 24},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "tied": {"tie_word_embeddings": True},
    "gelu": {"hidden_act": "gelu"},
    "epsilon": {"rms_norm_eps": 0.1},
} | {f"rope-{name}": {"rope_parameters": {"rope_theta": 1e4} | r} for name, r in ROPES.items()}


def tiny(tmp_path, **switches):
    save_tiny(tmp_path / "tiny", LlamaForCausalLM, LlamaConfig(**TINY | switches))
    return tmp_path / "tiny"


def check(folder, target):
    families.check_decoder(folder, folder.parent, target, families.thresholds(__file__, target))


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    check(tiny(tmp_path, **SWITCHES[switch]), target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_transformers(tmp_path, target):
    check(tiny(tmp_path), target)


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(tiny(tmp_path), tmp_path)


@pytest.mark.parametrize("scaling", [{"type": "linear", "factor": 4.0}, LLAMA3 | TRAINED, None])
def test_old_rope_spelling_matches_transformers(tmp_path, scaling):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", "rope_parameters", rope_theta=500, rope_scaling=scaling)
    check(folder, families.CPU)


@pytest.mark.parametrize("stored", ["both-equal", "both-different", "head-only"])
def test_tied_checkpoint_that_stores_its_head_matches_transformers(tmp_path, stored):
    folder = tiny(tmp_path, tie_word_embeddings=True)
    tensors = load_file(folder / "model.safetensors")
    table = tensors["model.embed_tokens.weight"]
    tensors["lm_head.weight"] = torch.flip(table, [0]) if "different" in stored else table.clone()
    if stored == "head-only":
        del tensors["model.embed_tokens.weight"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    check(folder, families.CPU)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rope_parameters": {"rope_type": "spiral"}}, "spiral"),
        ({"rope_parameters": {"rope_type": "linear"}}, "factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"sliding_window": 16}, "sliding_window"),
        ({"attention_chunk_size": 16}, "attention_chunk_size"),
        ({"is_causal": False}, "is_causal"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 0}}, "factor is 0"),
        ({"rope_parameters": {"rope_type": "linear", "factor": "2"}}, "factor"),
        ({"rope_parameters": {"rope_theta": -1}}, "rope_theta"),
        ({"rope_parameters": YARN | {"rope_theta": 1}}, "rope_theta"),
        ({"rope_parameters": LONGROPE | {"long_factor": 2}}, "long_factor"),
        ({"rope_parameters": {"full_attention": YARN}}, "full_attention"),
        ({"hidden_act": "mish"}, "mish"),
        ({"attention_bias": True}, "q_proj.bias"),
        ({"num_hidden_layers": 3}, "model.layers.2"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
    ],
)
def test_what_is_unknown_or_missing_fails_the_build_by_name(tmp_path, change, named):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", **change)
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(folder, tmp_path / "x.bundle")
    assert not (tmp_path / "x.bundle").exists()


def test_the_largest_limits_give_a_bundle_that_runs(tmp_path):
    folder = tiny(tmp_path, max_position_embeddings=2**31 - 1)
    check(folder, families.CPU | {"max_batch_size": 2**16 - 1})


def test_a_limit_within_the_sliding_window_matches_transformers(tmp_path):
    check(tiny(tmp_path, sliding_window=100), families.CPU | {"max_sequence_length": 100})


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_gives_transformers_greedy_tokens(tmp_path, case, target):
    families.check_greedy_tokens(case, tmp_path, target)
