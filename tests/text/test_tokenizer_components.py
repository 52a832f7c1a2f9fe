"""Each normalizer, pre-tokenizer, decoder and regular expression alone, against `tokenizers`."""

import random

import pytest
from tokenizers import Regex, decoders, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from support.small_tokenizers import BYTES, assemble, random_text, words_regex, wrap
from support.tokenizer_checks import assert_decodes_alike, assert_encodes_alike, native

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
NORMALIZERS = [
    *(norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.StripAccents()),
    *(norm.Nmt(), norm.BertNormalizer(), norm.BertNormalizer(lowercase=False), norm.ByteLevel()),
    norm.BertNormalizer(False, False, strip_accents=True, lowercase=False),
    *(norm.Strip(), norm.Strip(left=False), norm.Strip(right=False), norm.Prepend("▁>")),
    *(norm.Replace("aa", "é"), norm.Replace(" ", ""), norm.Replace(Regex(r"\s+"), "__")),
]
PRE_TOKENIZERS = [
    *(pre.Whitespace(), pre.WhitespaceSplit(), pre.BertPreTokenizer(), pre.FixedLength(3)),
    *(pre.Digits(True), pre.Digits(False), pre.CharDelimiterSplit("a"), pre.ByteLevel(True)),
    *(pre.Metaspace(prepend_scheme=scheme) for scheme in ("always", "first", "never")),
    pre.Sequence([pre.Punctuation(), pre.Metaspace(prepend_scheme="first", split=False)]),
    *(pre.Punctuation(behavior) for behavior in BEHAVIORS),
    *(
        pre.Split(pattern, behavior, invert)
        for pattern in (" ", Regex("[aeiou]*"))
        for behavior in BEHAVIORS
        for invert in (False, True)
    ),
]
REGEXES = [
    words_regex(r"\p{N}{1,3}"),
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t)?",
    r"[\p{Han}]+|[\p{Lu}\p{Lo}&&[^\p{Han}]]+",
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"[!-/:-~！-／‘-‟　-。]+|[一-龥\u0800-\u4e00]+|[\[\]\-]|[]a-]",
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]++|\p{^L}\P{N}",
    r"\d{1,3}(?=(?:\d{3})*\b)|\Bx",
    r"^\s*\S|\s+$|\A.|.\Z",
    r"\w+|\W\h",
    r"[\w]+|[^\D7]|[\W\d]{,2}?!",
    r"(?i)(the|hello)(?<!x)|\x41|\x{1F999}|a{|[^a-z&&[^b]]",
]
DECODERS = [
    *(decoders.ByteLevel(), decoders.ByteFallback(), decoders.Fuse(), decoders.BPEDecoder("a")),
    *(decoders.WordPiece(), decoders.Metaspace(), decoders.Metaspace(prepend_scheme="never")),
    *(decoders.Replace(Regex(r"a+|\s"), "-"), decoders.Strip("a", 2, 0)),
    *(
        decoders.Sequence([decoders.Fuse(), after])
        for after in (decoders.Replace("aab", "é"), decoders.Strip("a", 2, 0), decoders.Metaspace())
    ),
]


def spelling(**components):
    """Its tokens are the bytes of the normalized text, so ids and offsets show every change."""
    vocabulary = {token: index for index, token in enumerate(BYTES)}
    return wrap(assemble(models.BPE(vocabulary, [], byte_fallback=True), **components))


def one_token_a_piece(pre_tokenizer):
    return wrap(assemble(models.WordLevel({"?": 0}, "?"), pre_tokenizer=pre_tokenizer))


def assert_alike(reference, count=150):
    tokenizer = native(reference)
    rng = random.Random(0)
    for _ in range(count):
        assert_encodes_alike(tokenizer, reference, random_text(rng))


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=str)
def test_normalizer_gives_the_same_text_and_offsets(normalizer):
    assert_alike(spelling(normalizer=normalizer))


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS, ids=str)
def test_pre_tokenizer_gives_the_same_pieces(pre_tokenizer):
    assert_alike(one_token_a_piece(pre_tokenizer))


@pytest.mark.parametrize("source", REGEXES, ids=range(len(REGEXES)))
def test_regular_expression_has_the_same_matches(source):
    assert_alike(one_token_a_piece(pre.Split(Regex(source), "removed", invert=True)), 300)


@pytest.mark.parametrize("form", [norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD()], ids=str)
def test_normal_form_orders_and_composes_marks_alike(form):
    reference = spelling(normalizer=form)
    tokenizer = native(reference)
    rng = random.Random(0)
    blocks = [(0x41, 0x7B), (0x300, 0x370), (0x300, 0x330), (0x3B1, 0x3CA), (0x9BC, 0x9E0)]
    blocks += [(0x1100, 0x1200), (0xAC00, 0xAC40), (0x1DC0, 0x2000), (0xF70, 0xF85)]
    for _ in range(100):
        text = "".join(chr(rng.randrange(*rng.choice(blocks))) for _ in range(60))
        assert_encodes_alike(tokenizer, reference, text)


def test_regular_expression_that_outgrows_the_jit_stack_still_matches():
    reference = one_token_a_piece(pre.Split(Regex("(?:a|bc)+"), "isolated"))
    assert native(reference).encode("abc" * 20_000 + "!").offsets == [(0, 60_000), (60_000, 60_001)]


@pytest.mark.parametrize("decoder", DECODERS, ids=str)
def test_decoder_gives_the_same_text(decoder):
    tokens = ["a", "aa", "b", "ab", "##a", "▁", "▁b▁", " ", ".", "'", "s", "do not", "Ã", "©", "ðŁ"]
    tokens += ["日", "<0x41>", "<0xC3>", "<0xa9>", "<0xZZ>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = assemble(models.WordLevel(vocabulary, "a"), decoder=decoder)
    rng = random.Random(0)
    for clean_up in (False, True):
        reference = wrap(backend, clean_up_tokenization_spaces=clean_up)
        tokenizer = native(reference)
        for _ in range(200):
            ids = rng.choices(range(len(tokens)), k=rng.randint(1, 12))
            assert_decodes_alike(tokenizer, reference, ids, False, rng.randint(1, len(ids)))


@pytest.mark.parametrize("before", [[], [decoders.Fuse()]], ids=["tokens", "fused"])
def test_strip_decoder_takes_from_the_end(before):
    decoder = decoders.Sequence([*before, decoders.Strip("a", 0, 2)])
    reference = wrap(assemble(models.WordLevel({"b": 0, "ba": 1, "baaa": 2}, "b"), decoder=decoder))
    for ids in ([1, 0], [2, 1], [1, 2]):
        assert_decodes_alike(native(reference), reference, ids, False, 1)
