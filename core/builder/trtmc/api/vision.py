"""Image features."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from trtmc import _runtime
from trtmc.api import arguments, media
from trtmc.api.loaded import Loaded
from trtmc.api.media import ImageInput
from trtmc.api.results import unpack


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    vector: NDArray[np.float32]
    """The whole image's: what a classifier would read."""
    hidden_states: NDArray[np.float32] | None
    """[positions, width] after the last layer, if asked for."""


class VisionTasks(Loaded):
    @overload
    def extract_features(  # type: ignore[overload-overlap]
        self, images: ImageInput, *, hidden_states: bool = ...
    ) -> ImageFeatures: ...
    @overload
    def extract_features(
        self, images: Iterable[ImageInput], *, hidden_states: bool = ...
    ) -> list[ImageFeatures]: ...
    def extract_features(
        self, images: ImageInput | Iterable[ImageInput], *, hidden_states: bool = False
    ) -> Any:
        """The features of one image, or of each of a list."""
        batch, single = media.images(images)
        wanted = arguments.flag("hidden_states", hidden_states)
        outcomes = _runtime.extract_features(self._native, batch, wanted)
        results = unpack(outcomes, lambda it: ImageFeatures(*it), single)
        return results[0] if single else results
