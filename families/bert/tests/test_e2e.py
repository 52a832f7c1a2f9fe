import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer, BertConfig, BertForMaskedLM, BertModel

import trtmc
from support import families, text_tasks
from support.checkpoints import PAD, VOCABULARY, byte_tokenizer, edit_json, randomise, save_tiny

TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 160,
    "pad_token_id": PAD,
}
SWITCHES = {"plain": {}, "relu": {"hidden_act": "relu"}, "epsilon": {"layer_norm_eps": 0.1}}
TEXTS = ["A cat.", "", "Longer Than One Tile Of Keys. " * 5, "Žižkov 🙂"]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def tiny(tmp_path, model_class=BertModel, **switches):
    config = BertConfig(**TINY | switches)
    save_tiny(tmp_path / "tiny", model_class, config, byte_tokenizer(encoder=True))
    return tmp_path / "tiny"


def with_head(tmp_path, task, **switches):
    return text_tasks.save(tmp_path / "tiny", "Bert", TINY | text_tasks.TINY | switches, task)


def sentence_model(tmp_path, *after, **settings):
    stack = [modules.Transformer(str(tiny(tmp_path))), *after]
    SentenceTransformer(modules=stack, device="cpu", **settings).save(
        str(tmp_path / "sentence"), create_model_card=False
    )
    return tmp_path / "sentence"


@torch.no_grad()
def check_hidden_states(folder, target):
    reference, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    inputs = [*TEXTS, ("Who sat?", "A cat did.")]
    results = families.load(folder, folder.parent, target).encode(inputs)
    for text, result in zip(inputs, results, strict=True):
        encoded = tokenizer(*text if isinstance(text, tuple) else [text], return_tensors="pt")
        assert list(result.token_ids) == encoded["input_ids"][0].tolist()
        expected = reference(**encoded).last_hidden_state[0]
        families.assert_within(
            result.hidden_states, expected, families.thresholds(__file__, target)
        )


def check_embeddings(checkpoint, tmp_path, target, texts=TEXTS):
    expected = SentenceTransformer(str(checkpoint), device="cpu").encode(texts)
    model, limits = (
        families.load(checkpoint, tmp_path, target),
        families.thresholds(__file__, target),
    )
    families.assert_within(model.embed(texts), expected, limits)
    families.assert_within(
        np.concatenate([model.embed([text]) for text in texts]), expected, limits
    )


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    check_hidden_states(tiny(tmp_path, **SWITCHES[switch]), target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_transformers(tmp_path, target):
    check_hidden_states(tiny(tmp_path), target)


@pytest.mark.parametrize("target", [*families.TARGETS, *families.HALF_TARGETS])
@pytest.mark.parametrize("task", text_tasks.HEADS)
def test_each_head_matches_its_reference(tmp_path, task, target):
    text_tasks.check(with_head(tmp_path, task), task, tmp_path, target, __file__)


@pytest.mark.parametrize(
    "switch", [*SWITCHES.values(), {"tie_word_embeddings": False}][1:], ids=str
)
def test_the_vocabulary_head_follows_each_switch(tmp_path, switch):
    folder = with_head(tmp_path, "fill-mask", **switch)
    text_tasks.check(folder, "fill-mask", tmp_path, families.CPU, __file__)


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(with_head(tmp_path, "fill-mask"), tmp_path)


def test_tensor_names_under_a_head_match_transformers(tmp_path):
    check_hidden_states(tiny(tmp_path, BertForMaskedLM), families.CPU)


def test_a_plain_checkpoint_embeds_as_sentence_transformers(tmp_path):
    check_embeddings(tiny(tmp_path), tmp_path, families.CPU)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("mode", [*MODES, ("mean", "cls")], ids=str)
def test_each_pooling_matches_sentence_transformers(tmp_path, mode, target):
    check_embeddings(sentence_model(tmp_path, modules.Pooling(48, mode)), tmp_path, target)


@pytest.mark.parametrize(
    "flags",
    [
        ["cls_token"],
        ["lasttoken", "max_tokens", "mean_tokens"],
        ["weightedmean_tokens", "mean_sqrt_len_tokens"],
    ],
    ids=str,
)
def test_old_pooling_spelling_matches_sentence_transformers(tmp_path, flags):
    folder = sentence_model(tmp_path, modules.Pooling(48))
    config = {"word_embedding_dimension": 48} | {f"pooling_mode_{flag}": True for flag in flags}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(config))
    check_embeddings(folder, tmp_path, families.CPU)


@pytest.mark.parametrize("target", families.TARGETS)
def test_dense_layers_prompt_and_cut_match_sentence_transformers(tmp_path, target):
    folder = sentence_model(
        tmp_path,
        modules.Pooling(48),
        randomise(modules.Dense(48, 40, use_residual=True), seed=1),
        randomise(modules.Dense(40, 40, bias=False, activation_function=None), seed=2),
        modules.Normalize(),
        prompts={"query": "q: "},
        default_prompt_name="query",
        truncate_dim=24,
    )
    check_embeddings(folder, tmp_path, target)


def test_lower_casing_and_length_setting_match_sentence_transformers(tmp_path):
    folder = sentence_model(tmp_path, modules.Pooling(48))
    edit_json(folder / "sentence_bert_config.json", do_lower_case=True, max_seq_length=20)
    with pytest.warns(UserWarning):
        check_embeddings(folder, tmp_path, families.CPU)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        (
            "sentence_bert_config.json",
            {"max_seq_length": 40, "tokenizer_args": {"model_max_length": 9}},
        ),
        ("sentence_distilbert_config.json", {"max_seq_length": 9}),
    ],
)
def test_other_spellings_of_the_length_match_sentence_transformers(tmp_path, file, settings):
    folder = sentence_model(tmp_path, modules.Pooling(48))
    (folder / "sentence_bert_config.json").unlink()
    (folder / file).write_text(json.dumps(settings))
    with pytest.warns(UserWarning):
        check_embeddings(folder, tmp_path, families.CPU)


def test_a_transformer_in_a_folder_of_its_own_fails_the_build(tmp_path):
    folder = sentence_model(tmp_path, modules.Pooling(48))
    listed = json.loads((folder / "modules.json").read_text())
    listed[0]["path"] = "0_Transformer"
    (folder / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(trtmc.Error, match="0_Transformer"):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("2_Dense/config.json", {"activation_function": 1}, "activation_function"),
        ("2_Dense/config.json", {"out_features": "8"}, "out_features"),
        ("3_Normalize/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("sentence_bert_config.json", {"config_args": {"hidden_act": "relu"}}, "hidden_act"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {}}}, "processing_kwargs"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "fill-mask"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "message"),
        ("sentence_bert_config.json", {"max_seq_length": -1}, "max_seq_length"),
        ("config_sentence_transformers.json", {"prompts": [1]}, "prompts"),
        ("config_sentence_transformers.json", {"default_prompt_name": "title"}, "title"),
        ("config_sentence_transformers.json", {"truncate_dim": "8"}, "truncate_dim"),
    ],
)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, file, change, named):
    folder = sentence_model(
        tmp_path, modules.Pooling(48), modules.Dense(48, 8), modules.Normalize()
    )
    edit_json(folder / file, **change)
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", [*families.TARGETS, families.HALF_TARGETS[0]])
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_its_reference(tmp_path, case, target):
    if case["task"] != "embedding":
        text_tasks.check_manifest(case, tmp_path, target, __file__)
        return
    too_long = " ".join(case["inputs"]) * 30
    with pytest.warns(UserWarning):
        check_embeddings(case["checkpoint"], tmp_path, target, [*case["inputs"], too_long])
