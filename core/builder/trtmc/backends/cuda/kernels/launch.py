"""Programmatic dependent launch: a kernel starts while the one before it is still running."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_inputs(PDL: tl.constexpr) -> None:
    """Every program calls this before it writes anything or reads an activation.

    Weights, the call's inputs and the cache of earlier steps may be read before it. The next kernel
    is let in only after the wait, so no more than two kernels overlap.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
