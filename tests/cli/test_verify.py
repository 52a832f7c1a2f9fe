"""Importing the reference takes seconds, so most of these call the command in this process."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

import trtmc
from support.checkpoints import byte_tokenizer, randomise
from support.cli import Program, installed, message
from trtmc_cli.verify import command
from trtmc_cli.verify.checks import TOLERANCES, close_values, distance, outcome, ranking_outcome


@pytest.fixture
def verify(capfd, monkeypatch):
    """Gives the JSON report, and the names of the checks that failed."""
    monkeypatch.setattr(command, "quiet_libraries", lambda: None)
    monkeypatch.setenv("DISABLE_SAFETENSORS_CONVERSION", "1")

    def call(*words, passes=True):
        words = [*map(str, words), "--json"]
        if passes:
            command.execute("verify", words)
        else:
            with pytest.raises(trtmc.Error, match="does not match"):
                command.execute("verify", words)
        report = json.loads(capfd.readouterr().out)
        assert report["passed"] == passes
        return report, [check["name"] for check in report["checks"] if not check["passed"]]

    return call


def changed(built, tmp_path, change):
    """A copy of the checkpoint with other weights."""
    folder = shutil.copytree(built.folder, tmp_path / "other")
    model = type(built.reference).from_pretrained(folder)
    with torch.no_grad():
        change(model)
    model.save_pretrained(folder)
    return folder


def test_a_bundle_matches_its_own_checkpoint(chat):
    text = installed.text("verify", chat.bundle, "--reference", chat.folder)
    rows = [row.split("  ")[1] for row in text.splitlines() if row.startswith("ok")]
    assert rows == ["prompt tokens", "logits error", "logits cosine", "greedy tokens"]


def test_other_weights_fail_with_exit_code_1(chat, tmp_path):
    other = changed(chat, tmp_path, lambda model: randomise(model, seed=1))
    result = installed("verify", chat.bundle, "--reference", other, "--json")
    assert result.returncode == 1
    (error,) = result.stderr.decode().splitlines()
    assert "in logits error, logits cosine, greedy tokens;" in error
    assert json.loads(result.stdout)["passed"] is False


def test_the_reported_error_is_the_true_one(verify, plain, tmp_path):
    other = changed(plain, tmp_path, lambda model: model.lm_head.weight.mul_(1.001))
    report, failed = verify(plain.bundle, "--reference", other, "--prompt=Hi", passes=False)
    assert failed == ["logits error"]
    assert report["checks"][1]["value"] == pytest.approx(0.001 / 1.001, rel=0.01)


def test_another_chat_template_is_a_mismatch(verify, chat, tmp_path):
    other = shutil.copytree(chat.folder, tmp_path / "other")
    byte_tokenizer(chat_template="{{ messages[0].content }}").save_pretrained(other)
    assert verify(chat.bundle, "--reference", other, passes=False)[1] == ["prompt tokens"]


def test_a_folder_is_its_own_reference_and_its_limit_is_respected(verify, encoder, plain):
    report, _ = verify(encoder.folder, "--max-sequence-length=30")
    assert report["reference"] == {"model": str(encoder.folder), "revision": None}
    assert {"embeddings error", "hidden states error"} < {c["name"] for c in report["checks"]}
    report, _ = verify(plain.folder, "--max-sequence-length=30")
    assert report["checks"][-1]["detail"] == "answers that differ, of 2"


def test_an_encoder_with_other_weights_fails(verify, encoder, tmp_path):
    other = changed(encoder, tmp_path, lambda model: randomise(model, seed=1))
    _, failed = verify(encoder.bundle, "--reference", other, passes=False)
    assert {"embeddings cosine", "hidden states cosine"} < set(failed)


# What other weights must change, beyond the checks of a plain encoder.
CHECKS = {
    "text-classification": {"class logits error", "labels"},
    "reranking": {"relevance error", "class logits error"},
    "token-classification": {"entities", "tags"},
    "question-answering": {"spans"},
    "fill-mask": {"mask logits error", "mask tokens"},
    "seq2seq": {"logits error", "greedy tokens", "beam tokens"},
    "images": {"class logits error", "labels", "image vectors error", "image states error"},
    "timm": {"class logits error", "labels", "image vectors error", "image states error"},
    "transcription": {"greedy tokens"},
    "forecasting": {"quantiles error"},
    "image-chat": {"logits error", "greedy tokens"},
}


@pytest.mark.parametrize("kind", CHECKS)
def test_each_task_matches_its_own_weights_and_no_others(verify, tmp_path, kind):
    from support import task_models

    folder = task_models.save(kind, tmp_path / "model")
    bundle = trtmc.build(folder, tmp_path / "x.bundle")
    verify(bundle, "--reference", folder)
    task_models.disturb(folder)
    assert CHECKS[kind] <= set(verify(bundle, "--reference", folder, passes=False)[1])


@pytest.mark.parametrize("kind", ["fill-mask", "question-answering", "reranking"])
def test_any_prompt_suits_an_encoder_with_a_head(verify, tmp_path, kind):
    from support import task_models

    (tmp_path / "texts").write_text("Who?\tIt is I.\r\n\r\nplain\r\n", encoding="utf-16")
    folder = task_models.save(kind, tmp_path / "model")
    report, _ = verify(folder, "--prompt=Hello there", "--input", tmp_path / "texts")
    assert "texts that differ, of 3" in [check["detail"] for check in report["checks"]]


def test_the_users_own_media_replace_the_built_in(verify, tmp_path):
    from PIL import Image

    from support import task_models

    folder = task_models.save("images", tmp_path / "model")
    Image.fromarray(np.arange(60000, dtype=np.uint16).reshape(200, 300)).save(tmp_path / "a.png")
    report, _ = verify(folder, "--input", tmp_path / "a.png")
    assert report["checks"][2]["detail"] == "answers that differ, of 1"
    with pytest.raises(trtmc.UsageError, match="takes no --prompt"):
        verify(folder, "--prompt=Hi")
    with pytest.raises(trtmc.Error, match=r"missing\.png"):
        verify(folder, "--input", tmp_path / "missing.png")


@pytest.mark.hub
def test_the_reference_is_the_commit_in_the_header(verify, tmp_path):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    bundle = trtmc.build(model, tmp_path / "x.bundle")
    report, _ = verify(bundle)
    assert report["reference"] == trtmc.inspect(bundle)["source"]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_is_within_its_limits(verify, chat, precision):
    report, _ = verify(chat.folder, "--backend=cuda", f"--precision={precision}", "--prompt=Hi")
    assert report["precision"] == precision


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["fill-mask", "token-classification", "images", "transcription"])
def test_the_other_tasks_are_within_their_limits_at_bf16(verify, tmp_path, kind):
    from support import task_models

    report, _ = verify(task_models.save(kind, tmp_path / "m"), "--backend=cuda", "--precision=bf16")
    assert report["precision"] == "bf16"


def test_what_has_no_reference_is_refused(chat, tmp_path):
    assert "add --reference" in message(installed("verify", chat.bundle), 2)
    assert "config.json" in message(installed("verify", chat.bundle, "--reference", tmp_path))
    random = trtmc.build(chat.folder, tmp_path / "random.bundle", random_weights=0)
    assert "random weights" in message(installed("verify", random, "--reference", chat.folder))


def test_a_missing_extra_gets_the_remedy_before_any_build(chat, cache_folder):
    code = "import sys, trtmc_cli.main as cli; sys.modules['torch'] = None; cli.main()"
    result = Program((sys.executable, "-c", code))("verify", chat.folder)
    assert "pip install 'trtmc[verify]'" in message(result)
    assert not list(cache_folder.iterdir())


def test_answers_may_part_only_at_a_near_tie():
    scores = np.array([[5, 1, 0], [0, 3, 2.95]], np.float32)
    assert outcome([0, 1], [0, 1], scores, 0.1) == "same"
    assert outcome([0, 2], [0, 1], scores, 0.1) == "near-tie"
    assert outcome([0, 2], [0, 1], scores, 0.01) == "different"
    assert outcome([1, 2], [0, 1], scores, 0.1) == "different"
    assert outcome([0], [0, 1], scores, 0.1) == "different"


def test_candidates_may_swap_only_at_a_near_tie():
    theirs = [("a", 0.5), ("b", 0.49), ("c", 0.01)]
    assert ranking_outcome([("a", 0.505), ("b", 0.485)], theirs, 0.02) == "same"
    assert ranking_outcome([("b", 0.5)], theirs, 0.02) == "near-tie"
    for wrong in ([("a", 0.6)], [("c", 0.5)], [("c", 0.01)], [("z", 0.5)], [("a", np.nan)], []):
        assert ranking_outcome(wrong, theirs, 0.02) == "different"


@pytest.mark.parametrize("precision", TOLERANCES)
def test_no_limit_lets_through_nan_another_shape_or_unrelated_logits(precision):
    first, second = np.random.default_rng(0).standard_normal((2, 4, 500), np.float32) - 100

    def passes(ours):
        found = [distance(first, first), distance(ours, first, centre=True)]
        return all(check.passed for check in close_values("x", found, TOLERANCES[precision]))

    assert passes(first)
    assert not passes(second)
    assert not passes(first[:, 1:])
    assert not passes(np.where(first == first.max(), np.nan, first))
