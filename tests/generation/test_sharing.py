"""Steps that callers share, steps that are queued ahead, and prefixes that are reused."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from transformers import LlamaConfig, LlamaForCausalLM

import trtmc
from support import chat_model, families
from support.checkpoints import VOCABULARY, edit_json, save_tiny

EXACTLY = {"max_new_tokens": 12, "min_new_tokens": 12}


def prompts(*lengths, seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(4, 256, length).tolist() for length in lengths]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    ends = [3, *range(40, 60)]
    return chat_model.save(tmp_path_factory.mktemp("chat"), limit=400, eos_token_id=ends)


@pytest.fixture(scope="module")
def greedy(folder):
    reference = chat_model.reference(folder)
    return lambda prompt, least=12: chat_model.greedy(reference, prompt, 12, min_new_tokens=least)


@pytest.fixture(scope="module", params=families.TARGETS)
def model(request, folder, tmp_path_factory):
    target = request.param | {"max_batch_size": 4}
    return families.load(folder, tmp_path_factory.mktemp("bundle"), target)


def test_sequences_that_end_early_or_at_the_limit_give_transformers_tokens(model, greedy):
    batch = prompts(3, 1, 9, 63, 2, 5, 12, 4, 7, seed=0)
    results = model.generate_batch(batch, max_new_tokens=12, min_new_tokens=2)
    assert [result.token_ids for result in results] == [greedy(prompt, 2) for prompt in batch]
    assert {result.finish_reason for result in results} == {"eos", "length"}


def test_a_chat_turn_reuses_the_turn_before_and_a_repeat_reuses_what_it_did(model, greedy):
    first, more = prompts(70, 9, seed=1)
    answer = model.generate(first, **EXACTLY)
    turns = [first, first + answer.token_ids + more, first[:66] + more]
    for _ in range(2):
        results = [model.generate(prompt, **EXACTLY) for prompt in turns]
        assert [result.token_ids for result in results] == [*map(greedy, turns)]
        assert [result.cached_tokens for result in results] == [0, 81, 66]


def test_a_batch_reads_its_common_prefix_once(model, greedy):
    common, *ends = prompts(100, 5, 1, 40, 8, 3, 2, seed=2)
    batch = [common + end for end in ends]
    for _ in range(2):
        results = model.generate_batch(batch, **EXACTLY)
        assert [result.token_ids for result in results] == [*map(greedy, batch)]
        assert [result.cached_tokens for result in results] == [0] + [100] * 5


def test_threads_join_steps_among_paused_and_cancelled_streams(model, greedy):
    batch = prompts(6, 30, 2, 80, 11, 5, 19, seed=3)
    paused, dropped = (model.stream(prompt, **EXACTLY) for prompt in batch[:2])
    first = next(paused, "")
    next(dropped, "")
    dropped.close()
    with ThreadPoolExecutor(len(batch)) as pool:
        results = [*pool.map(lambda prompt: model.generate(prompt, **EXACTLY), batch)]
    assert [result.token_ids for result in results] == [*map(greedy, batch)]
    assert first + "".join(paused) == results[0].text
    assert paused.result.token_ids == results[0].token_ids


def test_reuse_and_sharing_can_be_turned_off(folder):
    bundle = trtmc.build(folder, folder / "model.bundle")
    (prompt,) = prompts(40, seed=4)
    for on in (True, False):
        model = trtmc.load(bundle, threads=1, prefix_reuse=on, step_sharing=on)
        paused = model.stream([5], max_new_tokens=90, min_new_tokens=90)
        next(paused)
        before = len(paused.result.token_ids)
        model.generate(prompt, max_new_tokens=50, min_new_tokens=50)
        assert model.generate([*prompt, 1], max_new_tokens=1).cached_tokens == (40 if on else 0)
        next(paused)
        assert (len(paused.result.token_ids) > before + 50) == on
    with pytest.raises(trtmc.UsageError, match="prefix_reuse is 'no'; expected True or False"):
        trtmc.load(bundle, prefix_reuse="no")


def test_a_call_whose_logits_are_not_numbers_fails_no_other(folder, greedy, tmp_path):
    spoiled = chat_model.reference(folder)
    spoiled.model.embed_tokens.weight.data[2] = float("nan")
    spoiled.save_pretrained(chat_model.save(tmp_path, limit=400))
    model = chat_model.load(tmp_path)
    (prompt,) = prompts(7, seed=5)
    stream = model.stream(prompt, **EXACTLY)
    next(stream)
    assert stream.result.finish_reason == "cancelled"
    with pytest.raises(trtmc.Error, match="NaN"):
        model.generate([9, 2, 9])
    list(stream)
    assert stream.result.token_ids == greedy(prompt)


def test_no_prefix_is_reused_where_rope_depends_on_the_prompts_length(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [2.0 + i for i in range(8)]}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 64}
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=128,
        rope_parameters=rope | factors,
    )
    save_tiny(tmp_path, LlamaForCausalLM, config)
    edit_json(tmp_path / "generation_config.json", "_from_model_config")
    model, (prompt,) = chat_model.load(tmp_path), prompts(80, seed=6)
    model.generate(prompt[:40], max_new_tokens=2)
    result = model.generate(prompt, max_new_tokens=8)
    assert result.cached_tokens == 0
    assert result.token_ids == chat_model.greedy(chat_model.reference(tmp_path), prompt, 8)
