"""generation_config.json, from the file to the tokens."""

import json

import pytest

import trtmc
from support import chat_model
from support.checkpoints import EOS, byte_tokenizer, edit_json
from trtmc.text.generation import generation_section

PROMPTS = [[40, 41, 42, 40, 41], [7]]
COUNT = 24


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    """What each prompt gives with no settings."""
    model = chat_model.reference(chat_model.save(tmp_path_factory.mktemp("usual")))
    return [chat_model.greedy(model, prompt, COUNT) for prompt in PROMPTS]


FEW = {"suppress_tokens": list(range(6, 259))}
SETTINGS = {
    "several end tokens": lambda a, b: {"eos_token_id": [9999, a[5], b[9]]},
    "min_new_tokens": lambda a, b: {"eos_token_id": [a[2], b[0]], "min_new_tokens": 3},
    "min_length": lambda a, b: {"eos_token_id": [a[2], b[5]], "min_length": 7},
    "min_new_tokens over min_length": lambda a, b: {
        "eos_token_id": [a[2], b[0]],
        "min_length": 20,
        "min_new_tokens": 2,
    },
    "suppressed": lambda a, b: {"suppress_tokens": [a[3], b[0], 9999]},
    "suppressed at first": lambda a, b: {"begin_suppress_tokens": [a[0], b[3]]},
    "forced first": lambda a, b: {"forced_bos_token_id": 5, "begin_suppress_tokens": [*range(200)]},
    "forced last": lambda a, b: {"forced_eos_token_id": [EOS, 30]},
    "penalty": lambda a, b: FEW | {"repetition_penalty": 3.0},
    "n-grams": lambda a, b: FEW | {"no_repeat_ngram_size": 2},
    "unigrams": lambda a, b: {"suppress_tokens": [*range(40, 259)], "no_repeat_ngram_size": 1},
    "bad words": lambda a, b: {"bad_words_ids": [a[2:5], [7, b[0]], [a[9]]]},
    "bad end token": lambda a, b: {"eos_token_id": a[4], "bad_words_ids": [[a[4]], [b[2]]]},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_changes_greedy_tokens_as_in_transformers(name, usual, tmp_path):
    folder = chat_model.save(tmp_path, **SETTINGS[name](*usual))
    expected = [chat_model.greedy(chat_model.reference(folder), ids, COUNT) for ids in PROMPTS]
    assert expected != usual
    results = chat_model.load(folder).generate_batch(PROMPTS, max_new_tokens=COUNT)
    assert [result.token_ids for result in results] == expected


def test_sampling_defaults_and_default_lengths_are_ignored(usual, tmp_path):
    settings = {"do_sample": True, "temperature": 5.0, "top_k": 20, "max_length": 8, "num_beams": 1}
    settings |= {"max_new_tokens": 1e3, "bos_token_id": 9999}  # an encoder-decoder's concern
    model = chat_model.load(chat_model.save(tmp_path, **settings))
    assert model.generate(PROMPTS[0]).token_ids[:COUNT] == usual[0]


def test_config_json_stands_in_for_a_missing_file(usual, tmp_path):
    folder = chat_model.save(tmp_path)
    (folder / "generation_config.json").unlink()
    edit_json(folder / "config.json", eos_token_id=usual[0][4])
    expected = chat_model.greedy(chat_model.reference(folder), PROMPTS[0], COUNT)
    result = chat_model.load(folder).generate(PROMPTS[0], max_new_tokens=COUNT)
    assert (result.token_ids, result.finish_reason) == (expected, "eos")
    assert len(expected) <= 5


def test_options_override_the_checkpoint(usual, tmp_path):
    folder = chat_model.save(
        tmp_path, eos_token_id=usual[0][2], min_new_tokens=9, repetition_penalty=0.3
    )
    model, reference = chat_model.load(folder), chat_model.reference(folder)
    for least in (0, 2, 3):
        options = {"min_new_tokens": least, "repetition_penalty": 1.0}
        expected = chat_model.greedy(reference, PROMPTS[0], COUNT, **options)
        assert model.generate(PROMPTS[0], max_new_tokens=COUNT, **options).token_ids == expected


def test_the_checkpoints_stop_strings_end_where_transformers_ends(tmp_path):
    tokenizer = byte_tokenizer()
    others = sorted(set(range(259)) - set(tokenizer.encode("abcdef")))
    folder = chat_model.save(tmp_path, suppress_tokens=others, no_repeat_ngram_size=2)
    text = tokenizer.decode(chat_model.greedy(chat_model.reference(folder), PROMPTS[0], COUNT))
    edit_json(folder / "generation_config.json", stop_strings=text[6:9])
    reference = chat_model.reference(folder)
    expected = chat_model.greedy(reference, PROMPTS[0], COUNT, tokenizer=tokenizer)
    result = chat_model.load(folder).generate(PROMPTS[0], max_new_tokens=COUNT)
    assert (result.token_ids, result.text, result.finish_reason) == (expected, text[:6], "stop")


def test_a_forced_end_token_is_still_a_length_stop(tmp_path):
    model = chat_model.load(chat_model.save(tmp_path, forced_eos_token_id=EOS))
    result = model.generate(PROMPTS[0], max_new_tokens=3)
    assert (result.token_ids[2], result.finish_reason) == (EOS, "length")


def test_a_composite_config_gives_its_text_models_settings(tmp_path):
    config = {"eos_token_id": None, "min_length": 4}
    config["text_config"] = {"eos_token_id": 7, "min_length": 9}
    (tmp_path / "config.json").write_text(json.dumps(config))
    section = generation_section(tmp_path)
    assert (section["end_tokens"], section["min_length"]) == ([7], 4)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num_beam_groups", 2),
        ("num_beams", 0),
        ("early_stopping", "always"),
        ("length_penalty", "2"),
        ("sequence_bias", [[[3], -1.0]]),
        ("guidance_scale", 1.5),
        ("penalty_alpha", 0.6),
        ("exponential_decay_length_penalty", [4, 1.2]),
        ("encoder_repetition_penalty", 1.3),
        ("cache_implementation", "quantized"),
        ("eos_token_id", "</s>"),
        ("eos_token_id", [2**40]),
        ("repetition_penalty", 0),
        ("min_length", -1),
        ("bad_words_ids", [[]]),
        ("bad_words_ids", [3]),
        ("stop_strings", [""]),
    ],
)
def test_an_unsupported_or_invalid_setting_is_refused_by_name(key, value, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({key: value}))
    with pytest.raises(trtmc.Error, match=f"generation_config.json (sets|has) {key} = "):
        generation_section(tmp_path)


@pytest.mark.parametrize("contents", ["", "[]", '{"eos_token_id": 2,'])
def test_a_damaged_file_fails_the_build(contents, tmp_path):
    (chat_model.save(tmp_path) / "generation_config.json").write_text(contents)
    with pytest.raises(trtmc.Error, match=r"generation_config\.json"):
        chat_model.load(tmp_path)
