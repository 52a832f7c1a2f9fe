import io
import json
import os
import sys

import ml_dtypes
import numpy as np
import pytest

from support import toy
from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint
from trtmc.errors import Error
from trtmc.progress import announce, progress
from trtmc.request import BuildRequest
from trtmc.weight import Weight


@pytest.fixture
def writer(output):
    with BundleWriter(output) as writer:
        yield writer


@pytest.fixture
def sections(writer, output):
    def commit():
        assert not list(output.parent.glob("*.bundle"))
        writer.commit(BuildRequest(output.parent, ("embedding",)), "toy")
        return toy.read_bundle(output)[1]

    return commit


def test_sections_come_back_as_they_were_added(writer, sections):
    writer.add("a.bin", b"\0\1" * 3000)
    writer.add_json("b", {"é": [1, None]})
    writer.add("empty", b"")
    assert sections() == {"a.bin": b"\0\1" * 3000, "b": '{"é": [1, null]}'.encode(), "empty": b""}


def test_weights_are_converted_and_aligned(writer, sections, monkeypatch):
    monkeypatch.setattr("trtmc.weight._BLOCK_ELEMENTS", 20)
    tensors = [
        (toy.table(rows=9), np.dtype(np.float32)),
        (toy.table(1).T, np.dtype(ml_dtypes.bfloat16)),
        (np.array(3), np.dtype(np.int64)),
        (np.zeros((0, 2)), np.dtype(np.float32)),
        (toy.table(2), np.dtype(np.float16)),
    ]
    writer.add("before", b"x")
    offsets = writer.add_weights("w", [(Weight.of("t", v), dtype) for v, dtype in tensors])
    assert offsets == [0, 512, 768, 1024, 1024]
    data = sections()["w"]
    assert len(data) == 1024 + 64
    for offset, (values, dtype) in zip(offsets, tensors, strict=True):
        assert data.startswith(values.astype(dtype).tobytes(), offset)


def test_short_writes_are_continued(writer, sections, monkeypatch):
    pwrite = os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda file, data, at: pwrite(file, data[:7], at))
    writer.add("a", bytes(range(100)))
    assert sections() == {"a": bytes(range(100))}


def test_what_the_runtime_would_refuse_is_refused_at_once(writer):
    writer.add("a", b"")
    with pytest.raises(Error, match="already has a section a"):
        writer.add("a", b"")
    with pytest.raises(Error, match="'A/b' is not a section name"):
        writer.add("A/b", b"")
    with pytest.raises(Error, match="section c cannot be stored as JSON"):
        writer.add_json("c", [float("nan")])
    with pytest.raises(Error, match=r"short gave 8 bytes, and its shape \[3\] needs 12"):
        writer.add_weights("d", [(Weight("short", (3,), lambda *_: np.zeros(2)), np.float32)])


def test_a_file_that_appears_during_the_build_is_not_replaced(writer, output):
    output.write_text("keep")
    with pytest.raises(Error, match="not a bundle"):
        writer.commit(BuildRequest(output.parent, ("embedding",)), "toy")
    assert output.read_text() == "keep"


def test_an_empty_placeholder_is_replaced_by_a_file_with_the_usual_mode(model, output):
    output.touch(0o600)
    with BundleWriter(output) as writer:
        writer.commit(BuildRequest(model, ("embedding",)), "toy")
    assert toy.read_bundle(output)[0]["sections"] == []
    assert output.stat().st_mode == (model / "config.json").stat().st_mode


def test_only_random_weights_may_lack_a_tokenizer(writer, sections, model):
    with pytest.raises(Error, match="has no tokenizer"):
        writer.add_tokenizer(Checkpoint(BuildRequest(model, ())))
    writer.add_tokenizer(Checkpoint(BuildRequest(model, (), random_weights=0)))
    assert sections() == {}


@pytest.mark.parametrize("template", [None, "{{ messages[0].content }}"])
def test_the_text_sections_come_from_the_checkpoint(writer, sections, tmp_path, template):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    from trtmc.text.chat_template import chat_template_section
    from trtmc.text.generation import generation_section
    from trtmc.text.tokenizer import load_tokenizer, tokenizer_section

    backend = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]))
    folder = toy.write_checkpoint(tmp_path / "text", eos_token_id=2)
    PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template).save_pretrained(
        folder
    )
    checkpoint = Checkpoint(BuildRequest(folder, ()))
    writer.add_tokenizer(checkpoint)
    writer.add_generation(checkpoint)
    found, tokenizer = sections(), load_tokenizer(folder)
    assert found["tokenizer"] == tokenizer_section(tokenizer)
    assert ("chat_template" in found) == (template is not None)
    assert found.get("chat_template") == chat_template_section(tokenizer)
    assert json.loads(found["generation"]) == generation_section(folder)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_bar_is_drawn_only_on_a_terminal(monkeypatch, capsys, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with progress("Copying", 10, "B") as advance:
        advance(4)
        announce("a note")
    assert "a note\n" in stream.getvalue()
    assert ("Copying" in stream.getvalue()) == terminal
    assert capsys.readouterr().out == ""
