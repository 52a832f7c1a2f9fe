"""Finishes a text encoder: its outputs, and the sentence-transformers modules after it."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, get_args

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint
from trtmc.checkpoint.layout import has_tokenizer
from trtmc.errors import Error
from trtmc.graph import EncoderStep, Tensor, ops
from trtmc.graph.graph import FLOAT32
from trtmc.graph.steps import PoolingMode
from trtmc.text.tokenizer import load_tokenizer

# The old spelling has a flag for each mode; their vectors are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_TORCH_ACTIVATIONS = {
    "GELU": "gelu",
    "Identity": "linear",
    "ReLU": "relu",
    "SiLU": "silu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}


def add_text_encoder(
    writer: BundleWriter,
    checkpoint: Checkpoint,
    step: EncoderStep,
    hidden: Tensor,
    vocabulary: int,
    token_types: int,
) -> None:
    """Write everything that `make_text_encoder` needs, given the last layer's output."""
    graph = hidden.graph
    model = _object(checkpoint, "config_sentence_transformers.json")
    transformer = _object(checkpoint, "sentence_bert_config.json")
    prompt = (model.get("prompts") or {}).get(model.get("default_prompt_name")) or ""

    vectors = _run_modules(checkpoint, step, hidden, prompt)
    if 0 < (kept := model.get("truncate_dim") or 0) < vectors.width:
        vectors = ops.split(vectors, [kept, vectors.width - kept])[0]
    graph.output("hidden_states", hidden)
    graph.output("embeddings", vectors)

    length = (
        transformer.get("max_seq_length")
        or _object(checkpoint, "tokenizer_config.json").get("model_max_length")
        or graph.sequence_length
    )
    embedding = {"max_length": int(min(length, graph.sequence_length)), "prompt": prompt}
    if has_tokenizer(checkpoint.folder):
        passed = load_tokenizer(checkpoint.folder).model_input_names
        token_types = token_types if "token_type_ids" in passed else 0  # 0 makes every type 0
    settings = {"vocabulary": vocabulary, "token_types": token_types, "embedding": embedding}
    writer.add_tokenizer(checkpoint, lowercase=bool(transformer.get("do_lower_case")))
    writer.add_json("encoder", settings)
    writer.add_engine(graph)


def _run_modules(checkpoint: Checkpoint, step: EncoderStep, hidden: Tensor, prompt: str) -> Tensor:
    modules = _modules(checkpoint)
    if not modules:
        return step.pool(hidden, "mean").cast(FLOAT32)
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise Error(
            f"modules.json lists {', '.join(kinds)}; "
            "expected Transformer, Pooling, and then only Dense and Normalize"
        )
    pooling = _object(checkpoint, f"{modules[1][1]}/config.json", required=True)
    if prompt and not pooling.get("include_prompt", True):
        raise Error("pooling with include_prompt false and a default prompt is not supported")
    x = ops.concatenate([step.pool(hidden, mode) for mode in _modes(pooling)]).cast(FLOAT32)
    for kind, path in modules[2:]:
        x = _dense(x, checkpoint, path) if kind == "Dense" else ops.unit_length(x)
    return x


def _modules(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """The class and the folder of each."""
    try:
        listed = [
            (module["type"], PurePosixPath(module["path"]))
            for module in checkpoint.json("modules.json") or []
        ]
    except (KeyError, TypeError):
        raise Error("modules.json must be a list of objects with `type` and `path`") from None
    if any(path.is_absolute() or ".." in path.parts for _, path in listed):
        raise Error("modules.json names a path outside the checkpoint's folder")
    return [
        (kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, str(path))
        for kind, path in listed
    ]


def _modes(config: dict[str, Any]) -> list[PoolingMode]:
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    named: Any = config.get("pooling_mode") or flagged or "mean"
    modes: list[Any] = named if isinstance(named, list) else [named]
    for mode in modes:
        if mode not in get_args(PoolingMode):
            known = ", ".join(get_args(PoolingMode))
            raise Error(f"the pooling mode {mode!r} is not supported; these are: {known}")
    return modes


def _dense(x: Tensor, checkpoint: Checkpoint, path: str) -> Tensor:
    config = _object(checkpoint, f"{path}/config.json", required=True)
    function = config.get("activation_function", "torch.nn.Tanh")
    activation = _TORCH_ACTIVATIONS.get(function.rpartition(".")[2])
    if activation is None or not function.startswith("torch."):
        raise Error(f"the activation {function} of {path} is not supported")
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, "sentence_embedding"):
            raise Error(f"{path} has {key} {config[key]!r}; expected 'sentence_embedding'")

    stored = Checkpoint(replace(checkpoint.request, model_dir=checkpoint.folder / path)).weights
    width = config.get("out_features", x.width)
    y = ops.linear(x, stored / "linear", width, bias=config.get("bias", True), scope=path)
    y = ops.activation(y, activation)
    if config.get("use_residual"):
        y += x if width == x.width else ops.linear(x, stored / "residual", width, scope=path)
    return y


def _object(checkpoint: Checkpoint, name: str, required: bool = False) -> dict[str, Any]:
    value = checkpoint.json(name)
    if value is None and not required:
        return {}
    if not isinstance(value, dict):
        raise Error(f"{checkpoint.folder / name} is missing or is not a JSON object")
    return value
