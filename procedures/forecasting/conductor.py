"""``mesoq run forecast --model conductor``"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.procedures.models.forecaster import Forecaster, Windows, row_stepper
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.options import UsesConductor
from mesoq.procedures.transport.task import ConductorTask, Learnt
from mesoq.reservoir.methods import choose_method, predictor
from mesoq.reservoir.task import Task
from mesoq.reservoir.temporal.backtests import ClosedLoops, Intervals, earlier, horizon_starts
from mesoq.reservoir.temporal.scaling import Scaled

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run

MAX_WINDOW = 1000
MAX_INPUTS = 200_000_000  # windows times the values in each


class ThroughConductor:
    """A forecast through the station's sample, beside the controls of every task on it."""

    def __init__(
        self, conductor: "ConductorBackend", data: Scaled, horizon: int, options: UsesConductor
    ) -> None:
        if data.window > MAX_WINDOW:
            raise InputError(f"--window must be at most {MAX_WINDOW:,} for the conductor")
        if len(data.rows) * data.window * data.columns > MAX_INPUTS:
            raise InputError(f"points times --window times columns must be at most {MAX_INPUTS:,}")
        self._data, self._horizon = data, horizon
        self._job = ConductorTask(options, conductor, _task(data))
        # Loops that are really applied take no more readings than the test does.
        most = 0 if self._job.demand.resampled else max(len(data.test) // horizon, 1)
        self._starts = horizon_starts(data, horizon, most)

    def plan(self) -> Plan:
        """What the run will ask of the conductor."""
        looped = len(self._starts) * self._horizon * (self._horizon > 1)
        lines = [self._data.describe(), *self._data.source.notes]
        return self._job.plan(lines, self._data.digest, further_items=looped)

    def outcome(self, run: "Run") -> Outcome:
        """Measure, fit, run the closed loops and the backtest, and store the model."""
        data, learnt = self._data, self._job.learn(run)
        names = {"conductor" if name == "device" else name: name for name in learnt.study.answers}
        steppers = {
            shown: row_stepper(data.framing, learnt.study.predictor(name))
            for shown, name in names.items()
        }
        with run.progress("closed loops", self._horizon * len(names)) as advance:
            loops = ClosedLoops.of(data, steppers, self._starts, self._horizon, advance)
        run.last_reading_taken()
        intervals = self._backtest(learnt) if learnt.device.table else self._by_stand_in(learnt)
        examples = _windows(data).before(data.task.split)
        learnt.store(Forecaster(data.framing, intervals, examples))
        tests = {
            shown: data.forecasts(learnt.study.answers[name].test) for shown, name in names.items()
        }
        ours = tests.pop("conductor")
        return learnt.completed(forecast_outcome(data, "conductor", ours, tests, intervals, loops))

    def _backtest(self, learnt: Learnt) -> Intervals:
        """Fit the same method to the earlier training rows, through the same table."""
        past, device = earlier(self._data), learnt.study.responders["device"]
        device, task = replace(device, table=learnt.device.table).stand_in(), _task(past)
        before = choose_method(task, self._job.settings).fit(task, {"device": device})["device"]
        steps = (
            row_stepper(past.framing, predictor(before.model, device)),
            row_stepper(self._data.framing, predictor(learnt.study.fits["device"].model, device)),
        )
        return Intervals.from_backtest(past, self._horizon, *steps)

    def _by_stand_in(self, learnt: Learnt) -> Intervals:
        """Without a table, a backtest would cost readings, so the digital control runs it.

        Its widths are scaled by the ratio of the two training errors, and by the factor by which a
        linear fit of so many weights errs more on new rows.
        """
        data, task = self._data, self._job.task
        step = row_stepper(data.framing, learnt.study.predictor("digital"))
        found = Intervals.from_backtest(earlier(data), self._horizon, step)
        wanted = task.targets[: len(data.training)]
        device, digital = (
            (learnt.study.answers[n].training[0] - wanted).std(0) for n in ("device", "digital")
        )
        share = min(self._job.demand.readings_per_item / len(wanted), 0.5)
        return replace(found, widths=found.widths * device / digital.clip(1e-12) / (1 - share))


def _windows(data: Scaled) -> Windows:
    own = data.task
    return Windows(own.series, np.append(own.training, own.test), own.wanted)


def _task(data: Scaled) -> Task:
    return _windows(data).task(data.task.window, data.task.split)
