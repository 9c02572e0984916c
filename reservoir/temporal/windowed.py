"""A series made ready for any forecaster: cut into windows, scaled, and split in time order."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.series import Series
from mesoq.reservoir.temporal.framing import Framing, LinearPart, Scale, fit_autoregression
from mesoq.reservoir.windows import Windows, blocks_of, windows_before
from mesoq.typing import Floats, Integers

FEWEST_WINDOWS = 10
_MOST_COEFFICIENTS = 1024  # of an autoregression
_ROWS_PER_COEFFICIENT = 4  # with fewer it would overfit
_CONSTANT = 1e-14  # of a series' size: a range within its rounding
_FURTHEST = 1e50  # in training ranges; squares of what lies beyond would overflow
_DRIFT = 0.2  # the share of the variance between fifths; 98% of random walks lie above this
_SETTLED = 0.02  # the second half's spread over the whole's, once a cooldown has ended
_GROWTH = 1.25  # of the changes from the first half to the second, beyond their scatter


class View(NamedTuple):
    """How a model is to see a series."""

    sees: str  # values, changes or relative
    window: int
    order: int = 0  # of the `LinearPart`, if there is one
    noise: float = 0.0  # on the training inputs, in units of the series' RMS change in one step

    def __str__(self) -> str:
        words = (
            f"a window of {self.window} on the {self.sees.replace('relative', 'relative changes')}"
        )
        if self.order:
            words += f" with a linear part of order {self.order}"
        return words + (f" and noise {self.noise:g}" if self.noise else "")


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowedSeries(Windows):
    """The windows of a series in its own units, of which none spans a gap.

    No forecast may reach past ``end``. The values before ``scaled_until`` set every scale.
    """

    source: Series
    end: int
    scaled_until: int

    @classmethod
    def of(cls, series: Series, window: int, by_whole_series: bool = False) -> "WindowedSeries":
        """The first 80% of the windows train, and set the scale unless ``by_whole_series``."""
        rows = _target_rows(series, window)
        points = len(series.values)
        if len(rows) < FEWEST_WINDOWS:
            raise InputError(_too_short(series, window, len(rows)))
        split = int(rows[len(rows) * 4 // 5])
        data = cls(
            series.values,
            window,
            split,
            rows=rows,
            source=series,
            end=points,
            scaled_until=points if by_whole_series else split,
        )
        for part, name in ((data.values, ""), (data.values[:split], "the training part of ")):
            half_ranges = np.ptp(part / 2, axis=0)
            for flat in np.flatnonzero(half_ranges <= _CONSTANT * abs(part).max(axis=0)):
                column = f"{series.columns[flat]} in " if series.columns else ""
                raise InputError(
                    f"{name}{column}{series.name} is constant, so there is nothing to learn"
                )
        for step, far in np.argwhere(abs(data.scaled) > _FURTHEST):
            value = data.values[step, far]
            raise InputError(
                f"{series.name}: the value {value:g} at step {step} is too far off scale"
            )
        return data

    @property
    def values(self) -> Floats:
        """(points, columns), in the series' own units."""
        return self.inputs

    @property
    def columns(self) -> int:
        """How many columns the series has."""
        return len(self.values[0])

    @cached_property
    def scale(self) -> Scale:
        """Of the values."""
        seen = self.series[: self.scaled_until]
        return Scale(seen.min(axis=0).tolist(), seen.max(axis=0).tolist())

    @cached_property
    def scaled(self) -> Any:
        """The values on that scale."""
        return self.scale.apply(self.values)

    @property
    def highest_order(self) -> int:
        """Of an autoregression: the window, unless so many coefficients would overfit."""
        most = min(len(self.training) // _ROWS_PER_COEFFICIENT, _MOST_COEFFICIENTS) // self.columns
        return max(min(self.window, most), 1)

    def earlier(self) -> "WindowedSeries":
        """The training part as a series of its own, whose last 30% are the test."""
        rows = self.training
        return replace(self, rows=rows, split=int(rows[len(rows) * 7 // 10]), end=self.split)

    def steps_left(self, rows: Integers) -> Any:
        """How many values each row's stretch holds from that row on."""
        ends = np.minimum([*self.source.starts[1:], self.end], self.end)
        return ends[np.searchsorted(ends, rows, "right")] - rows

    def view(self, learn: str) -> View:
        """Of the whole window, for values, residuals, changes, relative (changes) or auto.

        Residuals are values with a linear part of order 1. Plain changes get one as long as the
        window. With auto, the training part decides.
        """
        if learn == "auto":
            steps = self._steps_before(self.split)
            each = {_what_to_learn(column, steps) for column in self.values[: self.split].T}
            learn = each.pop() if len(each) == 1 else "changes"
            return self.view(learn if self.window > 1 else "values")
        if learn == "residuals":
            return View("values", self.window, 1)
        if learn != "values" and self.window < 2:
            raise InputError(f"--learn {learn} needs a window of at least 2")
        return View(learn, self.window, self.window if learn == "changes" else 0)

    def prepared(self, view: View) -> tuple[Framing, Windows]:
        """A view's scale and linear part, fitted to the training part, and what a model learns."""
        seen = self._blurred(view.noise)
        framing = Framing(view.window, self._input_scale(view.sees))
        if view.order:
            lags = self.examples(Framing(min(view.order, self.highest_order), self.scale), seen)
            linear = LinearPart(self.scale, fit_autoregression(lags), np.ones(self.columns))
            residuals = self.examples(replace(framing, linear=linear), seen)
            spread = abs(residuals.wanted[residuals.training]).max(axis=0).clip(np.finfo(float).eps)
            framing = replace(framing, linear=replace(linear, spread=spread))
        return framing, self.examples(framing, seen)

    def examples(self, framing: Framing, seen: Floats | None = None) -> Windows:
        """What a model with this framing learns, if it has ``seen`` these in place of the values.

        Its errors are reported on the values' scale.
        """
        seen = self.values if seen is None else seen
        inputs = framing.scale.apply(seen)
        rows = self.all_rows
        if framing.learnt == "values":
            return Windows(inputs, framing.window, self.split, targets=self.scaled, rows=rows)
        lost = framing.window - framing.input_window
        targets = np.zeros_like(inputs)
        units = np.ones_like(inputs)
        drawn_on = framing.linear.order if framing.linear else 1
        for block in blocks_of(rows, drawn_on * self.columns):
            past = windows_before(seen, block, drawn_on)
            unit = framing.unit(past[:, -1])
            targets[block - lost] = (self.values[block] - framing.zero(past)) / unit
            units[block - lost] = unit / self.scale.half_range
        return Windows(inputs, framing.input_window, self.split - lost, units, targets, rows - lost)

    def digest(self, view: View) -> str:
        """Of a model's inputs. It is blind to the last digits, in which machines differ."""
        seen = self._input_scale(view.sees).apply(self.values).round(6) + 0.0
        gaps = np.array(self.source.starts[1:], "<i8")
        return hashlib.sha256(seen.tobytes() + gaps.tobytes()).hexdigest()

    def describe(self, view: View) -> str:
        """One line for a run's plan."""
        line = f"{self.source.name}: {self.end:,} points"
        if len(self.source.starts) > 1:
            line += f" in {len(self.source.starts):,} stretches"
        line += (
            f"; window {self.window}; {len(self.training):,} training and "
            f"{len(self.test):,} test targets"
        )
        if view.sees != "values":
            line += f"; the model learns the {self._input_scale(view.sees).noun} from step to step"
        return line

    @cached_property
    def variance(self) -> Floats:
        """Of each column's scaled test targets; NaN where they are constant."""
        wanted = self.scaled[self.test]
        return np.where(np.ptp(wanted, axis=0) > 100 * _CONSTANT, wanted.var(axis=0), np.nan)

    def _blurred(self, noise: float) -> Floats:
        """The values, with noise on those that no test window holds."""
        if not noise:
            return self.values
        steps = self.scaled[self.training] - self.scaled[self.training - 1]
        size = noise * np.sqrt(np.mean(steps**2, axis=0)) * self.scale.half_range
        draws = np.random.default_rng(0).normal(size=self.values.shape)
        draws[self.split - self.window :] = 0
        return np.asarray(self.values + size * draws)

    def _steps_before(self, end: int) -> Integers:
        """The places from which a change spans no gap, and ends before ``end``."""
        rows = _target_rows(self.source, 1)
        return rows[rows < end] - 1

    def _input_scale(self, sees: str) -> Scale:
        if sees == "values":
            return self.scale
        seen = self.series[: self.scaled_until]
        if sees == "relative" and seen.min() <= 0:
            raise InputError(f"--learn relative needs values above zero, not {seen.min():g}")
        unit = Scale(-1, 1, changes=True, floor=self.scale.low if sees == "relative" else 0.0)
        changes = unit.seen(seen)[self._steps_before(self.scaled_until)]
        if not np.isfinite(changes).all() or not changes.any(axis=0).all():
            raise InputError("the series' changes overflow, or are all zero; give --learn values")
        # A steady ramp's changes are all alike, so the range includes zero.
        low, high = changes.min(axis=0, initial=0.0), changes.max(axis=0, initial=0.0)
        return replace(unit, low=low.tolist(), high=high.tolist())


def _target_rows(series: Series, window: int) -> Integers:
    """The places that have ``window`` values before them in their own stretch."""
    places = np.arange(len(series.values))
    starts = np.array(series.starts)
    return np.flatnonzero(places - starts[np.searchsorted(starts, places, "right") - 1] >= window)


def _too_short(series: Series, window: int, targets: int) -> str:
    if len(series.starts) == 1:
        return (
            f"{series.name} is too short: it has {len(series.values):,} points, "
            f"and a window of {window:,} needs {window + FEWEST_WINDOWS:,}"
        )
    longest = np.diff([*series.starts, len(series.values)]).max()
    by_time = any("a step from" in gap for gap in series.gaps) and not series.cell
    hint = "To take the rows as even steps, give --time none. " if by_time else ""
    return (
        f"{series.name}: its gaps leave {targets} windows of {window:,}, and {FEWEST_WINDOWS} are "
        f"needed; its longest stretch has {longest:,} points (first gap: {series.gaps[0]}). "
        f"{hint}A shorter --window fits shorter stretches"
    )


def drifts(column: Floats) -> bool:
    """Whether much of a series' variance lies between the means of its five fifths."""
    values = column / abs(column).max()
    means = [fifth.mean() for fifth in np.array_split(values, 5)]
    return bool(np.var(means) > _DRIFT * values.var())


def _what_to_learn(column: Floats, steps: Integers) -> str:
    """values, unless the series drifts or settles; then changes, or relative ones if they grow."""
    values = column / abs(column).max()
    settles = values[len(values) // 2 :].std() < _SETTLED * values.std()
    if not drifts(values) and not settles:
        return "values"
    if values.min() > 1 / _FURTHEST:
        changes = np.diff(values)[steps]
        plain, relative = _growth(changes), _growth(changes / values[steps])
        if plain > np.log(_GROWTH) and abs(relative) < plain / 2:
            return "relative"
    return "changes"


def _growth(changes: Floats) -> float:
    """The logarithm of their size in the second half, over that in the first."""
    squares = [np.mean(half**2) for half in np.array_split(changes, 2)]
    first, second = np.log(np.maximum(squares, np.finfo(float).tiny))
    return float(second - first) / 2
