"""What building costs in memory, and what the bundle costs on disk."""

import json
import math
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import trtmc
from support.checkpoints import byte_tokenizer

SHAPE_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
BUILD = """
import sys, trtmc
trtmc.build(sys.argv[1], sys.argv[2], backend="cuda", sm=90, precision="bf16")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def save_zeros(folder, config):
    """A bf16 checkpoint whose data is a hole in the file. Gives how many weights it has."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    header, end = {}, 0
    for name, weight in model.named_parameters():
        start, end = end, end + 2 * math.prod(weight.shape)
        header[name] = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    config.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    return end // 2


def build_peak_and_ratio(folder, layers):
    """Peak resident bytes, which bound the heap, and the bundle's size over its weights'."""
    weights = save_zeros(folder, LlamaConfig(**SHAPE_8B, num_hidden_layers=layers))
    bundle = folder / "x.bundle"
    done = subprocess.run([sys.executable, "-c", BUILD, folder, bundle], capture_output=True)
    assert done.returncode == 0, done.stderr
    size = bundle.stat().st_size
    bundle.unlink()
    return 1024 * int(done.stdout), size / (2 * weights)


@pytest.mark.nightly
def test_an_8b_models_tensors_build_in_less_memory_than_the_largest_takes_at_fp32(tmp_path):
    peak, ratio = build_peak_and_ratio(tmp_path, layers=1)
    assert peak < 4 * SHAPE_8B["vocab_size"] * SHAPE_8B["hidden_size"]
    assert 1 <= ratio <= 1.1


@pytest.mark.parametrize("tied", [True, False])
def test_a_bundle_holds_each_weight_once(tmp_path, tied):
    sizes = {"vocab_size": 8000, "hidden_size": 128, "intermediate_size": 256}
    config = LlamaConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=2, tie_word_embeddings=tied
    )
    weights = save_zeros(tmp_path, config)
    size = trtmc.build(tmp_path, tmp_path / "x.bundle").stat().st_size
    assert 1 <= size / (4 * weights) <= 1.1
