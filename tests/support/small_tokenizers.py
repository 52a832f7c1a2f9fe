"""Small tokenizers in the styles of published ones, and seeded texts that strain them."""

import functools
import math
import random
import struct
from collections import Counter

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast

WORDS = [
    *("the", "The", "quick", "brown", "fox", "jumps", "over", "lazy", "dogs", "thinking", "HELLO"),
    *("don't", "I'M", "we've", "it 's", "do not", "n't", "'", "'re", "'ſ", "camelCase", "a_b"),
    *("7", "42", "2026", "1234567", "3.14", "²", "½", "٣٤", "Ⅷ", "aaaa", "abab", "x" * 101),
    *(".", "...", ",", "!", "?!", "-", "(", ")", "$", "+=", "##", "<", ">", "/", "«", "—", "。"),
    *("Žižkov", "crème", "cre\u0300me", "İstanbul", "straße", "ΟΔΟΣ", "привет", "ǅ", "Å", "\u212b"),
    *("東京", "日本語", "カタカナ", "ｶﾞｷﾞ", "한국어", "\u1112\u1161\u11ab", "مرحبا", "हिन्दी", "ไทย"),
    *("ﬁne", "Ｈｉ", "™", "㍿", "ﷺ", "¨", "q\u0307\u0323", "a\u0323\u0302", "ª\u0301", "\u0344"),
    *("🦙", "👩\u200d👩\u200d👧", "🇫🇷🇩🇪", "❤\ufe0f", "▁", "Ġ", "\ufffd", "<0x41>", "</w>"),
]
GAPS = [
    *[" "] * 12,
    *[""] * 6,
    *("  ", "    ", "\n", "\n\n", "\r\n", " \n ", "\t", "\xa0", "\u3000", "\u2028", "\x85"),
    *("\u200b", "\u180e", "\ufeff", "\xad", "\x00", "\x01", "\x1c", "\x7f"),
]
CORPUS = [f"{word} {word} {WORDS[index - 1]}\n" for index, word in enumerate(WORDS[:60])]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SPECIAL = ["<unk>", "<s>", "</s>"]


def random_text(rng, extra=()):
    """Words, odd spaces, any character at all, and the `extra` strings whole or cut short."""
    parts = []
    for _ in range(rng.choice([0, 1, 2, 4, 8, 16])):
        kind = rng.random()
        if kind < 0.15 and extra:
            word = rng.choice(extra)[: rng.choice([None, None, None, -1])]
        elif kind < 0.3:
            code = rng.randrange(rng.choice([0x80, 0x400, 0x3400, 0x20000, 0x110000]))
            word = "" if 0xD800 <= code < 0xE000 else chr(code)
        else:
            word = rng.choice(WORDS)
        parts += [rng.choice(GAPS), word]
    return "".join(parts) + rng.choice(["", "", rng.choice(GAPS)])


def assemble(model, **components):
    backend = Tokenizer(model)
    for name, component in components.items():
        setattr(backend, name, component)
    return backend


def wrap(backend, **options):
    return PreTrainedTokenizerFast(tokenizer_object=backend, **options)


def _bpe(pre_tokenizer, first=(), alphabet=(), **options):
    """Merges each word of the corpus in a seeded order. `first` leads the vocabulary."""
    prefix = options.get("continuing_subword_prefix", "")
    rng = random.Random(0)
    tokens, merges = [*SPECIAL, *first, *sorted(alphabet)], []
    for word, _ in pre_tokenizer.pre_tokenize_str("".join(CORPUS)):
        symbols = [word[0], *(prefix + character for character in word[1:20])]
        symbols[-1] += options.get("end_of_word_suffix", "")
        tokens += symbols
        while len(symbols) > 1:
            at = rng.randrange(len(symbols) - 1)
            merges.append((symbols[at], symbols.pop(at + 1)))
            symbols[at] += merges[-1][1].removeprefix(prefix)
            tokens.append(symbols[at])
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    return models.BPE(vocabulary, list(dict.fromkeys(merges)), **options)


def _substrings(mark):
    words = [mark + word for line in CORPUS for word in line.split()]
    counts = Counter(w[i : i + n] for w in words for n in (1, 2, 3, 5) for i in range(len(w)))
    return counts.most_common(400)


def _template(single, pair):
    return processors.TemplateProcessing(single, pair, [("<s>", 1), ("</s>", 2)])


def _byte_level(regex, **options):
    split = pre.Sequence(
        [
            pre.Split(Regex(regex), "isolated"),
            pre.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    model = _bpe(split, ["Ġ" + "x" * 101, "ĠÎŁÎĶÎŁÎ£"], pre.ByteLevel.alphabet(), **options)
    return assemble(model, pre_tokenizer=split, decoder=decoders.ByteLevel())


def words_regex(digits):
    return (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def _sentencepiece_bpe(*last_decoders, **components):
    return assemble(
        _bpe(pre.Metaspace(), BYTES, unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        post_processor=_template("<s> $A", "<s> $A <s>:1 $B:1"),
        decoder=decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *last_decoders]
        ),
        **components,
    )


def llama2():
    normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    return _sentencepiece_bpe(decoders.Strip(" ", 1, 0), normalizer=normalizer)


def mistral():
    split = pre.Metaspace(prepend_scheme="first", split=False)
    return _sentencepiece_bpe(decoders.Strip(" ", 1, 0), pre_tokenizer=split)


def gemma():
    backend = _sentencepiece_bpe(
        normalizer=norm.Replace(" ", "▁"), pre_tokenizer=pre.Split(" ", "merged_with_previous")
    )
    backend.add_tokens([AddedToken(text, normalized=False) for text in ("\n", "\n\n", "▁▁")])
    return backend


def llama3():
    backend = _byte_level(words_regex(r"\p{N}{1,3}"), ignore_merges=True)
    backend.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), _template("<s> $A", "<s> $A <s>:1 $B:1")]
    )
    return backend


