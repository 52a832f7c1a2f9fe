"""Tells a checkpoint folder from a Hub id. Nothing heavy is imported here."""

import difflib
import os
import re
from contextlib import suppress
from pathlib import Path

from trtmc.errors import Error, UsageError

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def local_folder(model: str | os.PathLike[str], revision: str | None) -> Path | None:
    """The folder that `model` names, or None if it is a Hub id. A path object is never an id."""
    name = os.fspath(model)
    if not name:
        raise UsageError("the model is empty; expected a checkpoint folder or a Hub id")
    path = Path(name)
    try:
        path = path.expanduser()
        is_folder, exists = path.is_dir(), path.exists()
    except (OSError, RuntimeError) as error:
        raise Error(f"cannot read {name}: {error}") from error
    if is_folder:
        if revision is not None:
            raise UsageError(f"--revision applies to Hub ids, and {name} is a folder; leave it out")
        return path.resolve()
    if exists:
        raise Error(f"{name} is a file; expected the folder that holds config.json, or a Hub id")
    if isinstance(model, str):
        if HUB_ID.fullmatch(name):
            return None
        if address := re.match(r"(?:https?://)?(?:huggingface|hf)\.co/([^/]+/[^/?#]+)", name):
            raise Error(f"{name} is a web address; name the model by its Hub id, {address[1]}")
    raise Error(
        f"there is no folder {name}{similar_folder(path)}; "
        "expected a checkpoint folder, or a Hub id such as owner/name"
    )


def similar_folder(path: Path) -> str:
    """A suggestion to put in a message, or nothing."""
    with suppress(OSError, ValueError):
        names = [entry.name for entry in path.parent.iterdir() if entry.is_dir()]
        for name in difflib.get_close_matches(path.name, names, n=1, cutoff=0.75):
            return f" (did you mean {path.parent / name}?)"
    return ""
