"""Text encoders: vectors against sentence-transformers, and hidden states against transformers."""

import warnings
from collections.abc import Iterator

import trtmc
from trtmc_cli.verify.checks import Check, Comparison, close_values, distance, same_tokens


def compare_embeddings(comparison: Comparison) -> Iterator[Check]:
    reference, texts = comparison.reference, list(comparison.texts())
    network = reference.sentence_model
    if comparison.max_sequence_length is not None:
        network.max_seq_length = min(network.max_seq_length, comparison.max_sequence_length)
    with reference.explained("run"):
        expected = network.encode(texts, show_progress_bar=False)
    # The reference cuts long text too, so the cut is part of what is compared.
    with warnings.catch_warnings(action="ignore", category=trtmc.TruncationWarning):
        found = distance(comparison.model.embed(texts), expected)
    yield from close_values("embeddings", [found], comparison.tolerance)


def compare_hidden_states(comparison: Comparison) -> Iterator[Check]:
    model, reference = comparison.model, comparison.reference
    # sentence-transformers may add lower-casing, and then the bundle's tokenizer has it too.
    is_sentence_model = "embedding" in model.tasks
    tokenizer = (reference.sentence_model if is_sentence_model else reference).tokenizer
    tokens = [tokenizer(text)["input_ids"] for text in comparison.texts()]
    texts, expected_ids = zip(*comparison.fitting(tokens), strict=True)
    results = model.encode(list(texts))
    pairs = [(result.token_ids, ids) for result, ids in zip(results, expected_ids, strict=True)]
    check = same_tokens("tokens", pairs)
    yield check
    if not check.passed:
        return

    network = reference.network("AutoModel")
    distances = []
    for text, result in zip(texts, results, strict=True):
        with reference.explained("run"):
            expected = network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        distances.append(distance(result.hidden_states, expected.numpy()))
    yield from close_values("hidden states", distances, comparison.tolerance)
