"""What a forecast does whatever its model: closed loops beside the controls, and the verdict."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.reservoir.temporal.forecaster import Forecasts, Stepper, baselines, horizon_starts
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.typing import Integers


@dataclass
class Learner(ABC):
    """A kind of one-step model, set to forecast a series. A subclass fits it and its controls."""

    data: WindowedSeries
    view: View
    horizon: int
    # Whether each forecast takes readings of a sample, or circuits of a slow engine
    is_costly: bool = field(init=False)

    @abstractmethod
    def plan(self) -> Plan:
        """What the run will do."""

    @abstractmethod
    def fit(self, run: Run) -> Mapping[str, Stepper]:
        """The model, and then its controls."""

    @abstractmethod
    def backtest(self, run: Run) -> Intervals:
        """Its intervals, from the training part and without the sample or the engine."""

    @abstractmethod
    def finish(self, run: Run, outcome: Outcome, intervals: Intervals) -> Outcome:
        """Store the model, and add what is special to its kind to the outcome."""

    @cached_property
    def framing(self) -> Framing:
        """What the model sees and gives."""
        return self.data.framing(self.view)

    @cached_property
    def starts(self) -> Integers:
        """Of the closed loops. Costly ones take no more forecasts than the test does."""
        most = max(len(self.data.test) // self.horizon, 1) if self.is_costly else 0
        return horizon_starts(self.data, self.horizon, most)

    @property
    def looped(self) -> int:
        """How many forecasts the model makes in closed loops. One step is no loop."""
        return len(self.starts) * self.horizon if self.horizon > 1 else 0

    @property
    def lines(self) -> list[str]:
        """About the series, for the plan."""
        return [self.data.describe(self.view), *self.data.source.notes]

    def outcome(self, run: Run) -> Outcome:
        """Fit, run the closed loops and the backtest, and store the model."""
        (subject, model), *controls = self.fit(run).items()
        steppers = {subject: model} | baselines(self.data, self.framing) | dict(controls)
        with run.progress("Closed loops", self.horizon * len(steppers)) as advance:
            forecasts = Forecasts.of(
                self.data, steppers, self.horizon, self.starts, lambda: advance(1)
            )
        run.last_reading_taken()
        intervals = self.backtest(run)
        return self.finish(run, forecast_outcome(forecasts, model.framing, intervals), intervals)
