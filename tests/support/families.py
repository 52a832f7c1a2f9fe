"""The comparisons with the reference that every family's tests are made of."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import trtmc
from support import tensorrt
from support.manifests import manifests as manifests


def _on_tensorrt(*precisions):
    return [
        pytest.param(
            {"backend": product, "precision": name},
            id=f"{product}-{name}",
            marks=pytest.mark.tensorrt(backend=product),
        )
        for product in tensorrt.PRODUCTS
        for name in precisions
    ]


gpu = pytest.mark.gpu
CPU = {"backend": "cpu", "precision": "fp32"}
TARGETS = [
    pytest.param(CPU, id="cpu"),
    pytest.param({"backend": "cuda", "precision": "fp32"}, id="cuda-fp32", marks=gpu),
    pytest.param({"backend": tensorrt.STAND_IN, "precision": "fp32"}, id=tensorrt.STAND_IN),
    *_on_tensorrt("fp32"),
]
"""Exact enough to tell one config switch from another."""
HALF_TARGETS = [
    pytest.param({"backend": "cuda", "precision": name}, id=f"cuda-{name}", marks=gpu)
    for name in ("fp16", "bf16")
] + _on_tensorrt("fp16", "bf16")


def thresholds(test_file, target):
    path = Path(test_file).parent / "thresholds" / f"{target['precision']}.json"
    return json.loads(path.read_text())


def assert_within(ours, reference, limits):
    ours, reference = np.asarray(ours, np.float64), np.asarray(reference, np.float64)
    assert ours.shape == reference.shape
    assert limits
    if "max_abs_error" in limits:
        assert np.abs(ours - reference).max() <= limits["max_abs_error"]
    if "min_cosine" in limits:
        lengths = np.linalg.norm(ours, axis=-1) * np.linalg.norm(reference, axis=-1)
        assert ((ours * reference).sum(-1) / lengths).min() >= limits["min_cosine"]


def load(model, tmp_path, target):
    path = tmp_path / "model.bundle"
    if target["backend"] != tensorrt.STAND_IN:
        return trtmc.load(trtmc.build(model, path, **target))
    shorter = mock.patch("trtmc.backends.tensorrt.profiles._DEFAULT_LENGTH", 1024)  # for speed
    with shorter, tensorrt.for_stand_in() as options:
        return trtmc.load(trtmc.build(model, path, **target | options))


def check_compiles(folder, tmp_path, precision="fp16"):
    """The family's one graph compiles for `cuda` and for TensorRT-RTX."""
    options = {"backend": "cuda", "sm": 90, "precision": precision, "max_batch_size": 1}
    header = trtmc.inspect(trtmc.build(folder, tmp_path / "cuda.bundle", **options))
    assert any(section["name"].endswith(".cubins") for section in header["sections"])
    tensorrt.check_engines(folder, tmp_path)


@torch.no_grad()
def check_decoder(folder, tmp_path, target, limits, length=70, reference=None):
    """Logits over a prompt longer than a cache page, and at fp32 the greedy tokens after it."""
    reference = reference or AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = load(folder, tmp_path, target)
    tokens = np.random.default_rng(0).integers(0, reference.config.vocab_size, length).tolist()
    assert_within(model.logits(tokens), reference(torch.tensor([tokens])).logits[0], limits)
    if target["precision"] == "fp32":
        expected = reference.generate(torch.tensor([tokens]), max_new_tokens=8, do_sample=False)
        assert (
            list(model.generate(tokens, max_new_tokens=8).token_ids)
            == expected[0, length:].tolist()
        )


@torch.no_grad()
def check_greedy_tokens(case, tmp_path, target):
    """From raw text, with the chat template if there is one; alone, and as a ragged batch."""
    reference = AutoModelForCausalLM.from_pretrained(case["checkpoint"], dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(case["checkpoint"])
    model = load(case["checkpoint"], tmp_path, target)
    count = case["max_new_tokens"]
    batch = model.generate_batch(case["inputs"], max_new_tokens=count)
    for text, batched in zip(case["inputs"], batch, strict=True):
        if tokenizer.chat_template:
            inputs = tokenizer.apply_chat_template(
                [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(text, return_tensors="pt")
        prompt = inputs["input_ids"][0].tolist()
        expected = reference.generate(**inputs, max_new_tokens=count, do_sample=False)
        expected = expected[0, len(prompt) :].tolist()
        result = model.generate(text, max_new_tokens=count)
        assert list(result.prompt_token_ids) == prompt
        assert list(result.token_ids) == list(batched.token_ids) == expected
        assert result.text == tokenizer.decode(expected, skip_special_tokens=True)
