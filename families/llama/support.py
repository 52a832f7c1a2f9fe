"""Llama 1 to 3 and models with its architecture, such as SmolLM2."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    heads = set(files.architectures) - {"LlamaForCausalLM", "LLaMAForCausalLM"}
    return ("text-generation",) if files.model_type == "llama" and not heads else ()
