"""``mesoq run forecast --model conductor``"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.instruments import ConductorBackend
from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.learner import Learner
from mesoq.procedures.models.forecaster import SeriesAdapter, row_task
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.options import UsesConductor
from mesoq.procedures.transport.task import ConductorTask
from mesoq.reservoir.comparison import DRAWS, Losses
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.methods import choose_method, predictor
from mesoq.reservoir.readout.ridge import fit_ridge
from mesoq.reservoir.rivals import RIVALS
from mesoq.reservoir.task import Fit, Predictor, Task
from mesoq.reservoir.temporal.forecaster import Forecasts, Stepper
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.temporal.model import Mixing, RowMethod
from mesoq.reservoir.temporal.windowed import View
from mesoq.reservoir.windows import OneStepModel, Windows
from mesoq.typing import Floats

MAX_WINDOW = 1000
MAX_INPUTS = 200_000_000  # windows times the values in each
_PILOT_ROWS, _PILOT_NODES = 1500, 200
_PILOT_READINGS = 16  # of trained masks
_USUAL_GAIN = 0.7  # of a pilot's mixes: between the two that smooth series choose on a sample
_HIGH_GAIN = 2.0  # a control without fine structure bends only over the whole table
_PILOT_PENALTIES = np.logspace(-8, 4, 5, dtype=np.float64)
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
        if len(data.all_rows) * data.window * data.columns > MAX_INPUTS:
            raise InputError(f"points times --window times columns must be at most {MAX_INPUTS:,}")
        self._prepared = cache(data.prepared)
        self._task = cache(lambda view: row_task(self._prepared(view)[1]))
        self._job = ConductorTask(self.options, self.conductor, self._task(self.usual))
        self.is_costly = not self._job.demand.resampled

    def plan(self) -> Plan:
        """What the run will ask of the conductor. Every view has the same rows, and so readings."""
        return self._job.plan(self.lines, self.data.digest(self.usual), further_items=self.looped)

    def fit(self, run: Run) -> Mapping[str, Stepper]:
        """Measure the sample, choose the views, and fit the sample and its controls."""
        self._learnt = self._job.learn(run, partial(self._reframe, run))
        study = self._learnt.study
        return {
            _shown(name): self._stepper(name, study.predictor(name), fit.test)
            for name, fit in study.answers.items()
        }

    def backtest(self, run: Run) -> Intervals:
        """Fit the same method to the earlier training rows, through the same table.

        Without a table that would cost readings, so the digital control runs the backtest. Its
        widths are scaled by the ratio of the two training errors, and by the factor by which a
        linear fit of so many weights errs more on new rows.
        """
        study = self._learnt.study
        past = self.data.earlier()
        intervals_of = partial(Intervals.from_backtest, past, self.horizon, self.usual)
        if table := self._learnt.device.table:
            device = replace(study.responders["device"], table=table).stand_in()

            def learning(examples: Windows) -> OneStepModel:
                task = row_task(examples)
                fits = choose_method(task, self._job.settings).fit(task, {"device": device})
                return predictor(fits["device"].model, device)

            final = self._stepper("device", predictor(study.fits["device"].model, device))
            return intervals_of(Stepper.fitted(past, self._view("device"), learning), final)
        found = intervals_of(self._stepper("device", study.predictor("digital")))
        wanted = study.task.targets[: len(self.data.training)]
        ours, theirs = ((study.fits[n].training[0] - wanted).std(0) for n in ("device", "digital"))
        share = min(self._job.demand.readings_per_item / len(wanted), _MOST_WEIGHTS_PER_ROW)
        return replace(found, widths=found.widths * ours / theirs.clip(_ROUNDING) / (1 - share))

    def with_luck(self, run: Run, losses: Losses) -> Losses:
        """Fit and run the loops again with other masks."""

        def loss_of(name: str, fit: Fit, predict: Predictor) -> Floats:
            steppers = {name: self._stepper(name, predict, fit.test)}
            return Forecasts.of(self.data, steppers, self.horizon, self.starts).losses[name][:, -1]

        with run.progress("other masks", DRAWS - 1) as advance:
            return self._learnt.study.with_luck(losses, loss_of, advance)

    def finish(self, run: Run, outcome: Outcome, intervals: Intervals) -> Outcome:
        """Store the model with its sample, and say how that was read."""
        framing, examples = self._prepared(self._view("device"))
        self._learnt.store(SeriesAdapter(framing, intervals, examples))
        return self._learnt.completed(outcome)

    def _view(self, name: str) -> View:
        return self.views.get(_shown(name), self.usual)

    def _stepper(self, name: str, model: OneStepModel, test_outputs: Any = None) -> Stepper:
        framing, _ = self._prepared(self._view(name))
        return Stepper(framing, model, test_outputs)

    def _reframe(self, run: Run, responders: Mapping[str, Responder]) -> dict[str, Task]:
        """Let each choose its view. The pilots read tables, and never the sample."""
        if self.options.encoding == "masked":
            for name, responder in responders.items():
                # Without a table the digital control stands in for the sample, here as later.
                stand_in = responders["digital"] if responder.measures else responder.stand_in()
                pilots = [partial(self._pilot, stand_in, _USUAL_GAIN)]
                if name not in ("device", "digital"):
                    pilots.append(partial(self._pilot, stand_in, _HIGH_GAIN))
                self.choose(run, _shown(name), pilots, _PILOT_ROWS)
            # Software's whole search would take too long, so two of its kinds stand in for it.
            mixes = partial(self._pilot, responders["digital"], _USUAL_GAIN)
            self.choose(run, "software", [_cubic_pilot, mixes], _PILOT_ROWS)
        elif self.trials:
            # A trained pilot is costly, so the controls learn in the sample's view.
            pilot = partial(self._trained_pilot, responders["device"].stand_in())
            view = self.choose(run, "conductor", [pilot], _PILOT_ROWS)
            self.views |= dict.fromkeys(map(_shown, [*responders, "software"]), view)
        return {name: self._task(self._view(name)) for name in [*responders, *RIVALS]}

    def _pilot(self, responder: Responder, gain: float, examples: Windows) -> OneStepModel:
        task = row_task(examples)
        nodes = min(self._job.demand.readings_per_item, _PILOT_NODES)
        method = RowMethod(self._job.settings)
        model, _ = method.grown(task, task.splits[0], responder, nodes, Mixing(0, gain))
        return predictor(model, responder)

    def _trained_pilot(self, responder: Responder, examples: Windows) -> OneStepModel:
        from mesoq.reservoir.trained.model import TrainedModel, surface_of
        from mesoq.reservoir.trained.training import Trainer

        task = row_task(examples)
        readings = min(self.options.readings, _PILOT_READINGS)
        trainer = Trainer(task, readings, self.options.seed, poll=int)
        network = trainer.pilot(task.splits[0], surface_of(responder))
        return predictor(TrainedModel(network), responder)


def _cubic_pilot(examples: Windows) -> OneStepModel:
    """A cubic ridge regression, by its kernel."""
    task = row_task(examples)
    seen = task.inputs[: len(examples.training)]
    middle = seen.mean(axis=0)
    directions = (seen[:: len(seen) // _PILOT_NODES + 1] - middle).T / seen.var(axis=0).sum()

    def cubes(rows: Floats) -> Any:
        sums = 1 + (rows - middle) @ directions
        return sums * sums * sums

    (readout,) = fit_ridge(cubes(task.inputs), task.targets, task.splits, _PILOT_PENALTIES)
    return lambda rows: readout(cubes(rows))


def _shown(name: str) -> str:
    return "conductor" if name == "device" else name
