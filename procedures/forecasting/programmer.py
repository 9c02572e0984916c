"""``mesoq run forecast --model qfwp``"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.figures import convergence_figure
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
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.runners import DIGITAL, Circuit, is_compiled, reseed
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.temporal.forecaster import Stepper
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.simulators.circuit import MAX_LAYERS
from mesoq.simulators.engine import Engine


@dataclass
class ProgrammerLearner(Learner):
    """A QFWP on the station's circuit engine, beside its digital control."""

    architecture: Architecture
    recipe: Recipe
    seed: int
    engine: Engine

    def __post_init__(self) -> None:
        examples = self.data.examples(self.framing)
        self.training = Training(self.architecture, self.recipe, examples, self.seed, self.engine)
        self.is_costly = not is_compiled(self.engine)

    def plan(self) -> Plan:
        """The model, and the circuits that it will take."""
        model = self.architecture
        lines = [
            *self.lines,
            f"QFWP {model.variant}: {model.qubits} qubits ({model.readout} read), {model.layers} "
            f"layers; {self.recipe}",
            *engine_lines(self.engine, [self.training]),
        ]
        if self.looped and self.is_costly:
            circuits = self.looped * self.engine.circuits(model.shape)[0]
            lines.append(
                f"The closed loops take a further {circuits_and_shots(circuits, self.engine)}"
            )
        return Plan(lines, self.engine.describe().processor, self.data.digest(self.view))

    def fit(self, run: Run) -> Mapping[str, Stepper]:
        """Train the QFWP and its control side by side."""
        keep_to_engine(run.folder, self.engine)
        trainings = {"QFWP": self.training, "digital": replace(self.training, circuit=DIGITAL)}
        self._trained = _train(run, trainings)
        examples = self.training.examples
        reseed(self.engine, self.seed, self.recipe.epochs)
        steppers = {}
        with run.progress("Testing", len(trainings)) as advance:
            for name, training in trainings.items():
                runner, trained = training.runner, self._trained[name]
                runner.poll = partial(advance, 0)
                tested = runner.predict(trained.weights, examples.series, examples.test)
                steppers[name] = Stepper(
                    self.framing, partial(runner.one_step, trained.weights), tested
                )
                advance(1)
        return steppers

    def backtest(self, run: Run) -> Intervals:
        """Train again on the earlier training windows, as far as the stage that was kept.

        That is on the built-in engine, or past its depth with the digital control in its place.
        """
        past, final = self.data.earlier(), self._trained["QFWP"]
        stages = self.recipe.stages[: final.stage + 1]
        recipe = replace(self.recipe, stages=stages, finalists=(final.stage,))
        circuit: Circuit = None if self.architecture.layers <= MAX_LAYERS else DIGITAL
        framing = past.framing(self.view)
        training = Training(self.architecture, recipe, past.examples(framing), self.seed, circuit)
        steppers = [_stepper(framing, training, _train(run, {"backtest": training})["backtest"])]
        if circuit is None:
            steppers.append(_stepper(self.framing, training, final))
        return Intervals.from_backtest(past, self.horizon, *steppers)

    def finish(self, run: Run, outcome: Outcome, intervals: Intervals) -> Outcome:
        """Store the QFWP, and say how the trainings went."""
        model, control = self._trained.values()
        adapter = SeriesAdapter(self.framing, intervals)
        Forecaster(self.architecture, model.weights, adapter).save(run.folder)
        diverged = [
            f"The {name} diverged in epoch {trained.diverged_at}; its score is the last finite one."
            for name, trained in (("QFWP", model), ("digital control", control))
            if trained.diverged_at
        ]
        details = {
            "diverged_at_epoch": model.diverged_at or None,
            "digital_diverged_at_epoch": control.diverged_at or None,
            "kept_stage": self.recipe.stages[model.stage].name,
        }
        return replace(
            outcome,
            summary=[*diverged, *outcome.summary],
            details={**outcome.details, **details},
            figures=[*outcome.figures, convergence_figure(self.recipe, model, control)],
            engine=asdict(self.engine.describe()),
        )


def _stepper(framing: Framing, training: Training, trained: Trained) -> Stepper:
    return Stepper(framing, partial(training.runner.one_step, trained.weights))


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
