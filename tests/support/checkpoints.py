"""Tiny seeded checkpoints, saved by the reference library."""

import json

import torch
import transformers
from packaging.version import Version
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

VOCABULARY = 259
"""A token for each byte, and then these."""
BOS, EOS, PAD = 256, 257, 258
OLD_TRANSFORMERS = Version(transformers.__version__) < Version("5.27")
"""5.17 fails on a few switches, which their tests then leave out."""


def byte_tokenizer(*, encoder=False, **settings):
    """With `encoder`, it wraps texts and pairs as BERT does."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    pipeline = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pipeline.decoder = decoders.ByteLevel()
    pipeline.add_special_tokens(["<s>", "</s>", "<pad>"])
    if encoder:
        pipeline.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>",
            pair="<s> $A </s> $B:1 </s>:1",
            special_tokens=[("<s>", BOS), ("</s>", EOS)],
        )
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    return PreTrainedTokenizerFast(
        tokenizer_object=pipeline, bos_token="<s>", eos_token="</s>", pad_token="<pad>", **settings
    )


def randomise(model, seed=0):
    """Every weight, norms and biases too, at a scale that keeps each layer's effect visible."""
    generator = torch.Generator(torch.get_default_device()).manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            if weight.ndim > 1:
                weight.copy_(noise * weight.shape[-1] ** -0.5)
            else:
                weight.copy_(noise * 0.2 + name.endswith("weight"))
    return model.eval()


def save_tiny(folder, model_class, config, tokenizer=None, seed=0):
    """Gives the reference model. `config` has VOCABULARY tokens."""
    model = randomise(model_class(config), seed)
    model.save_pretrained(folder)
    (tokenizer or byte_tokenizer()).save_pretrained(folder)
    return model


def edit_json(path, *removed, **changes):
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in removed}
    path.write_text(json.dumps(kept | changes))
