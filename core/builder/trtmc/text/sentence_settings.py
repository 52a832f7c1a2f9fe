"""What sentence-transformers' files say about the text going in and the vector coming out."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from trtmc.checkpoint import Checkpoint, Positive, Size
from trtmc.checkpoint.config import parse_config
from trtmc.errors import Error
from trtmc.text.tasks import is_cross_encoder

Config = TypeVar("Config")

# These say how to load a model, and not what it computes.
_HARMLESS = frozenset(
    {"add_pooling_layer", "attn_implementation", "dtype", "torch_dtype", "trust_remote_code"}
)


@dataclass(frozen=True)
class SentenceSettings:
    prompt: str
    max_length: float | None
    lowercase: bool
    truncate_dim: int | None


@dataclass(frozen=True)
class _Model:
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    truncate_dim: Size | None = None


@dataclass(frozen=True)
class _Output:
    method: Literal["forward"] = "forward"
    method_output_name: Literal["last_hidden_state"] = "last_hidden_state"


@dataclass(frozen=True)
class _Logits:
    method: Literal["forward"] = "forward"
    method_output_name: Literal["logits"] = "logits"


@dataclass(frozen=True)
class _Transformer:
    max_seq_length: Size | None = None
    do_lower_case: bool | None = None
    tokenizer_name_or_path: None = None
    config_kwargs: dict[str, Any] | None = field(
        default=None, metadata={"aliases": ("config_args",)}
    )
    model_kwargs: dict[str, Any] | None = field(default=None, metadata={"aliases": ("model_args",)})
    processor_kwargs: dict[str, Any] | None = field(
        default=None, metadata={"aliases": ("tokenizer_args",)}
    )
    processing_kwargs: dict[str, Any] | None = None


@dataclass(frozen=True)
class _Embedder(_Transformer):
    transformer_task: Literal["feature-extraction"] = "feature-extraction"
    modality_config: dict[Literal["text"], _Output] | None = None
    module_output_name: Literal["token_embeddings"] | None = None


@dataclass(frozen=True)
class _Scorer(_Transformer):
    transformer_task: Literal["sequence-classification"] = "sequence-classification"
    modality_config: dict[Literal["text"], _Logits] | None = None
    module_output_name: Literal["scores"] | None = None


@dataclass(frozen=True)
class _Tokenizer:
    model_max_length: Positive | None = None  # a huge one stands for no limit


def read_settings(checkpoint: Checkpoint) -> SentenceSettings:
    model = read_file(checkpoint, _Model, "config_sentence_transformers.json")
    prompts, name = {"query": "", "document": ""} | (model.prompts or {}), model.default_prompt_name
    if name is not None and name not in prompts:
        raise Error(
            f"config_sentence_transformers.json has default_prompt_name {name!r}; "
            f"expected one of {', '.join(prompts)}"
        )

    # Early versions named the Transformer module's file after its architecture.
    older = sorted(path.name for path in checkpoint.folder.glob("sentence_*_config.json"))
    usual = "sentence_bert_config.json"
    file = next(filter(checkpoint.json, [usual, *older]), usual)
    kind: type[_Transformer] = _Scorer if is_cross_encoder(checkpoint) else _Embedder
    transformer = read_file(checkpoint, kind, file)
    _refuse_overrides(transformer, file)
    length = (
        parse_config(_Tokenizer, transformer.processor_kwargs or {}, file).model_max_length
        or transformer.max_seq_length
        or read_file(checkpoint, _Tokenizer, "tokenizer_config.json").model_max_length
    )
    prompt = "" if name is None else prompts[name] or ""
    return SentenceSettings(prompt, length, bool(transformer.do_lower_case), model.truncate_dim)


def read_file(checkpoint: Checkpoint, kind: type[Config], name: str) -> Config:
    """A file that is missing gives the defaults."""
    values = checkpoint.json(name)
    if not isinstance(values, dict | None):
        raise Error(f"{checkpoint.folder / name} is not a JSON object")
    return parse_config(kind, values or {}, str(checkpoint.folder / name))


def _refuse_overrides(transformer: _Transformer, file: str) -> None:
    for name in ("config_kwargs", "model_kwargs", "processor_kwargs", "processing_kwargs"):
        followed = {"model_max_length"} if name == "processor_kwargs" else set()
        if keys := sorted(set(getattr(transformer, name) or ()) - _HARMLESS - followed):
            raise Error(
                f"{file} sets {', '.join(keys)} in its {name}, which is not supported; "
                "move the setting to config.json or tokenizer_config.json"
            )
