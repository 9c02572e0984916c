"""A series made ready for any forecaster: scaled to [-1, 1], and split in time order."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.forecasting.scale import Scale
from mesoq.procedures.forecasting.trend import scale_of_changes, what_to_learn
from mesoq.reservoir.qfwp.training import Task
from mesoq.reservoir.series import Series
from mesoq.simulators.compiled import Floats

FEWEST_WINDOWS = 10
_FURTHEST = 1e50  # in training ranges; squares of what lies beyond would overflow


@dataclass(frozen=True, eq=False)
class Scaled:
    """Each value from ``window`` on is a target; those from ``split`` on are the test."""

    source: Series
    scale: Scale
    values: Floats
    window: int
    split: int
    inputs: Scale  # the model's: ``scale`` itself, or that of the changes

    @cached_property
    def task(self) -> Task:
        """What the model learns. It has the same targets, and the same values in view."""
        if not self.inputs.changes:
            return Task(self.values, self.window, self.split)
        values, inputs = self.source.values, self.inputs
        units = inputs.base(values[:-1]) * inputs.half_range / self.scale.half_range
        return Task(inputs.apply(values), self.window - 1, self.split - 1, units)

    def forecasts(self, outputs: Floats) -> Floats:
        """The scaled series' test part, by a model's outputs for that of ``task``."""
        if not self.inputs.changes:
            return outputs
        before = slice(self.split - 1, -1)
        changes = self.inputs.undo(outputs) * self.inputs.base(self.source.values[before])
        return self.values[before] + changes / self.scale.half_range

    @property
    def digest(self) -> str:
        """Blind to the last digits, in which a generated series differs between machines."""
        return hashlib.sha256((self.task.series.round(6) + 0.0).tobytes()).hexdigest()

    def describe(self) -> str:
        return (
            f"{self.source.name}: {len(self.values):,} points; window {self.window}; "
            f"{self.split - self.window:,} training and "
            f"{len(self.values) - self.split:,} test targets"
            + f"; the model learns the {self.inputs.noun} from step to step"
            * self.inputs.changes
        )

    def scores(self, predicted: Floats) -> dict[str, float | int]:
        """Of test predictions. The MSE is on the scaled series, the RMSE in its own units."""
        wanted = self.values[self.split :]
        mse = float(np.mean((predicted - wanted) ** 2))
        return {
            "test_mse": mse,
            "test_nmse": mse / float(wanted.var()) if np.ptp(wanted) > 1e-12 else math.nan,
            "test_rmse": math.sqrt(mse) * self.scale.half_range,
            "points": len(self.values),
        }


def scaled(
    series: Series, window: int, by_whole_series: bool = False, learn: str = "values"
) -> Scaled:
    """The first 80% of the windows train. Only they set the scale, unless ``by_whole_series``.

    ``learn`` is values, changes, relative (changes), or auto to choose by the training part.
    """
    values = series.values
    if learn in ("changes", "relative") and window < 2:
        raise InputError(f"--learn {learn} needs a window of at least 2")
    if len(values) < window + FEWEST_WINDOWS:
        raise InputError(
            f"{series.name} is too short: it has {len(values):,} points, "
            f"and a window of {window:,} needs {window + FEWEST_WINDOWS:,}"
        )
    split = window + (len(values) - window) * 4 // 5
    for part, name in (
        (values, series.name),
        (values[:split], f"the training part of {series.name}"),
    ):
        if part.max() / 2 - part.min() / 2 <= 1e-14 * abs(part).max():
            raise InputError(f"{name} is constant, so there is nothing to learn")
    seen = values if by_whole_series else values[:split]
    scale = Scale(float(seen.min()), float(seen.max()))
    result = scale.apply(values)
    if abs(result).max() > _FURTHEST:
        at = int(abs(result).argmax())
        raise InputError(
            f"{series.name}: the value {values[at]:g} at step {at} is too far off scale"
        )
    if learn == "auto":
        learn = what_to_learn(values[:split]) if window > 1 else "values"
    inputs = scale if learn == "values" else scale_of_changes(seen, learn == "relative")
    return Scaled(series, scale, result, window, split, inputs)
