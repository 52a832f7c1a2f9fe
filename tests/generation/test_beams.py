"""Beam search, against transformers."""

import json
import random

import pytest
import torch
from transformers import AutoModelForCausalLM

import trtmc
from support import chat_model, families
from support.checkpoints import byte_tokenizer, edit_json
from trtmc import bundle

PROMPTS = [[7], [40, 41, 42, 40, 41], list(range(60, 120))]


def save(folder, **settings):
    """A model sure enough of itself that beams of different lengths compete."""
    model = chat_model.reference(chat_model.save(folder))
    model.lm_head.weight.data *= 3
    model.save_pretrained(folder)
    edit_json(folder / "generation_config.json", "_from_model_config", **settings)
    return folder


def random_settings(rng):
    usual = {
        "num_beams": rng.randint(2, 5),
        "eos_token_id": rng.sample(range(259), rng.choice([1, 8, 25])),
        "length_penalty": rng.choice([-1.0, 0.0, 0.6, 1.0, 2.0]),
        "early_stopping": rng.choice([True, False, "never"]),
    }
    ends = usual["eos_token_id"]
    occasional = {
        "no_repeat_ngram_size": rng.randint(1, 3),
        "min_length": rng.randint(2, 12),
        "repetition_penalty": rng.choice([0.7, 1.5]),
        "forced_bos_token_id": min(set(range(259)) - set(ends)),
        "forced_eos_token_id": ends[0],
        "renormalize_logits": True,
        "bad_words_ids": [[rng.randrange(259)] for _ in range(40)],
    }
    settings = usual | {key: value for key, value in occasional.items() if rng.random() < 0.35}
    if rng.random() < 0.35:  # few tokens, so that they repeat
        kept = {*ends[:2], *rng.sample(range(259), 25), occasional["forced_bos_token_id"]}
        settings["suppress_tokens"] = sorted(set(range(259)) - kept)
    return settings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("beams"), eos_token_id=list(range(0, 259, 20)))


@pytest.fixture(scope="module")
def model(folder):
    return chat_model.load(folder)


def expected(folder, count, prompts=PROMPTS, **options):
    reference = chat_model.reference(folder)
    return [chat_model.greedy(reference, prompt, count, **options) for prompt in prompts]


def tokens(model, count, **options):
    return [it.token_ids for it in model.generate_batch(PROMPTS, max_new_tokens=count, **options)]


@pytest.mark.filterwarnings("ignore:Unfeasible length")
@pytest.mark.parametrize("seed", range(40))
def test_any_settings_give_transformers_tokens(tmp_path, seed):
    rng = random.Random(seed)
    folder, count = save(tmp_path, **random_settings(rng)), rng.choice([1, 2, 8, 16, 16])
    assert tokens(chat_model.load(folder), count) == expected(folder, count)


def test_each_kind_of_early_stopping_ends_where_transformers_ends(tmp_path):
    results = []
    for kind in (True, False, "never"):
        settings = {"num_beams": 2, "length_penalty": 2.0, "early_stopping": kind}
        folder = save(tmp_path / str(kind), eos_token_id=list(range(0, 259, 6)), **settings)
        results.append(tokens(chat_model.load(folder), 20))
        assert results[-1] == expected(folder, 20)
    assert results[0] != results[1] != results[2]


def test_options_override_the_checkpoint_and_sampling_turns_its_beams_off(tmp_path, model):
    folder = save(tmp_path, eos_token_id=list(range(0, 259, 20)), num_beams=3, length_penalty=-1.0)
    beamed = chat_model.load(folder)
    choices = [{}, {"num_beams": 1}, {"num_beams": 5, "length_penalty": 2.0, "min_new_tokens": 2}]
    results = [tokens(beamed, 12, **options) for options in choices]
    assert results == [expected(folder, 12, **options) for options in choices]
    assert results[1] != results[0] != results[2]
    assert tokens(beamed, 12, top_k=9, seed=1) == tokens(model, 12, top_k=9, seed=1)


