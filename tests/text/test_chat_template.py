"""Whole conversations render as `apply_chat_template` renders them, and bad input is explained."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer

from support.conversations import conversation
from support.templates import (
    HI,
    OWN_TEMPLATES,
    Case,
    Result,
    assert_agree,
    reference,
    render,
    run,
    section_of,
    tokenizer_with,
)
from trtmc import _runtime
from trtmc.errors import Error
from trtmc.text.chat_template import chat_template_section


@pytest.fixture(scope="module")
def driver(sanitized):
    return sanitized("template_driver")


@pytest.mark.parametrize("name", ["alternating", "declarations", "headers", "reasoning"])
def test_random_conversations_render_as_in_transformers(driver, name):
    rng = random.Random(name)
    cases = [Case(OWN_TEMPLATES[name], *conversation(rng)) for _ in range(150)]
    assert assert_agree(driver, cases) > 100


@pytest.mark.hub
def test_smollm2_renders_as_in_transformers(driver):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    section = chat_template_section(tokenizer)
    rng = random.Random(2)
    inputs = [(HI, {}), *(conversation(rng) for _ in range(150))]
    results = run(driver, [(section, *given) for given in inputs])
    expected = [reference(tokenizer, *given) for given in inputs]
    assert [result.text if result.kind == "text" else None for result in results] == expected
    assert sum(text is not None for text in expected) > 75
    assert len(tokenizer.encode(results[0].text, add_special_tokens=False)) == 31


def test_threads_share_one_template():
    tokenizer = tokenizer_with(OWN_TEMPLATES["declarations"])
    template = _runtime.ChatTemplate(chat_template_section(tokenizer))
    rng = random.Random(6)
    inputs = [(conversation(rng)[0], {}) for _ in range(200)]
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda given: template.render(*map(json.dumps, given)), inputs))
    assert texts == [reference(tokenizer, *given) for given in inputs]


def test_named_templates_are_chosen_as_in_transformers(driver):
    choices = [{}, {"tools": []}, {"tools": None}, {"tools": [{}], "chat_template": "rag"}]
    sets = [("default", "tool_use", "rag"), ("default", "rag"), ("tool_use", "rag")]
    cases = [
        Case({name: name.upper() for name in names}, arguments=arguments)
        for names in sets
        for arguments in choices
    ]
    assert assert_agree(driver, cases) == 10
    assert "one of: rag, tool_use" in render(driver, cases[-1].template).text


def test_arguments_replace_special_tokens_and_globals(driver):
    arguments = {"bos_token": "[", "range": 1, "add_generation_prompt": False}
    template = "{{ bos_token }}{{ eos_token }}{{ range }}{{ add_generation_prompt }}"
    assert assert_agree(driver, [Case(template, arguments=arguments)]) == 1


def test_empty_arguments_ask_for_a_generation_prompt(driver):
    request = (section_of("{{ add_generation_prompt }}"), HI, b"")
    assert run(driver, [request]) == [Result("text", "True")]


def test_null_fields_are_dropped_and_reasoning_has_both_names(driver):
    messages = [
        {"role": "assistant", "content": None, "reasoning": "a", "extra": {"kept": None}},
        {"thinking": "b", "role": "assistant", "reasoning_content": "c"},
        {"role": "assistant", "thinking": None, "reasoning_content": ""},
    ]
    assert assert_agree(driver, [Case("{{ messages }}", messages)]) == 1


def test_a_model_without_a_template_has_no_section():
    assert section_of(None) is None


def test_raise_exception_gives_the_templates_words(driver):
    result = render(driver, "{{ raise_exception('Roles must alternate') }}")
    message = "the chat template refuses this conversation: Roles must alternate"
    assert result == Result("usage", message)


def test_a_missing_field_is_named(driver):
    result = render(driver, "{{ '<' + messages[0].content }}", [{"role": "user"}])
    assert result.kind == "error"
    assert "'content' is undefined" in result.text


@pytest.mark.parametrize(
    ("messages", "arguments", "words"),
    [
        (b"", {}, "the messages are not valid JSON"),
        (b'[{"role": }]', {}, "line 1, column 11"),
        (b'[{"content": "\xff"}]', {}, "UTF-8"),
        (b'[{"content": "\\ud800"}]', {}, "surrogate"),
        (b"[{}]\0[", {}, "byte 4 is zero"),
        (b"[" * 100_000, {}, "limit of 256 levels"),
        (HI[0], {}, "the messages are a JSON dict; expected an array"),
        ([], {}, "there are no messages"),
        ([{}, "Hi"], {}, "messages[1] is a JSON str; expected an object"),
        (HI, b"{", "the template arguments are not valid JSON"),
        (HI, [], "the template arguments are a JSON list"),
        (HI, {"tools": {}}, "'tools' is a JSON dict"),
        (HI, {"documents": ["text"]}, "documents[0] is a JSON str"),
        (HI, {"messages": HI}, "'messages' is among the template arguments"),
        (HI, {"chat_template": "{{ 1 }}"}, "no chat template named"),
        (HI, {"continue_final_message": "thinking"}, "expected true or false"),
        (HI, {"continue_final_message": True, "add_generation_prompt": True}, "choose one"),
        (HI, {"continue_final_message": True}, "drops or rewrites the last message"),
        ([{}], {"continue_final_message": True}, "no text to continue"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_explained(driver, messages, arguments, words):
    [result] = run(driver, [(section_of("text"), messages, arguments)])
    assert result.kind == "usage"
    assert words in result.text


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("\n{% if false %}{{ x|wordwrap }}{% endif %}", "the filter 'wordwrap' on line 2"),
        ("{% set x | center %}{% endset %}", "the filter 'center'"),
        ("{{ x|map('urlize') }}", "the filter 'urlize'"),
        ("{{ x is escaped }}", "the test 'escaped'"),
        ("{{ x|selectattr('a', 'match', 'b') }}", "the test 'match'"),
        ("{{ x|map('select', 'escaped') }}", "the test 'escaped'"),
        ("{{ x.zfill(2) }}", "the method 'zfill'"),
        ("{{ x['zfill'](2) }}", "the method 'zfill'"),
        ("{{ fetch() }}", "the global 'fetch'"),
        ("{{ joiner is defined }}", "the global 'joiner'"),
        ("{% macro m() %}{{ varargs }}{% endmacro %}", "the global 'varargs'"),
        ("{{ '{:>4}'.format(1) }}", "the format string '{:>4}'"),
        ("{{ '%x' % 1 }}", "the format string '%x'"),
        ("{{ '%" + "0" * 100_000 + "x'|format(1) }}", "the format string"),
        ("{% include 'other' %}", "the tag 'include'"),
        ("{% call m() %}{% endcall %}", "the tag 'call'"),
        ("{% autoescape true %}{% endautoescape %}", "the tag 'autoescape'"),
        ("{% for x in y recursive %}{% endfor %}", "a recursive loop"),
        ("{% for x in y %}{% set z %}{% break %}{% endset %}{% endfor %}", "'break' outside"),
        ("{{ x[1:2, 3] }}", "the expression 'Slice'"),
        ("{{ 9223372036854775808 }}", "a number beyond 64 bits"),
        ("{{ 1e999 }}", "a number beyond 64 bits"),
        ("{{ '\\ud800' }}", "a string with a surrogate"),
        ("{% if %}", "not valid Jinja (line 1"),
        ("{{ 1" + " + 1" * 254 + " }}", "limit of 254 levels"),
        ("{{ " + "[" * 5000 + "]" * 5000 + " }}", "limit of 254 levels"),
        ({"default": "", "rag": "{{ x|batch(2) }}"}, "template 'rag' uses the filter 'batch'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_the_runtime_lacks_fails_the_build_by_name(template, words):
    with pytest.raises(Error) as caught:
        section_of(template)
    assert words in str(caught.value)


def test_the_deepest_template_that_builds_also_runs(driver):
    assert render(driver, "{{ 1" + " + 1" * 253 + " }}") == Result("text", "254")
