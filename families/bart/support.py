"""BART and DistilBART, to generate or to classify."""

from trtmc.discovery import ConfigFiles
from trtmc.text.tasks import classifier_tasks


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    if files.model_type != "bart":
        return ()
    if files.architectures == ("BartForSequenceClassification",):
        return classifier_tasks(files)
    heads = set(files.architectures) - {"BartForConditionalGeneration", "BartModel"}
    return () if heads else ("text-generation",)
