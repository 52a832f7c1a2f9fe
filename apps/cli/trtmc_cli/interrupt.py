"""Ctrl-C as a KeyboardInterrupt that reaches the caller, whatever library it lands in."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader
from types import FrameType
from typing import Any

_RETRY_SECONDS = 0.05
_CLEANUP_SECONDS = 2


@contextmanager
def as_exception() -> Iterator[None]:
    """Libraries swallow the exception or wrap it in their own, so it is raised until it arrives."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # a shell's background job
        yield
        return
    arrived = ending = False
    report_unraisable = sys.unraisablehook

    def on_signal(number: int, frame: FrameType | None) -> None:
        nonlocal arrived
        if ending:
            return
        arrived = True
        signal.signal(signal.SIGALRM, on_signal)
        if _is_loading_extension(frame):
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        else:
            signal.setitimer(signal.ITIMER_REAL, _CLEANUP_SECONDS)
            raise KeyboardInterrupt

    def on_unraisable(report: Any) -> None:
        if isinstance(report.exc_value, KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        elif not arrived:
            report_unraisable(report)

    signal.signal(signal.SIGINT, on_signal)
    sys.unraisablehook = on_unraisable
    try:
        yield
    finally:
        ending = True
        if arrived:
            raise KeyboardInterrupt


def _is_loading_extension(frame: FrameType | None) -> bool:
    """Some compiled modules abort the process on an exception while they start."""
    while frame is not None:
        if frame.f_code.co_name in ("create_module", "exec_module") and isinstance(
            frame.f_locals.get("self"), ExtensionFileLoader
        ):
            return True
        frame = frame.f_back
    return False
