import pytest

import trtmc
from support import families, text_tasks
from support.checkpoints import edit_json

TINY = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": text_tasks.LIMIT + 2,
}
# Each is tried on a task that it changes.
SWITCHES = {
    "plain": ("encoding", {}),
    "relu": ("fill-mask", {"hidden_act": "relu"}),
    "epsilon": ("fill-mask", {"layer_norm_eps": 0.1}),
    "padding": ("encoding", {"pad_token_id": 3}),
    "untied": ("fill-mask", {"tie_word_embeddings": False}),
}
REFUSED = {
    "relative_attention_num_buckets": (16, "relative_attention_num_buckets"),
    "max_position_embeddings": (2, "max_position_embeddings"),
}


def tiny(tmp_path, task="encoding", **switches):
    return text_tasks.save(tmp_path / "tiny", "MPNet", TINY | switches, task)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    task, switches = SWITCHES[switch]
    text_tasks.check(tiny(tmp_path, task, **switches), task, tmp_path, target, __file__)


@pytest.mark.parametrize("target", [*families.TARGETS, *families.HALF_TARGETS])
@pytest.mark.parametrize("task", text_tasks.HEADS)
def test_each_head_matches_its_reference(tmp_path, task, target):
    text_tasks.check(tiny(tmp_path, task), task, tmp_path, target, __file__)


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
