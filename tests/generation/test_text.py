"""Streaming and stop strings."""

import random

import pytest

from support import chat_model
from support.checkpoints import PAD, VOCABULARY, byte_tokenizer

TOKENIZER = byte_tokenizer()


def model_writing(folder, tokens):
    others = sorted(set(range(VOCABULARY)) - set(tokens))
    return chat_model.load(chat_model.save(folder, suppress_tokens=others))


def test_pieces_join_to_the_decoded_text_even_when_bytes_make_no_character(tmp_path):
    model = model_writing(tmp_path, TOKENIZER.encode("aé€🦙"))
    for seed in range(60):
        stream = model.stream("x", max_new_tokens=1 + seed, temperature=9, seed=seed)
        pieces = list(stream)
        assert all(pieces)
        assert "".join(pieces) == stream.result.text == TOKENIZER.decode(stream.result.token_ids)


def test_text_ends_before_the_first_stop_string_and_no_part_of_it_is_streamed(tmp_path):
    model = model_writing(tmp_path, TOKENIZER.encode("abé"))
    rng = random.Random(0)
    reasons = set()
    for seed in range(200):
        options = {"max_new_tokens": 30, "temperature": 9, "seed": seed}
        tokens = model.generate("x", **options).token_ids
        stops = ["".join(rng.choices("abé", k=rng.randint(2, 4))) for _ in range(rng.randint(1, 3))]

        expected = (TOKENIZER.decode(tokens), tokens, "length")
        for count in range(1, 31):
            text = TOKENIZER.decode(tokens[:count])
            if found := [text.index(stop) for stop in stops if stop in text]:
                expected = (text[: min(found)], tokens[:count], "stop")
                break

        stream = model.stream("x", stop=stops, **options)
        assert ("".join(stream), stream.result.token_ids, stream.result.finish_reason) == expected
        assert stream.result.text == expected[0]
        reasons.add(expected[2])
    assert reasons == {"stop", "length"}


@pytest.mark.parametrize(
    ("stop", "pieces"), [("b", ["a"] * 5), ("aab", ["a", "a", "aaa"]), ("a" * 6, ["a" * 5])]
)
def test_text_is_held_back_only_while_it_could_become_a_stop_string(tmp_path, stop, pieces):
    model = model_writing(tmp_path, TOKENIZER.encode("a"))
    assert list(model.stream("x", stop=stop, max_new_tokens=5)) == pieces


def test_a_stop_string_may_spell_a_special_token(tmp_path):
    model = model_writing(tmp_path, [*TOKENIZER.encode("abc"), PAD])
    options = {"max_new_tokens": 60, "temperature": 9, "seed": 1}
    tokens = model.generate("x", **options).token_ids
    result = model.generate("x", stop="<pad>", **options)
    assert result.token_ids == tokens[: tokens.index(PAD) + 1]
    assert (result.text, result.finish_reason) == (TOKENIZER.decode(result.token_ids[:-1]), "stop")
