"""What this machine can do at best, measured with PyTorch in the same run."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Ceiling:
    device: str
    bytes_per_second: float
    flops: float

    def floor_ms(self, moved_bytes: float, operations: float) -> float:
        return 1e3 * max(moved_bytes / self.bytes_per_second, operations / self.flops)


@cache
def measure_ceiling(device: str, dtype: Any, threads: int) -> Ceiling:
    on_gpu = device == "cuda"
    source = torch.rand(2**29 if on_gpu else 2**27, device=device)
    target = torch.empty_like(source)
    bandwidth = 2 * source.nbytes / _best(lambda: target.copy_(source), on_gpu)
    if not on_gpu:  # a CPU can read faster than it copies
        rows = source.view(-1, 1024)
        for read in (source.sum, lambda: rows @ rows[0]):
            bandwidth = max(bandwidth, source.nbytes / _best(read, on_gpu))
    size = 8192 if on_gpu else 1024
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    flops = 2 * size**3 / _best(lambda: matrix @ matrix, on_gpu)
    return Ceiling(
        torch.cuda.get_device_name() if on_gpu else _processor(threads), bandwidth, flops
    )


def _best(work: Callable[[], Any], on_gpu: bool) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def _processor(threads: int) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {threads} threads"
