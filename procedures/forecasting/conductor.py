"""``mesoq run forecast --model conductor``"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mesoq.errors import InputError
from mesoq.instruments import ConductorBackend
from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.learner import Learner
from mesoq.procedures.models.forecaster import SeriesAdapter, row_task
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.options import UsesConductor
from mesoq.procedures.transport.task import ConductorTask
from mesoq.reservoir.methods import choose_method, predictor
from mesoq.reservoir.temporal.forecaster import Stepper
from mesoq.reservoir.temporal.intervals import Intervals

MAX_WINDOW = 1000
MAX_INPUTS = 200_000_000  # windows times the values in each
_MOST_WEIGHTS_PER_ROW = 0.5  # past it the penalty, and not their number, limits the overfitting
_ROUNDING = 1e-12


@dataclass
class ConductorLearner(Learner):
    """The station's sample, beside the controls of every task on it."""

    conductor: ConductorBackend
    options: UsesConductor

    def __post_init__(self) -> None:
        data = self.data
        if data.window > MAX_WINDOW:
            raise InputError(f"--window must be at most {MAX_WINDOW:,} for the conductor")
        if len(data.rows) * data.window * data.columns > MAX_INPUTS:
            raise InputError(f"points times --window times columns must be at most {MAX_INPUTS:,}")
        self._examples = data.examples(self.framing)
        self._job = ConductorTask(self.options, self.conductor, row_task(self._examples))
        self.is_costly = not self._job.demand.resampled

    def plan(self) -> Plan:
        """What the run will ask of the conductor."""
        return self._job.plan(self.lines, self.data.digest(self.view), further_items=self.looped)

    def fit(self, run: Run) -> Mapping[str, Stepper]:
        """Measure the sample, and fit it and its controls."""
        self._learnt = self._job.learn(run)
        study = self._learnt.study
        return {
            "conductor" if name == "device" else name: Stepper(
                self.framing, study.predictor(name), fit.test
            )
            for name, fit in study.answers.items()
        }

    def backtest(self, run: Run) -> Intervals:
        """Fit the same method to the earlier training rows, through the same table.

        Without a table that would cost readings, so the digital control runs the backtest. Its
        widths are scaled by the ratio of the two training errors, and by the factor by which a
        linear fit of so many weights errs more on new rows.
        """
        past, study = self.data.earlier(), self._learnt.study
        if table := self._learnt.device.table:
            device = replace(study.responders["device"], table=table).stand_in()
            framing = past.framing(self.view)
            task = row_task(past.examples(framing))
            before = choose_method(task, self._job.settings).fit(task, {"device": device})["device"]
            return Intervals.from_backtest(
                past,
                self.horizon,
                Stepper(framing, predictor(before.model, device)),
                Stepper(self.framing, predictor(study.fits["device"].model, device)),
            )
        stand_in = Stepper(self.framing, study.predictor("digital"))
        found = Intervals.from_backtest(past, self.horizon, stand_in)
        wanted = self._examples.wanted[self._examples.training]
        ours, theirs = ((study.fits[n].training[0] - wanted).std(0) for n in ("device", "digital"))
        share = min(self._job.demand.readings_per_item / len(wanted), _MOST_WEIGHTS_PER_ROW)
        return replace(found, widths=found.widths * ours / theirs.clip(_ROUNDING) / (1 - share))

    def finish(self, run: Run, outcome: Outcome, intervals: Intervals) -> Outcome:
        """Store the model with its sample, and say how that was read."""
        self._learnt.store(SeriesAdapter(self.framing, intervals, self._examples))
        return self._learnt.completed(outcome)
