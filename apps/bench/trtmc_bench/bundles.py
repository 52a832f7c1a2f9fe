"""Finds or builds the bundle that a command names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trtmc
from trtmc.cache import cached_bundle


def is_bundle(model: str) -> bool:
    path = Path(model)
    return not path.is_dir() and (path.is_file() or path.suffix == ".bundle")


def bundle_of(model: str, build: Mapping[str, Any]) -> Path:
    if not is_bundle(model):
        return cached_bundle(model, **build)
    if build:
        raise trtmc.UsageError(f"{model} is already built; leave out the build options")
    return Path(model)


def check_task(task: str | None, header: Mapping[str, Any]) -> None:
    if task is not None and task not in header["tasks"]:
        raise trtmc.UsageError(f"--task is {task}, and the model has: {', '.join(header['tasks'])}")
