"""`impact`: which families a change may affect."""

import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from trtmc.errors import Error, UsageError
from workflow.layout import family_folders

_SHOWN_PATHS = 5


@dataclass(frozen=True)
class Impact:
    base: str
    """The commit that the changes are counted from."""
    families: list[str]
    """Those to test."""
    deleted: list[str]
    owned: dict[str, list[str]]
    """The changed paths inside each family, deleted ones included."""
    shared: list[str]
    """The changed paths that no family owns."""

    def as_json(self) -> str:
        return json.dumps(asdict(self))

    def as_text(self) -> str:
        if not self.owned and not self.shared:
            return f"Nothing changed since {self.base[:12]}, so no family is selected."
        groups = {"Shared, which selects every family": self.shared} if self.shared else {}
        for name, paths in self.owned.items():
            groups[f"{name}, deleted and so not run" if name in self.deleted else name] = paths
        lines = [f"Changed since {self.base[:12]}:"]
        for title, paths in groups.items():
            lines += [f"  {title}:", *(f"    {path}" for path in paths[:_SHOWN_PATHS])]
            if len(paths) > _SHOWN_PATHS:
                lines.append(f"    and {len(paths) - _SHOWN_PATHS} more")
        return "\n".join([*lines, f"Selected: {', '.join(self.families) or 'no family'}"])


def find(root: Path, ref: str) -> Impact:
    """`root` is a folder of families; the rest of its git repository is shared."""
    present = [folder.name for folder in family_folders(root)]
    outside = Error(f"git cannot read a repository at {root}; see what `git status` says there")
    prefix = _git(root, "rev-parse", "--show-prefix", error=outside).removesuffix("\n")
    base = _branch_point(root, ref)
    owned: dict[str, list[str]] = {}
    shared = []
    for path in _changed_paths(root, base):
        parts = PurePosixPath(path.removeprefix(prefix)).parts if path.startswith(prefix) else ()
        # A family that is a link or a repository of its own is one path to git.
        if parts and not parts[0].startswith(".") and (parts[1:] or parts[0] in present):
            owned.setdefault(parts[0], []).append(path)
        else:
            shared.append(path)
    selected = [name for name in present if shared or name in owned]
    return Impact(base, selected, [name for name in owned if name not in present], owned, shared)


def _branch_point(root: Path, ref: str) -> str:
    """What landed on `ref` after HEAD left it is not part of this change."""
    unknown = UsageError(
        f"--base is {ref!r}, which is not a commit of this repository; "
        "name a branch, tag or commit, and fetch it first if need be"
    )
    commit = _git(
        root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", error=unknown
    )
    if commit.startswith("^"):  # git's spelling of "all but this commit"
        raise unknown
    unrelated = Error(
        f"{ref} and HEAD have no commit in common; in a shallow clone, run `git fetch --unshallow`"
    )
    return _git(root, "merge-base", commit.strip(), "HEAD", error=unrelated).strip()


def _changed_paths(root: Path, base: str) -> list[str]:
    """From the repository's top. A rename counts as a deletion and an addition."""
    diff = ("diff", "-z", "--name-only", "--no-renames", "--no-relative")
    listings = (
        _git(root, *diff, base, "HEAD", "--"),
        _git(root, *diff, "--cached"),
        _git(root, *diff),
        _git(root, "ls-files", "-z", "--others", "--exclude-standard", "--full-name", ":/"),
    )
    return sorted({path for listing in listings for path in listing.split("\0") if path})


def _git(root: Path, *words: str, error: Error | None = None) -> str:
    try:
        done = subprocess.run(["git", "-C", root, *words], capture_output=True)
    except FileNotFoundError as missing:
        raise Error("git is not on the PATH, and --base needs it; install git") from missing
    if done.returncode:
        raise error or Error(f"git {words[0]} failed: {done.stderr.decode(errors='replace')}")
    return done.stdout.decode(errors="backslashreplace")
