"""90% intervals for forecasts, from closed loops on the end of the training part."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mesoq.reservoir.temporal.forecaster import Stepper, affordable_starts, evenly
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.typing import Floats, Integers

COVER = 0.9
_BACKTEST_STEPS = 100
_FEWEST_STEPS_FOR_A_POWER = 8
_RANDOM_WALK = 0.5  # the power of the step by which its errors grow
_SHORTEST_MEMORY, _LONGEST_MEMORY = 10, 200  # between them, a tenth of the series
_PRIOR_STEPS = 3  # a short past says little, so the usual roughness counts as so many more steps
_STEADY_SHARE = 0.2  # of the usual roughness, so that a flat spell leaves an interval some width
_SMOOTHEST = 1e-9  # of the range: the roughness of a straight line, which must not be zero
_WIDEST_WIDTH = 1e100  # keeps a lost loop's interval, and the inverse of an exact one's, finite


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
    def from_backtest(
        cls, past: WindowedSeries, horizon: int, usual_view: View, *steppers: Stepper
    ) -> "Intervals":
        """The widest that any of these forecasters needs in the test part of ``past``.

        One should have been fitted without that part. The final model belongs among them too,
        since two fits that agree one step ahead may differ much in a closed loop. The
        ``usual_view`` of the series tells whether it drifts.
        """
        steps = min(max(horizon, _BACKTEST_STEPS), int(np.median(past.steps_left(past.test))))
        starts = evenly(past.test, affordable_starts(past, steps))
        half_ranges = np.ravel(past.scale.half_range)
        ones = np.ones(past.columns)
        usual = np.nan_to_num(_bends(past.values, past.source.starts)[past.test]).mean(axis=0)
        memory = min(max(past.end // 10, _SHORTEST_MEMORY), _LONGEST_MEMORY)
        drifts = usual_view.sees != "values"
        widest = half_ranges * (np.inf if drifts else 2)
        unit = cls(ones[None], ones, usual.clip(2 * _SMOOTHEST * half_ranges), widest, memory)
        roughness = unit.reach(past.values, starts, 1, past.source.starts) / half_ranges
        needed = [_covering(abs(one.errors(past, starts, steps)) / roughness) for one in steppers]
        widths = np.max(needed, axis=0).clip(1 / _WIDEST_WIDTH, _WIDEST_WIDTH)
        power = _RANDOM_WALK * ones
        if steps >= _FEWEST_STEPS_FOR_A_POWER:
            middle, late = widths[steps // 4 : steps // 2 + 1], widths[steps // 2 :]
            power = np.log2(late.mean(axis=0) / middle.mean(axis=0))
        return replace(unit, widths=widths, power=power.clip(_RANDOM_WALK if drifts else 0, 1))

    def reach(
        self, values: Floats, starts: Integers, steps: int, stretches: tuple[int, ...] = (0,)
    ) -> Any:
        """(starts, steps, columns): half the width of the intervals from places in a series."""
        bends = _bends(values, stretches)
        running = np.pad([np.nan_to_num(bends), ~np.isnan(bends)], ((0, 0), (1, 0), (0, 0)))
        running = running.cumsum(axis=1)
        total, count = running[:, starts] - running[:, (starts - self.memory).clip(0)]
        recent = (total + _PRIOR_STEPS * self.usual) / (count + _PRIOR_STEPS)
        roughness = recent + _STEADY_SHARE * self.usual
        reach = roughness[:, None] * self.widths.take(range(steps), axis=0, mode="clip")
        beyond = np.maximum(np.arange(1, steps + 1) / len(self.widths), 1)[:, None] ** self.power
        return np.minimum(reach * beyond, np.maximum(self.widest, reach))


def _covering(sizes: Floats) -> Any:
    """Along the first axis, the size that a new one stays under nine times in ten.

    It has the rank of split conformal prediction. Too few sizes for that widen the largest.
    """
    counts = np.sum(~np.isnan(sizes), axis=0)
    ranks = np.minimum(np.ceil(COVER * (counts + 1)).astype(int), counts)
    found = np.take_along_axis(np.sort(sizes, axis=0), ranks[None] - 1, axis=0)[0]
    return found * np.maximum(COVER / (1 - COVER) / counts, 1)


def _bends(values: Floats, stretches: tuple[int, ...]) -> Floats:
    """The size of the second difference that ends at each place; NaN where there is none."""
    bends = abs(np.diff(values, 2, axis=0, prepend=values[[0, 0]]))
    bends[np.add.outer(stretches, (0, 1)).clip(max=len(values) - 1)] = np.nan
    return np.where(np.isfinite(bends), bends, np.nan)