def qwen():
    backend = _byte_level(words_regex(r"\p{N}"))
    backend.normalizer = norm.NFC()
    backend.post_processor = processors.ByteLevel(trim_offsets=False)
    return backend


def roberta():
    split = pre.ByteLevel(add_prefix_space=True)
    return assemble(
        _bpe(split, alphabet=pre.ByteLevel.alphabet()),
        pre_tokenizer=split,
        post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        decoder=decoders.ByteLevel(),
    )


def suffix_bpe():
    return assemble(
        _bpe(pre.Whitespace(), unk_token="<unk>", end_of_word_suffix="</w>"),
        normalizer=norm.Sequence([norm.NFKC(), norm.Lowercase()]),
        pre_tokenizer=pre.Whitespace(),
        decoder=decoders.BPEDecoder(),
    )


def prefix_bpe():
    split = pre.WhitespaceSplit()
    model = _bpe(split, unk_token="<unk>", fuse_unk=True, continuing_subword_prefix="##")
    return assemble(model, pre_tokenizer=split, decoder=decoders.WordPiece(cleanup=False))


def bpe_without_unknown():
    return assemble(_bpe(pre.Whitespace()), pre_tokenizer=pre.Digits())


def word_piece():
    pieces = [piece for piece, _ in _substrings("")]
    tokens = dict.fromkeys([*SPECIAL, *pieces, *(f"##{piece}" for piece in pieces)])
    return assemble(
        models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="<unk>"),
        normalizer=norm.BertNormalizer(),
        pre_tokenizer=pre.BertPreTokenizer(),
        post_processor=processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        decoder=decoders.WordPiece(),
    )


def word_level():
    vocabulary = {word: 2 * index + 3 for index, word in enumerate(WORDS)}  # with unused ids
    vocabulary |= {token: index for index, token in enumerate(SPECIAL)}
    return assemble(models.WordLevel(vocabulary, "<unk>"), pre_tokenizer=pre.WhitespaceSplit())


def _unigram(first, byte_fallback):
    scores = [(piece, math.log(count / 4000)) for piece, count in _substrings("▁")]
    return models.Unigram([(token, 0.0) for token in first] + scores, 0, byte_fallback)


def _character_map(mapping):
    """A double-array trie in which each node has 256 units to itself."""
    units, texts, blocks = {0: 256 << 10}, b"", {b"": 256}
    for key, value in mapping.items():
        path = key.encode()
        for end in range(1, len(path) + 1):
            node = blocks[path[: end - 1]] ^ path[end - 1]
            children = blocks.setdefault(path[:end], 256 * (len(blocks) + 1))
            units.setdefault(node, (node ^ children) << 10 | path[end - 1])
        units[node] |= 1 << 8
        units[children] = 1 << 31 | len(texts)
        texts += value.encode() + b"\0"
    trie = [units.get(index, 0) for index in range(256 * (len(blocks) + 1))]
    return struct.pack(f"<{len(trie) + 1}I", 4 * len(trie), *trie) + texts


def unigram():
    mapping = {"ﬁ": "fi", "\n": " ", "\x01": "", "e\u0300": "è"}
    return assemble(
        _unigram(SPECIAL, byte_fallback=False),
        normalizer=norm.Sequence(
            [norm.Precompiled(_character_map(mapping)), norm.Replace(Regex(" {2,}"), " ")]
        ),
        pre_tokenizer=pre.Metaspace(),
        post_processor=_template("$A </s>", "$A </s> $B </s>"),
        decoder=decoders.Metaspace(),
    )


def unigram_with_bytes():
    backend = mistral()
    backend.model = _unigram(SPECIAL + BYTES, byte_fallback=True)
    return backend


STYLES = {
    make.__name__: make
    for make in (
        *(llama2, mistral, gemma, llama3, qwen, roberta, suffix_bpe, prefix_bpe),
        *(bpe_without_unknown, word_piece, word_level, unigram, unigram_with_bytes),
    )
}


@functools.cache
def _saved(style):
    backend = STYLES[style]()
    backend.add_special_tokens(SPECIAL)
    return backend.to_str()


def small_tokenizer(style, **options):
    return wrap(Tokenizer.from_str(_saved(style)), **options)


def flagged_tokens():
    """Added tokens with each flag, two of which start alike."""
    return [
        AddedToken("<left>", lstrip=True, normalized=False),
        AddedToken("<right>", rstrip=True, normalized=False),
        AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
        AddedToken("alone", single_word=True, normalized=False),
        AddedToken("Crème Brûlée", normalized=True),
        AddedToken("<tool>", normalized=False),
        AddedToken("<tool>>", normalized=False, special=True),
        AddedToken("<Mask>", normalized=True, special=True),
    ]
