import numpy as np
import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import trtmc
from trtmc._runtime import Sequence, log_probability, sample


def choose(logits, position=0, **options):
    return sample(np.asarray(logits, np.float32), Sequence(0, 0, 1, **options), position)


def pack(allowed):
    padded = np.pad(allowed, (0, -len(allowed) % 32))
    return np.packbits(padded, bitorder="little").view("<u4").tolist()


def processed(logits, history, allowed, temperature, top_k, top_p, min_p, repetition_penalty):
    ids, scores = torch.tensor([history]), torch.tensor(logits)[None].double()
    scores = RepetitionPenaltyLogitsProcessor(repetition_penalty)(ids, scores)
    scores = scores.masked_fill(~torch.tensor(allowed), -torch.inf)
    scores = TemperatureLogitsWarper(temperature)(ids, scores)
    if top_k:
        scores = TopKLogitsWarper(top_k)(ids, scores)
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(ids, scores)
    return MinPLogitsWarper(min_p)(ids, scores)[0].numpy()


def gumbel(seed, position, size):
    """The noise that sampling.h defines."""

    def mix(x):
        x = np.asarray(x, np.uint64) & 0xFFFFFFFF
        x = (x ^ x >> 16) * 0x7FEB352D & 0xFFFFFFFF
        x = (x ^ x >> 15) * 0x846CA68B & 0xFFFFFFFF
        return x ^ x >> 16

    key = mix(mix(mix((seed & 0xFFFFFFFF) + 0x9E3779B9) ^ seed >> 32) + position)
    uniform = ((mix(mix(np.arange(size)) ^ key) >> 9) + 0.5) / 2**23
    return -np.log(-np.log(uniform))


@pytest.mark.parametrize("size", [1, 3, 4, 255, 256, 257, 50257])
def test_greedy_takes_the_lowest_id_among_the_largest_logits(size):
    rng = np.random.default_rng(size)
    for _ in range(20):
        logits = rng.normal(size=size).round(1).astype(np.float32)
        assert choose(logits) == logits.argmax()
    assert choose(np.arange(size)) == size - 1


def test_a_draw_is_the_gumbel_maximum_over_what_transformers_keeps():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size = int(rng.choice([5, 33, 300, 2000]))
        logits = (rng.normal(size=size) * rng.choice([0.3, 3])).astype(np.float32)
        history = rng.integers(0, size, 30).tolist()
        allowed = rng.random(size) < rng.choice([0.5, 1])
        allowed[rng.integers(size)] = True
        options = {
            "temperature": float(rng.choice([0.3, 1, 4])),
            "top_k": int(rng.choice([0, 1, 4, 50])),
            "top_p": float(rng.choice([1, 0.95, 0.5, 0.01])),
            "min_p": float(rng.choice([0, 0.05, 0.6])),
            "repetition_penalty": float(rng.choice([1, 0.7, 1.5])),
        }
        position = int(rng.integers(30))
        scores = processed(logits, history[: position + 1], allowed, **options)
        inputs = {"history": history, "allowed": pack(allowed)}
        assert choose(logits, position, **inputs, **options | {"temperature": 0}) == scores.argmax()
        for seed in rng.integers(0, 2**64, 10, np.uint64).tolist():
            expected = (scores + gumbel(seed, position, size)).argmax()
            assert choose(logits, position, seed=seed, **inputs, **options) == expected


@pytest.mark.parametrize("vary", ["seed", "position"])
@pytest.mark.parametrize(("top_k", "top_p", "min_p"), [(0, 1, 0), (9, 0.8, 0), (0, 1, 0.2)])
def test_draws_follow_the_distribution_and_reach_exactly_the_kept_set(vary, top_k, top_p, min_p):
    logits = np.random.default_rng(1).normal(size=16).astype(np.float32)
    options = {"temperature": 0.9, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    scores = processed(logits, [0], [True] * 16, repetition_penalty=1.0, **options)
    draws = [choose(logits, **{vary: index}, **options) for index in range(20_000)]
    counts = np.bincount(draws, minlength=16)
    expected = len(draws) * np.exp(scores) / np.exp(scores).sum()
    kept = expected > 0
    assert ((counts > 0) == kept).all()
    # Chi-squared with up to 15 degrees of freedom passes 45 once in 10,000 tries.
    assert ((counts - expected)[kept] ** 2 / expected[kept]).sum() < 45


@pytest.mark.parametrize("cut", [{"top_k": 2}, {"top_p": 0.5}, {"min_p": float(np.exp(-1.5))}])
def test_tokens_that_tie_at_a_cut_are_all_kept(cut):
    logits = [1, 2, 0, 1, 1, -1]
    assert {choose(logits, temperature=1, seed=seed, **cut) for seed in range(500)} == {0, 1, 3, 4}


@pytest.mark.parametrize(
    "options", [{"temperature": 1e-38}, {"top_p": 1e-30}, {"min_p": 1}, {"top_k": 1}]
)
def test_extreme_options_give_the_best_token(options):
    logits = [-np.inf, 30, 31, -1e30, 29]
    assert {choose(logits, seed=s, **{"temperature": 1} | options) for s in range(50)} == {2}


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 300, 602])
@pytest.mark.parametrize("options", [{}, {"temperature": 1}, {"allowed": [2] + [0] * 18}])
def test_logits_that_are_not_numbers_are_an_error(value, place, options):
    logits = np.zeros(603)
    logits[place] = value
    with pytest.raises(trtmc.Error, match="NaN or infinite"):
        choose(logits, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allowed": [0]}, "no token can come next"),
        ({"allowed": [1, 1]}, "has 2 words; expected 1"),
        ({"repetition_penalty": 2, "history": [3]}, "token id 3 is outside"),
    ],
)
def test_a_wrong_mask_or_history_is_an_error(options, message):
    with pytest.raises(trtmc.Error, match=message):
        choose([1, 2, 3], **options)


def test_log_probability_is_log_softmax():
    logits = (np.random.default_rng(2).normal(size=5000) * 30).astype(np.float32)
    expected = torch.tensor(logits).double().log_softmax(0)
    for token in (0, 17, int(logits.argmax()), 4999):
        assert log_probability(logits, token) == pytest.approx(float(expected[token]), rel=1e-6)
