"""What `trtmc-bench run` reports. No test here depends on how fast anything is."""

import json
import sys
from types import SimpleNamespace

import pytest
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

import trtmc
from support.checkpoints import EOS, VOCABULARY, byte_tokenizer, save_tiny
from trtmc_bench.decode import Decode
from trtmc_bench.main import main
from trtmc_bench.workload import Shape

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
DECODER = LlamaConfig(**SIZES, eos_token_id=EOS)


@pytest.fixture
def bench(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("TRTMC_CACHE", str(tmp_path / "cache"))

    def run(*arguments):
        small = ["--input-tokens=5", "--output-tokens=6", "--repeats=3"]
        monkeypatch.setattr(sys, "argv", ["trtmc-bench", "run", *small, *map(str, arguments)])
        return main(), capsys.readouterr()

    return run


def test_decoding_is_set_beside_its_peer_and_the_bytes_a_step_must_read(bench, tmp_path):
    DECODER.save_pretrained(tmp_path / "config")
    code, output = bench(tmp_path / "config", "--random-weights=3", "--batch=2", "--json")
    report = json.loads(output.out)
    assert code == 0
    assert report["check"]["detail"].startswith("12 of 12 tokens")
    ours, peer = report["results"]
    assert (ours["engine"], peer["engine"]) == ("trtmc", "transformers-eager")
    assert peer["trtmc_speedup"] == pytest.approx(peer["median_ms"] / ours["median_ms"])
    # The layers and the head, but not the lookup table.
    weights, ceiling = 2 * (4 * 32 * 32 + 3 * 32 * 48) + VOCABULARY * 32, report["ceiling"]
    floor = 1e3 * max(4 * weights / ceiling["bytes_per_second"], 4 * weights / ceiling["flops"])
    assert ours["share_of_ceiling"] == pytest.approx(floor / ours["median_ms"])


def test_embedding_is_set_beside_sentence_transformers(bench, tmp_path):
    save_tiny(tmp_path / "model", BertModel, BertConfig(**SIZES), byte_tokenizer(encoder=True))
    code, output = bench(tmp_path / "model", "--peer=sentence-transformers", "--batch=3")
    assert code == 0
    assert "ms per batch of 3 x 5 tokens" in output.out
    assert "\nsentence-transformers " in output.out
    assert "vectors is 1.00000" in output.out


def test_a_bundle_with_other_answers_fails_the_run(bench, tmp_path):
    for seed in (0, 1):
        save_tiny(tmp_path / str(seed), LlamaForCausalLM, DECODER, seed=seed)
    bundle = trtmc.build(tmp_path / "0", tmp_path / "x.bundle")
    code, output = bench(bundle)
    assert (code, "--reference" in output.err) == (2, True)
    code, output = bench(bundle, "--reference", tmp_path / "1")
    assert (code, "differs" in output.err) == (1, True)


def test_a_batch_that_runs_in_waves_is_charged_for_all_of_them():
    waves = [
        SimpleNamespace(token_ids=[1] * 6, prefill_ms=begun, decode_ms=10.0) for begun in (2, 12)
    ]
    model = SimpleNamespace(generate_batch=lambda *_, **__: waves)
    assert Decode(model, LlamaForCausalLM(DECODER), Shape(2, 5, 6)).ours() == 20 / 5
