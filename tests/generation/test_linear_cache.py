"""The scheduler over a linear cache with few slots: TensorRT's, or its stand-in's."""

import numpy as np
import pytest
import torch

import trtmc
from support import chat_model, families

LIMIT = 640
TARGETS = [target for target in families.TARGETS if "tensorrt" in target.id]


@pytest.fixture(scope="module", params=TARGETS)
def pair(request, tmp_path_factory):
    """The model with three slots, and its reference."""
    folder = chat_model.save(tmp_path_factory.mktemp("linear"), limit=LIMIT, eos_token_id=[3, 50])
    model = families.load(folder, folder, request.param | {"max_batch_size": 3})
    return model, chat_model.reference(folder)


def prompts(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, length).tolist() for length in lengths]


def test_a_ragged_batch_takes_turns_with_the_slots(pair):
    model, reference = pair
    batch = prompts(1, 600, 5, 64, 2, 130, 9, 1, 33)
    results = model.generate_batch(batch, max_new_tokens=20)
    assert [r.token_ids for r in results] == [chat_model.greedy(reference, p, 20) for p in batch]


@torch.no_grad()
def test_a_prompt_at_the_limit_is_read_in_chunks(pair):
    model, reference = pair
    full, beyond = prompts(LIMIT, LIMIT + 1)
    expected = reference(torch.tensor([full])).logits[0]
    families.assert_within(model.logits(full), expected, {"max_abs_error": 1e-4})
    result = model.generate(full[:-2], max_new_tokens=10)
    assert result.token_ids[:2] == chat_model.greedy(reference, full[:-2], 2)
    assert result.finish_reason == "length"
    with pytest.raises(trtmc.Error, match=f"at most {LIMIT} tokens"):
        model.generate(beyond)


def test_more_streams_than_slots_all_finish(pair):
    model, reference = pair
    batch = prompts(4, 9, 2, 30, 7)
    streams = [model.stream(prompt, max_new_tokens=12) for prompt in batch]
    for stream in streams:
        next(stream, None)
    for stream, prompt in zip(streams, batch, strict=True):
        list(stream)
        assert stream.result.token_ids == chat_model.greedy(reference, prompt, 12)
