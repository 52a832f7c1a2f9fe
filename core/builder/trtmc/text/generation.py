"""The bundle's `generation` section: what a checkpoint says about decoding without sampling."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trtmc.errors import Error

# Settings that change transformers' greedy output and that the runtime lacks, each with the values
# that leave it off.
_UNSUPPORTED: Mapping[str, tuple[object, ...]] = {
    "constraints": (),
    "dola_layers": (),
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1,),
    "exponential_decay_length_penalty": (),
    "force_words_ids": (),
    "guidance_scale": (1,),
    "max_time": (),
    "num_beam_groups": (1,),
    "penalty_alpha": (0,),
    "sequence_bias": (),
    "token_healing": (False,),
    "watermarking_config": (),
}


def generation_section(model_dir: Path, encoder_decoder: bool = False) -> dict[str, Any]:
    """Read generation_config.json, or config.json in its absence, as transformers does.

    Sampling defaults are left out: the caller of `generate` chooses those. So are default lengths,
    unless the model is an encoder-decoder.
    """
    path = model_dir / "generation_config.json"
    if not path.exists():
        path = model_dir / "config.json"
    settings = _read_settings(path)
    _refuse_unsupported(settings, path)

    def get(key: str, default: Any, valid: Callable[[Any], bool], expected: str) -> Any:
        value = settings.get(key, default)
        if key in settings and not valid(value):
            raise Error(f"{path} has {key} = {value!r}; expected {expected}")
        return value

    def tokens(key: str) -> list[int]:
        ids = get(key, [], lambda value: all(map(_is_int, _listed(value))), "token ids")
        return sorted({token for token in _listed(ids) if token >= 0})  # -1 stands for none

    def count(key: str, default: int | None) -> Any:
        return get(key, default, _is_count, "a whole number, 0 or more")

    end_tokens = tokens("eos_token_id")
    bad_words = get("bad_words_ids", [], _is_words, "a list of lists of token ids")
    stop = get("stop_strings", [], _is_strings, "strings that are not empty")
    start = max_length = None
    if encoder_decoder:
        start = min(tokens("decoder_start_token_id") or tokens("bos_token_id"), default=None)
        if start is None:
            raise Error(f"{path} names no token to start with; set decoder_start_token_id there")
        # As in transformers, max_new_tokens wins. It does not count the start token.
        most = count("max_new_tokens", None)
        max_length = count("max_length", None) if most is None else min(most + 1, 2**31 - 1)
    return {
        "end_tokens": end_tokens,
        "suppress_tokens": tokens("suppress_tokens"),
        "begin_suppress_tokens": tokens("begin_suppress_tokens"),
        "forced_first_token": min(tokens("forced_bos_token_id"), default=None),
        # Several forced tokens tie, and the lowest id wins.
        "forced_last_token": min(tokens("forced_eos_token_id"), default=None),
        "repetition_penalty": get("repetition_penalty", 1.0, _is_positive, "a number above 0"),
        "min_length": count("min_length", 0),
        "min_new_tokens": count("min_new_tokens", None),
        "no_repeat_ngram_size": count("no_repeat_ngram_size", 0),
        # transformers never bans an end token on its own.
        "bad_words": [word for word in bad_words if len(word) > 1 or word[0] not in end_tokens],
        "stop": _listed(stop),
        "start_token": start,
        "max_length": max_length,
        "num_beams": get("num_beams", 1, lambda value: _is_int(value) and value > 0, "1 or more"),
        "length_penalty": get("length_penalty", 1.0, _is_number, "a number"),
        "early_stopping": get("early_stopping", False, _is_stopping, 'true, false or "never"'),
        "renormalize": settings.get("renormalize_logits") is True,
    }


def _read_settings(path: Path) -> dict[str, Any]:
    """The settings that are not null."""
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Error(f"cannot read {path}: {error}; repair it or download it again") from None
    if not isinstance(settings, dict):
        raise Error(f"{path} holds a {type(settings).__name__}; expected a JSON object")
    layers = [settings]
    if path.name == "config.json":
        # A composite model keeps its text settings one level down; the outer ones win.
        inner = (settings.get(name) for name in ("decoder", "generator", "text_config"))
        layers.insert(0, next((part for part in inner if part and isinstance(part, dict)), {}))
    return {key: value for layer in layers for key, value in layer.items() if value is not None}


def _refuse_unsupported(settings: Mapping[str, Any], path: Path) -> None:
    keys = [key for key, off in _UNSUPPORTED.items() if settings.get(key) not in (None, *off)]
    if settings.get("cache_implementation") == "quantized":
        keys.append("cache_implementation")
    if keys:
        found = " and ".join(f"{key} = {settings[key]!r}" for key in keys)
        raise Error(
            f"{path} sets {found}, which changes the generated text and is not supported; "
            "to decode without it, build from a copy of the checkpoint that does not set it"
        )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_int(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**31


def _is_count(value: Any) -> bool:
    return _is_int(value) and value >= 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0


def _is_stopping(value: Any) -> bool:
    return isinstance(value, bool) or value == "never"


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(word, list) and word and all(map(_is_count, word)) for word in value
    )


def _is_strings(value: Any) -> bool:
    return all(isinstance(text, str) and text for text in _listed(value))
