"""A file that appears complete or not at all."""

from __future__ import annotations

import errno
import fcntl
import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType

from trtmc.errors import Error


@contextmanager
def explain_write_errors(output: Path, target: Path) -> Iterator[None]:
    """`output` is the name that the user gave, and `target` where its links lead."""
    try:
        yield
    except OSError as error:
        remedy = "name another output"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = f"free some space, or {remedy}"
        elif error.errno == errno.EFBIG:
            remedy = "raise the limit on file size, or use another file system"
        elif error.errno == errno.ENOENT and not target.parent.exists():
            remedy = f"create the folder {target.parent}, or {remedy}"
        raise Error(f"cannot write {output}: {error.strerror}; {remedy}") from error


class AtomicFile:
    """Written beside `path`, and renamed to it by `publish`. Failures are OSErrors.

    Where the file system allows, the file has no name until then, so nothing is left however the
    process ends. Elsewhere it has a hidden name, which is removed on `close`, on a signal that
    can be caught, or by the next writer in that folder.
    """

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._temporary = f".trtmc-{secrets.token_hex(8)}.partial"
        with ExitStack() as cleanup:
            self._folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, self._folder)
            cleanup.callback(self._remove_temporary)
            unnamed = self._open_unnamed()
            self._is_named = unnamed is None
            if unnamed is None:
                _remove_abandoned(path.parent)
                self._remove_on_signals(cleanup)
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                self._file = os.open(self._temporary, flags, 0o666, dir_fd=self._folder)
            else:
                self._file = unnamed
            cleanup.callback(os.close, self._file)
            with suppress(OSError):  # a file system without locks has no sweeping either
                fcntl.flock(self._file, fcntl.LOCK_EX)
            self._cleanup = cleanup.pop_all()

    def write(self, offset: int, data: bytes | memoryview) -> int:
        """Gives the offset at which the data ends."""
        rest = memoryview(data).cast("B")
        while rest:
            written = os.pwrite(self._file, rest, offset)
            offset, rest = offset + written, rest[written:]
        return offset

    def publish(self) -> None:
        os.fsync(self._file)
        if not self._is_named:
            os.link(f"/proc/self/fd/{self._file}", self._temporary, dst_dir_fd=self._folder)
        os.replace(self._temporary, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        with suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(self._folder)

    def close(self) -> None:
        self._cleanup.close()

    def _open_unnamed(self) -> int | None:
        if not Path("/proc/self/fd").is_dir():
            return None
        try:
            return os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o666, dir_fd=self._folder)
        except OSError as error:
            if error.errno in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL):
                return None
            raise

    def _remove_temporary(self) -> None:
        with suppress(OSError):
            os.unlink(self._temporary, dir_fd=self._folder)

    def _remove_on_signals(self, cleanup: ExitStack) -> None:
        def die(number: int, frame: FrameType | None) -> None:
            self._remove_temporary()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    cleanup.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, die)


def _remove_abandoned(folder: Path) -> None:
    """A live writer locks its file before it writes the first byte."""
    for path in folder.glob(".trtmc-*.partial"):
        with suppress(OSError), path.open("r+b") as file:
            if path.stat().st_size > 0:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
