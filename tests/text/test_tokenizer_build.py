"""What the builder refuses, and how it says so."""

import json
import re

import pytest
from tokenizers import Regex, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from support.small_tokenizers import assemble, small_tokenizer, wrap
from support.tokenizer_checks import assert_alike_on_random_texts, native
from trtmc.errors import Error
from trtmc.text.tokenizer import load_tokenizer, tokenizer_section


def test_saved_settings_reach_the_runtime(tmp_path):
    options = {"truncation_side": "left", "split_special_tokens": True}
    small_tokenizer("llama3", **options).save_pretrained(tmp_path)
    reference = load_tokenizer(tmp_path)
    assert (reference.truncation_side, reference.split_special_tokens) == ("left", True)
    assert_alike_on_random_texts(reference, 50)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"config.json": '{"model_type": "bert"}'},
        {"config.json": '{"model_type": "llama"}'},
        {"config.json": '{"model_type": "gpt2"}', "tokenizer.json": '{"model": '},
        {"tokenizer.json": '{"added_tokens": [], "model": {"type": "Other"}}'},
        {"tokenizer_config.json": '{"tokenizer_class": "ByT5Tokenizer"}'},
    ],
)
def test_folder_without_a_usable_tokenizer_is_refused(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(Error, match=rf"{re.escape(str(tmp_path))}.*tokenizer\.json"):
        load_tokenizer(tmp_path)


def test_code_in_the_checkpoint_is_never_run(tmp_path):
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(Error, match="own Python code"):
        load_tokenizer(tmp_path)
    assert not (tmp_path / "ran").exists()


def with_components(**components):
    return wrap(assemble(models.WordLevel({"?": 0}, "?"), **components))


@pytest.mark.parametrize(
    ("name", "components"),
    [
        ("UnicodeScripts", {"pre_tokenizer": pre_tokenizers.UnicodeScripts()}),
        ("CTC", {"decoder": decoders.CTC()}),
        (
            "WordPiece after",
            {"decoder": decoders.Sequence([decoders.Fuse(), decoders.WordPiece()])},
        ),
        (
            "two post-processors",
            {"post_processor": processors.Sequence([processors.ByteLevel(trim_offsets=True)] * 2)},
        ),
    ],
)
def test_component_that_the_runtime_lacks_is_named(name, components):
    with pytest.raises(Error, match=name):
        tokenizer_section(with_components(**components))


def test_bpe_dropout_is_named():
    with pytest.raises(Error, match="BPE dropout"):
        tokenizer_section(wrap(assemble(models.BPE({"a": 0}, [], dropout=0.1))))


@pytest.mark.parametrize(
    "source", [r"(a)\1", "(?m:.)", "a(?i)b|c", "[[:alpha:]]", "a{1,2}+", "(?~a)"]
)
def test_regular_expression_that_the_runtime_lacks_is_named(source):
    reference = with_components(pre_tokenizer=pre_tokenizers.Split(Regex(source), "isolated"))
    with pytest.raises(Error, match="regular expression") as raised:
        tokenizer_section(reference)
    assert source in str(raised.value)


def test_property_that_pcre2_lacks_is_named():
    reference = with_components(pre_tokenizer=pre_tokenizers.Split(Regex(r"\p{Alnum}"), "isolated"))
    with pytest.raises(Error, match=r"regular expression .*Alnum.* does not compile"):
        tokenizer_section(reference)


def test_class_that_changes_the_pipelines_answers_is_named():
    class Shouting(PreTrainedTokenizerFast):
        def _decode(self, *arguments, **options):
            return super()._decode(*arguments, **options).upper()

    with pytest.raises(Error, match="Shouting"):
        tokenizer_section(Shouting(tokenizer_object=small_tokenizer("qwen").backend_tokenizer))


def test_word_with_no_token_and_no_unknown_token_is_an_error():
    tokenizer = native(wrap(assemble(models.WordLevel({"a": 0}, "missing"))))
    assert tokenizer.encode("a").ids == [0]
    with pytest.raises(Error, match="no token for 'b'"):
        tokenizer.encode("b")
