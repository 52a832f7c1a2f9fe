"""The reference library's model, with the weights that a bundle was built from."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM
from transformers.utils import logging

from trtmc.checkpoint import Checkpoint
from trtmc.request import BuildRequest

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def load_reference(source: str, header: dict[str, Any], device: str) -> Any:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    generates = header["tasks"][0] == "text-generation"
    loader = AutoModelForCausalLM if generates else AutoModel
    dtype, seed = DTYPES[header["options"]["precision"]], header["options"]["random_weights"]
    revision = header["source"]["revision"]
    if seed is None:
        return loader.from_pretrained(source, revision=revision, dtype=dtype).to(device).eval()

    with torch.device(device):
        model = loader.from_config(
            AutoConfig.from_pretrained(source, revision=revision), dtype=dtype
        )
    # Made-up weights depend only on the seed and their names, so the peer can have the same ones.
    weights = Checkpoint(BuildRequest(Path(), (), random_weights=seed)).weights
    for name, parameter in model.named_parameters():
        values = weights.tensor(name, tuple(parameter.shape)).read()
        parameter.data.copy_(torch.from_numpy(np.asarray(values, np.float32)))
    return model.eval()


def matrix_elements(model: Any) -> int:
    """The weights that multiply every token: no lookup table, unless it is also the head."""
    layers = [m for m in model.modules() if not isinstance(m, torch.nn.Embedding)]
    used = [m for m in layers if m is not getattr(getattr(model, "pooler", None), "dense", None)]
    return sum(p.numel() for m in used for p in m.parameters(recurse=False) if p.ndim == 2)
