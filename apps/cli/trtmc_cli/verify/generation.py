"""Text generation against transformers: the prompt's tokens, the logits and the greedy tokens."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtmc_cli.verify.checks import Check, Comparison, close_values, distance, same_tokens

_NEW_TOKENS = 24


def compare(comparison: Comparison) -> Iterator[Check]:
    model, reference = comparison.model, comparison.reference
    tokenizer = reference.tokenizer
    with reference.explained("run"):
        tokens = [_prompt_tokens(tokenizer, text) for text in comparison.texts()]
    texts, prompts = zip(*comparison.fitting(tokens), strict=True)
    results = [model.generate(text, max_new_tokens=_NEW_TOKENS) for text in texts]
    pairs = [(result.prompt_token_ids, ids) for result, ids in zip(results, prompts, strict=True)]
    check = same_tokens("prompt tokens", pairs)
    yield check
    if not check.passed:
        return

    network = reference.network("AutoModelForCausalLM")
    distances, outcomes = [], []
    for result in results:
        prompt, ours = result.prompt_token_ids, result.token_ids
        count = len(ours) if result.finish_reason == "length" else _NEW_TOKENS
        sequence = prompt + ours[:-1]
        with reference.explained("run"):
            theirs, scores = _greedy(network, tokenizer, prompt, count)
            expected = _logits(network, sequence)
        found = distance(model.logits(sequence), expected, centre=True)
        distances.append(found)
        # Rounding may move two scores towards each other, each by the error that was measured.
        is_rounding = found.relative_error <= comparison.tolerance.relative_error
        outcomes.append(outcome(ours, theirs, scores, 2 * found.error if is_rounding else 0))
    yield from close_values("logits", distances, comparison.tolerance)

    wrong = outcomes.count("different")
    detail = f"answers that differ, of {len(outcomes)}"
    if ties := outcomes.count("near-tie"):
        detail += f", besides {ties} at a near-tie"
    yield Check("greedy tokens", wrong == 0, wrong, 0, detail)


def outcome(
    ours: Sequence[int], theirs: Sequence[int], scores: NDArray[np.float32], noise: float
) -> str:
    """Answers may part where the reference's `scores` for the two tokens are within `noise`."""
    for row, our_token, their_token in zip(scores, ours, theirs, strict=False):
        if our_token != their_token:
            is_tie = our_token < len(row) and row[their_token] - row[our_token] <= noise
            return "near-tie" if is_tie else "different"
    return "same" if len(ours) == len(theirs) else "different"


def _prompt_tokens(tokenizer: Any, text: str) -> list[int]:
    if not tokenizer.chat_template:
        return list(tokenizer(text)["input_ids"])
    messages = [{"role": "user", "content": text}]
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])


def _greedy(
    network: Any, tokenizer: Any, prompt: list[int], count: int
) -> tuple[list[int], NDArray[np.float32]]:
    """The new tokens, and the scores [tokens, vocabulary] that each was chosen from."""
    import torch

    ids = torch.tensor([prompt])
    output = network.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        tokenizer=tokenizer,  # for the checkpoint's stop strings
        max_new_tokens=count,
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
    )
    return output.sequences[0, len(prompt) :].tolist(), torch.cat(output.scores).numpy()


def _logits(network: Any, tokens: list[int]) -> NDArray[np.float32]:
    import torch

    return np.asarray(network(torch.tensor([tokens])).logits[0])
