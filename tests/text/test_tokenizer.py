"""Whole pipelines in the styles of published tokenizers, against `AutoTokenizer`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.small_tokenizers import STYLES, WORDS, flagged_tokens, small_tokenizer
from support.tokenizer_checks import (
    assert_alike_on_random_texts,
    assert_encodes_alike,
    native,
    streamed,
)
from trtmc.errors import UsageError


@pytest.mark.parametrize("style", STYLES)
def test_equals_auto_tokenizer_on_random_texts(style):
    assert_alike_on_random_texts(small_tokenizer(style), 400)


@pytest.mark.parametrize("style", ["llama2", "mistral", "qwen", "roberta", "word_piece", "unigram"])
@pytest.mark.parametrize("split_special_tokens", [False, True])
def test_added_tokens_follow_their_flags(style, split_special_tokens):
    reference = small_tokenizer(style, split_special_tokens=split_special_tokens)
    reference.add_tokens(flagged_tokens())
    assert_alike_on_random_texts(reference, 300)


@pytest.mark.parametrize("style", ["roberta", "word_piece"])
def test_truncates_on_the_left_when_the_checkpoint_does(style):
    assert_alike_on_random_texts(small_tokenizer(style, truncation_side="left"), 200)


@pytest.mark.parametrize("style", ["word_piece", "word_level", "unigram", "llama3"])
def test_cleans_up_spaces_when_the_checkpoint_does(style):
    assert_alike_on_random_texts(small_tokenizer(style, clean_up_tokenization_spaces=True), 300)


def test_pairs_share_the_room_as_longest_first():
    reference = small_tokenizer("word_piece")
    tokenizer = native(reference)
    for first in range(7):
        for second in range(7):
            for max_length in range(3, 12):
                texts = "a " * first, "b " * second
                assert_encodes_alike(tokenizer, reference, *texts, max_length=max_length)


@pytest.mark.parametrize("style", ["llama2", "unigram_with_bytes"])
def test_byte_fallback_restores_the_text(style):
    reference = small_tokenizer(style)
    tokenizer = native(reference)
    text = "the 🦙 in 𝔘nicode\n"
    ids = assert_encodes_alike(tokenizer, reference, text)
    assert tokenizer.token_id("<0xF0>") in ids
    assert tokenizer.decode(ids) == text


def test_stream_after_a_prefix_keeps_the_leading_space_and_repeats_nothing():
    tokenizer = native(small_tokenizer("llama2"))
    prefix = tokenizer.encode("the 🦙").ids
    ids = tokenizer.encode("fox", add_special_tokens=False).ids
    assert "".join(streamed(tokenizer, ids)) == "fox"
    assert "".join(streamed(tokenizer, ids, prefix)) == " fox"


@pytest.mark.parametrize("style", ["llama2", "llama3", "unigram", "word_piece"])
def test_stream_gives_plain_words_at_once(style):
    reference = small_tokenizer(style, clean_up_tokenization_spaces=True)
    ids = reference.encode("the the", add_special_tokens=False)
    assert "".join(streamed(native(reference), ids)[:-1]) == "the the"


@pytest.mark.parametrize("style", ["llama2", "qwen", "word_piece", "unigram"])
def test_long_runs_of_one_kind_are_handled(style):
    """Quadratic work on any of these runs would take minutes."""
    reference = small_tokenizer(style)
    reference.add_tokens(flagged_tokens())
    tokenizer = native(reference)
    text = "".join(unit * 40_000 for unit in ("a", " ", "\u0307\u0323", "🇫", "\n", "<"))
    ids = tokenizer.encode(text).ids
    assert ids == reference.encode(text, verbose=False)
    assert tokenizer.decode(ids) == reference.decode(ids, skip_special_tokens=True)


def test_threads_share_a_tokenizer():
    reference = small_tokenizer("unigram")
    tokenizer = native(reference)
    texts = [" ".join(WORDS[start:]) * 5 for start in range(32)]
    with ThreadPoolExecutor(4) as pool:
        found = [encoding.ids for encoding in pool.map(tokenizer.encode, texts)]
    assert found == reference(texts)["input_ids"]


def test_finds_the_id_of_every_token():
    reference = small_tokenizer("qwen")
    reference.add_tokens(flagged_tokens())
    tokenizer = native(reference)
    vocabulary = reference.get_vocab()
    assert {token: tokenizer.token_id(token) for token in vocabulary} == vocabulary
    assert tokenizer.token_id("no such token") is None
    assert tokenizer.size == len(reference)


def test_ids_outside_the_vocabulary_give_no_text():
    tokenizer = native(small_tokenizer("qwen"))
    assert tokenizer.decode([-1, *tokenizer.encode("fox").ids, 2**31 - 1]) == "fox"


def test_max_length_below_the_special_tokens_is_refused():
    with pytest.raises(UsageError, match="max_length is 2 and the tokenizer adds 3"):
        native(small_tokenizer("word_piece")).encode_pair("a", "b", max_length=2)
