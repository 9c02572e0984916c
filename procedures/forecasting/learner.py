"""What a forecast does whatever its model: choose a view, run closed loops, and give a verdict."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from mesoq.errors import InputError
from mesoq.procedures.context import Run
from mesoq.procedures.folder import write_json
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.reservoir.comparison import Losses
from mesoq.reservoir.temporal.choosing import Trials
from mesoq.reservoir.temporal.forecaster import (
    Forecasts,
    Stepper,
    baselines,
    fit_linear,
    horizon_starts,
)
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.reservoir.windows import Learning
from mesoq.typing import Integers

_VIEWS = "views.json"
_LINEAR_ROWS = 2000  # for the autoregression's pilots
_EXACT = 1e-6  # the NRMSE of an autoregression that leaves a model nothing to add


@dataclass
class Learner(ABC):
    """A kind of one-step model, set to forecast a series. A subclass fits it and its controls.

    Each sees the series in the ``usual`` view, or in the best of the ``candidates``.
    """

    data: WindowedSeries
    usual: View
    candidates: Sequence[View]
    horizon: int
    views: dict[str, View] = field(init=False, default_factory=dict)  # those that were chosen
    is_costly = False  # each forecast takes readings of a sample, or circuits of a slow engine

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
    def with_luck(self, run: Run, losses: Losses) -> Losses:
        """Add how far another seed would move these losses at the horizon."""

    @abstractmethod
    def finish(self, run: Run, outcome: Outcome, intervals: Intervals) -> Outcome:
        """Store the model, and add what is special to its kind to the outcome."""

    @cached_property
    def trials(self) -> Trials | None:
        """The loops that choose, if there is a choice to make."""
        if self.candidates and (trials := Trials.of(self.data, self.horizon)):
            linear = Stepper.fitted(trials.past, self._linear_views[0], fit_linear)
            if trials.error(linear) > _EXACT:
                return trials
        return None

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
        lines = [self.data.describe(self.usual), *self.data.source.notes]
        if self.trials:
            lines.append(
                "Closed loops on the training part may choose a shorter window, another thing to "
                "learn, and noise on the training inputs."
            )
        return lines

    def choose(
        self,
        run: Run,
        name: str,
        pilots: Sequence[Learning],
        rows: int,
        views: Sequence[View] = (),
    ) -> View:
        """The view for the model of this name, by pilots that train on so many rows.

        It is kept in the run folder, since checkpoints and readings belong to it. Other
        ``views`` take the place of the usual one and the candidates.
        """
        usual, *candidates = views or [self.usual, *self.candidates]
        if self.trials and name not in self.views:
            with run.progress(f"Choosing a window: {name}", 1) as advance:
                trials = self.trials.thinned(rows)
                self.views[name] = trials.best(pilots, usual, candidates, partial(advance, 0))
                advance(1)
            write_json(run.folder / _VIEWS, self.views)
        return self.views.get(name, usual)

    def outcome(self, run: Run) -> Outcome:
        """Fit, run the closed loops and the backtest, and store the model."""
        if (path := run.folder / _VIEWS).exists():
            try:
                self.views = {n: View(*view) for n, view in json.loads(path.read_bytes()).items()}
            except (ValueError, TypeError, AttributeError) as error:
                raise InputError(f"{path} is damaged: {error}") from None
        (subject, model), *controls = self.fit(run).items()
        steppers = {subject: model} | baselines(self.data, self.usual) | dict(controls)
        view = self.choose(run, "linear", [fit_linear], _LINEAR_ROWS, self._linear_views)
        steppers["linear"] = Stepper.fitted(self.data, view, fit_linear)
        with run.progress("Closed loops", self.horizon * len(steppers)) as advance:
            poll = partial(advance, 1)
            forecasts = Forecasts.of(self.data, steppers, self.horizon, self.starts, poll)
        if run.witness:
            run.witness.forecasts = forecasts
        run.last_reading_taken()
        intervals = self.backtest(run)
        outcome = forecast_outcome(
            forecasts, model.framing, intervals, partial(self.with_luck, run)
        )
        if self.trials:
            choices = "; ".join(f"for {name}, {view}" for name, view in self.views.items())
            line = (
                f"Closed loops of {self.trials.steps} steps on the training part chose: {choices}."
            )
            views = {name: view._asdict() for name, view in self.views.items()}
            outcome = outcome.extended(summary=[line], details={"views": views})
        chosen = {"window": model.framing.window, "learn": model.framing.learnt}
        return self.finish(run, outcome.extended(chosen=chosen), intervals)

    @property
    def _linear_views(self) -> list[View]:
        """The autoregression chooses its order and its noise as the model does."""
        highest = self.data.highest_order
        orders = dict.fromkeys(min(view.window, highest) for view in self.candidates)
        return [View("values", order) for order in (highest, *orders)]
