"""A classifier's labels, and how its logits become scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from trtmc.checkpoint import Checkpoint
from trtmc.errors import Error

Scoring = Literal["softmax", "sigmoid", "none"]


@dataclass(frozen=True)
class _Config:
    id2label: dict[int, str | int] | None = None
    num_labels: int = 2
    problem_type: (
        Literal["regression", "single_label_classification", "multi_label_classification"] | None
    ) = None


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    scoring: Scoring

    @staticmethod
    def read(checkpoint: Checkpoint) -> Labels:
        """From config.json, with the scoring that transformers' pipelines choose."""
        config = checkpoint.config(_Config)
        names = config.id2label or numbered(config.num_labels)
        return Labels.of(names, len(names), "id2label", config.problem_type)

    @staticmethod
    def of(
        names: Mapping[int, str | int], count: int, key: str, problem_type: str | None = None
    ) -> Labels:
        """`key` is where config.json has the names, for messages."""
        if count < 1 or sorted(names) != list(range(count)):
            raise Error(
                f"config.json has {len(names)} labels in {key} for {count} classes; "
                "expected one for each class, numbered from 0"
            )
        scoring: Scoring = "softmax"
        if problem_type == "regression":
            scoring = "none"
        elif problem_type == "multi_label_classification" or count == 1:
            scoring = "sigmoid"
        return Labels(tuple(str(names[index]) for index in range(count)), scoring)


def numbered(count: int) -> dict[int, str | int]:
    return {index: f"LABEL_{index}" for index in range(count)}
