"""timm's ResNet, Wide ResNet and ResNeXt, such as timm/resnet18.a1_in1k."""

import re

from trtmc.discovery import ConfigFiles

ARCHITECTURE = re.compile(
    r"(?:resnet(?:10t|14t|(?:18|34|200)d?|26[dt]?|50[cdst]?|(?:101|152)[cds]?)"
    r"|wide_resnet(?:50|101)_2|resnext(?:50d?|101)_\d+x\d+d)(?:\..+)?"
)


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    if not ARCHITECTURE.fullmatch(str(files.config.get("architecture"))):
        return ()
    if files.config.get("num_classes") == 0:
        return ("image-features",)
    return ("image-classification", "image-features")
