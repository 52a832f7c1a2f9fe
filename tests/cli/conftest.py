"""Fixtures import transformers late: it loads Triton, which --simulate-gpu must set up first."""

from dataclasses import dataclass
from pathlib import Path

import pytest

import trtmc
from support import cli, task_bundles, toy


@dataclass(frozen=True)
class Built:
    folder: Path
    bundle: Path
    tokenizer: object
    reference: object

    def chat_ids(self, messages, **arguments):
        inputs = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, **arguments
        )
        return inputs["input_ids"]

    def answer(self, prompt_ids, count, **options):
        """The new tokens that transformers gives, and their text."""
        from support import chat_model

        ids = chat_model.greedy(self.reference, prompt_ids, count, **options)
        return ids, self.tokenizer.decode(ids, skip_special_tokens=True)


def _built(folder, reference):
    from transformers import AutoTokenizer

    bundle = trtmc.build(folder, folder.with_suffix(".bundle"))
    return Built(folder, bundle, AutoTokenizer.from_pretrained(folder), reference)


def _decoder(factory, name, **settings):
    from support import chat_model

    folder = chat_model.save(factory.mktemp("cli") / name, **settings)
    return _built(folder, chat_model.reference(folder))


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """It takes 128 tokens, and never ends an answer by itself."""
    from support.chat_model import TEMPLATE
    from support.checkpoints import EOS, byte_tokenizer

    tokenizer = byte_tokenizer(chat_template=TEMPLATE)
    return _decoder(tmp_path_factory, "chat", tokenizer=tokenizer, suppress_tokens=[EOS])


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """It has no chat template, and room for an answer that takes minutes."""
    return _decoder(tmp_path_factory, "plain", limit=500_000)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """It takes 64 tokens."""
    from transformers import BertConfig, BertModel

    from support.checkpoints import PAD, VOCABULARY, byte_tokenizer, save_tiny

    folder = tmp_path_factory.mktemp("cli") / "encoder"
    config = BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=64,
        pad_token_id=PAD,
    )
    return _built(folder, save_tiny(folder, BertModel, config, byte_tokenizer(encoder=True)))


@pytest.fixture(params=cli.BOTH)
def program(request):
    """The Python command, and the native executable with no environment."""
    return cli.BOTH[request.param]


@pytest.fixture(autouse=True)
def cache_folder(request, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TRTMC_CACHE", str(folder))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    if not request.node.get_closest_marker("hub"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in ("TRTMC_DEBUG", "TRTMC_FAMILY_PATH", "HF_HUB_DISABLE_PROGRESS_BARS"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def toy_model(tmp_path_factory, monkeypatch, cache_folder):
    """A checkpoint that builds without transformers, and so at once."""
    root = tmp_path_factory.mktemp("toy")
    toy.write_family(root / "families")
    monkeypatch.setenv("TRTMC_FAMILY_PATH", str(root / "families"))
    return toy.write_checkpoint(root / "model")


@pytest.fixture
def task(tmp_path_factory):
    """Gives a task's tiny bundle, and that bundle as Python loads it."""

    def both(name):
        bundle = task_bundles.bundle(tmp_path_factory, name)
        return bundle, trtmc.load(bundle)

    return both
