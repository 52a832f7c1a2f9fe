"""BART and DistilBART."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    heads = set(files.architectures) - {"BartForConditionalGeneration", "BartModel"}
    return ("text-generation",) if files.model_type == "bart" and not heads else ()
