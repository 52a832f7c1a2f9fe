"""Idefics3 and the first SmolVLM models: chat with images."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    heads = set(files.architectures) - {"Idefics3ForConditionalGeneration"}
    return ("text-generation",) if files.model_type == "idefics3" and not heads else ()
