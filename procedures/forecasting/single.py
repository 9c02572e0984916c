"""One QFWP on one series, with its digital control, its backtest and their checkpoints."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from mesoq.errors import Aborted
from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.figures import convergence_figure
from mesoq.procedures.forecasting.grid.jobs import (
    SLICE_SECONDS,
    Job,
    circuits_and_shots,
    engine_lines,
    keep_to_engine,
)
from mesoq.procedures.forecasting.stored import Forecaster
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import Progress, Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.runners import DIGITAL, Circuit, is_compiled
from mesoq.reservoir.temporal.backtests import ClosedLoops, Intervals, earlier, horizon_starts
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.simulators.circuit import MAX_LAYERS
from mesoq.simulators.engine import Engine
from mesoq.typing import Floats, Integers


@dataclass(frozen=True)
class SingleProgrammer:
    """A forecast by a QFWP on the station's circuit engine."""

    data: Scaled
    horizon: int
    architecture: Architecture
    recipe: Recipe
    seed: int
    engine: Engine

    def plan(self) -> Plan:
        """The model, and the circuits that it will take."""
        shape, recipe, about = self.architecture, self.recipe, self.engine.describe()
        model = (
            f"QFWP {shape.variant}: {shape.qubits} qubits ({shape.readout} read), {shape.layers} "
            f"layers; recipe {recipe.name}, {recipe.epochs:,} epochs, batch {recipe.batch}"
        )
        lines = [self.data.describe(), *self.data.source.notes, model]
        lines += engine_lines(self.engine, [self._job(self.engine)])
        looped = len(self._starts()) * self.horizon * self.engine.circuits(shape.shape)[0]
        if self.horizon > 1 and not is_compiled(self.engine):
            lines.append(f"The closed loops take a further {circuits_and_shots(looped, about)}")
        return Plan(lines, about.processor, self.data.digest)

    def outcome(self, run: Run) -> Outcome:
        """Train the QFWP and its control, run the backtest and the closed loops, and store it."""
        keep_to_engine(run.folder, self.engine)
        data = self.data
        with threadpool_limits(1, "blas"):  # the matrices are too small to share out
            with _training_aside(run, self._job(DIGITAL), "digital") as finish:
                model, predicted = _train(run, self._job(self.engine), "qfwp")
                intervals = self._backtest(run, model)
                control, digital = finish()
            stored = Forecaster(self.architecture, model.weights, data.framing, intervals)
            steppers = {
                "QFWP": stored.stepper(self.engine),
                "digital": replace(stored, weights=control.weights).stepper(DIGITAL),
            }
            with run.progress("Closed loops", self.horizon * len(steppers)) as advance:
                loops = ClosedLoops.of(data, steppers, self._starts(), self.horizon, advance)
            tests = data.forecasts(predicted), {"digital": data.forecasts(digital)}
            found = forecast_outcome(data, "QFWP", *tests, intervals, loops)
        stored.save(run.folder)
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
            found,
            summary=[*diverged, *found.summary],
            details={**found.details, **details},
            figures=[*found.figures, convergence_figure(self.recipe, model, control)],
            engine=asdict(self.engine.describe()),
        )

    def _job(self, circuit: Circuit) -> Job:
        return Job(self.architecture, self.recipe, self.data.task, self.seed, circuit)

    def _starts(self) -> Integers:
        """Other engines are slow or paid for, so there the loops take as long as one test."""
        most = 0 if is_compiled(self.engine) else max(len(self.data.test) // self.horizon, 1)
        return horizon_starts(self.data, self.horizon, most)

    def _backtest(self, run: Run, final: Trained) -> Intervals:
        """Train again on the earlier training windows, as far as the stage that was kept.

        That is on the built-in engine, or past its depth with the digital control in its place.
        """
        past, kept = earlier(self.data), final.stage
        recipe = replace(self.recipe, stages=self.recipe.stages[: kept + 1], finalists=(kept,))
        circuit: Circuit = None if self.architecture.layers <= MAX_LAYERS else DIGITAL
        job = Job(self.architecture, recipe, past.task, self.seed, circuit)
        model = Forecaster(self.architecture, _train(run, job, "backtest")[0].weights, past.framing)
        steppers = [model.stepper(circuit)]
        if circuit is None:
            steppers.append(
                Forecaster(self.architecture, final.weights, self.data.framing).stepper()
            )
        return Intervals.from_backtest(past, self.horizon, *steppers)


def _train(run: Run, job: Job, name: str) -> tuple[Trained, Floats]:
    """Train under a progress bar, and plot the QFWP's own test error as it goes."""
    shown = 0
    with run.progress(f"Training: {name}", job.recipe.epochs) as advance:

        def show(now: Progress) -> None:
            nonlocal shown
            if name == "qfwp" and now.epoch > shown:
                run.plot("log10 of the test MSE", np.log10(now.history[shown : now.epoch, 1]))
            advance(now.epoch - shown)
            shown = now.epoch

        return _checkpointed(job, run.folder / f"checkpoint-{name}.npz", show)


@contextmanager
def _training_aside(
    run: Run, job: Job, name: str
) -> Iterator[Callable[[], tuple[Trained, Floats]]]:
    """Train on another thread, which the kernels allow. Yields a function that waits for it."""
    left = threading.Event()

    def check(now: Progress) -> None:
        if left.is_set():
            raise Aborted("the run was stopped")

    def finish() -> tuple[Trained, Floats]:
        with run.progress(f"Training: {name}", 1) as advance:
            while not wait([future], 0.1).done:
                advance(0)
            advance(1)
        return future.result()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(_checkpointed, job, run.folder / f"checkpoint-{name}.npz", check)
        try:
            yield finish
        finally:
            left.set()


def _checkpointed(
    job: Job, path: Path, watch: Callable[[Progress], None]
) -> tuple[Trained, Floats]:
    """The result, and the model's outputs for the test part. ``watch`` raises to stop it."""
    training, saved = job.training(job.stored(path)), time.monotonic()
    training.runner.poll = lambda: watch(training.progress)
    try:
        while not training.finished:
            training.advance()
            watch(training.progress)
            if time.monotonic() > saved + SLICE_SECONDS / 5:
                training.progress.save(path)
                saved = time.monotonic()
    finally:
        training.progress.save(path)
    trained = training.result()
    return trained, training.runner.predict(trained.weights, job.task.series, job.task.test)
