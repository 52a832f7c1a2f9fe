"""Which tasks a text encoder has, from its config files. Importing this loads nothing heavy."""

from typing import Any, Protocol

from trtmc.discovery import ConfigFiles

_HEADS = {
    "ForMaskedLM": "fill-mask",
    "ForPreTraining": "fill-mask",
    "ForQuestionAnswering": "question-answering",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
}


class _Files(Protocol):
    def json(self, name: str) -> Any | None: ...


def encoder_tasks(files: ConfigFiles, *prefixes: str) -> tuple[str, ...]:
    """The default first. A head counts if its class is one of `prefixes` and then `For...`."""
    known = {prefix + suffix: task for prefix in prefixes for suffix, task in _HEADS.items()}
    head = tuple(known[name] for name in files.architectures if name in known)[:1]
    if head == ("text-classification",):
        head = classifier_tasks(files)
    if files.json("modules.json") and not is_cross_encoder(files):
        return ("embedding", "encoding", *head)
    return (*head, "encoding", "embedding")


def classifier_tasks(files: ConfigFiles) -> tuple[str, ...]:
    """A sequence classifier's tasks. With one label, it is a reranker first."""
    names = files.config.get("id2label")
    count = len(names) if isinstance(names, dict) else files.config.get("num_labels")
    return ("reranking", "text-classification") if count == 1 else ("text-classification",)


def is_cross_encoder(files: _Files) -> bool:
    """Whether sentence-transformers saved it as a CrossEncoder that is one sequence classifier."""
    modules = files.json("modules.json")
    if not isinstance(modules, list) or len(modules) != 1:
        return False
    settings = files.json("config_sentence_transformers.json")
    return isinstance(settings, dict) and settings.get("model_type") == "CrossEncoder"
