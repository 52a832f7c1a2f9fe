import pytest
from tokenizers import processors

import trtmc
from support import chat_model
from support.checkpoints import BOS, byte_tokenizer

USER = [{"role": "user", "content": 'Grüße, "you"\n'}]
SYSTEM = [{"role": "system", "content": "Be brief."}]


@pytest.fixture(scope="module")
def tokenizer():
    """Both it and its template begin with BOS."""
    tokenizer = byte_tokenizer(chat_template=chat_model.TEMPLATE)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    return tokenizer


@pytest.fixture(scope="module")
def model(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("chat")
    return chat_model.load(chat_model.save(folder, limit=400, tokenizer=tokenizer, eos_token_id=[]))


def prompt_of(model, prompt, **options):
    return model.generate(prompt, max_new_tokens=1, **options).prompt_token_ids


def templated(tokenizer, messages, **arguments):
    arguments = {"add_generation_prompt": True} | arguments
    return tokenizer.apply_chat_template(messages, **arguments)["input_ids"]


def test_text_is_one_user_message_and_bos_is_not_doubled(model, tokenizer):
    ids = prompt_of(model, USER[0]["content"])
    assert ids == prompt_of(model, USER) == templated(tokenizer, USER)
    assert ids.count(BOS) == 1


@pytest.mark.parametrize("prompt", [USER, USER[0]["content"]])
def test_a_system_prompt_comes_first(model, tokenizer, prompt):
    assert prompt_of(model, prompt, system="Be brief.") == templated(tokenizer, SYSTEM + USER)


@pytest.mark.parametrize(
    "arguments",
    [
        {"speaker": "poet"},
        {"tools": [{"name": "z", "description": "é", "at": 1.5}]},
        {"add_generation_prompt": False},
    ],
)
def test_template_arguments_reach_the_template(model, tokenizer, arguments):
    assert prompt_of(model, USER, template_args=arguments) == templated(
        tokenizer, USER, **arguments
    )


def test_plain_text_has_one_bos_whether_or_not_it_spells_it(model, tokenizer):
    expected = tokenizer.encode("Hi")
    assert expected[0] == BOS
    assert prompt_of(model, "Hi", chat_template=False) == expected
    assert prompt_of(model, "<s>Hi", chat_template=False) == expected


def test_token_ids_are_used_as_they_are(model):
    assert prompt_of(model, [BOS, BOS, 3]) == [BOS, BOS, 3]


def test_by_default_a_chat_runs_to_the_limit_and_plain_text_to_256_tokens(model):
    chat, plain = model.generate("Hi"), model.generate("Hi", chat_template=False)
    assert len(chat.prompt_token_ids) + len(chat.token_ids) == 401
    assert len(plain.token_ids) == 256
    assert chat.finish_reason == plain.finish_reason == "length"


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (SYSTEM + USER, {"system": "x"}, "first message is a system message too"),
        (USER, {"chat_template": False}, "messages need a chat template, and it is turned off"),
        ("Hi", {"chat_template": False, "system": "x"}, "system prompt needs a chat template"),
        ([1], {"template_args": {"a": 1}}, "template argument needs a chat template"),
    ],
)
def test_options_that_cannot_apply_are_refused(model, prompt, options, message):
    with pytest.raises(trtmc.UsageError, match=message):
        model.generate(prompt, **options)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "has no tokens"),
        ([1, 259], "token id 259; this model takes 0 to 258"),
        ([-1], "token id -1"),
        ([1] * 401, "^llama takes at most 400 tokens and the prompt has 401; shorten it$"),
    ],
)
def test_a_prompt_that_the_model_cannot_take_is_an_error(model, prompt, message):
    for call in (model.generate, model.stream, model.logits):
        with pytest.raises(trtmc.Error, match=message):
            call(prompt)


def test_an_error_in_a_batch_says_which_request(model):
    with pytest.raises(trtmc.Error, match="request at index 2: the prompt has no tokens"):
        model.generate_batch([[1], "Hi", []])


def test_without_a_template_messages_are_an_error(tmp_path):
    model = chat_model.load(chat_model.save(tmp_path))
    with pytest.raises(trtmc.UsageError, match=r"messages need a chat template, and .* has none"):
        model.generate(USER)


def test_without_a_tokenizer_it_takes_ids_and_gives_no_text(tmp_path):
    for path in list(chat_model.save(tmp_path, eos_token_id=[]).glob("tokenizer*")):
        path.unlink()
    model = chat_model.load(tmp_path, random_weights=0)
    result = model.generate([1, 2], max_new_tokens=5)
    assert result.text == ""
    assert result.token_ids == model.logits([1, 2, *result.token_ids[:4]])[1:].argmax(1).tolist()
    for call in (
        lambda: model.generate("Hi"),
        lambda: model.generate([1], stop="x"),
        lambda: model.tokenize("Hi"),
    ):
        with pytest.raises(trtmc.Error, match="tokenizer"):
            call()
