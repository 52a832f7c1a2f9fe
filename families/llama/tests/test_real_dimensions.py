import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import trtmc
from support.checkpoints import byte_tokenizer, randomise
from support.graphs import relative_error
from trtmc import _runtime

CONFIG = json.loads((Path(__file__).parent / "benchmarks" / "llama-3.2-1b.json").read_text())[
    "config"
]


@pytest.mark.gpu
@torch.no_grad()
def test_bf16_logits_at_1b_are_as_close_to_fp32_as_transformers_own(tmp_path):
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**CONFIG), dtype=torch.bfloat16)
        randomise(model).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    tokens = torch.randint(
        CONFIG["vocab_size"], (1, 700), generator=torch.Generator().manual_seed(0)
    )
    theirs = model(tokens.cuda()).logits[0].float().cpu()
    exact = model.float()(tokens.cuda()).logits[0].cpu()

    bundle = trtmc.build(tmp_path, tmp_path / "model.bundle", backend="cuda", precision="bf16")
    decoder = _runtime.Decoder(_runtime.Bundle(bundle), "decoder")
    slot = decoder.acquire()
    # Every bucket of rows, and then one token at a time. Each step gives its last rows' logits.
    errors = {}
    for name, counts in {"prefill": [520, 100], "few": [8] * 5, "decode": [1] * 40}.items():
        ours, rows = [], []
        for count in counts:
            start, wanted = decoder.length(slot), min(count, 32)
            step = [_runtime.Sequence(slot, start, count, wanted)]
            ours += list(decoder.step(step, tokens[0, start : start + count].tolist(), True).logits)
            rows += range(start + count - wanted, start + count)
        errors[name] = relative_error(ours, exact[rows]), relative_error(theirs[rows], exact[rows])
        print(f"{name}: relative error {errors[name][0]:.4f}, transformers {errors[name][1]:.4f}")
    assert all(ours <= theirs for ours, theirs in errors.values()), errors
