"""A series made ready for any forecaster: scaled to [-1, 1], and split in time order."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.reservoir.series import Series
from mesoq.simulators.compiled import Floats

FEWEST_WINDOWS = 10
MAX_STEPS = 1_000_000
_FURTHEST = 1e50  # in training ranges; squares of what lies beyond would overflow


@dataclass(frozen=True)
class Scale:
    """Maps ``low`` to -1 and ``high`` to 1."""

    low: float
    high: float

    @property
    def half_range(self) -> float:
        return self.high / 2 - self.low / 2

    def apply(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (values / 2 - self.low / 2) / self.half_range * 2 - 1

    def with_room(self, values: ArrayLike, window: int, steps: int) -> Floats:
        """The last ``window`` values, scaled, followed by room for ``steps`` forecasts."""
        known = np.asarray(values, np.float64)
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"the number of steps must be from 1 to {MAX_STEPS:,}, not {steps}")
        if known.ndim != 1 or len(known) < window:
            raise InputError(f"the model needs a series of {window} values, not {known.shape}")
        series = np.append(self.apply(known[-window:]), np.zeros(steps))
        if not np.isfinite(series).all():
            raise InputError(f"the last {window} values are not all finite")
        return series

    def undo(self, values: Floats) -> Floats:
        return (values * self.half_range) + (self.low / 2 + self.high / 2)


@dataclass(frozen=True, eq=False)
class Scaled:
    """Each value from ``window`` on is a target; those from ``split`` on are the test."""

    source: Series
    scale: Scale
    values: Floats
    window: int
    split: int

    @property
    def digest(self) -> str:
        """Blind to the last digits, in which a generated series differs between machines."""
        return hashlib.sha256((self.values.round(6) + 0.0).tobytes()).hexdigest()

    def describe(self) -> str:
        return (
            f"{self.source.name}: {len(self.values):,} points; window {self.window}; "
            f"{self.split - self.window:,} training and "
            f"{len(self.values) - self.split:,} test targets"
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


def scaled(series: Series, window: int, by_whole_series: bool = False) -> Scaled:
    """The first 80% of the windows train. Only they set the scale, unless ``by_whole_series``."""
    values = series.values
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
    return Scaled(series, scale, result, window, split)
