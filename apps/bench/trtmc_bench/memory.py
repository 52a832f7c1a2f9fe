"""The memory that trtmc takes, in a process that also holds its peers."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_SAMPLE_SECONDS = 0.002


class Footprint:
    """Adds up the growth during the calls that it watches."""

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        self._host = self._host_peak = self._device = 0

    @contextmanager
    def watch(self) -> Iterator[None]:
        free, before, done = self._free(), _resident(), threading.Event()

        def sample() -> None:
            self._host_peak = max(self._host_peak, self._host + _resident() - before)

        def keep_sampling() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                sample()

        sampler = threading.Thread(target=keep_sampling)
        sampler.start()
        try:
            yield
        finally:
            done.set()
            sampler.join()
        sample()
        self._host += _resident() - before
        self._device += free - self._free()

    def figures(self) -> dict[str, int | None]:
        device = self._device if self._on_gpu else None
        return {"host_peak_bytes": self._host_peak, "device_bytes": device}

    def _free(self) -> int:
        return int(torch.cuda.mem_get_info()[0]) if self._on_gpu else 0


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
