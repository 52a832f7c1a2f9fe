"""Quantile forecasts against chronos-forecasting."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import trtmc
from trtmc_cli.verify import samples
from trtmc_cli.verify.checks import Check, close_values, distance
from trtmc_cli.verify.files import read_records
from trtmc_cli.verify.reference import array, require
from trtmc_cli.verify.trial import Trial


class Forecasting(Trial):
    library = "chronos-forecasting"
    unit = "series"

    def _inputs(self) -> list[NDArray[np.float64]]:
        own = [series for path in self.comparison.files for series in _read_series(path)]
        return self.comparison.sized(own or [*map(samples.series, range(12))])

    def ours(self) -> Any:
        return self.model.forecast(self.inputs)

    def theirs(self) -> Any:
        torch = require("torch")
        contexts = [torch.tensor(series, dtype=torch.float32) for series in self.inputs]
        return array(self.reference.forecaster.predict(contexts))

    def checks(self, answers: Any) -> Iterator[Check]:
        pairs = zip(answers, self.theirs(), strict=True)
        distances = [distance(ours.values, theirs) for ours, theirs in pairs]
        yield from close_values("quantiles", distances, self.tolerance)


def _read_series(path: Path) -> list[NDArray[np.float64]]:
    """An array on each line, or one series as a number on each line."""
    values = [value for _, value in read_records(path)]
    rows = values if all(isinstance(value, list) for value in values) else [values]
    if not all(item is None or type(item) in (int, float) for row in rows for item in row):
        raise trtmc.Error(f"{path} is not series; expected a JSON array of numbers on each line")
    return [np.array(row, np.float64) for row in rows]
