"""A series made ready for any forecaster: scaled to [-1, 1], and split in time order."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.task import Task
from mesoq.reservoir.series import Series
from mesoq.reservoir.temporal.framing import Autoregression, Framing, LinearPart, Scale
from mesoq.typing import Floats, Integers

FEWEST_WINDOWS = 10
_HIGHEST_ORDER = 1024
_FURTHEST = 1e50  # in training ranges; squares of what lies beyond would overflow
_DRIFT = 0.2  # 98% of random walks lie above this
_SETTLED = 0.02
_GROWTH = 1.25


@dataclass(frozen=True, eq=False)
class Scaled:
    """A series with its targets: the values that follow a whole ``window`` of their stretch.

    Those before ``split`` train, and the others test.
    """

    source: Series
    scale: Scale  # of the values
    values: Floats  # scaled
    window: int
    split: int
    inputs: Scale  # the model's: ``scale`` itself, or that of the changes
    linear_order: int = 0  # of the ``LinearPart``, if the model has one

    @cached_property
    def rows(self) -> Integers:
        """The places of all targets."""
        return target_rows(self.source, self.window)

    @property
    def training(self) -> Integers:
        """The places of the training targets."""
        return self.rows[: np.searchsorted(self.rows, self.split)]

    @property
    def test(self) -> Integers:
        """The places of the test targets."""
        return self.rows[np.searchsorted(self.rows, self.split) :]

    @property
    def columns(self) -> int:
        """How many columns the series has."""
        return int(self.values[0].size)

    @property
    def learnt(self) -> str:
        """values, residuals, changes or relative."""
        return "residuals" if self.linear_order and not self.inputs.changes else self.inputs.learnt

    @property
    def highest_order(self) -> int:
        """Of an autoregression: the window, unless so many coefficients would overfit."""
        most = min(len(self.training) // 4, _HIGHEST_ORDER) // self.columns
        return max(min(self.window, most), 1)

    def steps_left(self, rows: Integers) -> Integers:
        """How many values each row's stretch holds from that row on."""
        ends = np.minimum([*self.source.starts[1:], len(self.values)], len(self.values))
        return np.asarray(ends[np.searchsorted(ends, rows, "right")] - rows)

    @cached_property
    def framing(self) -> Framing:
        """What the model sees and gives."""
        if not self.linear_order:
            return Framing(self.window, self.inputs)
        rows = self.training
        fit = Autoregression.fitted(self.values, rows, min(self.linear_order, self.highest_order))
        residuals = self.values[rows].reshape(len(rows), -1) - fit.at(self.values, rows)
        spread = abs(residuals).max(axis=0).clip(1e-15)
        return Framing(self.window, self.inputs, LinearPart(self.scale, fit, spread))

    @cached_property
    def _outputs(self) -> tuple[Floats, Floats]:
        """At each place, the scaled value that an output of 0 stands for, and the worth of 1."""
        zero, unit = np.zeros_like(self.values), np.ones_like(self.values)
        if linear := self.framing.linear:
            zero.reshape(len(zero), -1)[self.rows] = linear.autoregression.at(
                self.values, self.rows
            )
            return zero, unit * linear.spread
        if self.inputs.changes:
            base = self.inputs.base(self.source.values[:-1]) / self.scale.half_range
            zero[1:] = self.values[:-1] + base * self.inputs.undo(np.zeros(1))
            unit[1:] = base * self.inputs.half_range
        return zero, unit

    @cached_property
    def task(self) -> Task:
        """What the model learns. It has the same targets, and the same values in view."""
        lost, (zero, unit) = int(self.inputs.changes), self._outputs
        series = self.inputs.apply(self.source.values)
        targets = ((self.values - zero) / unit)[lost:] if self.linear_order else None
        units = unit[lost:] if lost or self.linear_order else 1.0
        rows = self.rows - lost if len(self.source.starts) > 1 else None
        return Task(series, self.window - lost, self.split - lost, units, targets, rows)

    def forecasts(self, outputs: Floats) -> Floats:
        """The scaled test targets, by a model's outputs for those of ``task``."""
        zero, unit = (part[self.test] for part in self._outputs)
        return np.asarray(zero + unit * outputs.reshape(zero.shape))

    def up_to(self, end: int) -> "Scaled":
        """The same, without the values from ``end`` on."""
        source = replace(self.source, values=self.source.values[:end])
        return replace(self, source=source, values=self.values[:end])

    @property
    def digest(self) -> str:
        """Blind to the last digits, in which a generated series differs between machines."""
        seen = self.inputs.apply(self.source.values).round(6) + 0.0
        gaps = np.array(self.source.starts[1:], "<i8")
        return hashlib.sha256(seen.tobytes() + gaps.tobytes()).hexdigest()

    def describe(self) -> str:
        """One line for a run's plan."""
        stretches = len(self.source.starts)
        return (
            f"{self.source.name}: {len(self.values):,} points"
            + f" in {stretches:,} stretches" * (stretches > 1)
            + f"; window {self.window}; {len(self.training):,} training and "
            + f"{len(self.test):,} test targets"
            + f"; the model learns the {self.inputs.noun} from step to step" * self.inputs.changes
        )

    @property
    def variance(self) -> Floats:
        """Of each column's scaled test targets; NaN where they are constant."""
        wanted = self.values[self.test].reshape(-1, self.columns)
        return np.asarray(np.where(np.ptp(wanted, axis=0) > 1e-12, wanted.var(axis=0), np.nan))

    def scores(self, predicted: Floats) -> dict[str, float | int]:
        """Of test predictions, as means over the columns. Only the RMSE is in the series' units."""
        with np.errstate(over="ignore", invalid="ignore"):
            mse = np.mean((predicted - self.values[self.test]) ** 2, axis=0)
        nmse = float(np.mean(mse / self.variance))
        return {
            "test_mse": float(np.mean(mse)),
            "test_nmse": nmse,
            "test_rmse": float(np.mean(np.sqrt(mse) * self.scale.half_range)),
            "horizon_nrmse": math.sqrt(nmse),
            "points": len(self.values),
        }


