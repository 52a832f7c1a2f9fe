"""The FAMILY_NAME decoder."""

from trtmc.discovery import ConfigFiles

MODEL_TYPE = "FAMILY_NAME"
# The reference class that model.py is tested against. A checkpoint of any other class is not
# claimed: it might build, and give wrong answers.
ARCHITECTURE = "LlamaForCausalLM"


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    claimed = files.model_type == MODEL_TYPE and set(files.architectures) <= {ARCHITECTURE}
    return ("text-generation",) if claimed else ()
