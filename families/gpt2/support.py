"""GPT-2 and DistilGPT2."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    heads = set(files.architectures) - {"GPT2LMHeadModel", "GPT2DoubleHeadsModel", "GPT2Model"}
    return ("text-generation",) if files.model_type == "gpt2" and not heads else ()
