import pytest
from transformers import GPT2Config, GPT2LMHeadModel, GPT2Model

import trtmc
from support import families
from support.checkpoints import BOS, EOS, VOCABULARY, edit_json, save_tiny

TINY = {
    "vocab_size": VOCABULARY,
    "n_embd": 48,
    "n_layer": 2,
    "n_head": 3,
    "n_positions": 128,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
}
SWITCHES = {
    "plain": {},
    "inner": {"n_inner": 72},
    "untied": {"tie_word_embeddings": False},
    "unscaled": {"scale_attn_weights": False},
    "scaled-by-layer": {"scale_attn_by_inverse_layer_idx": True},
    "epsilon": {"layer_norm_epsilon": 0.1},
    "relu": {"activation_function": "relu"},
    "quick-gelu": {"activation_function": "quick_gelu"},
    "fast-gelu": {"activation_function": "gelu_fast"},
}


def tiny(tmp_path, model_class=GPT2LMHeadModel, **switches):
    save_tiny(tmp_path / "tiny", model_class, GPT2Config(**TINY | switches))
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


def test_tensor_names_without_a_prefix_match_transformers(tmp_path):
    check(tiny(tmp_path, GPT2Model), families.CPU)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"is_causal": False}, "is_causal"),
        ({"n_head": 1000}, "1000 heads"),
    ],
)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, change, named):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", **change)
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_gives_transformers_greedy_tokens(tmp_path, case, target):
    families.check_greedy_tokens(case, tmp_path, target)
