import pytest

import trtmc
from support import families, text_tasks
from support.checkpoints import edit_json

TINY = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": text_tasks.LIMIT,
    "local_attention": 20,
    "cls_token_id": 0,
    "sep_token_id": 2,
}
# Each is tried on a task that it changes.
SWITCHES = {
    "plain": ("encoding", {}),
    "relu": ("fill-mask", {"hidden_activation": "relu", "classifier_activation": "silu"}),
    "epsilon": ("fill-mask", {"norm_eps": 0.1}),
    "biases": (
        "fill-mask",
        dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)
        | {"decoder_bias": False},
    ),
    "mean": ("text-classification", {"classifier_pooling": "mean"}),
    "layers": (
        "encoding",
        {"layer_types": ["sliding_attention", "full_attention"], "local_attention": 7},
    ),
    "rope": (
        "encoding",
        {
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
            }
        },
    ),
    "untied": ("fill-mask", {"tie_word_embeddings": False}),
}
REFUSED = {
    "classifier_pooling": ("max", "classifier_pooling"),
    "is_causal": (True, "is_causal"),
    "layer_types": (["full_attention"], "layer_types"),
    "rope_scaling": ({"rope_type": "longrope"}, "longrope"),
}


def tiny(tmp_path, task="encoding", **switches):
    return text_tasks.save(tmp_path / "tiny", "ModernBert", TINY | switches, task)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    task, switches = SWITCHES[switch]
    text_tasks.check(tiny(tmp_path, task, **switches), task, tmp_path, target, __file__)


@pytest.mark.parametrize("target", [*families.TARGETS, *families.HALF_TARGETS])
@pytest.mark.parametrize("task", text_tasks.HEADS)
def test_each_head_matches_its_reference(tmp_path, task, target):
    text_tasks.check(tiny(tmp_path, task), task, tmp_path, target, __file__)


def test_the_old_spelling_of_layers_and_rope_matches_transformers(tmp_path):
    folder = tiny(tmp_path, num_hidden_layers=3)
    old = {"global_attn_every_n_layers": 2, "global_rope_theta": 700.0, "local_rope_theta": 40.0}
    edit_json(folder / "config.json", "layer_types", "rope_parameters", sliding_window=5, **old)
    text_tasks.check(folder, "encoding", tmp_path, families.CPU, __file__)


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(tiny(tmp_path, "text-classification"), tmp_path)


@pytest.mark.parametrize("key", REFUSED)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, key):
    value, named = REFUSED[key]
    edit_json(tiny(tmp_path) / "config.json", **{key: value})
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(tmp_path / "tiny", tmp_path / "x.bundle")


@pytest.mark.parametrize("target", [*families.TARGETS, families.HALF_TARGETS[0]])
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_its_reference(tmp_path, case, target):
    text_tasks.check_manifest(case, tmp_path, target, __file__)
