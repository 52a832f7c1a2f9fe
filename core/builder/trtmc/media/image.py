"""The ends that image models share: learned positions, and the outputs that the tasks read."""

from dataclasses import asdict

import numpy as np

from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Weights
from trtmc.checkpoint.labels import Labels
from trtmc.graph import ItemStep, Tensor, ops
from trtmc.media.preprocessing import Preprocessing
from trtmc.weight import Array, Weight

CLASSIFICATION = "image-classification"


def with_class_token(step: ItemStep, patches: Tensor, token: Weight, positions: Array) -> Tensor:
    """A map as tokens after a class token, each with its row of `positions`, `[rows, width]`."""
    table = positions.astype(np.float32)
    table[0] += token.read().astype(np.float32).reshape(-1)
    x = step.to_tokens(patches, leading=1)
    stored = step.graph.constant(Weight.of(f"{token.name}+positions", table))
    return x + step.graph.emit("Gather", [stored, step.positions], x.shape)


def add_image_model(
    writer: BundleWriter,
    preprocessing: Preprocessing,
    hidden_states: Tensor,
    vector: Tensor,
    classifier: Weights,
    labels: Labels | None,
) -> None:
    """Adds the graph and the section `image`, for `trtmc::make_image_model`.

    With `labels`, `classifier` is a linear layer over `vector`, which has one row for each image.
    """
    graph = vector.graph
    if labels:
        graph.output("logits", ops.linear(vector, classifier, len(labels.names), bias=True))
    graph.output("vector", vector)
    graph.output("hidden_states", hidden_states)
    section = asdict(preprocessing) | {"labels": asdict(labels) if labels else None}
    del section["scale"], section["offset"]  # the graph applies them
    writer.add_json("image", section)
    writer.add_engine(graph)
