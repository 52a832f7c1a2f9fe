"""DINOv2, with or without a linear classifier."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    if files.model_type != "dinov2":
        return ()
    if "Dinov2ForImageClassification" in files.architectures:
        return ("image-classification", "image-features")
    return ("image-features",)
