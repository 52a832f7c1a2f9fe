import json

import pytest
from transformers import AutoTokenizer

import trtmc
from support import chat_model

pytestmark = pytest.mark.hub


def open_model(name, tmp_path_factory):
    bundle = trtmc.build(name, tmp_path_factory.mktemp("real") / "model.bundle")
    yield trtmc.load(bundle), AutoTokenizer.from_pretrained(name), chat_model.reference(name)
    bundle.unlink()


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    yield from open_model("openai-community/gpt2", tmp_path_factory)


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    yield from open_model("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_character_split_across_tokens_streams_as_valid_text(gpt2, count):
    model, tokenizer, reference = gpt2
    expected = chat_model.greedy(reference, tokenizer.encode("🦙" * 6), count)
    stream = model.stream("🦙" * 6, max_new_tokens=count)
    assert "".join(stream) == stream.result.text == tokenizer.decode(expected)
    assert stream.result.token_ids == expected
    assert json.loads(json.dumps(stream.result.text, ensure_ascii=False).encode()) != ""


def test_stop_strings_that_span_tokens_or_nearly_match(gpt2):
    model = gpt2[0]
    prompt = "one, two, three, four,"
    whole = model.generate(prompt, max_new_tokens=6)
    assert whole.text == " five, six, seven,"

    stream = model.stream(prompt, max_new_tokens=6, stop="ix, se")
    assert list(stream) == [" five", ",", " s"]
    assert (stream.result.token_ids, stream.result.finish_reason) == (whole.token_ids[:5], "stop")

    stream = model.stream(prompt, max_new_tokens=6, stop=["ix, sex", "n, eight"])
    assert list(stream) == [" five", ",", " s", "ix, seve", "n,"]
    assert stream.result.finish_reason == "length"


def test_prompts_at_the_limit_give_a_length_stop_and_beyond_it_an_error(gpt2):
    model, _, reference = gpt2
    shorter = model.generate(" a" * 1023, max_new_tokens=9)
    assert shorter.token_ids == chat_model.greedy(reference, shorter.prompt_token_ids, 2)
    full = model.generate(shorter.prompt_token_ids + shorter.token_ids[:1])
    assert full.token_ids == shorter.token_ids[1:]
    assert shorter.finish_reason == full.finish_reason == "length"
    message = "^gpt2 takes at most 1024 tokens and the prompt has 1025; shorten it$"
    with pytest.raises(trtmc.Error, match=message):
        model.generate(" a" * 1025)


def test_one_message_gets_the_default_system_turn(smollm2):
    model, tokenizer, _ = smollm2
    ids = model.generate("Hi", max_new_tokens=1).prompt_token_ids
    messages = [{"role": "user", "content": "Hi"}]
    assert ids == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert len(ids) == 31


def test_a_conversation_goes_as_in_transformers(smollm2):
    model, tokenizer, reference = smollm2
    system = {"role": "system", "content": "Answer in one short sentence."}
    messages = []
    for question in ("What is the capital of France?", "And of Italy?"):
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template([system, *messages], add_generation_prompt=True)
        expected = chat_model.greedy(reference, ids["input_ids"], 30)
        result = model.generate(messages, system=system["content"], max_new_tokens=30)
        assert (result.token_ids, result.finish_reason) == (expected, "eos")
        assert result.text == tokenizer.decode(expected, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": result.text})
    assert "Rome" in messages[-1]["content"]
