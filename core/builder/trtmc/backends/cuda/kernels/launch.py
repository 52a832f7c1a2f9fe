"""Programmatic dependent launch: a kernel starts while the one before it is still running."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_inputs(PDL: tl.constexpr) -> None:
    """Every program calls this before it writes anything or reads an activation.

    Weights, the call's inputs and the cache of earlier steps may be read before it. Later kernels
    are let in at once, to load their own weights. Each waits for the one before it, which has
    waited in its turn, so after the wait every earlier kernel has finished.
    """
    if PDL:
        gdc_launch_dependents()
        gdc_wait()
