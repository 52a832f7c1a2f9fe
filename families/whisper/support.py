"""Whisper, multilingual and English-only, and its distilled and fine-tuned versions."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    heads = set(files.architectures) - {"WhisperForConditionalGeneration", "WhisperModel"}
    return ("transcription",) if files.model_type == "whisper" and not heads else ()
