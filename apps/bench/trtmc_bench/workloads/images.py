"""Classifying a batch: from uint8 images of the model's size to predictions, both on the host."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

import trtmc
from trtmc_bench.options import ENCODER_MODES, Run
from trtmc_bench.session import Session
from trtmc_bench.workloads import base
from trtmc_bench.workloads.base import Check, Phase, Shape, Timer, Workload
from trtmc_cli.verify import samples, vision
from trtmc_cli.verify.trial import Comparison


class _Pixels(vision.Classification):
    def _inputs(self) -> Any:
        probe = vision.open_image(samples.pixels(0, 64, 64))
        sides = self._pillow_processor(probe, return_tensors="pt")["pixel_values"].shape[2:]
        return np.stack([samples.pixels(n, *sides) for n in range(self.comparison.count or 1)])

    def normalisation(self) -> tuple[Any, Any]:
        """A gain and an offset for each channel."""
        settings = self._pillow_processor
        mean, spread = (
            (settings.image_mean, settings.image_std) if settings.do_normalize else (0, 1)
        )
        mean, spread = (
            torch.tensor(it, device=self.reference.device).view(-1, 1, 1) for it in (mean, spread)
        )
        return (settings.rescale_factor if settings.do_rescale else 1) / spread, -mean / spread


class Images(Workload):
    task = "image-classification"
    unit = "images"

    def __init__(self, session: Session, run: Run) -> None:
        reference = self._reference = session.reference
        if reference.config.model_type == "timm_wrapper":
            raise trtmc.UsageError("a timm model is timed only end to end; use --scope end-to-end")
        self.units = run.batch or 1
        self.shape = Shape(self.units)
        self._trial = _Pixels(
            Comparison(session.model, reference, session.tolerance, Path(), count=self.units)
        )
        _, height, width, _ = np.shape(self._trial.inputs)
        self.description = f"ms per batch of {self.units} images of {width} x {height}"
        self._answers: Any = None

    def ours(self) -> float:
        self._answers, elapsed = base.timed(self._trial.ours)
        return elapsed

    def peer(self, name: str) -> Timer:
        if name not in ENCODER_MODES:
            self.refuse(name, ENCODER_MODES)
        torch.backends.cudnn.benchmark = True
        network = base.encoder_of(self._network, name).to(memory_format=torch.channels_last)
        (gain, offset), dtype = self._trial.normalisation(), network.dtype
        top = min(vision.TOP, network.config.num_labels)

        def predict(pixels: Any) -> Any:
            values = (pixels.permute(0, 3, 1, 2) * gain + offset).to(dtype)  # still channels last
            scores, labels = network(values).logits.float().softmax(-1).topk(top)
            return torch.cat([scores, labels.float()], 1)  # so that one copy brings both

        forward, host = base.compiled(predict, name), torch.from_numpy(self._trial.inputs)
        return base.timer_of(lambda: forward(host.to(self._reference.device)).tolist())

    def check(self) -> Check:
        return base.summary(self._trial.checks(self._answers))

    def phases(self) -> list[Phase]:
        network = self._network
        one = torch.from_numpy(self._trial.inputs[:1]).permute(0, 3, 1, 2)
        operations = base.operations_of(lambda: network(one.to(network.device, network.dtype)))
        return [(base.matrix_elements(network) * network.dtype.itemsize, operations * self.units)]

    @property
    def _network(self) -> Any:
        return self._reference.network(vision.CLASSIFIER)
