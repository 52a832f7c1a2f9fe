"""Fixtures import transformers late: it loads Triton, which --simulate-gpu must set up first."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import trtmc


@dataclass(frozen=True)
class Chat:
    """A tiny checkpoint, its bundle, and transformers' answer to one prompt."""

    folder: Path
    bundle: Path
    prompt: str
    token_ids: list
    text: str

    def check(self, program, model, **settings):
        count = str(len(self.token_ids))
        words = ("run", model, "--prompt", self.prompt, "--max-new-tokens", count)
        result = program.json(*words, **settings)
        assert (result["token_ids"], result["text"]) == (self.token_ids, self.text)


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    from support import chat_model
    from support.checkpoints import EOS, byte_tokenizer

    tokenizer = byte_tokenizer(chat_template=chat_model.TEMPLATE)
    folder = tmp_path_factory.mktemp("deployment") / "chat"
    chat_model.save(folder, tokenizer=tokenizer, suppress_tokens=[EOS])
    prompt = "Grüße, 世界?"
    messages = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    ids = chat_model.greedy(chat_model.reference(folder), inputs["input_ids"], 64)
    bundle = trtmc.build(folder, folder.with_suffix(".bundle"))
    return Chat(folder, bundle, prompt, ids, tokenizer.decode(ids, skip_special_tokens=True))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A tiny encoder's bundle, and a function that checks a program's hidden states."""
    import numpy as np
    import torch
    from transformers import BertConfig, BertModel

    from support.checkpoints import PAD, VOCABULARY, byte_tokenizer, save_tiny

    folder = tmp_path_factory.mktemp("deployment") / "encoder"
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = BertConfig(vocab_size=VOCABULARY, num_hidden_layers=1, pad_token_id=PAD, **sizes)
    tokenizer, text = byte_tokenizer(encoder=True), "Grüße, 世界?"
    reference = save_tiny(folder, BertModel, config, tokenizer)
    with torch.no_grad():
        expected = reference(**tokenizer(text, return_tensors="pt")).last_hidden_state.numpy()

    def check(program, bundle):
        states = program.json("encode", bundle, "--text", text)["hidden_states"]
        np.testing.assert_allclose(states, expected, atol=1e-4, rtol=0)

    return trtmc.build(folder, folder.with_suffix(".bundle")), check


@pytest.fixture(scope="session")
def cmake():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*words, check=True):
        env = os.environ | {"PATH": path}
        result = subprocess.run(["cmake", *words], env=env, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def build_example(cmake, pytestconfig):
    """Compiles examples/cpp_app against the installation that `program` belongs to."""

    def build(program, folder):
        package = program.text("doctor", "--cmake-dir").removesuffix("\n")
        source = pytestconfig.rootpath / "examples" / "cpp_app"
        cmake("-S", source, "-B", folder, f"-Dtrtmc_DIR={package}")
        cmake("--build", folder)
        return folder / "cpp_app"

    return build


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRTMC_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in ("TRTMC_DEBUG", "TRTMC_FAMILY_PATH"):
        monkeypatch.delenv(name, raising=False)
