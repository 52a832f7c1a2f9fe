import pytest
import torch
from transformers import (
    AutoTokenizer,
    BartConfig,
    BartForConditionalGeneration,
    BartForSequenceClassification,
    BartModel,
)

import trtmc
from support import families
from support.checkpoints import BOS, EOS, PAD, VOCABULARY, byte_tokenizer, edit_json, randomise

TINY = {
    "vocab_size": VOCABULARY,
    "d_model": 64,
    "encoder_layers": 2,
    "encoder_attention_heads": 4,
    "encoder_ffn_dim": 80,
    "decoder_layers": 2,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 96,
    "max_position_embeddings": 75,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": PAD,
    "decoder_start_token_id": EOS,
    "forced_eos_token_id": EOS,
}
SWITCHES = {
    "plain": {},
    "distilled": {"decoder_layers": 1},
    "relu": {"activation_function": "relu"},
    "scaled": {"scale_embedding": True},
    "untied": {"tie_word_embeddings": False},
}


def tiny(tmp_path, model_class=BartForConditionalGeneration, **switches):
    model = randomise(model_class(BartConfig(**TINY | switches)))
    for bias in model.buffers(recurse=False):  # final_logits_bias
        bias.normal_(std=0.5, generator=torch.Generator().manual_seed(0))
    model.save_pretrained(tmp_path / "tiny")
    byte_tokenizer(encoder=True).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def check(folder, target):
    limits = families.thresholds(__file__, target)
    families.check_encoder_decoder(folder, folder.parent, target, limits)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    check(tiny(tmp_path, **SWITCHES[switch]), target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_transformers(tmp_path, target):
    check(tiny(tmp_path), target)


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(tiny(tmp_path, encoder_layers=1, decoder_layers=1), tmp_path)


def test_a_checkpoint_without_a_head_generates_with_its_embedding(tmp_path):
    check(tiny(tmp_path, BartModel), families.CPU)


@torch.no_grad()
def check_classifier(checkpoint, inputs, tmp_path, target):
    reference = BartForSequenceClassification.from_pretrained(checkpoint)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = families.load(checkpoint, tmp_path, target)
    results = model.classify(inputs, top_k=3, logits=True)
    for given, predictions in zip(inputs, results, strict=True):
        texts = given if isinstance(given, tuple) else (given,)
        expected = reference(tokenizer(*texts, return_tensors="pt")["input_ids"]).logits[0]
        ours = sorted(predictions, key=lambda it: it.index)
        assert [it.label for it in ours] == [reference.config.id2label[i] for i in range(3)]
        scores = [it.score for it in ours]
        families.assert_within(scores, expected, families.thresholds(__file__, target))
    return model


@pytest.mark.parametrize("target", families.TARGETS + families.HALF_TARGETS)
def test_a_classifier_matches_transformers(tmp_path, target):
    folder = tiny(tmp_path, BartForSequenceClassification, decoder_start_token_id=5)
    inputs = ["a", ("It rains.", "The street is wet."), "long " * 14]
    model = check_classifier(folder, inputs, tmp_path, target)
    with pytest.raises(trtmc.Error, match=f"ends with the token id 9; expected {EOS}"):
        model.classify([[BOS, EOS, 9]])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"normalize_before": True}, "normalize_before"),
        ({"add_final_layer_norm": True}, "add_final_layer_norm"),
        ({"static_position_embeddings": True}, "static_position_embeddings"),
        ({"is_encoder_decoder": False}, "is_encoder_decoder"),
        ({"architectures": ["BartForQuestionAnswering"]}, "BartForQuestionAnswering"),
    ],
)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, change, named):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", **change)
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_transformers(tmp_path, case, target):
    if case["task"] == "text-generation":
        families.check_encoder_decoder_text(case, tmp_path, target)
    else:
        pairs = [(it["text"], it["text_pair"]) for it in case["inputs"]]
        check_classifier(case["checkpoint"], pairs, tmp_path, target)
