"""A deployment's folder, which appears complete or not at all.

It is filled under a hidden name and renamed. Its record lists a digest of each file, which is how
an earlier deployment is told from anything that the user put there.
"""

import ctypes
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType

from trtmc.atomic import explain_write_errors
from trtmc.bundle import trtmc_version
from trtmc.errors import Error
from trtmc.progress import progress

_RECORD = "deployment.json"
_FORMAT_KEY, _FORMAT = "trtmc_deployment", 1
_HIDDEN = ".trtmc-{}.deploying"
_BLOCK = 1 << 22
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

# Each entry below a folder: its mode, inode, size and time of change.
Listing = dict[str, tuple[int, ...]]


class Stage:
    """The hidden folder. Its failures are OSErrors, which `staged` explains."""

    def __init__(self, hidden: Path, target: Path, earlier: Listing) -> None:
        self._hidden, self._target, self._earlier = hidden, target, earlier
        self._digests: dict[str, str] = {}

    def copy(self, files: Mapping[str, Path]) -> None:
        with progress("Copying", sum(path.stat().st_size for path in files.values()), "B") as done:
            for name, source in files.items():
                self._add(name, _blocks(source, done))

    def write(self, name: str, text: str) -> None:
        self._add(name, [text.encode()])

    def publish(self, requires: Sequence[str]) -> tuple[str, ...]:
        """Puts the folder in place, and gives the names of its files."""
        record = {
            _FORMAT_KEY: _FORMAT,
            "version": trtmc_version(),
            "requires": requires,
            "sha256": self._digests,
        }
        self.write(_RECORD, json.dumps(record, indent=2) + "\n")
        for folder in {(self._hidden / name).parent for name in self._digests}:
            _sync(folder)
        with _uninterrupted():
            if _listing(self._target) != self._earlier:
                raise Error(f"{self._target} changed during the deployment; run it again")
            if self._target.exists():
                shutil.copymode(self._target, self._hidden)
            if self._earlier:
                _exchange(self._hidden, self._target)
            else:
                self._hidden.rename(self._target)
        _sync(self._target.parent)
        return tuple(sorted(self._digests))

    def _add(self, name: str, blocks: Iterable[bytes]) -> None:
        path = self._hidden / name
        path.parent.mkdir(exist_ok=True)
        mode = 0o777 if name.startswith(("bin/", "lib/")) else 0o666
        digest = hashlib.sha256()
        with open(path, "xb", opener=lambda file, flags: os.open(file, flags, mode)) as file:
            for block in blocks:
                digest.update(block)
                file.write(block)
            file.flush()
            os.fsync(file.fileno())
        self._digests[name] = digest.hexdigest()


@contextmanager
def staged(output: Path, keeping: Path) -> Iterator[Stage]:
    """`keeping` is copied in, so it is not lost if it is a changed file of the old folder."""
    target = Path(os.path.realpath(output))  # a link stays, and its target is replaced
    hidden = target.parent / _HIDDEN.format(secrets.token_hex(8))

    def remove() -> None:
        with _uninterrupted():
            shutil.rmtree(hidden, ignore_errors=True)

    def die(number: int, frame: FrameType | None) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    with explain_write_errors(output, target), _handling(fatal, die), ExitStack() as cleanup:
        earlier = _check_replaceable(output, target, keeping)
        _remove_abandoned(target.parent)
        cleanup.callback(remove)  # after an exchange, this is the earlier deployment
        hidden.mkdir()
        lock = cleanup.enter_context(_opened(hidden))
        with suppress(OSError):  # a file system without locks has no sweeping either
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield Stage(hidden, target, earlier)


def _check_replaceable(output: Path, target: Path, keeping: Path) -> Listing:
    if not os.path.lexists(target):
        return {}
    inside = f"name a new folder, such as {output / 'deployment'}"
    if not target.is_dir():
        raise Error(f"{output} exists and is not a folder; remove it, or name another output")
    if target.is_mount():
        raise Error(f"{output} is a mount point, which cannot be replaced; {inside}")
    if not os.access(target, os.W_OK):
        raise Error(f"{output} is read-only; make it writable, or name another output")
    if not any(target.iterdir()):
        digests = {}
    elif (recorded := _recorded_digests(target)) is not None:
        digests = recorded
    else:
        raise Error(f"{output} exists and is not a deployment; {inside}")
    with suppress(FileNotFoundError):  # the working folder has been removed
        if Path.cwd().is_relative_to(target):
            raise Error(f"{output} holds the working folder, and would be replaced; leave it first")

    listing = _listing(target)
    folders = {str(Path(name).parent) for name in digests}
    for name, (mode, *_) in listing.items():
        path = target / name
        if stat.S_ISDIR(mode):
            is_ours = name in folders
        elif not stat.S_ISREG(mode) or name not in digests:
            is_ours = stat.S_ISREG(mode) and name == _RECORD
        else:
            is_ours = path == Path(os.path.realpath(keeping)) or _digest(path) == digests[name]
        if not is_ours:
            what = "has changed since" if name in digests else "is not part of"
            raise Error(
                f"{output / name} {what} the earlier deployment, and would be lost; "
                "move it away, or name another output"
            )
    return listing


def _recorded_digests(folder: Path) -> dict[str, object] | None:
    if not (folder / _RECORD).is_file():
        return None
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.get(_FORMAT_KEY) != _FORMAT:
        return None
    digests = record.get("sha256")
    return digests if isinstance(digests, dict) else None


def _listing(folder: Path, prefix: str = "") -> Listing:
    """Links are not followed."""
    found: Listing = {}
    for path in sorted(folder.iterdir()) if folder.exists() else ():
        status, name = path.lstat(), prefix + path.name
        found[name] = (status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns)
        if stat.S_ISDIR(status.st_mode):
            found |= _listing(path, f"{name}/")
    return found


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _blocks(path: Path, done: Callable[[int], object]) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK):
                yield block
                done(len(block))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error


def _exchange(new: Path, old: Path) -> None:
    """In one step where the file system can, which NFS cannot."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 and not renameat2(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE):
        return
    aside = old.rename(new.with_suffix(".earlier"))
    try:
        new.rename(old)
    except OSError:
        aside.rename(old)
        raise
    aside.rename(new)


def _remove_abandoned(parent: Path) -> None:
    """What a killed process left. A live one locks its folder before it writes the first file."""
    for path in parent.glob(_HIDDEN.format("[0-9a-f]" * 16)):
        with suppress(OSError), _opened(path) as lock:
            if any(path.iterdir()):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(path)


def _sync(folder: Path) -> None:
    with suppress(OSError), _opened(folder) as descriptor:  # some file systems cannot
        os.fsync(descriptor)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _handling(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]
) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if (previous := signal.getsignal(number)) is not None:
                    restore.callback(signal.signal, number, previous)
                    signal.signal(number, handler)
        yield


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Signals that arrive meanwhile are delivered afterwards."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)
    try:
        with _handling(numbers, lambda number, frame: held.append(number)):
            yield
    finally:
        for number in held:
            signal.raise_signal(number)
