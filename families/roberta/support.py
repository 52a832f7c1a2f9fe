"""RoBERTa, XLM-RoBERTa and CamemBERT, with their heads or as sentence-transformers models."""

from trtmc.discovery import ConfigFiles
from trtmc.text.tasks import encoder_tasks


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    if files.model_type not in ("roberta", "xlm-roberta", "camembert"):
        return ()
    return encoder_tasks(files, "Roberta", "XLMRoberta", "Camembert")