@pytest.mark.parametrize("target", families.TARGETS)
def test_beams_run_with_no_more_slots_than_beams(folder, tmp_path, target):
    narrow = families.load(folder, tmp_path, target | {"max_batch_size": 3})
    assert tokens(narrow, 10, num_beams=3) == expected(folder, 10, num_beams=3)
    if "tensorrt" in target["backend"]:
        with pytest.raises(trtmc.Error, match=r"holds 3 sequences; .* --max-batch-size"):
            tokens(narrow, 10, num_beams=4)
    else:
        assert tokens(narrow, 10, num_beams=7) == expected(folder, 10, num_beams=7)


def test_a_stream_gives_the_best_beams_text_at_the_end(model):
    options = {"max_new_tokens": 12, "min_new_tokens": 12, "num_beams": 3}
    result = model.generate(PROMPTS[1], **options)
    assert list(model.stream(PROMPTS[1], **options)) == [result.text]
    assert result.finish_reason == "length"


def test_a_stop_string_finishes_a_beam_as_in_transformers(tmp_path):
    tokenizer = byte_tokenizer()
    others = sorted(set(range(259)) - set(tokenizer.encode("abcdefghijkl")))
    folder = save(tmp_path, suppress_tokens=others, no_repeat_ngram_size=2, num_beams=3)
    model, prompt = chat_model.load(folder), PROMPTS[1]
    text, reasons = model.generate(prompt, max_new_tokens=14).text, set()
    for stop in (text[1:3], text[5:7], text[10:13]):
        result = model.generate(prompt, max_new_tokens=14, stop=[stop])
        [ids] = expected(folder, 14, [prompt], stop_strings=stop, tokenizer=tokenizer)
        assert (result.token_ids, result.text) == (ids, tokenizer.decode(ids).partition(stop)[0])
        reasons.add(result.finish_reason)
    assert "stop" in reasons


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"num_beams": 0}, "num_beams is 0"),
        ({"num_beams": 10**6}, "expected 1 to 256"),
        ({"num_beams": 2, "temperature": 0.5}, "does not sample"),
        ({"num_beams": 2, "top_p": 0.5}, "does not sample"),
        ({"num_beams": 2, "length_penalty": float("nan")}, "length_penalty"),
        ({"length_penalty": 2.0}, "length_penalty applies to beam search"),
        ({"images": [b"not read"]}, "llama model, which takes no images"),
    ],
)
def test_options_that_do_not_fit_are_usage_errors(model, options, named):
    with pytest.raises(trtmc.UsageError, match=named):
        model.generate([1], **options)


@torch.no_grad()
def test_answer_logits_are_the_rows_that_choose_the_answer(folder, model):
    prompt, answer = PROMPTS[2], list(range(128 + 1 - 60))
    logits = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([prompt + answer[:-1]]))
    limits = {"max_abs_error": 1e-4}
    families.assert_within(model.answer_logits(prompt, answer), logits.logits[0, 59:], limits)
    for wrong, named in (([*answer, 0], "room for 69"), ([], "no tokens"), ([259], "id 259")):
        with pytest.raises(trtmc.Error, match=named):
            model.answer_logits(prompt, wrong)


def test_a_bundle_without_the_beam_settings_still_generates(folder, tmp_path, monkeypatch):
    later = {"start_token", "max_length", "num_beams", "length_penalty", "early_stopping"}

    def add_json(writer, name, value):
        if name == "generation":
            value = {key: value[key] for key in value.keys() - later - {"renormalize"}}
        writer.add(name, json.dumps(value).encode())

    monkeypatch.setattr(bundle.BundleWriter, "add_json", add_json)
    model = families.load(folder, tmp_path, families.CPU)
    for options in ({}, {"num_beams": 3}):
        assert tokens(model, 8, **options) == expected(folder, 8, **options)
