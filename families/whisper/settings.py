"""The checkpoint's three config files, and the bundle sections that the runtime reads them from."""

from dataclasses import dataclass
from typing import Any, Literal

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint, Size
from trtmc.checkpoint.config import parse_config
from trtmc.errors import Error

TIMESTAMPS = 1501  # the last tokens of a published vocabulary: 0 to 30 s


@dataclass(frozen=True)
class WhisperConfig:
    """`scale_embedding` is absent because transformers does not apply it."""

    vocab_size: Size = 51865
    num_mel_bins: Size = 80
    d_model: Size = 384
    encoder_layers: Size = 4
    encoder_attention_heads: Size = 6
    encoder_ffn_dim: Size = 1536
    decoder_layers: Size = 4
    decoder_attention_heads: Size = 6
    decoder_ffn_dim: Size = 1536
    max_source_positions: Size = 1500
    max_target_positions: Size = 448
    activation_function: str = "gelu"
    tie_word_embeddings: bool = True


@dataclass(frozen=True)
class FeatureConfig:
    feature_size: Size = 80
    chunk_length: Size = 30
    n_fft: Size = 400
    sampling_rate: Literal[16000] = 16000
    hop_length: Literal[160] = 160
    dither: Literal[0] = 0
    padding_value: Literal[0] = 0
    padding_side: Literal["right"] = "right"


@dataclass(frozen=True)
class PromptConfig:
    """What generation_config.json says beyond the settings of every decoder."""

    decoder_start_token_id: Size
    eos_token_id: Size | tuple[Size]
    no_timestamps_token_id: Size
    is_multilingual: bool | None = None
    lang_to_id: dict[str, Size] | None = None
    task_to_id: dict[str, Size] | None = None
    language: str | None = None
    task: Literal["transcribe", "translate"] | None = None
    forced_decoder_ids: list[tuple[int, int | None]] | None = None
    max_initial_timestamp_index: Size | Literal[0] | None = None
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    condition_on_prev_tokens: Literal[False] = False
    no_speech_threshold: None = None
    num_beams: Literal[1] = 1
    repetition_penalty: Literal[1] = 1
    min_length: Literal[0] = 0
    min_new_tokens: Literal[0] = 0
    forced_bos_token_id: None = None
    forced_eos_token_id: None = None
    stop_strings: None = None


def read_settings(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    """The values of a JSON file that are not null."""
    values = checkpoint.json(name) or {}
    if not isinstance(values, dict):
        raise Error(f"{checkpoint.folder / name} is not a JSON object; download it again")
    return {key: value for key, value in values.items() if value is not None}


def add_features(checkpoint: Checkpoint, config: WhisperConfig, writer: BundleWriter) -> None:
    from transformers.audio_utils import mel_filter_bank  # slow to import

    name, frames = "processor_config.json", 2 * config.max_source_positions
    values = read_settings(checkpoint, name).get("feature_extractor")
    if values is None:
        name = "preprocessor_config.json"
        values = read_settings(checkpoint, name) or {"feature_size": config.num_mel_bins}
    path = checkpoint.folder / name
    features = parse_config(FeatureConfig, values, str(path))
    rate, hop, size = features.sampling_rate, features.hop_length, features.n_fft
    if (features.feature_size, features.chunk_length * rate) != (config.num_mel_bins, frames * hop):
        raise Error(
            f"{path} has feature_size {features.feature_size} and chunk_length "
            f"{features.chunk_length}, and the model takes {config.num_mel_bins} and "
            f"{frames * hop / rate:g}; use the file that belongs to this model"
        )
    if size % 2 or not hop <= size <= 4096:
        raise Error(f"{path} has n_fft {size}; expected an even number from {hop} to 4096")
    filters = mel_filter_bank(size // 2 + 1, config.num_mel_bins, 0, 8000, rate, "slaney", "slaney")
    writer.add("mel_filters", filters.T.astype("<f4").tobytes())
    writer.add_json("features", {"rate": rate, "hop": hop, "fft": size, "frames": frames})


def prompt_section(checkpoint: Checkpoint, config: WhisperConfig) -> dict[str, Any]:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    path = checkpoint.folder / "generation_config.json"
    values, older = read_settings(checkpoint, path.name), read_settings(checkpoint, "config.json")
    if not values and checkpoint.request.random_weights is not None:
        values = {key: older.get(key, 1) for key in ("decoder_start_token_id", "eos_token_id")}
        values["no_timestamps_token_id"] = config.vocab_size - TIMESTAMPS - 1
    elif "no_timestamps_token_id" not in values:
        raise Error(
            f"{path} is missing or has no no_timestamps_token_id; copy that file from the "
            "openai/whisper checkpoint that this model was trained from"
        )
    else:
        values.setdefault("forced_decoder_ids", older.get("forced_decoder_ids"))
    prompt = parse_config(PromptConfig, values, str(path))

    multilingual = prompt.is_multilingual or (prompt.is_multilingual is None and prompt.lang_to_id)
    ids = (prompt.lang_to_id or {}) if multilingual else {}
    languages = {token.strip("<|>"): index for token, index in ids.items()}
    tasks = (prompt.task_to_id or {}) if multilingual else {}
    if multilingual and not (languages and tasks.keys() == {"transcribe", "translate"}):
        raise Error(f"{path} is multilingual; expected lang_to_id, and both tasks in task_to_id")
    if {*languages.values()} & {*prompt.suppress_tokens, *prompt.begin_suppress_tokens}:
        raise Error(
            f"{path} has a language in suppress_tokens, which hides it from detection; remove it"
        )
    codes = languages.keys() or {"en"}
    names = {name: code for name, code in TO_LANGUAGE_CODE.items() if code in codes}
    names |= {code: code for code in sorted(codes)}

    chosen = {1: prompt.language, 2: prompt.task}  # by position in the prompt
    if not any(chosen.values()):
        for place, (position, token) in enumerate(prompt.forced_decoder_ids or (), 1):
            meanings = {1: languages, 2: tasks}.get(position, {})
            meaning = next((key for key, index in meanings.items() if index == token), None)
            if position != place or not (meaning or token in (None, prompt.no_timestamps_token_id)):
                raise Error(
                    f"{path} or config.json has forced_decoder_ids {values['forced_decoder_ids']}; "
                    "expected a language, a task and <|notimestamps|>, from position 1"
                )
            chosen[position] = meaning
    language = chosen[1]
    if language is not None and language.lower().strip("<|>") not in names:
        raise Error(f"{path} has language {language!r}; expected one of {', '.join(sorted(codes))}")

    end = prompt.eos_token_id if isinstance(prompt.eos_token_id, int) else prompt.eos_token_id[0]
    special = [prompt.decoder_start_token_id, end, *languages.values(), *tasks.values()]
    if not max(special) < prompt.no_timestamps_token_id < config.vocab_size - 1:
        raise Error(
            f"{path} has no_timestamps_token_id {prompt.no_timestamps_token_id}; expected it after "
            f"the other special tokens, and before timestamps that end at {config.vocab_size - 1}"
        )
    return {
        "vocabulary": config.vocab_size,
        "start": prompt.decoder_start_token_id,
        "end": end,
        "no_timestamps": prompt.no_timestamps_token_id,
        "latest_first_timestamp": prompt.max_initial_timestamp_index,
        "never_first": [t for t in prompt.begin_suppress_tokens if 0 <= t < config.vocab_size],
        "languages": languages,
        "tasks": tasks,
        "names": names,
        "language": language and names[language.lower().strip("<|>")],
        "translate": bool(tasks) and chosen[2] == "translate",
    }
