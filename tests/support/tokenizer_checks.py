"""Comparisons of the runtime's tokenizer with the `AutoTokenizer` that it was built from."""

import random
from functools import partial

import tokenizers

from support.small_tokenizers import random_text
from trtmc._runtime import Tokenizer
from trtmc.text.tokenizer import tokenizer_section


def native(reference):
    return Tokenizer(tokenizer_section(reference))


def assert_encodes_alike(tokenizer, reference, text, pair=None, special=True, max_length=0):
    if max_length and pair is not None and tokenizers.__version__ in ("0.23.1", "0.23.2"):
        # These two stop reading a text at max_length, so they may give the odd token to the
        # shorter one. An even room leaves no odd token.
        max_length += (max_length - special * reference.num_special_tokens_to_add(pair=True)) % 2
    # As a batch, since a single call takes an empty second text for none.
    expected = reference(
        [text],
        None if pair is None else [pair],
        add_special_tokens=special,
        truncation=bool(max_length),
        max_length=max_length or None,
        verbose=False,
    ).encodings[0]
    encode = (
        partial(tokenizer.encode, text)
        if pair is None
        else partial(tokenizer.encode_pair, text, pair)
    )
    found = encode(special, max_length)
    case = ascii((text[:300], pair, special, max_length))
    assert found.ids == expected.ids, case
    assert found.type_ids == expected.type_ids, case
    assert found.offsets == expected.offsets, case
    assert [index < 0 for index in found.sequence_ids] == expected.special_tokens_mask, case
    if special and pair is not None:
        assert found.sequence_ids == [-1 if i is None else i for i in expected.sequence_ids], case
    assert found.truncated == (len(found.ids) < len(encode(special).ids)), case
    return found.ids


def streamed(tokenizer, ids, prefix=(), skip=True):
    stream = tokenizer.stream(prefix, skip_special_tokens=skip)
    return [*map(stream.push, ids), stream.finish()]


def assert_decodes_alike(tokenizer, reference, ids, skip, cut=0):
    whole = reference.decode(ids, skip_special_tokens=skip)
    assert tokenizer.decode(ids, skip_special_tokens=skip) == whole, ids
    assert "".join(streamed(tokenizer, ids, skip=skip)) == whole, ids
    known = reference.decode(ids[:cut], skip_special_tokens=skip)
    while not whole.startswith(known):
        known = known[:-1]
    assert "".join(streamed(tokenizer, ids[cut:], ids[:cut], skip)) == whole[len(known) :], ids


def assert_alike_on_random_texts(reference, count, seed=0):
    tokenizer = native(reference)
    rng = random.Random(seed)
    added = [token.content for _, token in sorted(reference.added_tokens_decoder.items())]
    extra = added[:12] + added[-12:]
    for _ in range(count):
        text = random_text(rng, extra)
        pair = random_text(rng, extra) if rng.random() < 0.3 else None
        max_length = rng.choice([0, 0, rng.randrange(5, 30)])
        ids = assert_encodes_alike(tokenizer, reference, text, pair, rng.random() < 0.8, max_length)
        if rng.random() < 0.5:  # a model may give any token, and some past the vocabulary
            for _ in range(rng.randrange(1, 6)):
                token = rng.randrange(rng.choice([300, tokenizer.size + 5]))
                ids.insert(rng.randint(0, len(ids)), token)
        assert_decodes_alike(
            tokenizer, reference, ids, rng.random() < 0.5, rng.randint(0, len(ids))
        )
