"""The Vision Transformer, such as google/vit-base-patch16-224."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    if files.model_type != "vit":
        return ()
    if "ViTForImageClassification" in files.architectures:
        return ("image-classification", "image-features")
    return ("image-features",)
