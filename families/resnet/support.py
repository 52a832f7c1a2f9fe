"""ResNet as transformers saves it, such as microsoft/resnet-50."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    if files.model_type != "resnet":
        return ()
    if "ResNetForImageClassification" in files.architectures:
        return ("image-classification", "image-features")
    return ("image-features",)
