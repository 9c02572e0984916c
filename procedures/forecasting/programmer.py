"""``mesoq run forecast --model qfwp``"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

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
    with_controls,
)
from mesoq.procedures.jobs import run_jobs, thread_pool
from mesoq.procedures.models.forecaster import SeriesAdapter
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.reservoir.comparison import DRAWS, Losses
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.recipes import Recipe, recipe_for
from mesoq.reservoir.qfwp.runners import DIGITAL, built_in, is_compiled, reseed
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.temporal.choosing import Trials
from mesoq.reservoir.temporal.forecaster import Stepper
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.reservoir.threads import one_blas_thread
from mesoq.simulators.engine import Engine
from mesoq.typing import Floats

# A pilot takes so many times fewer rows and epochs, so that all together cost less than a training.
_FEWER_ROWS, _FEWER_EPOCHS = 10, 6
_FEWEST_PILOT_ROWS = 200


@dataclass
class ProgrammerLearner(Learner):
    """A QFWP on the station's circuit engine, beside its digital control and perhaps an LSTM."""

    architecture: Architecture
    recipe: Recipe
    seed: int
    engine: Engine
    lstm: bool

    def __post_init__(self) -> None:
        _, examples = self.data.prepared(self.usual)
        model = Training(self.architecture, self.recipe, examples, self.seed, self.engine)
        self._trainings = with_controls(model, digital=True, lstm=self.lstm)
        self.is_costly = not is_compiled(self.engine)

    def plan(self) -> Plan:
        """The model, and the circuits that it will take."""
        model = self.architecture
        lines = [
            *self.lines,
            f"QFWP {model.variant}: {model.qubits} qubits ({model.readout} read), {model.layers} "
            f"layers, {model.size:,} weights; {self.recipe}",
            *engine_lines(self.engine, [self._trainings["QFWP"]]),
        ]
        if self.lstm:
            lines.append(f"The LSTM has {self._trainings['lstm'].architecture.size:,} weights.")
        if self.looped and self.is_costly:
            circuits = self.looped * self.engine.circuits(model.shape)[0]
            lines.append(
                f"The closed loops take a further {circuits_and_shots(circuits, self.engine)}"
            )
        return Plan(lines, self.engine.describe().processor, self.data.digest(self.usual))

    def fit(self, run: Run) -> Mapping[str, Stepper]:
        """Choose a view for the QFWP and for each control, and train them side by side."""
        keep_to_engine(run.folder, self.engine)
        rows, framings = max(len(self.data.training) // _FEWER_ROWS, _FEWEST_PILOT_ROWS), {}
        recipe = recipe_for("tuned", max(self.recipe.epochs // _FEWER_EPOCHS, 1), self.recipe.batch)
        for name, training in self._trainings.items():
            with one_blas_thread():
                view = self.choose(run, name, [partial(_pilot, _free(training, recipe))], rows)
            framings[name], training.examples = self.data.prepared(view)
            if self.trials and is_compiled(training.circuit):
                training.judge = partial(_judge, self.trials, framings[name], replace(training))
        self._trained = _train(run, self._trainings)
        reseed(self.engine, self.seed, self.recipe.epochs)
        self._steppers = {}
        with run.progress("Testing", len(framings)) as advance:
            for name, training in self._trainings.items():
                trained, examples = self._trained[name], training.examples
                training.runner.poll = partial(advance, 0)
                outputs = training.runner.predict(trained.weights, examples.series, examples.test)
                stepper = _stepper(framings[name], training, trained.weights)
                self._steppers[name] = replace(stepper, test_outputs=outputs)
                advance(1)
        return self._steppers

    def backtest(self, run: Run) -> Intervals:
        """Train again on the earlier training windows, as far as the stage that was kept.

        That is on the built-in engine, or past its depth with the digital control in its place.
        """
        past, kept = self.data.earlier(), self._trained["QFWP"].stage
        recipe = replace(self.recipe, stages=self.recipe.stages[: kept + 1], finalists=(kept,))
        training = _free(self._trainings["QFWP"], recipe)
        framing, training.examples = past.prepared(self.views.get("QFWP", self.usual))
        weights = _train(run, {"backtest": training})["backtest"].weights
        steppers = [_stepper(framing, training, weights)]
        if training.circuit != DIGITAL:
            steppers.append(self._rehearsal(training))
        return Intervals.from_backtest(past, self.horizon, self.usual, *steppers)

    def with_luck(self, run: Run, losses: Losses) -> Losses:
        """A lead over a trained control must pass the scatter of both models' test errors.

        That is the scatter between the recipe's fresh starts, or without any, its last epochs.
        """
        ends = np.array(self.recipe.starts[2:-1] or range(self.recipe.epochs + 1)[1:][-DRAWS:])
        ours, *theirs = (
            np.log(trained.history[ends - 1, 1]).std() for trained in self._trained.values()
        )
        luck = np.nan_to_num(np.hypot(ours, theirs))
        return replace(losses, luck=dict(zip(list(self._trained)[1:], luck.tolist(), strict=True)))

    def finish(self, run: Run, outcome: Outcome, intervals: Intervals) -> Outcome:
        """Store the QFWP, and say how the trainings went."""
        model = self._trained["QFWP"]
        adapter = SeriesAdapter(self._steppers["QFWP"].framing, intervals)
        Forecaster(self.architecture, model.weights, adapter).save(run.folder)
        details = {**outcome.details, "kept_stage": self.recipe.stages[model.stage].name}
        diverged = []
        for name, trained in self._trained.items():
            details[f"{name}_diverged_at_epoch".removeprefix("QFWP_")] = trained.diverged_at or None
            if trained.diverged_at:
                diverged.append(
                    f"{name} diverged in epoch {trained.diverged_at}; its score is the last "
                    "finite one."
                )
        inside = inside_figure(
            {self.architecture.variant: (self._trainings["QFWP"], model)}, "Inside the QFWP"
        )
        return replace(
            outcome,
            summary=[*diverged, *outcome.summary],
            details=details,
            figures=[*outcome.figures, convergence_figure(self.recipe, self._trained), inside],
            engine=asdict(self.engine.describe()),
        )

    def _rehearsal(self, exact: Training) -> Stepper:
        """The final model on the built-in engine, with the shots and noise of the station's.

        The two engines' answers to the same windows differ by just that, and no target enters.
        """
        final, examples = self._steppers["QFWP"], self._trainings["QFWP"].examples
        weights, rng = self._trained["QFWP"].weights, np.random.default_rng(self.seed)
        noise = np.zeros((1, 1))
        if self.is_costly and final.test_outputs is not None:
            noise = final.test_outputs - exact.runner.predict(
                weights, examples.series, examples.test
            )

        def model(rows: Floats) -> Any:
            return exact.runner.one_step(weights, rows) + rng.choice(noise, len(rows))

        return Stepper(final.framing, model)


def _free(training: Training, recipe: Recipe) -> Training:
    """By another recipe, and without the station's engine."""
    circuit = DIGITAL if training.circuit == DIGITAL else built_in(training.architecture)
    return replace(training, recipe=recipe, circuit=circuit, judge=None)


def _pilot(small: Training, past: WindowedSeries, view: View) -> Stepper:
    framing, examples = past.prepared(view)
    training = replace(small, examples=examples)
    return _stepper(framing, training, training.result().weights)


def _judge(trials: Trials, framing: Framing, training: Training, weights: Floats) -> float:
    return trials.error(_stepper(framing, training, weights))


def _stepper(framing: Framing, training: Training, weights: Floats) -> Stepper:
    return Stepper(framing, partial(training.runner.one_step, weights))


def _train(run: Run, trainings: Mapping[str, Training]) -> dict[str, Trained]:
    """Train on a thread each, under one progress bar, and plot the QFWP's test error as it goes."""
    jobs = {
        name: TrainingJob(training, run.folder, f"{{}}-{name.lower()}.npz")
        for name, training in trainings.items()
    }
    name, first = next(iter(jobs.items()))
    epochs, shown = first.training.recipe.epochs, 0

    def show(finished_jobs: int) -> None:
        nonlocal shown
        state = first.state
        done = getattr(state, "epoch", epochs) if state else 0
        if state and name == "QFWP" and done > shown:
            run.plot("log10 of the test MSE", np.log10(state.history[shown:done, 1]))
        advance(done - shown)
        shown = done

    bar = run.progress(f"Training: {', '.join(jobs)}", epochs)
    with bar as advance, keeping(jobs.values()), thread_pool(len(jobs)) as pool:
        run_jobs(list(jobs.values()), pool, show)
    return {name: job.result for name, job in jobs.items()}
