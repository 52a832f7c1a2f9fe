"""Where the families are. They are found by listing a folder, and none of their code is run."""

import shlex
from pathlib import Path

from trtmc.errors import Error, UsageError

ROOT = Path(__file__).resolve().parents[2]
FAMILIES = ROOT / "families"
LANES = ("premerge", "nightly")


def library_name(folder: Path) -> str:
    return f"libtrtmc_model_{folder.name}.so"


def entries(folder: Path) -> list[Path]:
    """What is in a folder, less hidden files and what Python and CMake leave there."""
    return sorted(
        path
        for path in folder.glob("[!.]*")
        if path.name not in ("__pycache__", library_name(folder))
        and not ((path / "CMakeCache.txt").exists() and not (path / "support.py").exists())
    )


def has_source(folder: Path) -> bool:
    """Deleting a family with git leaves its ignored files, and so its folder."""
    return any(path.is_file() or has_source(path) for path in entries(folder))


def family_folders(root: Path) -> list[Path]:
    """Incomplete ones too, so that they are reported rather than passed over."""
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder; expected a folder of family folders")
    refuse_family(root)
    return [folder for folder in entries(root) if has_source(folder)]


def require_families(root: Path) -> list[Path]:
    if folders := family_folders(root):
        return folders
    raise Error(f"{root} holds no family; expected a folder of family folders")


def refuse_family(root: Path) -> None:
    if (root / "support.py").exists():
        raise UsageError(f"{root} is itself a family; give its parent folder to --families")


def build_commands(folder: Path) -> list[str]:
    """The shell commands that compile a family's library."""
    if folder.parent == FAMILIES:
        return ["make build"]
    source, build = shlex.quote(str(folder)), shlex.quote(str(folder / "build"))
    return [
        f'cmake -S "$(trtmc doctor --cmake-dir)/family" -B {build} -DFAMILY={source}',
        f"cmake --build {build}",
    ]
