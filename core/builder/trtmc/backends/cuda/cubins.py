"""Compiles kernels ahead of time. It needs no GPU and no PyTorch."""

import hashlib
import linecache
import os
import re
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from trtmc.backends.cuda.kernels import elementwise
from trtmc.backends.cuda.plan import Descriptor, Integer, Kernel, Pointer, Source
from trtmc.backends.gpus import Gpu
from trtmc.errors import Error
from trtmc.progress import progress

_TYPES = {
    "bfloat16": "bf16",
    "bool": "i1",
    "float8_e4m3fn": "fp8e4nv",
    "float16": "fp16",
    "float32": "fp32",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
}

_PARSING = threading.Lock()
_parse = triton.JITFunction.parse


def _parse_in_turn(function: Any) -> Any:
    """In Python 3.11.7, `ast.parse` fails now and then if another thread is parsing too."""
    with _PARSING:
        return _parse(function)


triton.JITFunction.parse = _parse_in_turn


@dataclass(frozen=True)
class Cubin:
    image: bytes
    entry: str
    threads: int
    shared_bytes: int
    parameters: int
    """Triton appends pointers of its own to those of the signature. They may be null."""
    tensor_maps: tuple[tuple[int, int, int], ...] = ()
    """For each descriptor: the rows and columns of one copy, and the driver's kind of swizzle."""


def compile_kernels(kernels: Iterable[Kernel], gpu: Gpu) -> dict[Kernel, Cubin]:
    distinct = list(dict.fromkeys(kernels))
    sources = [_source(kernel) for kernel in distinct]
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 16))
    try:
        with progress("Compiling kernels", len(distinct), "kernel") as advance:
            jobs = [
                pool.submit(_compile, *pair, gpu) for pair in zip(distinct, sources, strict=True)
            ]
            cubins = {}
            for kernel, job in zip(distinct, jobs, strict=True):
                cubins[kernel] = job.result()
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return cubins


@cache
def jit(source: Source) -> Any:
    # Triton reads a function's text back through `inspect`, and tells functions apart by name.
    name = f"generated_{hashlib.sha256(repr(source).encode()).hexdigest()[:16]}"
    text, file = source.text.replace("generated", name, 1), f"<{name}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = dict(vars(elementwise))
    scope |= {f"C{i}": triton.language.constexpr(value) for i, value in enumerate(source.constants)}
    exec(compile(text, file, "exec"), scope)
    return triton.jit(scope[name])


def _source(kernel: Kernel) -> Any:
    constants, attributes = {}, {}
    is_gluon = kernel.function.is_gluon()

    def signature(value: Any, path: tuple[int, ...]) -> Any:
        match value:
            case Pointer():
                if value.aligned:
                    attributes[path] = [["tt.divisibility", 16]]
                return f"*{_TYPES[value.dtype.name]}"
            case tuple():
                return tuple(signature(item, (*path, i)) for i, item in enumerate(value))
            case Descriptor():
                layout = f",NVMMASharedLayout(128,{8 * value.dtype.itemsize},2)" if is_gluon else ""
                return f"tensordesc<{_TYPES[value.dtype.name]}{list(value.tile)}{layout}>"
            case Integer():
                return "i32"
        constants[path] = jit(value) if isinstance(value, Source) else value
        return "constexpr"

    types = {name: signature(value, (i,)) for i, (name, value) in enumerate(kernel.parameters)}
    source = (GluonASTSource if is_gluon else ASTSource)(
        kernel.function, types, constants, attributes
    )
    source.hash()  # fills caches that are not safe to fill from several threads
    return source


def _compile(kernel: Kernel, source: Any, gpu: Gpu) -> Cubin:
    # Fewer stages of loads in flight need less shared memory.
    for stages in range(kernel.stages, 0, -1):
        options = {"num_warps": kernel.warps, "num_stages": stages, "enable_fp_fusion": True}
        options["sanitize_overflow"] = False  # its checks are slow to generate, and then dropped
        try:
            compiled = triton.compile(source, GPUTarget("cuda", gpu.sm, 32), options)
        except (triton.TritonError, RuntimeError, OSError) as error:
            raise Error(
                f"Triton {triton.__version__} cannot compile {source.name} for SM {gpu.sm}: {error}"
            ) from error
        metadata = compiled.metadata
        if metadata.global_scratch_size or metadata.num_ctas != 1:
            raise Error(
                f"the kernel {source.name} needs scratch memory or a cluster, and a bundle's "
                "kernels get neither; load by pointers, without tl.make_tensor_descriptor"
            )
        if metadata.shared <= gpu.shared_bytes:
            entry = re.search(r"\.entry\s+\w+\s*\(([^)]*)\)", compiled.asm["ptx"])
            assert entry
            threads, parameters = 32 * metadata.num_warps, entry[1].count(".param")
            descriptors = getattr(metadata, "tensordesc_meta", None) or ()
            maps = tuple((*meta["block_size"], meta["swizzle"]) for meta in descriptors)
            image = compiled.asm["cubin"]
            return Cubin(image, metadata.name, threads, metadata.shared, parameters, maps)
    raise Error(
        f"the kernel {source.name} needs {metadata.shared} bytes of shared memory and SM {gpu.sm} "
        f"has {gpu.shared_bytes}; build with --precision fp16 or bf16, or for the cpu backend"
    )
