import numpy as np
import pytest
import torch
from transformers import (
    MT5Config,
    MT5ForConditionalGeneration,
    T5Config,
    T5ForConditionalGeneration,
)
from transformers.models.t5.modeling_t5 import T5Attention

import trtmc
from support import families
from support.checkpoints import EOS, PAD, VOCABULARY, byte_tokenizer, edit_json, randomise
from trtmc.backends import Target, avoid_fp16
from trtmc.checkpoint import Weights
from trtmc.checkpoint.random import RandomTensors
from trtmc.graph.buckets import bucket_bias

TINY = {
    "vocab_size": VOCABULARY,
    "d_model": 48,
    "d_kv": 16,
    "d_ff": 80,
    "num_layers": 2,
    "num_heads": 2,
    "relative_attention_num_buckets": 16,
    "relative_attention_max_distance": 40,
    "n_positions": 128,
    "decoder_start_token_id": PAD,
    "pad_token_id": PAD,
    "eos_token_id": EOS,
}
SWITCHES = {
    "plain": {},
    "gated-gelu": {"feed_forward_proj": "gated-gelu"},
    "gated-silu": {"feed_forward_proj": "gated-silu"},
    "gelu": {"feed_forward_proj": "gelu"},
    "unscaled": {"tie_word_embeddings": False},
    "shallow-decoder": {"num_decoder_layers": 1},
    "buckets": {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128},
    "epsilon": {"layer_norm_epsilon": 0.1},
}


def tiny(tmp_path, own_head=False, multilingual=False, **switches):
    if multilingual:
        model = MT5ForConditionalGeneration(MT5Config(**TINY | switches))
    else:
        model = T5ForConditionalGeneration(T5Config(**TINY | switches))
    if own_head:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for name, weight in randomise(model).named_parameters():
        if name.endswith(".q.weight"):  # the model does not scale its scores
            weight.data *= TINY["d_kv"] ** -0.5
    model.save_pretrained(tmp_path / "tiny")
    byte_tokenizer().save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def check(folder, target=families.CPU):
    limits = families.thresholds(__file__, target)
    families.check_encoder_decoder(folder, folder.parent, target, limits)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    check(tiny(tmp_path, **SWITCHES[switch]), target)


@pytest.mark.parametrize("tied", [False, True])
def test_a_stored_head_is_used_and_only_the_config_decides_its_scale(tmp_path, tied):
    folder = tiny(tmp_path, own_head=True, feed_forward_proj="gated-gelu")
    derived = ("scale_decoder_outputs", "dense_act_fn", "is_gated_act")
    edit_json(folder / "config.json", *derived, tie_word_embeddings=tied)
    check(folder)


def test_a_stored_activation_wins_over_feed_forward_proj(tmp_path):
    folder = tiny(tmp_path, feed_forward_proj="gated-gelu")
    edit_json(folder / "config.json", dense_act_fn="relu")
    check(folder)


@pytest.mark.parametrize("own_head", [False, True])
def test_mt5_matches_transformers(tmp_path, own_head):
    check(tiny(tmp_path, own_head, multilingual=True))


@pytest.mark.parametrize("causal", [False, True])
def test_every_distance_falls_in_transformers_bucket(causal):
    weights = Weights(RandomTensors(0), "bias")
    for buckets in (4, 7, 16, 32, 64, 320):
        for farthest in (buckets, 128, 256, 800, 1024, 4096):
            if farthest < buckets:
                continue
            offsets = torch.arange(-farthest, farthest + 1)
            rows = T5Attention._relative_position_bucket(offsets, not causal, buckets, farthest)
            expected = weights.tensor("weight", (buckets, 2)).read()[rows].T
            ours = bucket_bias(weights, 2, buckets, farthest, causal=causal).read()
            np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("target", [it for it in families.HALF_TARGETS if "bf16" in it.id])
def test_half_precision_matches_transformers(tmp_path, target):
    check(tiny(tmp_path, feed_forward_proj="gated-gelu"), target)


def test_fp16_is_refused_and_is_never_the_default(tmp_path):
    folder, output = tiny(tmp_path), tmp_path / "x.bundle"
    with pytest.raises(trtmc.UsageError, match=r"t5 has no fp16: .* --precision bf16 or fp32"):
        trtmc.build(folder, output, backend="cuda", sm=90, precision="fp16")
    defaults = [avoid_fp16(Target("tensorrt", "fp16", sm), None, "") for sm in (75, 90)]
    assert [target.precision for target in defaults] == ["fp32", "bf16"]


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(tiny(tmp_path, num_layers=1), tmp_path, precision=None)
    assert trtmc.inspect(tmp_path / "cuda.bundle")["options"]["precision"] == "bf16"


def test_the_trained_length_is_the_limit_unless_a_longer_one_is_built(tmp_path):
    folder, source = tiny(tmp_path), list(range(200))
    with pytest.raises(trtmc.Error, match="t5 takes at most 128 tokens and the prompt has 200"):
        families.load(folder, tmp_path, families.CPU).generate(source)
    model = families.load(folder, tmp_path, families.CPU | {"max_sequence_length": 200})
    expected = T5ForConditionalGeneration.from_pretrained(folder)(
        torch.tensor([source]), decoder_input_ids=torch.tensor([[PAD, 5]])
    )
    limits = families.thresholds(__file__, families.CPU)
    families.assert_within(model.answer_logits(source, [5, 6]), expected.logits[0].detach(), limits)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"is_encoder_decoder": False}, "is_encoder_decoder"),
        ({"dense_act_fn": "mish"}, "mish"),
        ({"relative_attention_max_distance": 2}, "largest distance of 2"),
        ({"architectures": ["T5EncoderModel"]}, "no family supports .*T5EncoderModel"),
        ({"chronos_config": {}}, "no family supports"),
    ],
)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, change, named):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", **change)
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_gives_transformers_tokens(tmp_path, case, target):
    families.check_encoder_decoder_text(case, tmp_path, target)