def target_rows(series: Series, window: int) -> Integers:
    """The places that have ``window`` values before them in their own stretch."""
    places, starts = np.arange(len(series.values)), np.array(series.starts)
    return np.flatnonzero(places - starts[np.searchsorted(starts, places, "right") - 1] >= window)


def scaled(
    series: Series,
    window: int,
    by_whole_series: bool = False,
    learn: str = "values",
    linear_part: bool = True,
) -> Scaled:
    """The first 80% of the windows train. Only they set the scale, unless ``by_whole_series``.

    ``learn`` is values, residuals, changes, relative (changes), or auto to choose by the training
    part. Residuals are values with a ``LinearPart`` of order 1. Plain changes get one as long as
    the window, unless ``linear_part`` is off, as in runs of format 1.
    """
    values, rows = series.values, target_rows(series, window)
    if learn in ("changes", "relative") and window < 2:
        raise InputError(f"--learn {learn} needs a window of at least 2")
    if len(rows) < FEWEST_WINDOWS:
        raise InputError(_too_short(series, window, len(rows)))
    split = int(rows[len(rows) * 4 // 5])
    for part, name in ((values, ""), (values[:split], "the training part of ")):
        flat = part.max(axis=0) / 2 - part.min(axis=0) / 2 <= 1e-14 * abs(part).max(axis=0)
        if flat.any():
            column = f"{series.columns[flat.argmax()]} in " if series.columns else ""
            raise InputError(
                f"{name}{column}{series.name} is constant, so there is nothing to learn"
            )
    seen = values if by_whole_series else values[:split]
    scale = Scale(seen.min(axis=0).tolist(), seen.max(axis=0).tolist())
    result = scale.apply(values)
    if abs(result).max() > _FURTHEST:
        at = np.unravel_index(abs(result).argmax(), result.shape)
        raise InputError(
            f"{series.name}: the value {values[at]:g} at step {at[0]} is too far off scale"
        )
    joined = target_rows(series, 1) - 1  # the changes that span no gap
    if learn == "auto":
        columns, steps = values[:split].reshape(split, -1).T, joined[joined < split - 1]
        each = {_what_to_learn(column, steps, linear_part) for column in columns}
        learn = "values" if window == 1 else each.pop() if len(each) == 1 else "changes"
    if learn in ("values", "residuals"):
        return Scaled(series, scale, result, window, split, scale, int(learn == "residuals"))
    inputs = _scale_of_changes(seen, joined[joined < len(seen) - 1], learn == "relative")
    order = window * (linear_part and learn == "changes")
    return Scaled(series, scale, result, window, split, inputs, order)


def _too_short(series: Series, window: int, targets: int) -> str:
    if len(series.starts) == 1:
        return (
            f"{series.name} is too short: it has {len(series.values):,} points, "
            f"and a window of {window:,} needs {window + FEWEST_WINDOWS:,}"
        )
    longest = np.diff([*series.starts, len(series.values)]).max()
    by_time = any("a step from" in gap for gap in series.gaps) and not series.cell
    return (
        f"{series.name}: its gaps leave {targets} windows of {window:,}, and {FEWEST_WINDOWS} are "
        f"needed; its longest stretch has {longest:,} points (first gap: {series.gaps[0]}). "
        + "To take the rows as even steps, give --time none. " * by_time
        + "A shorter --window fits shorter stretches"
    )


def _what_to_learn(training: Floats, joined: Integers, settling_counts: bool) -> str:
    """values, unless the series drifts or settles; then changes, or relative ones if they grow."""
    values = training / abs(training).max()
    fifths = np.array_split(values, 5)
    settles = settling_counts and values[len(values) // 2 :].std() < _SETTLED * values.std()
    if np.var([fifth.mean() for fifth in fifths]) <= _DRIFT * values.var() and not settles:
        return "values"
    if values.min() > 1e-100:
        changes = np.diff(values)[joined]
        plain, relative = _growth(changes), _growth(changes / values[joined])
        if plain > np.log(_GROWTH) and abs(relative) < plain / 2:
            return "relative"
    return "changes"


def _growth(changes: Floats) -> float:
    """The logarithm of their size in the second half, over that in the first."""
    first, second = (np.mean(half**2) + 1e-300 for half in np.array_split(changes, 2))
    return float(np.log(second) - np.log(first)) / 2


def _scale_of_changes(seen: Floats, joined: Integers, relative: bool) -> Scale:
    if relative and seen.min() <= 0:
        raise InputError(f"--learn relative needs values above zero, not {seen.min():g}")
    unit = Scale(-1.0, 1.0, changes=True, floor=seen.min(axis=0).tolist() if relative else 0.0)
    changes = unit.seen(seen)[joined]
    if not np.isfinite(changes).all() or not changes.any(axis=0).all():
        raise InputError("the series' changes overflow, or are all zero; give --learn values")
    # A steady ramp's changes are all alike, so the range includes zero.
    low, high = changes.min(axis=0, initial=0.0), changes.max(axis=0, initial=0.0)
    return replace(unit, low=low.tolist(), high=high.tolist())
