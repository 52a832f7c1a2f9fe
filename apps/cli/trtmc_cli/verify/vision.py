"""Image classes and features, against transformers or timm.

Values are compared after Pillow's resizing, which trtmc follows. transformers' default, which
`theirs` uses, is torchvision's: it is faster, and rounds some pixels the other way.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trtmc_cli.verify.checks import (
    Check,
    close_array,
    close_values,
    distance,
    ranking_outcome,
    same_answers,
)
from trtmc_cli.verify.reference import array, require
from trtmc_cli.verify.samples import write_image
from trtmc_cli.verify.trial import LIBRARY_BATCH, Trial

TOP = 5
CLASSIFIER = "AutoModelForImageClassification"


def open_image(source: Any) -> Any:
    """A file or an array of pixels, upright and in RGB."""
    pillow = require("PIL.Image")
    image = pillow.fromarray(source) if isinstance(source, np.ndarray) else pillow.open(source)
    image = require("PIL.ImageOps").exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these to white
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


class _Images(Trial):
    unit = "images"

    def _inputs(self) -> Sequence[Any]:
        if self._is_timm:
            self.library = "timm"
        return self.comparison.media(write_image, 3)

    def _batches(self, *, exact: bool) -> Iterator[Any]:
        """The pixel values that the network takes."""
        for first in range(0, len(self.inputs), LIBRARY_BATCH):
            images = [*map(open_image, self.inputs[first : first + LIBRARY_BATCH])]
            if self._is_timm:
                values = require("torch").stack([*map(self._transform, images)])
            else:
                processor = self._pillow_processor if exact else self._processor
                values = processor(images, return_tensors="pt")["pixel_values"]
            yield values.to(self.reference.device, self.reference.dtype)

    @property
    def _is_timm(self) -> bool:
        return bool(self.reference.config.model_type == "timm_wrapper")

    @cached_property
    def _transform(self) -> Any:
        data = require("timm.data")
        return data.create_transform(**data.resolve_model_data_config(self.reference.timm_model))

    @cached_property
    def _processor(self) -> Any:
        return self.reference.load("AutoImageProcessor")

    @cached_property
    def _pillow_processor(self) -> Any:
        return self.reference.load("AutoImageProcessor", backend="pil")


class Classification(_Images):
    def ours(self) -> Any:
        return self.model.classify(self.inputs, top_k=TOP)

    def theirs(self) -> Any:
        if not self._is_timm:
            return self._pipeline([*map(str, self.inputs)], top_k=TOP, batch_size=LIBRARY_BATCH)
        scores = self._logits(exact=False).softmax(-1)
        return [part.tolist() for part in scores.topk(min(TOP, scores.shape[1]))]

    def checks(self, answers: Any) -> Iterator[Check]:
        found = [
            [it.score for it in sorted(row, key=lambda it: it.index)]
            for row in self.model.classify(self.inputs, top_k=0, logits=True)
        ]
        logits, config = self._logits(exact=True), self.reference.config
        yield from close_array("class logits", found, array(logits), self.tolerance)
        if config.problem_type == "regression":
            scores = logits
        elif config.problem_type == "multi_label_classification" or logits.shape[1] == 1:
            scores = logits.sigmoid()
        else:
            scores = logits.softmax(-1)
        noise = self.tolerance.relative_error * max(1, float(scores.abs().max()))
        outcomes = []
        for ours, row in zip(answers, array(scores), strict=True):
            theirs = [(int(index), float(row[index])) for index in np.argsort(-row, kind="stable")]
            verdict = ranking_outcome([(it.index, it.score) for it in ours], theirs, noise)
            named = self._is_timm or all(it.label == config.id2label.get(it.index) for it in ours)
            outcomes.append(verdict if named else "different")
        yield same_answers("labels", outcomes)

    def _logits(self, *, exact: bool) -> Any:
        batches = self._batches(exact=exact)
        if self._is_timm:
            rows = [self.reference.timm_model(batch) for batch in batches]
        else:
            rows = [self.reference.network(CLASSIFIER)(batch).logits for batch in batches]
        return require("torch").cat(rows).float()

    @cached_property
    def _pipeline(self) -> Any:
        task = "image-classification"
        return self.reference.pipeline(task, CLASSIFIER, image_processor=self._processor)


class Features(_Images):
    def ours(self) -> Any:
        return self.model.extract_features(self.inputs)

    def theirs(self) -> Any:
        return [array(self._features(batch)[0]) for batch in self._batches(exact=False)]

    def checks(self, answers: Any) -> Iterator[Check]:
        parts = zip(*map(self._features, self._batches(exact=True)), strict=True)
        vectors, states = (np.concatenate([*map(array, part)]) for part in parts)
        found = distance(np.stack([it.vector for it in answers]), vectors)
        yield from close_values("image vectors", [found], self.tolerance)
        full: Any = self.model.extract_features(self.inputs, hidden_states=True)
        ours = np.stack([it.hidden_states for it in full])
        yield from close_array("image states", ours, states, self.tolerance)

    def _features(self, batch: Any) -> tuple[Any, Any]:
        """[images, width] and [images, positions, width]."""
        if self._is_timm:
            states = self.reference.timm_model.forward_features(batch)
            vectors = self.reference.timm_model.forward_head(states, pre_logits=True)
        elif "image-classification" in self.model.tasks:
            network, read = self.reference.network(CLASSIFIER), []
            with (
                network.base_model.register_forward_hook(lambda _, __, it: read.append(it[0])),
                network.classifier.register_forward_pre_hook(lambda _, it: read.append(it[0])),
            ):
                network(batch)
            states, vectors = read[0], read[1].flatten(1)
        else:
            states = self.reference.network("AutoModel")(batch).last_hidden_state
            vectors = states.mean((2, 3)) if states.ndim == 4 else states[:, 0]
        return vectors, states.flatten(2).transpose(1, 2) if states.ndim == 4 else states
