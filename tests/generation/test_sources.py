"""Encoder-decoders: the prompt is a source, which the cache holds beside the new tokens."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, BartConfig, BartForConditionalGeneration

import trtmc
from support import chat_model
from support.checkpoints import BOS, EOS, PAD, VOCABULARY, byte_tokenizer, edit_json, save_tiny

LIMIT = 300


def save(folder, *removed, **settings):
    config = BartConfig(
        vocab_size=VOCABULARY,
        d_model=32,
        max_position_embeddings=LIMIT,
        bos_token_id=BOS,
        eos_token_id=EOS,
        pad_token_id=PAD,
        decoder_start_token_id=EOS,
        forced_eos_token_id=None,
        tie_word_embeddings=False,
        **{
            f"{stack}_{key}": value
            for stack in ("encoder", "decoder")
            for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
        },
    )
    save_tiny(folder, BartForConditionalGeneration, config, byte_tokenizer(encoder=True))
    edit_json(folder / "generation_config.json", "_from_model_config", *removed, **settings)
    return folder


def expected(folder, batch, **options):
    reference = AutoModelForSeq2SeqLM.from_pretrained(folder)
    return [reference.generate(torch.tensor([ids]), **options)[0, 1:].tolist() for ids in batch]


def sources(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, length).tolist() for length in lengths]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("sources"))


@pytest.fixture(scope="module")
def model(folder):
    return chat_model.load(folder)


def test_text_is_the_source_and_the_result_has_only_new_tokens(folder, model):
    tokenizer = byte_tokenizer(encoder=True)
    for text in ("Grüße", ""):
        result, source = model.generate(text, max_new_tokens=9), tokenizer.encode(text)
        assert result.prompt_token_ids == source
        assert [result.token_ids] == expected(folder, [source], max_new_tokens=9)
        assert result.text == tokenizer.decode(result.token_ids, skip_special_tokens=True)


def test_more_sources_than_one_call_of_the_encoder_takes_give_transformers_tokens(folder, model):
    batch = sources(LIMIT, 1, 290, 280, 64, 65, 270, 2, 260, 250)
    results = model.generate_batch(batch, max_new_tokens=5)
    assert [result.token_ids for result in results] == expected(folder, batch, max_new_tokens=5)


@pytest.mark.parametrize(
    ("removed", "settings"),
    [
        ([], {"max_length": 7, "min_length": 7}),
        ([], {"max_length": 7, "max_new_tokens": 3}),
        ([], {"max_length": 5, "decoder_start_token_id": 44}),
        (["decoder_start_token_id"], {"max_length": 5}),
        ([], {"max_length": 9, "num_beams": 3, "forced_bos_token_id": 4, "forced_eos_token_id": 5}),
    ],
)
def test_the_checkpoints_length_and_start_token_apply(tmp_path, removed, settings):
    model, batch = chat_model.load(save(tmp_path, *removed, **settings)), sources(5, 20)
    for options in ({}, {"max_new_tokens": 12}):
        results = model.generate_batch(batch, **options)
        assert [result.token_ids for result in results] == expected(tmp_path, batch, **options)


def test_without_a_length_it_may_run_to_the_models_limit(tmp_path):
    result = chat_model.load(save(tmp_path, suppress_tokens=[EOS])).generate("a")
    assert (len(result.token_ids), result.finish_reason) == (LIMIT, "length")


def test_a_checkpoint_with_no_start_token_fails_the_build(tmp_path):
    with pytest.raises(trtmc.Error, match="set decoder_start_token_id"):
        chat_model.load(save(tmp_path, "decoder_start_token_id", "bos_token_id"))


@pytest.mark.parametrize("options", [{"temperature": 1, "seed": 2}, {"num_beams": 2}])
def test_requests_that_lose_their_place_in_a_small_cache_give_the_same_tokens(
    folder, model, options
):
    batch, options = sources(130, 3, 64, 100, 9), options | {"min_new_tokens": 280}
    alone = [model.generate(source, **options).token_ids for source in batch]
    small = chat_model.with_cache_of(1000, folder)
    assert [result.token_ids for result in small.generate_batch(batch, **options)] == alone
    with ThreadPoolExecutor(5) as pool:
        assert [*pool.map(lambda ids: small.generate(ids, **options).token_ids, batch)] == alone


def test_a_source_larger_than_the_cache_is_an_error_that_leaves_the_model_usable(folder, model):
    small, (long, short) = chat_model.with_cache_of(200, folder), sources(LIMIT, 9)
    with pytest.raises(trtmc.Error, match="cache is full"):
        small.generate(long)
    assert [small.generate(short, max_new_tokens=4).token_ids] == expected(
        folder, [short], max_new_tokens=4
    )


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ([5] * (LIMIT + 1), f"index 1: bart takes at most {LIMIT} tokens and the prompt has 301"),
        ([], "no tokens"),
        ([VOCABULARY], "token id 259"),
    ],
)
def test_a_source_that_does_not_fit_is_an_error(model, source, named):
    with pytest.raises(trtmc.Error, match=named):
        model.generate_batch([[1], source])


def test_logits_without_a_source_point_to_answer_logits(model):
    with pytest.raises(trtmc.UsageError, match="answer_logits"):
        model.logits([1, 2])
