"""What each family of GPUs can do, for every backend. Code is for one SM; its family decides."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtmc import _runtime
from trtmc.errors import Error, UsageError


@dataclass(frozen=True)
class Gpu:
    sm: int
    shared_bytes: int
    """The most shared memory that one program may use."""
    dependent_launch: bool
    bf16: bool

    def precision(self, asked: str | None, stored_dtype: str | None) -> str:
        if asked == "bf16" and not self.bf16:
            raise UsageError(f"SM {self.sm} has no bf16; use --precision fp16 or fp32")
        # fp16 is the more exact, but a model trained in bf16 may need that type's range.
        return asked or ("bf16" if stored_dtype == "bfloat16" and self.bf16 else "fp16")


@dataclass(frozen=True)
class _Family:
    members: Sequence[int]
    backends: tuple[str, ...]
    shared_kib: int
    dependent_launch: bool = False
    bf16: bool = True

    @property
    def name(self) -> str:
        return f"{self.members[0] // 10}x" if len(self.members) > 1 else str(self.members[0])


# Bounded ranges: nothing is known about a future family, so none is let in by `>=`.
_FAMILIES = (
    _Family([75], ("tensorrt", "tensorrt-rtx"), 64, bf16=False),
    _Family([80], ("cuda", "tensorrt", "tensorrt-rtx"), 163),
    _Family([86], ("cuda", "tensorrt", "tensorrt-rtx"), 99),
    _Family([87], ("cuda", "tensorrt"), 163),
    _Family([89], ("cuda", "tensorrt", "tensorrt-rtx"), 99),
    _Family([90], ("cuda", "tensorrt"), 227, dependent_launch=True),
    _Family(range(100, 110), ("cuda", "tensorrt"), 227, dependent_launch=True),
    _Family(range(110, 120), ("tensorrt",), 227, dependent_launch=True),
    _Family(range(120, 130), ("cuda", "tensorrt", "tensorrt-rtx"), 99, dependent_launch=True),
)


def gpu_of(sm: int, backend: str) -> Gpu:
    family = next((family for family in _FAMILIES if sm in family.members), None)
    if family and backend in family.backends:
        return Gpu(sm, family.shared_kib * 1024, family.dependent_launch, family.bf16)
    *names, last = (other.name for other in _FAMILIES if backend in other.backends)
    remedy = f". For SM {sm}, use --backend {' or '.join(family.backends)}" if family else ""
    raise UsageError(
        f"the {backend} backend does not support SM {sm}; "
        f"it has SM {', '.join(names)} and {last}{remedy}"
    )


def local_sm(remedy: str) -> int:
    """The SM of this machine's GPU. If there is none, the error ends with `remedy`."""
    status = _runtime.probe_backend("cuda")
    if not status.usable:
        raise Error(f"{status.detail}; {remedy}")
    return status.sm
