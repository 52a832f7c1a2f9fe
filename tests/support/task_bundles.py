"""A tiny bundle for each task, to test the API and the commands above the families."""

import json

import trtmc

LABELS = ["ant", "bee", "crème", "dog", "eel", "fox"]
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def bundle(factory, name):
    """`factory` is pytest's tmp_path_factory, and `name` a task or "image-chat"."""
    folder = factory.getbasetemp() / "task-bundles" / name
    if folder.with_suffix(".bundle").exists():
        return folder.with_suffix(".bundle")
    savers = {
        "image-classification": _save_images,
        "image-chat": _save_image_chat,
        "transcription": _save_speech,
        "forecasting": _save_series,
    }
    if name in savers:
        savers[name](folder)
    else:
        from support import text_tasks

        text_tasks.save(folder, "Bert", SMALL | {"max_position_embeddings": 160}, name)
    return trtmc.build(folder, folder.with_suffix(".bundle"))


def _save_images(folder):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessorPil

    from support.images import randomise_filters

    config = ViTConfig(**SMALL, image_size=16, patch_size=8, id2label=dict(enumerate(LABELS)))
    randomise_filters(ViTForImageClassification(config)).save_pretrained(folder)
    ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)


def _save_image_chat(folder):
    import transformers

    from support.checkpoints import BOS, EOS, PAD, VOCABULARY, byte_tokenizer
    from support.images import randomise_filters

    special = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
    tokens = {"bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": PAD}
    config = transformers.Idefics3Config(
        text_config=SMALL | tokens | {"model_type": "llama", "vocab_size": VOCABULARY + 4},
        vision_config=SMALL | {"image_size": 24, "patch_size": 4},
        image_token_id=VOCABULARY,
        pad_token_id=PAD,
    )
    randomise_filters(transformers.Idefics3ForConditionalGeneration(config)).save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(special, special_tokens=True)
    template = (
        "{% for turn in messages %}{% for part in turn.content %}"
        "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endfor %}:"
    )
    side = {"longest_edge": 24}
    pictures = transformers.Idefics3ImageProcessorPil(size=side, max_image_size=side)
    transformers.Idefics3Processor(
        pictures, tokenizer, image_seq_len=9, chat_template=template
    ).save_pretrained(folder)


def _save_speech(folder):
    """A window is one second. It writes only printable ASCII, markup included."""
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

    from support.checkpoints import BOS, EOS, PAD, byte_tokenizer, randomise

    special = ["en", "de", "translate", "transcribe", "nospeech", "notimestamps"]
    english, german, translate, transcribe, _, no_timestamps = range(259, 265)
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), EOS)
    tokens["decoder_start_token_id"] = BOS
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    config = WhisperConfig(
        **tokens,
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
        vocab_size=no_timestamps + 52,
        num_mel_bins=16,
        d_model=32,
        max_source_positions=50,
        max_target_positions=24,
        begin_suppress_tokens=None,
        tie_word_embeddings=False,
    )
    model = randomise(WhisperForConditionalGeneration(config))
    for name, weight in model.named_parameters():  # so that the audio and the prompt matter
        if name.endswith(("embed_tokens.weight", "out_proj.weight")):
            weight.data *= 4
    model.save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([f"<|{name}|>" for name in special], special_tokens=True)
    tokenizer.save_pretrained(folder)
    WhisperFeatureExtractor(16, chunk_length=1).save_pretrained(folder)
    settings = tokens | {
        "max_length": 24,
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": english, "<|de|>": german},
        "task_to_id": {"translate": translate, "transcribe": transcribe},
        "no_timestamps_token_id": no_timestamps,
        "max_initial_timestamp_index": 5,
        "suppress_tokens": [*range(94, EOS), PAD, *range(translate, no_timestamps)],
    }
    (folder / "generation_config.json").write_text(json.dumps(settings))


def _save_series(folder):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    from support.checkpoints import randomise

    series = {
        "context_length": 64,
        "prediction_length": 4,
        "input_patch_size": 8,
        "input_patch_stride": 8,
        "quantiles": [0.1, 0.3, 0.5, 0.7, 0.9],
        "use_reg_token": True,
    }
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    config = T5Config(**sizes, decoder_start_token_id=0, chronos_config=series)
    randomise(ChronosBoltModelForForecasting(config)).save_pretrained(folder)
