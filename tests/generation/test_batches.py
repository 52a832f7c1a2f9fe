"""Many requests, long prompts, threads and a cache that runs out."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np
import pytest
import torch

import trtmc
from support import chat_model, drafts
from trtmc import _runtime

LIMIT = 2600


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_model.save(tmp_path_factory.mktemp("long"), limit=LIMIT, eos_token_id=[3, 50, 99])


@pytest.fixture(scope="module")
def model(folder):
    return chat_model.load(folder, max_batch_size=4)


def prompts(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, length).tolist() for length in lengths]


def outcome(result):
    return result.prompt_token_ids, result.token_ids, result.text, result.finish_reason


def test_a_ragged_batch_larger_than_a_step_gives_transformers_tokens(folder, model):
    batch = prompts(1, 700, 5, 64, 65, 2, 130, 9, 1, 33, 63)
    reference = chat_model.reference(folder)
    results = model.generate_batch(batch, max_new_tokens=30)
    assert [r.token_ids for r in results] == [chat_model.greedy(reference, p, 30) for p in batch]
    assert {result.finish_reason for result in results} == {"eos", "length"}
    assert model.generate_batch([]) == []


@torch.no_grad()
def test_a_prompt_longer_than_a_step_is_read_in_chunks(folder, model):
    (prompt,) = prompts(LIMIT - 10)
    limits = _runtime.Decoder(_runtime.Bundle(folder / "model.bundle"), "decoder").limits
    assert max(limits.step_tokens, limits.step_outputs) < len(prompt)
    reference = chat_model.reference(folder)
    expected = chat_model.greedy(reference, prompt, 5)
    assert model.generate(prompt, max_new_tokens=5).token_ids == expected
    logits = reference(torch.tensor([prompt])).logits[0]
    np.testing.assert_allclose(model.logits(prompt), logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options", [{"temperature": 0.8}, {"top_k": 20}, {"top_p": 0.9, "repetition_penalty": 1.3}]
)
def test_a_seed_gives_the_same_tokens_alone_and_in_a_batch(model, options):
    batch = prompts(3, 70, 1, 12, 5, 40)
    options = options | {"max_new_tokens": 20, "min_new_tokens": 20}
    alone = [outcome(model.generate(prompt, seed=2**64 - 1, **options)) for prompt in batch]
    assert [*map(outcome, model.generate_batch(batch, seed=2**64 - 1, **options))] == alone
    assert outcome(model.generate(batch[0], seed=1, **options)) != alone[0]


def test_sampled_tokens_are_the_samplers_choice_from_the_models_logits(model):
    (prompt,) = prompts(6)
    options = {"top_k": 30, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.4, "seed": 5}
    tokens = prompt + model.generate(prompt, max_new_tokens=20, **options).token_ids
    sequence = _runtime.Sequence(0, 0, 1, temperature=1, history=tokens, **options)
    chosen = [_runtime.sample(row, sequence, i) for i, row in enumerate(model.logits(tokens))]
    assert chosen[5:-1] == tokens[6:]


def test_without_a_seed_each_request_draws_anew(model):
    results = model.generate_batch([[1]] * 5, temperature=2, max_new_tokens=12, min_new_tokens=12)
    assert len({tuple(result.token_ids) for result in results}) == 5


@pytest.mark.parametrize("cache", [None, 400, 900])
def test_batches_threads_and_interleaved_streams_share_a_model(folder, model, cache):
    batch = prompts(40, 3, 100, 17, 64, 8)
    options = {"max_new_tokens": 250, "min_new_tokens": 250, "temperature": 1, "seed": 3}
    alone = [outcome(model.generate(prompt, **options)) for prompt in batch]
    shared = chat_model.with_cache_of(cache, folder) if cache else model

    paused = shared.stream(batch[0], **options)
    first = next(paused)
    assert [*map(outcome, shared.generate_batch(batch, **options))] == alone
    with ThreadPoolExecutor(6) as pool:
        assert [*pool.map(lambda p: outcome(shared.generate(p, **options)), batch)] == alone

    streams = [shared.stream(prompt, **options) for prompt in batch]
    texts = ["".join(pieces) for pieces in zip(*zip_longest(*streams, fillvalue=""), strict=True)]
    assert texts == [text for _, _, text, _ in alone]
    assert first + "".join(paused) == texts[0]


def test_a_request_larger_than_the_cache_is_an_error_that_leaves_the_model_usable(folder, model):
    small = chat_model.with_cache_of(300, folder)
    with pytest.raises(trtmc.Error, match="cache is full"):
        small.generate([1], max_new_tokens=600, min_new_tokens=600)
    (prompt,) = prompts(200)
    expected = model.generate(prompt, max_new_tokens=4)
    assert outcome(small.generate(prompt, max_new_tokens=4)) == outcome(expected)


@pytest.fixture(params=["plain", pytest.param("sanitized", marks=pytest.mark.nightly)])
def driver(request, sanitized, pytestconfig, tmp_path):
    """The plain one links the installed libraries, which saves compiling them."""
    if request.param == "sanitized":
        return sanitized("scheduler_driver")
    root, libraries, program = pytestconfig.rootpath, _runtime.library_folder(), tmp_path / "driver"
    command = ["c++", "-std=c++20", "-pthread", "-D_GLIBCXX_ASSERTIONS", "-o", program]
    command += [f"-I{root}/core/runtime/include", root / "tests/native/scheduler_driver.cpp"]
    command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    subprocess.run([*command, "-ltrtmc_generation", "-ltrtmc_text", "-ltrtmc"], check=True)
    return program


def test_the_scheduler_keeps_the_contract_of_every_kind_of_decoder(driver, tmp_path):
    """The driver's decoders check each step, and give tokens that can be worked out directly."""
    chat_model.load(chat_model.save(tmp_path, eos_token_id=0))
    lookup = trtmc.build(tmp_path, tmp_path / "lookup.bundle", draft="ngram")
    draft = drafts.save_eagle(tmp_path / "draft", tmp_path)
    drafted = trtmc.build(tmp_path, tmp_path / "drafted.bundle", draft=draft, draft_length=5)
    command = [driver, tmp_path / "model.bundle", lookup, drafted]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert report["finished"] > 500
    assert min(report.values()) > 10
