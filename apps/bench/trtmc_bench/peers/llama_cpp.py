"""llama.cpp on the CPU, timed by its own llama-bench, on an F32 GGUF of the same weights."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import trtmc
from trtmc_bench.config_folder import cached_path, published
from trtmc_bench.options import Run
from trtmc_bench.peers import fingerprint
from trtmc_bench.session import Session
from trtmc_cli.verify.reference import Reference, array, require


def timer(session: Session, run: Run, length: int, steps: int) -> Callable[[], float]:
    """Of one of `steps` after a prompt of `length` tokens, or of the prompt if there are none."""
    if session.reference.device != "cpu" or (run.batch or 1) > 1 or run.measure == "throughput":
        raise trtmc.UsageError("llama.cpp is a peer only on cpu, for decode or prefill at batch 1")
    if run.gguf and not run.gguf.is_file():
        raise trtmc.UsageError(f"there is no file {run.gguf}; --gguf takes a GGUF of the model")
    work = ("-p", 0, "-d", length, "-n", steps) if steps else ("-p", length, "-n", 0)
    model = run.gguf or _gguf(session.reference)
    words = ("-m", model, "-t", session.threads, "-ngl", 0, "-r", 1, "-o", "json", *work)

    def measure() -> float:
        command = ["llama-bench", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise trtmc.Error(f"llama-bench ended with {done.returncode}: {cause}")
        return float(json.loads(done.stdout)[0]["avg_ns"]) / 1e6 / max(steps, 1)

    return measure


def _gguf(reference: Reference) -> Path:
    if (kind := reference.config.model_type) != "llama":
        raise trtmc.UsageError(
            f"a GGUF is written only for the model_type llama, and this is {kind}; convert it "
            "with llama.cpp's own script, and give --gguf FILE"
        )
    path = cached_path("model-f32.gguf", fingerprint(reference))
    if not path.exists():
        with published(path) as draft:
            write_gguf(reference.network("AutoModelForCausalLM"), draft)
    return path


def write_gguf(network: Any, path: Path) -> None:
    """It has no tokenizer, since llama-bench makes up token ids."""
    gguf, config = require("gguf", "gguf"), network.config
    width, theta = config.head_dim, config.rope_parameters["rope_theta"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(width)
    writer.add_rope_freq_base(theta)
    if config.rope_parameters.get("rope_type", "default") != "default":
        plain = theta ** (-torch.arange(0, width, 2) / width)
        writer.add_tensor("rope_freqs.weight", array(plain / network.model.rotary_emb.inv_freq))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in network.named_parameters():
        values = array(weight)
        if ".q_proj." in name or ".k_proj." in name:
            # transformers rotates the two halves of a head together, and llama.cpp neighbours.
            halves = values.reshape(-1, 2, width // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
