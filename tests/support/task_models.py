"""A tiny checkpoint for each kind of task, saved by its reference library."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.checkpoints import BOS, EOS, PAD, VOCABULARY, byte_tokenizer, randomise, save_tiny
from support.images import randomise_filters

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TOKENS = {"bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": PAD}
LABELS = dict(enumerate(["O", "B-BIRD", "I-BIRD"]))


def _encoder(head, **settings):
    def save(folder):
        config = transformers.BertConfig(
            **SIZES, vocab_size=VOCABULARY + 1, max_position_embeddings=128, **settings
        )
        tokenizer = byte_tokenizer(encoder=True, mask_token="<mask>")
        save_tiny(folder, getattr(transformers, f"BertFor{head}"), config, tokenizer)

    return save


def _seq2seq(folder):
    layers = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        **layers, **TOKENS, vocab_size=VOCABULARY, decoder_start_token_id=PAD
    )
    save_tiny(folder, transformers.T5ForConditionalGeneration, config)
    transformers.GenerationConfig(
        **TOKENS, decoder_start_token_id=PAD, num_beams=2
    ).save_pretrained(folder)


def _images(folder):
    config = transformers.ViTConfig(**SIZES, image_size=32, patch_size=16, id2label=LABELS)
    randomise_filters(transformers.ViTForImageClassification(config)).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)


def _timm(folder):
    import timm

    arguments = {"channels": [16] * 4, "layers": [1] * 4}
    model = randomise_filters(timm.create_model("resnet18", num_classes=7, **arguments))
    config = {"architecture": "resnet18", "num_classes": 7, "model_args": arguments}
    config["pretrained_cfg"] = model.pretrained_cfg | {"input_size": [3, 64, 64]}
    folder.mkdir()
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def _speech(folder):
    """A window is 20 s, and so longer than the built-in speech."""
    names = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe"]
    names += ["startofprev", "nospeech", "notimestamps"]
    ids = {name: 256 + place for place, name in enumerate(names)}
    tokens = dict.fromkeys(TOKENS, 256) | {"decoder_start_token_id": 257}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    config = transformers.WhisperConfig(
        **{f"{part}_{key}": it for part in ("encoder", "decoder") for key, it in sizes.items()},
        **tokens,
        vocab_size=ids["notimestamps"] + 1002,
        d_model=32,
        num_mel_bins=16,
        max_source_positions=1000,
        max_target_positions=24,
        begin_suppress_tokens=None,
        tie_word_embeddings=False,
    )
    words = {word: index for word, index in byte_tokenizer().vocab.items() if index < 256}
    special = {f"<|{name}|>": index for name, index in ids.items()}
    tokenizer = transformers.WhisperTokenizer(words | special, [], extra_special_tokens=[*special])
    tokenizer.pad_token = tokenizer.eos_token
    model = save_tiny(folder, transformers.WhisperForConditionalGeneration, config, tokenizer)
    model.proj_out.weight.data[256:] *= 0.01  # so that it speaks
    model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(16, chunk_length=20).save_pretrained(folder)
    transformers.GenerationConfig(
        **tokens,
        is_multilingual=True,
        lang_to_id={f"<|{name}|>": ids[name] for name in ("en", "de")},
        task_to_id={name: ids[name] for name in ("translate", "transcribe")},
        no_timestamps_token_id=ids["notimestamps"],
    ).save_pretrained(folder)


def _forecasting(folder):
    bolt = pytest.importorskip("chronos.chronos_bolt")
    series = {"context_length": 64, "prediction_length": 6, "quantiles": [0.1, 0.5, 0.9]}
    config = transformers.T5Config(
        d_model=32,
        d_kv=16,
        d_ff=48,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
        chronos_config=series | {"input_patch_size": 8, "input_patch_stride": 8},
        chronos_pipeline_class="ChronosBoltPipeline",
    )
    randomise(bolt.ChronosBoltModelForForecasting(config)).save_pretrained(folder)


def _image_chat(folder):
    special = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
    text = {"model_type": "llama", "vocab_size": VOCABULARY + len(special)}
    config = transformers.Idefics3Config(
        text_config=SIZES | TOKENS | text,
        vision_config=SIZES | {"image_size": 16, "patch_size": 4},
        image_token_id=VOCABULARY,
        pad_token_id=PAD,
    )
    randomise_filters(transformers.Idefics3ForConditionalGeneration(config)).save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(special, special_tokens=True)
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    template = (
        "{% for part in messages[0].content %}"
        "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}:"
    )
    transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil(**sizes),
        tokenizer,
        image_seq_len=4,
        chat_template=template,
    ).save_pretrained(folder)


KINDS = {
    "text-classification": _encoder("SequenceClassification", id2label=LABELS),
    "reranking": _encoder("SequenceClassification", num_labels=1),
    "token-classification": _encoder("TokenClassification", id2label=LABELS),
    "question-answering": _encoder("QuestionAnswering"),
    "fill-mask": _encoder("MaskedLM"),
    "seq2seq": _seq2seq,
    "images": _images,
    "timm": _timm,
    "transcription": _speech,
    "forecasting": _forecasting,
    "image-chat": _image_chat,
}


def save(kind, folder):
    KINDS[kind](folder)
    return folder


def disturb(folder):
    """Changes every weight of a saved checkpoint."""
    path, generator = folder / "model.safetensors", torch.Generator().manual_seed(0)
    tensors = {
        name: it * (0.2 + 1.6 * torch.rand(it.shape, generator=generator)).to(it.dtype)
        for name, it in load_file(path).items()
    }
    path.unlink()
    save_file(tensors, path, metadata={"format": "pt"})
