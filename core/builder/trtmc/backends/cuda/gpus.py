"""What each family of GPUs can do. A cubin is for one SM; the family decides features and tiles."""

from dataclasses import dataclass

from trtmc.errors import UsageError


@dataclass(frozen=True)
class Gpu:
    sm: int
    shared_bytes: int
    """The most shared memory that one program may use."""
    dependent_launch: bool


# Bounded ranges: nothing is known about a future family, so none is let in by `>=`.
_FAMILIES = (
    ((80, 87), 163, False),
    ((86, 89), 99, False),
    ((90,), 227, True),
    (range(100, 110), 227, True),
    (range(120, 130), 99, True),
)


def gpu_of(sm: int) -> Gpu:
    for members, shared_kib, dependent_launch in _FAMILIES:
        if sm in members:
            return Gpu(sm, shared_kib * 1024, dependent_launch)
    raise UsageError(
        f"the cuda backend does not support SM {sm}; it has SM 80, 86, 87, 89, 90, 10x and 12x"
    )
