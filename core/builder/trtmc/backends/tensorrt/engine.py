"""Runs TensorRT's builder, with a timing cache and a progress bar that Ctrl-C stops."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from trtmc.atomic import AtomicFile
from trtmc.backends.tensorrt.network import Network
from trtmc.files import cache_folder
from trtmc.progress import progress


def build_engine(network: Network) -> memoryview:
    product, api = network.product, network.product.api
    config = network.builder.create_builder_config()
    for profile in network.profiles.values():
        config.add_optimization_profile(profile)
    config.clear_flag(api.BuilderFlag.TF32)  # fp32 means fp32
    if product.builds_anywhere:
        config.num_compute_capabilities = 1
        config.set_compute_capability(product.compute_capability(network.sm), 0)
    path = cache_folder() / "timings" / f"{product.name}-{product.version}-sm{network.sm}"
    timings = _load_timings(config, path) if product.times_kernels else None

    # Python handles signals on the main thread only, and the bindings swallow what a callback
    # raises. So the builder has another thread, and stops at its next report.
    monitor = type("Monitor", (_Monitor, api.IProgressMonitor), {})(api)
    config.progress_monitor = monitor
    with monitor.bars, ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: None)  # a pool does not wait for a thread whose start was interrupted
        try:
            build = pool.submit(
                lambda: network.builder.build_serialized_network(network.definition, config)
            )
            while not build.done():
                wait([build], timeout=0.1)  # a signal that another thread gets ends no wait
            engine = build.result()
        finally:
            monitor.wanted = False
    if engine is None:
        raise network.failure(
            "build the engine",
            "try another --precision, a lower --max-sequence-length or another backend",
        )
    _save_timings(timings, path)
    return memoryview(engine)


class _Monitor:
    """One bar for each of the builder's outermost phases."""

    def __init__(self, api: Any) -> None:
        api.IProgressMonitor.__init__(self)
        self.wanted = True
        self.bars = ExitStack()
        self._shown: dict[str, Callable[[int], object]] = {}

    def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
        if not self._shown:
            self._shown[phase] = self.bars.enter_context(progress(phase, steps, "step"))

    def step_complete(self, phase: str, step: int) -> bool:
        for shown, advance in self._shown.items():
            advance(int(shown == phase))  # an inner phase still moves the clock
        return self.wanted

    def phase_finish(self, phase: str) -> None:
        if self._shown.pop(phase, None):
            self.bars.close()


def _load_timings(config: Any, path: Path) -> Any:
    """The cache only saves time, so one that is damaged or from another GPU starts afresh."""
    saved = b""
    with suppress(OSError):
        saved = path.read_bytes()
    for data in (saved, b""):
        timings = config.create_timing_cache(data)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None


def _save_timings(timings: Any, path: Path) -> None:
    if timings is None or (data := timings.serialize()) is None:
        return
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(AtomicFile(path)) as file:
            file.write(0, memoryview(data))
            file.publish()
