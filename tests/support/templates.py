"""Renders chat templates twice: with transformers, and with the runtime through its test driver."""

import io
import json
import subprocess
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from trtmc.text.chat_template import chat_template_section

HI = [{"role": "user", "content": "Hi"}]
OWN_TEMPLATES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in sorted((Path(__file__).parents[1] / "text" / "templates").glob("*.jinja"))
}


@dataclass(frozen=True)
class Case:
    template: str | dict
    messages: list = field(default_factory=lambda: HI)
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """`kind` is "text", or "error" or "usage" with the message as the text."""

    kind: str
    text: str


@cache
def _tokenizer():
    model = models.WordLevel({"<s>": 0, "</s>": 1}, unk_token="<s>")
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(model), bos_token="<s>", eos_token="</s>"
    )


def tokenizer_with(template):
    tokenizer = _tokenizer()
    tokenizer.chat_template = template
    return tokenizer


def section_of(template):
    return chat_template_section(tokenizer_with(template))


def _as_newer_transformers(message):
    """Older releases pass messages on unchanged, where the runtime follows the newer ones."""
    message = {key: value for key, value in message.items() if value is not None}
    for name in ("reasoning_content", "thinking", "reasoning"):
        if name in message:
            return {"thinking": message[name]} | message | {"reasoning_content": message[name]}
    return message


def reference(tokenizer, messages, arguments):
    """What transformers renders, or None if it raises."""
    if not hasattr(chat_template_utils, "_alias_reasoning_fields"):
        messages = [_as_newer_transformers(message) for message in messages]
    defaults = {"add_generation_prompt": not arguments.get("continue_final_message")}
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, **(defaults | arguments))
    except Exception:
        return None


def run(driver, requests):
    """One result for each (section, messages, arguments), which are bytes or values for JSON."""
    parts = [
        part if isinstance(part, bytes) else json.dumps(part).encode()
        for request in requests
        for part in request
    ]
    stream = b"".join(b"%d\n%b" % (len(part), part) for part in parts)
    done = subprocess.run([driver], input=stream, capture_output=True, timeout=900, check=False)
    output, fields = io.BytesIO(done.stdout), []
    while size := output.readline():
        fields.append(output.read(int(size)).decode())  # which fails unless it is valid UTF-8
    assert done.returncode == 0, f"request {len(fields) // 2}: {done.stderr.decode()[:4000]}"
    assert len(fields) == 2 * len(requests)
    return [Result(*pair) for pair in zip(fields[::2], fields[1::2], strict=True)]


def render(driver, template, messages=HI, **arguments):
    return run(driver, [(section_of(template), messages, arguments)])[0]


def render_both(driver, cases):
    """(the runtime's result, transformers' text or None) for each case."""
    sections, requests, expected = {}, [], []
    for case in cases:
        key = json.dumps(case.template)
        if key not in sections:
            sections[key] = section_of(case.template)
        requests.append((sections[key], case.messages, case.arguments))
        expected.append(reference(tokenizer_with(case.template), case.messages, case.arguments))
    return list(zip(run(driver, requests), expected, strict=True))


def assert_agree(driver, cases):
    """Each case gives transformers' text, or fails as it does. Returns how many gave text."""
    outcomes = render_both(driver, cases)
    for case, (ours, expected) in zip(cases, outcomes, strict=True):
        assert (ours.text if ours.kind == "text" else None) == expected, (case, ours)
    return sum(expected is not None for _, expected in outcomes)
