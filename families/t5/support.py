"""T5, Flan-T5 and mT5."""

from trtmc.discovery import ConfigFiles

NO_FP16 = "its activations go beyond that type's range"

_HEADS = {"T5ForConditionalGeneration", "T5WithLMHeadModel", "MT5ForConditionalGeneration"}


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    # Forecasting models borrow the model type, and some of them the head too.
    mine = files.model_type in ("t5", "mt5") and "chronos_config" not in files.config
    return ("text-generation",) if mine and set(files.architectures) <= _HEADS else ()
