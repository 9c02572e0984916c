"""Forecasts from many starts beside the truth: errors at a horizon, and 90% intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import InputError
from mesoq.reservoir.temporal.baselines import baseline_steppers
from mesoq.reservoir.temporal.framing import Stepper, closed_loop, windows_before
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.typing import Floats, Integers

COVER = 0.9
VALID_ERROR = 0.4  # of the standard deviation; a forecast is valid until it errs by more
_MOST_FORECASTS = 40_000  # starts times steps, as long as 50 starts are left
_BACKTEST_STEPS = 100
_STEADY_SHARE = 0.2  # of the usual roughness, so that a flat spell leaves an interval some width


class Forecast(NamedTuple):
    """Values ahead and the ends of their 90% intervals, each (steps,) or (steps, columns).

    A model of format 1 has no intervals, and its ends are NaN.
    """

    values: Floats
    low: Floats
    high: Floats


def horizon_starts(data: Scaled, horizon: int, most: int = 0) -> Integers:
    """Test targets, evenly spread, from which the truth is known for ``horizon`` steps."""
    left = data.steps_left(data.test)
    if left.max() < horizon:
        raise InputError(
            f"--horizon {horizon:,} reaches past the test part, which allows {left.max():,} steps; "
            "give a shorter horizon or a longer series"
        )
    return _spread(data.test[left >= horizon], horizon + data.window // 100, most)


def _spread(rows: Integers, steps: int, most: int = 0) -> Integers:
    count = min(len(rows), most or int(np.clip(_MOST_FORECASTS // steps, 50, 1000)))
    return np.asarray(rows[np.linspace(0, len(rows) - 1, count).round().astype(int)])


def errors_ahead(
    data: Scaled,
    step: Stepper,
    starts: Integers,
    steps: int,
    advance: Callable[[int], None] = lambda count: None,
) -> Floats:
    """(starts, steps, columns): closed-loop forecasts less the truth, in the series' units.

    An error is infinite where the forecast is not finite, and NaN past the end of a stretch.
    """
    values = data.source.values
    ahead = closed_loop(step, windows_before(values, starts, data.window), steps, advance)
    truth = values.reshape(len(values), -1).take(starts[:, None] + np.arange(steps), 0, mode="clip")
    errors = np.where(np.isfinite(ahead), ahead, np.inf) - truth
    errors[np.arange(steps) >= data.steps_left(starts)[:, None]] = np.nan
    return np.asarray(errors)


@dataclass(frozen=True)
class ClosedLoops:
    """The errors (starts, steps, columns) of several forecasters from the same starts."""

    starts: Integers
    errors: Mapping[str, Floats]

    @classmethod
    def of(
        cls,
        data: Scaled,
        steppers: Mapping[str, Stepper],
        starts: Integers,
        horizon: int,
        advance: Callable[[int], None],
    ) -> "ClosedLoops | None":
        """Of these forecasters and of the baselines. One step is no loop, and gives None."""
        if horizon == 1:
            advance(len(steppers))
            return None
        found = {
            n: errors_ahead(data, own, starts, horizon, advance) for n, own in steppers.items()
        }
        found |= {
            n: errors_ahead(data, own, starts, horizon)
            for n, own in baseline_steppers(data).items()
        }
        return cls(starts, found)


def valid_steps(losses: Floats) -> float:
    """The median number of steps before a normalised squared error (starts, steps) gets large."""
    return float(np.median(np.cumprod(losses <= VALID_ERROR**2, axis=1).sum(axis=1)))


def earlier(data: Scaled) -> Scaled:
    """The training part as a task of its own, whose last 30% are the backtest."""
    rows = data.training
    return replace(data.up_to(data.split), split=int(rows[len(rows) * 7 // 10]))


@dataclass(frozen=True, eq=False)
class Intervals:
    """How far the truth lay from nine forecasts of ten in a backtest, for each step ahead.

    Widths are in units of a series' roughness: the mean of |x[t] - 2 x[t-1] + x[t-2]| over its
    last ``memory`` steps. So they shrink in a calm spell. Past the backtest's last step they grow
    as a ``power`` of the step, up to ``widest``.
    """

    widths: Floats  # (steps, columns)
    power: Floats  # (columns,), like the next two
    usual: Floats  # the roughness of the backtest
    widest: Floats  # in the series' units; infinite for a series that may drift anywhere
    memory: int

    @classmethod
    def from_backtest(cls, past: Scaled, horizon: int, *steppers: Stepper) -> "Intervals":
        """The widest that any of these forecasters needs in the test part of ``past``.

        One should have been fitted without that part. The final model belongs among them too,
        since two fits that agree one step ahead may differ much in a closed loop.
        """
        steps = min(max(horizon, _BACKTEST_STEPS), int(np.median(past.steps_left(past.test))))
        starts = _spread(past.test, steps + past.window // 100)
        ranges, drifts = 2 * np.ravel(past.scale.half_range), past.inputs.changes
        usual = _bends(past.source.values, past.source.starts)[0][past.test].mean(axis=0)
        memory = int(np.clip(len(past.values) // 10, 10, 200))
        widest = ranges * (np.inf if drifts else 1)
        unit = cls(np.ones((1, len(ranges))), 0 * ranges, usual.clip(1e-9 * ranges), widest, memory)
        errors = (abs(errors_ahead(past, step, starts, steps)) for step in steppers)
        roughness = unit.reach(past, starts, 1)
        widths = np.max([_covering(own / roughness) for own in errors], axis=0).clip(1e-100, 1e100)
        middle, late = widths[steps // 4 : steps // 2 + 1], widths[steps // 2 :]
        power = np.log2(late.mean(axis=0) / middle.mean(axis=0)) if steps > 7 else 0 * ranges + 0.5
        return replace(unit, widths=widths, power=power.clip(0.5 * drifts, 1))

    def reach(self, data: Scaled, starts: Integers, steps: int) -> Floats:
        """(starts, steps, columns): half the width of the intervals from these places."""
        return self._reach(data.source.values, data.source.starts, starts, steps)

    def around(self, known: ArrayLike, ahead: Floats) -> Forecast:
        """The forecasts ``ahead`` of the ``known`` values, with their intervals."""
        recent = np.asarray(known, np.float64)[-self.memory - 2 :]
        reach = self._reach(recent, (0,), np.array([len(recent)]), len(ahead)).reshape(ahead.shape)
        return Forecast(ahead, ahead - reach, ahead + reach)

    def _reach(
        self, values: Floats, stretches: tuple[int, ...], starts: Integers, steps: int
    ) -> Floats:
        totals = (np.pad(own, ((1, 0), (0, 0))).cumsum(0) for own in _bends(values, stretches))
        total, count = (own[starts] - own[(starts - self.memory).clip(0)] for own in totals)
        # A short past says little, so the usual roughness counts as three more steps.
        roughness = (total + 3 * self.usual) / (count + 3) + _STEADY_SHARE * self.usual
        reach = roughness[:, None] * self.widths.take(range(steps), axis=0, mode="clip")
        beyond = np.maximum(np.arange(1, steps + 1) / len(self.widths), 1)[:, None] ** self.power
        return np.asarray(np.minimum(reach * beyond, np.maximum(self.widest, reach)))

    def arrays(self) -> dict[str, Any]:
        """For a stored model."""
        return {f"intervals.{name}": value for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], columns: int) -> "Intervals | None":
        """The inverse of ``arrays``; None for a model that has no intervals."""
        if "intervals.widths" not in arrays:
            return None
        each = (
            arrays[f"intervals.{name}"].reshape(columns) for name in ("power", "usual", "widest")
        )
        power, usual, widest = each
        widths = arrays["intervals.widths"].reshape(-1, columns)
        return cls(widths, power, usual, widest, int(arrays["intervals.memory"]))


def _covering(sizes: Floats) -> Floats:
    """Along the first axis, the size that a new one stays under nine times in ten.

    It has the rank of split conformal prediction. Too few sizes for that widen the largest.
    """
    counts = np.sum(~np.isnan(sizes), axis=0)
    ranks = np.minimum(np.ceil(COVER * (counts + 1)).astype(int), counts)
    found = np.take_along_axis(np.sort(sizes, axis=0), ranks[None] - 1, axis=0)[0]
    return np.asarray(found * np.maximum(9 / counts, 1))


def _bends(values: Floats, stretches: tuple[int, ...]) -> tuple[Floats, NDArray[np.bool_]]:
    """The size of the second difference that ends at each place, and whether there is one."""
    columns = values.reshape(len(values), -1)
    bends = abs(np.diff(columns, 2, axis=0, prepend=columns[[0, 0]]))
    known = np.isfinite(bends)
    known[np.add.outer(stretches, (0, 1)).clip(max=len(values) - 1)] = False
    return np.where(known, bends, 0.0), known


def with_intervals(intervals: Intervals | None, known: ArrayLike, ahead: Floats) -> Forecast:
    """The forecasts with their intervals, or with NaN for a model that has none."""
    if intervals is None:
        return Forecast(ahead, np.full_like(ahead, np.nan), np.full_like(ahead, np.nan))
    return intervals.around(known, ahead)
