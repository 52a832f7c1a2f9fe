"""One denoising step at the model's usual size, with its guidance and its scheduler's update."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from unittest import mock

import torch

import trtmc
from trtmc_bench.options import DIFFUSERS_MODES, Run
from trtmc_bench.session import Session
from trtmc_bench.workloads import base
from trtmc_bench.workloads.base import Check, Shape, Timer, Workload
from trtmc_cli.verify.checks import close_array
from trtmc_cli.verify.synthesis import PROMPT, our_levels, their_levels

_STEPS = 4


class _Denoised(Exception):
    """Ends a call before its latents are decoded."""


def _mean_step(work: Callable[[Callable[[], None]], object]) -> float:
    """`work` calls what it is given after each step. The first also encodes the prompt."""
    ends: list[float] = []

    def mark() -> None:
        ends.append(time.perf_counter())
        if len(ends) == _STEPS:
            raise _Denoised

    with suppress(_Denoised):
        work(mark)
    return 1e3 * (ends[-1] - ends[0]) / (_STEPS - 1)


class Denoising(Workload):
    unit = "steps"
    units = 1
    library = "diffusers-eager"
    shape = Shape(1)

    def __init__(self, session: Session, run: Run) -> None:
        if run.batch not in (None, 1):
            raise trtmc.UsageError("a denoising step has one input; leave out --batch")
        self._session, self.task = session, session.model.tasks[0]
        settings: Any = session.model.diffusion_settings
        usual, self._is_guided = settings["defaults"], settings["guidance"] != "none"
        self.description = f"ms per denoising step at {usual['width']} x {usual['height']}"

    def ours(self) -> float:
        def work(mark: Callable[[], None]) -> None:
            def on_progress(unit: str, done: int, total: int) -> None:
                if done:
                    mark()

            our_levels(self._session.model, PROMPT, steps=_STEPS, on_progress=on_progress)

        return _mean_step(work)

    def peer(self, name: str) -> Timer:
        if name not in DIFFUSERS_MODES:
            self.refuse(name, DIFFUSERS_MODES)
        model, reference = self._session.model, self._session.reference
        pipeline = reference.diffusion_pipeline
        forward, step = pipeline.transformer.forward, pipeline.scheduler.step
        if mode := DIFFUSERS_MODES[name]:
            forward = torch.compile(forward, mode=mode, fullgraph=True, dynamic=False)

        def predict(*arguments: Any, **keywords: Any) -> Any:
            return (forward(*arguments, **keywords)[0].clone(),)  # the next replay overwrites it

        def work(mark: Callable[[], None]) -> None:
            def marked(*arguments: Any, **keywords: Any) -> Any:
                result = step(*arguments, **keywords)
                if reference.device == "cuda":
                    torch.cuda.synchronize()
                mark()
                return result

            with (
                mock.patch.object(pipeline.transformer, "forward", predict),
                mock.patch.object(pipeline.scheduler, "step", marked),
            ):
                their_levels(model, reference, PROMPT, steps=_STEPS)

        return lambda: _mean_step(work)

    def check(self) -> Check:
        """diffusers rounds the timestep and the guidance to 16 bits, which these survive."""
        session, options = self._session, {"steps": 1, "guidance": 2 if self._is_guided else 0}
        ours = our_levels(session.model, PROMPT, **options)

        def compare(name: str) -> Check:
            theirs = their_levels(session.model, session.reference, PROMPT, **options)
            return base.summary(close_array(name, ours - 0.5, theirs - 0.5, session.tolerance))

        verdict = compare("pixels")
        if verdict.passed or session.reference.precision == "fp32":
            return verdict
        # The reference's own rounding is as large as ours, and adds to it. At fp32 it has none.
        with ExitStack() as stack:
            for part in session.reference.diffusion_pipeline.components.values():
                if isinstance(part, torch.nn.Module):
                    stack.enter_context(base.in_fp32(part))
            return compare("against the fp32 reference, pixels")
