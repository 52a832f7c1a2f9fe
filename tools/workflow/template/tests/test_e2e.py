import pytest
from transformers import LlamaConfig as ReferenceConfig
from transformers import LlamaForCausalLM as Reference

import trtmc
from support import families
from support.checkpoints import EOS, VOCABULARY, edit_json, save_tiny

MODEL_TYPE = "FAMILY_NAME"
TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 88,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "eos_token_id": EOS,
}
# One for each key of config.json that changes the maths.
SWITCHES = {
    "plain": {},
    "equal-heads": {"num_key_value_heads": 4},
    "head-dim": {"head_dim": 24},
    "tied": {"tie_word_embeddings": True},
    "gelu": {"hidden_act": "gelu"},
    "epsilon": {"rms_norm_eps": 0.1},
    "rope": {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}},
}
REFUSED = {"attention_bias": True, "mlp_bias": True, "sliding_window": 16}


def tiny(tmp_path, **switches):
    """A checkpoint with every weight random, and the reference model that saved it."""
    folder = tmp_path / "tiny"
    reference = save_tiny(folder, Reference, ReferenceConfig(**TINY | switches))
    edit_json(folder / "config.json", model_type=MODEL_TYPE)
    return folder, reference


def check(tmp_path, target, **switches):
    folder, reference = tiny(tmp_path, **switches)
    limits = families.thresholds(__file__, target)
    families.check_decoder(folder, tmp_path, target, limits, reference=reference)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    check(tmp_path, target, **SWITCHES[switch])


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_transformers(tmp_path, target):
    check(tmp_path, target)


@pytest.mark.parametrize("key", REFUSED)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, key):
    folder, _ = tiny(tmp_path)
    edit_json(folder / "config.json", **{key: REFUSED[key]})
    with pytest.raises(trtmc.Error, match=rf"\b{key}\b"):
        trtmc.build(folder, tmp_path / "x.bundle")


def test_compiles_for_every_gpu_backend(tmp_path):
    folder, _ = tiny(tmp_path)
    families.check_compiles(folder, tmp_path)


# Skipped until there is a tests/manifests/<case>.json.
@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_gives_transformers_greedy_tokens(tmp_path, case, target):
    families.check_greedy_tokens(case, tmp_path, target)
