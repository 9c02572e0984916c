"""One forecaster over any one-step model, and the baselines that need no model worth the name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.temporal.framing import (
    Framing,
    autoregression,
    closed_loop,
    fit_autoregression,
)
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.reservoir.windows import Learning, OneStepModel, Windows, blocks_of, windows_before
from mesoq.typing import Floats, Integers

VALID_ERROR = 0.4  # of the standard deviation; a forecast is valid until it errs by more
_MOST_FORECASTS = 40_000  # starts times steps: a few seconds
_FEWEST_STARTS, _MOST_STARTS = 50, 1000
_VALUES_LIKE_A_STEP = 100  # a window of so many costs as much as a further step


@dataclass(frozen=True, eq=False)
class Stepper:
    """A fitted one-step model in its framing, which takes a series forward in its own units."""

    framing: Framing
    model: OneStepModel
    test_outputs: Any = None  # where they are known, and would cost readings again

    @classmethod
    def fitted(cls, data: WindowedSeries, view: View, learning: Learning) -> "Stepper":
        """The model that learns the series in this view."""
        framing, examples = data.prepared(view)
        return cls(framing, learning(examples))

    def errors(
        self,
        data: WindowedSeries,
        starts: Integers,
        steps: int,
        poll: Callable[[], object] = lambda: None,
    ) -> Any:
        """(starts, steps, columns): closed-loop forecasts less the truth, on the values' scale.

        An error is infinite where the forecast is not finite, and NaN past the end of a stretch.
        """
        window = self.framing.window
        loops = []
        for block in blocks_of(starts, window * data.columns):
            known = windows_before(data.values, block, window)
            loops.append(closed_loop(self.framing, self.model, known, steps, poll))
        ahead = data.scale.apply(np.concatenate(loops))
        truth = data.scaled.take(starts[:, None] + np.arange(steps), 0, mode="clip")
        errors = np.where(np.isfinite(ahead), ahead - truth, np.inf)
        errors[np.arange(steps) >= data.steps_left(starts)[:, None]] = np.nan
        return errors

    def test_errors(self, data: WindowedSeries) -> Any:
        """(test targets, columns): the errors one step ahead."""
        if self.test_outputs is None:
            return self.errors(data, data.test, 1)[:, 0]
        return data.examples(self.framing).test_errors(self.test_outputs)


@dataclass(frozen=True)
class Forecasts:
    """The scaled errors of a model, and then of its controls, on the test part of one series."""

    data: WindowedSeries
    one_step: Mapping[str, Floats]  # (test targets, columns)
    starts: Integers
    looped: Mapping[str, Floats]  # (starts, steps, columns)

    @classmethod
    def of(
        cls,
        data: WindowedSeries,
        steppers: Mapping[str, Stepper],
        horizon: int = 1,
        starts: Integers | None = None,
        poll: Callable[[], object] = lambda: None,
    ) -> "Forecasts":
        """One step from each test target, and past that closed loops from the ``starts``."""
        one_step = {name: stepper.test_errors(data) for name, stepper in steppers.items()}
        if horizon == 1 or starts is None:
            return cls(data, one_step, data.test, {n: one_step[n][:, None] for n in one_step})
        looped = {name: one.errors(data, starts, horizon, poll) for name, one in steppers.items()}
        return cls(data, one_step, starts, looped)

    @property
    def subject(self) -> str:
        """The model's name."""
        return next(iter(self.looped))

    @property
    def horizon(self) -> int:
        """How many steps the loops take."""
        return len(self.looped[self.subject][0])

    @cached_property
    def losses(self) -> dict[str, Floats]:
        """The loops' `normalised_losses`."""
        return {name: normalised_losses(self.data, errors) for name, errors in self.looped.items()}


def baselines(data: WindowedSeries, view: View) -> dict[str, Stepper]:
    """The training mean, the last value, and autoregressions, for a model with this view."""
    last = Framing(1, data.scale)
    mean = data.scaled[: data.split].mean(axis=0)
    found = {
        "mean": Stepper(last, lambda inputs: mean),
        "persistence": Stepper(last, lambda inputs: inputs),
        "linear": Stepper.fitted(data, View("values", data.highest_order), fit_linear),
    }
    if view.sees != "values":  # or the gain from taking changes would pass for the model's own
        window = min(data.highest_order + 1, data.window)
        found["linear_changes"] = Stepper.fitted(data, View(view.sees, window), fit_linear)
    return found


def fit_linear(examples: Windows) -> OneStepModel:
    """A least-squares autoregression."""
    return partial(autoregression, fit_autoregression(examples))


def horizon_starts(data: WindowedSeries, horizon: int, most: int = 0) -> Integers:
    """Test targets, evenly spread, from which the truth is known for ``horizon`` steps."""
    left = data.steps_left(data.test)
    if left.max() < horizon:
        raise InputError(
            f"--horizon {horizon:,} reaches past the test part, which allows {left.max():,} steps; "
            "give a shorter horizon or a longer series"
        )
    return evenly(data.test[left >= horizon], most or affordable_starts(data, horizon))


def affordable_starts(data: WindowedSeries, steps: int) -> int:
    """How many closed loops of so many steps take a few seconds."""
    cost = steps + data.window // _VALUES_LIKE_A_STEP
    return min(max(_MOST_FORECASTS // cost, _FEWEST_STARTS), _MOST_STARTS)


def evenly(rows: Integers, most: int) -> Integers:
    """At most so many of the rows, from the first to the last."""
    places: Integers = np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)
    return rows[places]


@np.errstate(over="ignore")
def normalised_losses(data: WindowedSeries, errors: Floats) -> Any:
    """(starts, steps): squared errors over the test part's variance, as means over the columns."""
    return np.mean(errors**2 / np.nan_to_num(data.variance, nan=1.0), axis=2)


def valid_steps(losses: Floats) -> float:
    """The median number of steps before a normalised squared error (starts, steps) gets large."""
    return float(np.median(np.cumprod(losses <= VALID_ERROR**2, axis=1).sum(axis=1)))
