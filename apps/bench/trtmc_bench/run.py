"""Times a bundle and its peers in turn, beside the machine's ceiling."""

import importlib.metadata
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import trtmc
from trtmc_bench.ceiling import measure_ceiling
from trtmc_bench.decode import Decode
from trtmc_bench.embed import Embed
from trtmc_bench.reference import load_reference
from trtmc_bench.workload import Shape, Workload

_WARM_UPS = 3  # a compiled peer records its CUDA graphs on the third run


def run(
    bundle: Path, source: str, shape: Shape, peers: Sequence[str], repeats: int, threads: int
) -> dict[str, Any]:
    header = trtmc.inspect(bundle)
    device = "cpu" if header["backend"] == "cpu" else "cuda"
    threads = threads or torch.get_num_threads()
    torch.set_num_threads(threads)
    model = trtmc.load(bundle, threads=threads)
    if device == "cuda" and not torch.cuda.is_available():
        raise trtmc.Error("the peers need a build of PyTorch with CUDA; install one")

    with torch.no_grad():
        reference = load_reference(source, header, device)
        ceiling = measure_ceiling(device, reference.dtype)
        workload = _workload(model, reference, shape, source, header)
        timers = {"trtmc": workload.ours} | {name: workload.peer(name) for name in peers}
        # Taking turns spreads any drift in the machine's speed over all of them.
        rounds = [[timer() for timer in timers.values()] for _ in range(_WARM_UPS + repeats)]
        check = workload.check()

    floor = ceiling.floor_ms(workload.moved_bytes, workload.operations)
    times = dict(zip(timers, zip(*rounds[_WARM_UPS:], strict=True), strict=True))
    return {
        "model": header["source"]["model"],
        "backend": header["backend"],
        "precision": header["options"]["precision"],
        "random_weights": header["options"]["random_weights"],
        "work": workload.description,
        "shape": asdict(shape),
        "repeats": repeats,
        "versions": {n: importlib.metadata.version(n) for n in ("trtmc", "torch", "transformers")},
        "ceiling": asdict(ceiling) | {"floor_ms": floor},
        "results": [
            {
                "engine": name,
                "median_ms": statistics.median(samples),
                "min_ms": min(samples),
                "max_ms": max(samples),
                "share_of_ceiling": floor / statistics.median(samples),
                "trtmc_speedup": statistics.median(samples) / statistics.median(times["trtmc"]),
            }
            for name, samples in times.items()
        ],
        "check": asdict(check),
    }


def _workload(
    model: trtmc.Model, reference: Any, shape: Shape, source: str, header: dict[str, Any]
) -> Workload:
    if "text-generation" in model.tasks:
        return Decode(model, reference, shape)
    pipeline = None
    if header["options"]["random_weights"] is None:
        from sentence_transformers import SentenceTransformer

        revision = header["source"]["revision"]
        pipeline = SentenceTransformer(source, device=str(reference.device), revision=revision)
        pipeline = pipeline.to(reference.dtype).eval()
    return Embed(model, reference, shape, pipeline)
