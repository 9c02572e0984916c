"""``mesoq run forecast --model qfwp``"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.figures import convergence_figure
from mesoq.procedures.forecasting.inside import inside_figure
from mesoq.procedures.forecasting.learner import Learner
from mesoq.procedures.forecasting.stored import Forecaster
from mesoq.procedures.forecasting.trainings import (
    TrainingJob,
    circuits_and_shots,
    engine_lines,
    keep_to_engine,
    keeping,
)
from mesoq.procedures.jobs import run_jobs, thread_pool
from mesoq.procedures.models.forecaster import SeriesAdapter
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.reservoir.comparison import DRAWS, Losses
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.recipes import Recipe, recipe_for
from mesoq.reservoir.qfwp.runners import DIGITAL, built_in, is_compiled, reseed
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.temporal.choosing import Trials
from mesoq.reservoir.temporal.forecaster import Stepper
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.windows import OneStepModel, Windows
from mesoq.simulators.engine import Engine
from mesoq.typing import Floats

# A pilot takes so many times fewer rows and epochs, so that all together cost less than a training.
_FEWER_ROWS, _FEWER_EPOCHS = 10, 6
_FEWEST_PILOT_ROWS = 200


@dataclass
class ProgrammerLearner(Learner):
    """A QFWP on the station's circuit engine, beside its digital control and perhaps an LSTM."""

    engine: Engine
    trainings: Mapping[str, Training]

    def __post_init__(self) -> None:
        self._model = self.trainings["QFWP"]
        self._recipe = self._model.recipe
        self.is_costly = not is_compiled(self.engine)

    def plan(self) -> Plan:
        """The model, and the circuits that it will take."""
        model = self._model.architecture
        lines = [
            *self.lines,
            f"QFWP {model.variant}: {model.qubits} qubits ({model.readout} read), {model.layers} "
            f"layers, {model.size:,} weights; {self._recipe}",
            *engine_lines(self.engine, [self._model]),
        ]
        if lstm := self.trainings.get("lstm"):
            lines.append(f"The LSTM has {lstm.architecture.size:,} weights.")
        if self.looped and self.is_costly:
            work = circuits_and_shots(
                self.looped * self.engine.circuits(model.shape)[0], self.engine
            )
            lines.append(f"The closed loops take a further {work}")
        return Plan(lines, self.engine.describe().processor, self.data.digest(self.usual))

    def fit(self, run: Run) -> Mapping[str, Stepper]:
        """Choose a view for the QFWP and for each control, and train them side by side."""
        keep_to_engine(run.folder, self.engine)
        rows = max(len(self.data.training) // _FEWER_ROWS, _FEWEST_PILOT_ROWS)
        brief = recipe_for(
            "tuned", max(self._recipe.epochs // _FEWER_EPOCHS, 1), self._recipe.batch
        )
        framings = {}
        for name, training in self.trainings.items():
            view = self.choose(run, name, [partial(_pilot, training, brief)], rows)
            framings[name], training.examples = self.data.prepared(view)
            if self.trials and is_compiled(training.circuit):
                training.judge = partial(_judge, self.trials, framings[name], replace(training))
        beside = {}
        if len(self._recipe.stages) == 1:  # the backtest need not wait to hear which was kept
            _, beside["backtest"] = self._backtest_training(0)
        self._trained = _train(run, {**self.trainings, **beside})
        self._trained.pop("backtest", None)
        reseed(self.engine, self._model.seed, self._recipe.epochs)
        self._steppers = {}
        with run.progress("Testing", len(framings)) as advance:
            for name, training in self.trainings.items():
                weights = self._trained[name].weights
                training.runner.poll = partial(advance, 0)
                outputs = training.runner.predict(
                    weights, training.examples.series, training.examples.test
                )
                self._steppers[name] = Stepper(framings[name], training.model(weights), outputs)
                advance(1)
        return self._steppers

    def backtest(self, run: Run) -> Intervals:
        """Train again on the earlier training windows, as far as the stage that was kept.

        That is on the built-in engine, or past its depth with the digital control in its place.
        """
        framing, training = self._backtest_training(self._trained["QFWP"].stage)
        (trained,) = _train(run, {"backtest": training}).values()
        steppers = [Stepper(framing, training.model(trained.weights))]
        if training.circuit != DIGITAL:
            steppers.append(self._rehearsal(training))
        return Intervals.from_backtest(self.data.earlier(), self.horizon, self.usual, *steppers)

    def with_luck(self, run: Run, losses: Losses) -> Losses:
        """A lead over a trained control must pass the scatter of both models' test errors.

        That is the scatter between the recipe's fresh starts, or without any, its last epochs.
        """
        ends = np.array(self._recipe.starts[2:-1]) - 1
        epochs = ends if len(ends) else slice(-DRAWS, None)
        scatter = {
            name: np.log(one.history[epochs, 1]).std() for name, one in self._trained.items()
        }
        ours = scatter.pop("QFWP")
        luck = {name: np.nan_to_num(np.hypot(ours, theirs)) for name, theirs in scatter.items()}
        return replace(losses, luck=luck)

    def finish(self, run: Run, outcome: Outcome, intervals: Intervals) -> Outcome:
        """Store the QFWP, and say how the trainings went."""
        model = self._model.architecture
        trained = self._trained["QFWP"]
        adapter = SeriesAdapter(self._steppers["QFWP"].framing, intervals)
        Forecaster(model, trained.weights, adapter).save(run.folder)
        details: dict[str, object] = {"kept_stage": self._recipe.stages[trained.stage].name}
        diverged = []
        for name, one in self._trained.items():
            details[f"{name}_diverged_at_epoch".removeprefix("QFWP_")] = one.diverged_at or None
            if one.diverged_at:
                diverged.append(
                    f"{name} diverged in epoch {one.diverged_at}; its score is the last finite one."
                )
        inside = inside_figure({model.variant: (self._model, trained)}, "Inside the QFWP")
        figures = [convergence_figure(self._recipe, self._trained), inside]
        return replace(
            outcome.extended(details=details, figures=figures),
            summary=[*diverged, *outcome.summary],
            engine=asdict(self.engine.describe()),
        )

    def _backtest_training(self, kept: int) -> tuple[Framing, Training]:
        recipe = replace(self._recipe, stages=self._recipe.stages[: kept + 1], finalists=(kept,))
        past = self.data.earlier()
        # Nothing reads its test error after each epoch, so that has one window.
        untested = replace(past, rows=past.all_rows[: len(past.training) + 1])
        framing, examples = untested.prepared(self.views.get("QFWP", self.usual))
        return framing, _free(self._model, recipe, examples)

    def _rehearsal(self, exact: Training) -> Stepper:
        """The final model on the built-in engine, with the shots and noise of the station's.

        The two engines' answers to the same windows differ by just that, and no target enters.
        """
        final = self._steppers["QFWP"]
        examples = self._model.examples
        weights = self._trained["QFWP"].weights
        noise = final.test_outputs - exact.runner.predict(weights, examples.series, examples.test)
        model = exact.model(weights)
        rng = np.random.default_rng(self._model.seed)
        return Stepper(final.framing, lambda rows: model(rows) + rng.choice(noise, len(rows)))


def _free(training: Training, recipe: Recipe, examples: Windows) -> Training:
    """The same model without the station's engine, on other examples and by another recipe."""
    circuit = DIGITAL if training.circuit == DIGITAL else built_in(training.architecture)
    return Training(training.architecture, recipe, examples, training.seed, circuit)


def _pilot(model: Training, recipe: Recipe, examples: Windows) -> OneStepModel:
    training = _free(model, recipe, examples)
    return training.model(training.result().weights)


def _judge(trials: Trials, framing: Framing, training: Training, weights: Floats) -> float:
    return trials.error(Stepper(framing, training.model(weights)))


def _train(run: Run, trainings: Mapping[str, Training]) -> dict[str, Trained]:
    """Train on a thread each, under one progress bar, and plot the QFWP's test error as it goes."""
    jobs = {
        name: TrainingJob(training, run.folder, f"{{}}-{name.lower()}.npz")
        for name, training in trainings.items()
    }
    first, *_ = jobs.values()
    epochs = first.training.recipe.epochs
    shown = 0

    def show(finished_jobs: int) -> None:
        nonlocal shown
        state = first.state
        done = getattr(state, "epoch", epochs) if state else 0
        if state and "QFWP" in jobs and done > shown:
            run.plot("log10 of the test MSE", np.log10(state.history[shown:done, 1]))
        advance(done - shown)
        shown = done

    bar = run.progress(f"Training: {', '.join(jobs)}", epochs)
    with bar as advance, keeping(jobs.values()), thread_pool(len(jobs)) as pool:
        run_jobs(list(jobs.values()), pool, show)
    return {name: job.result for name, job in jobs.items()}
