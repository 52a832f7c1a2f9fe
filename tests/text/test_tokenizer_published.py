"""The tokenizers of published checkpoints."""

import functools
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from support.tokenizer_checks import (
    assert_alike_on_random_texts,
    assert_encodes_alike,
    native,
    streamed,
)
from trtmc.text.tokenizer import load_tokenizer, tokenizer_section

pytestmark = pytest.mark.hub

GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-uncased"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"
CHECKPOINTS = [
    GPT2,
    BERT,
    T5,
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "FacebookAI/roberta-base",
    WHISPER,
    "sentence-transformers/all-mpnet-base-v2",  # its tokenizer.json pads and truncates
]


@functools.cache
def folder(name):
    files = ["config.json", "tokenizer*.json", "vocab.*", "merges.txt", "*tokens*.json"]
    return Path(snapshot_download(name, allow_patterns=files))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_equals_auto_tokenizer_on_random_texts(name):
    assert_alike_on_random_texts(load_tokenizer(folder(name)), 1000)


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        (BERT, "Žižkov Kyūshū crème", [101, 1062, 10993, 7724, 25885, 13675, 21382, 102]),
        (T5, "ﬁne  Ｈｉ", [1399, 2018, 1]),
        (GPT2, "Hi.\n\n  Bye...\nok", [17250, 13, 628, 220, 47843, 986, 198, 482]),
    ],
)
def test_gives_the_known_ids(name, text, ids):
    assert native(load_tokenizer(folder(name))).encode(text).ids == ids


@pytest.mark.parametrize("name", [GPT2, BERT, T5])
def test_added_token_is_found_where_it_touches_a_word(name):
    reference = load_tokenizer(folder(name))
    reference.add_tokens(["zyx"])
    ids = assert_encodes_alike(native(reference), reference, "catzyxdog zyx.")
    assert ids.count(len(reference) - 1) == 2


def test_character_split_across_tokens_is_streamed_whole():
    reference = load_tokenizer(folder(GPT2))
    tokenizer = native(reference)
    ids = tokenizer.encode("🦙" * 6).ids
    assert streamed(tokenizer, ids) == ["", "", "🦙"] * 6 + [""]
    for count, text in ((1, "\ufffd"), (2, "\ufffd"), (4, "🦙\ufffd")):
        assert "".join(streamed(tokenizer, ids[:count], prefix=ids)) == text
        assert reference.decode(ids[:count]) == text


def test_timestamp_gives_no_text_but_ends_a_character():
    reference = load_tokenizer(folder(WHISPER))
    ids = reference.convert_tokens_to_ids(["a", "Ã", "<|1.00|>", "©"])
    assert native(reference).decode(ids) == reference.decode(ids) == "a\ufffd\ufffd"


def test_checkpoint_with_only_the_older_files_is_converted(tmp_path):
    for file in ("config.json", "vocab.json", "merges.txt"):
        (tmp_path / file).symlink_to(folder(GPT2) / file)
    assert native(load_tokenizer(tmp_path)).encode("Hi.\n\n").ids == [17250, 13, 628]


def test_section_is_smaller_than_tokenizer_json():
    section = tokenizer_section(load_tokenizer(folder(GPT2)))
    assert len(section) < (folder(GPT2) / "tokenizer.json").stat().st_size
