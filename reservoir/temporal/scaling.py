"""A series made ready for any forecaster: scaled to [-1, 1], and split in time order."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.training import Task
from mesoq.reservoir.series import Series
from mesoq.typing import Floats

MAX_STEPS = 1_000_000
_FURTHEST_INPUT = 5.0  # two whole training ranges past either end


@dataclass(frozen=True)
class Scale:
    """Maps ``low`` to -1 and ``high`` to 1: of the values, or of their ``changes`` in one step.

    With a ``floor`` the changes are relative: (x[t] - x[t - 1]) / max(x[t - 1], floor).
    """

    low: float
    high: float
    changes: bool = False
    floor: float = 0.0

    @property
    def half_range(self) -> float:
        return self.high / 2 - self.low / 2

    @property
    def learnt(self) -> str:
        return "relative" if self.floor else "changes" if self.changes else "values"

    @property
    def noun(self) -> str:
        return "relative changes" if self.floor else self.learnt

    def base(self, values: Floats) -> Floats:
        """What the change from each of these values is divided by."""
        return np.maximum(values, self.floor) if self.floor else np.ones_like(values)

    def seen(self, values: Floats) -> Floats:
        """What a model sees, before scaling. There is one change fewer than there are values."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.diff(values) / self.base(values[:-1]) if self.changes else values

    def apply(self, values: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return (self.seen(values) / 2 - self.low / 2) / self.half_range * 2 - 1

    def undo(self, scaled: Floats) -> Floats:
        return (scaled * self.half_range) + (self.low / 2 + self.high / 2)

    def with_room(self, values: ArrayLike, window: int, steps: int) -> Floats:
        """A model's last ``window`` inputs, followed by room for ``steps`` forecasts."""
        known, needed = np.asarray(values, np.float64), window + self.changes
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"the number of steps must be from 1 to {MAX_STEPS:,}, not {steps}")
        if known.ndim != 1 or len(known) < needed:
            raise InputError(f"the model needs a series of {needed} values, not {known.shape}")
        inputs = self.apply(known[-needed:])
        if not np.isfinite(inputs).all():
            raise InputError(f"the last {needed} values are not all finite")
        # Inputs are angles or voltages, so out there a model gives a plausible number by chance.
        if abs(inputs).max() > _FURTHEST_INPUT:
            raise InputError(
                f"the model learnt {self.noun} from {self.low:.6g} to {self.high:.6g}, and "
                f"cannot go on from one of {self.undo(inputs)[abs(inputs).argmax()]:.6g}; "
                "check the column and its unit, or train on this range"
            )
        return np.append(inputs, np.zeros(steps))

    def continuation(self, values: ArrayLike, forecasts: Floats) -> Floats:
        """What follows these values, in their units, by a model's successive outputs."""
        ahead = self.undo(forecasts)
        if self.changes:
            last = np.asarray(values, np.float64)[-1]
            for step, change in enumerate(ahead):
                last = ahead[step] = last + change * self.base(last)
        return ahead


_DRIFT = 0.2  # 98% of random walks lie above this
_GROWTH = 1.25


def what_to_learn(training: Floats) -> str:
    """values, changes or relative."""
    values = training / abs(training).max()
    means = [fifth.mean() for fifth in np.array_split(values, 5)]
    if np.var(means) <= _DRIFT * values.var():
        return "values"
    if values.min() > 1e-100:
        plain, relative = _growth(np.diff(values)), _growth(np.diff(values) / values[:-1])
        if plain > np.log(_GROWTH) and abs(relative) < plain / 2:
            return "relative"
    return "changes"


def _growth(changes: Floats) -> float:
    """The logarithm of their size in the second half, over that in the first."""
    first, second = (np.mean(half**2) + 1e-300 for half in np.array_split(changes, 2))
    return float(np.log(second) - np.log(first)) / 2


def scale_of_changes(seen: Floats, relative: bool) -> Scale:
    if relative and seen.min() <= 0:
        raise InputError(f"--learn relative needs values above zero, not {seen.min():g}")
    unit = Scale(-1.0, 1.0, changes=True, floor=float(seen.min()) if relative else 0.0)
    changes = unit.seen(seen)
    if not np.isfinite(changes).all():
        raise InputError("the series' changes overflow; give --learn values")
    # A steady ramp's changes are all alike, so the range includes zero.
    return replace(unit, low=min(float(changes.min()), 0.0), high=max(float(changes.max()), 0.0))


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
    if len(series.starts) > 1 or values.ndim > 1:
        raise InputError(f"{series.name} has gaps or several columns")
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
