from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertModel

import trtmc
from support.checkpoints import VOCABULARY, byte_tokenizer, edit_json, save_tiny

LIMIT = 300


class Encoder:
    """A tiny checkpoint, built, beside transformers."""

    def __init__(self, folder, prompt=None, **tokenizer_config):
        config = BertConfig(
            vocab_size=VOCABULARY,
            hidden_size=32,
            intermediate_size=48,
            num_hidden_layers=1,
            num_attention_heads=2,
            max_position_embeddings=LIMIT,
        )
        self.reference = save_tiny(folder, BertModel, config, byte_tokenizer(encoder=True))
        edit_json(folder / "tokenizer_config.json", **tokenizer_config)
        if prompt:
            settings = f'{{"prompts": {{"p": "{prompt}"}}, "default_prompt_name": "p"}}'
            (folder / "config_sentence_transformers.json").write_text(settings)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = trtmc.load(trtmc.build(folder, folder / "model.bundle"), threads=1)

    @torch.no_grad()
    def states(self, *texts):
        inputs = self.tokenizer(*texts, truncation=True, max_length=LIMIT, return_tensors="pt")
        return self.reference(**inputs).last_hidden_state[0].numpy()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return Encoder(tmp_path_factory.mktemp("encoder"))


def assert_close(ours, reference):
    assert ours.shape == reference.shape
    np.testing.assert_allclose(ours, reference, atol=1e-5, rtol=0)


def test_one_input_gives_one_result(encoder):
    ids = encoder.tokenizer.encode(" Hi\n")
    for single in (" Hi\n", ids, np.array(ids)):
        result = encoder.model.encode(single)
        assert result.token_ids == ids
        assert_close(result.hidden_states, encoder.states(" Hi\n"))
        assert_close(encoder.model.embed(single), encoder.states(" Hi\n").mean(0))


def test_a_batch_may_mix_texts_pairs_and_ids(encoder):
    batch = ["", ("Who?", "Me."), encoder.tokenizer.encode("ids"), ["a", ""]]
    expected = [encoder.states(""), encoder.states("Who?", "Me."), encoder.states("ids")]
    expected.append(encoder.states(["a"], [""]))
    for result, states in zip(encoder.model.encode(batch), expected, strict=True):
        assert_close(result.hidden_states, states)
    assert_close(encoder.model.embed(batch), np.stack([states.mean(0) for states in expected]))


def test_a_tuple_of_two_texts_is_a_batch(encoder):
    assert_close(encoder.model.embed(("a", "b")), encoder.model.embed(["a", "b"]))


@pytest.mark.parametrize(("count", "longest"), [(700, 6), (120, LIMIT - 2)])
def test_more_inputs_than_one_call_holds_equal_running_alone(encoder, count, longest):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*"abc "], rng.integers(longest + 1))) for _ in range(count)]
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(encoder.model.encode, texts))
    for result, single in zip(encoder.model.encode(texts), alone, strict=True):
        assert_close(result.hidden_states, single.hidden_states)
    assert_close(encoder.model.embed(texts), np.stack([r.hidden_states.mean(0) for r in alone]))


def test_an_empty_batch_gives_an_empty_result(encoder):
    assert encoder.model.encode([]) == []
    assert encoder.model.embed([]).shape == (0, 0)


def test_long_text_is_cut_with_a_warning_for_embed_and_an_error_for_encode(encoder):
    texts = ["a" * (LIMIT - 2), "ab" * LIMIT]
    with pytest.warns(trtmc.TruncationWarning, match=r"inputs at \[1\] were cut"):
        vectors = encoder.model.embed(texts)
    assert_close(vectors, np.stack([encoder.states(text).mean(0) for text in texts]))
    message = "index 1: bert takes at most 300 tokens and the input has 602; shorten it"
    with pytest.raises(trtmc.Error, match=message):
        encoder.model.encode(texts)


def test_the_default_prompt_goes_before_text_for_embed_only(tmp_path):
    encoder = Encoder(tmp_path, prompt="query: ")
    expected = [encoder.states("query: Hi"), encoder.states("query: a", "b")]
    vectors = encoder.model.embed(["Hi", ("a", "b")])
    assert_close(vectors, np.stack([states.mean(0) for states in expected]))
    assert_close(encoder.model.encode("Hi").hidden_states, encoder.states("Hi"))


@pytest.mark.parametrize("types", [[], ["token_type_ids"]])
def test_token_types_reach_the_model_only_if_the_tokenizer_passes_them(tmp_path, types):
    encoder = Encoder(tmp_path, model_input_names=["input_ids", *types, "attention_mask"])
    assert ("token_type_ids" in encoder.tokenizer("a", "b")) == bool(types)
    assert_close(encoder.model.encode([("a", "b")])[0].hidden_states, encoder.states("a", "b"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([1, VOCABULARY], "token id 259; this model takes 0 to 258"),
        ([[1], []], "index 1: the input has no tokens"),
        ([1] * (LIMIT + 1), "at most 300 tokens and the input has 301"),
        (["a", None], "index 1 is None"),
        ([("a", "b", "c")], "expected text, a pair of texts or a list of token ids"),
        ({"a", "b"}, "expected text, token ids or a list of inputs"),
    ],
)
def test_a_wrong_input_is_explained(encoder, inputs, message):
    for call in (encoder.model.embed, encoder.model.encode):
        with pytest.raises(trtmc.Error, match=message):
            call(inputs)
