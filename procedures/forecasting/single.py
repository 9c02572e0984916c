"""One QFWP on one series, with its digital twin, checkpoints and the convergence figure."""

import time
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.grid.jobs import SLICE_SECONDS, Job, engine_lines, keep_to_engine
from mesoq.procedures.forecasting.stored import Forecaster
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.procedures.outcome import Figure, Outcome, Plan
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.runners import DIGITAL, Circuit
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.simulators.engine import Engine
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class SingleProgrammer:
    data: Scaled
    architecture: Architecture
    recipe: Recipe
    seed: int
    engine: Engine

    def plan(self) -> Plan:
        shape, recipe = self.architecture, self.recipe
        model = (
            f"QFWP {shape.variant}: {shape.qubits} qubits ({shape.readout} read), {shape.layers} "
            f"layers; recipe {recipe.name}, {recipe.epochs:,} epochs, batch {recipe.batch}"
        )
        lines = [self.data.describe(), model, *engine_lines(self.engine, [self._job(self.engine)])]
        return Plan(lines, self.engine.describe().processor, self.data.digest)

    def outcome(self, run: Run) -> Outcome:
        keep_to_engine(run.folder, self.engine)
        data = self.data
        with threadpool_limits(1, "blas"):  # the matrices are too small to share out
            model, predicted = _train(run, self._job(self.engine), "qfwp")
            control, digital = _train(run, self._job(DIGITAL), "digital")
            controls = {"digital": data.forecasts(digital)}
            found = forecast_outcome(data, "QFWP", data.forecasts(predicted), controls)
        Forecaster(self.architecture, model.weights, data.task.window, data.inputs).save(run.folder)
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
            figures=[*found.figures, _convergence(self.recipe, model, control)],
            engine=asdict(self.engine.describe()),
        )

    def _job(self, circuit: Circuit) -> Job:
        return Job(self.architecture, self.recipe, self.data.task, self.seed, circuit)


def _train(run: Run, job: Job, name: str) -> tuple[Trained, Floats]:
    """The result, and the model's outputs for the test part."""
    path = run.folder / f"checkpoint-{name}.npz"
    training, shown, saved = job.training(job.stored(path)), 0, time.monotonic()
    with run.progress(f"Training: {name}", job.recipe.epochs) as advance:
        training.runner.poll = lambda: advance(0)
        try:
            while not training.finished:
                training.advance()
                now = training.progress
                if name == "qfwp" and now.epoch > shown:
                    run.plot("log10 of the test MSE", np.log10(now.history[shown : now.epoch, 1]))
                advance(now.epoch - shown)
                shown = now.epoch
                if time.monotonic() > saved + SLICE_SECONDS / 5:
                    now.save(path)
                    saved = time.monotonic()
        finally:
            training.progress.save(path)
        trained = training.result()
        return trained, training.runner.predict(trained.weights, job.task.series, training.test)


def _convergence(recipe: Recipe, model: Trained, control: Trained) -> Figure:
    epochs = np.arange(1, recipe.epochs + 1)
    curves = {
        "QFWP, training": model.history[:, 0],
        "QFWP, test": model.history[:, 1],
        "digital control, test": control.history[:, 1],
    }
    stages = np.repeat([s.name for s in recipe.stages], [s.epochs for s in recipe.stages])

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        axes.set(xlabel="Epoch", ylabel="MSE (scaled series)", yscale="log")
        for name, curve in curves.items():
            axes.plot(epochs, curve, ".-" if len(epochs) < 30 else "-", label=name)
        for edge in np.flatnonzero(stages[1:] != stages[:-1]):
            axes.axvline(edge + 1.5, color="0.8", linewidth=0.8, zorder=0)
        if model.diverged_at:
            axes.axvline(model.diverged_at, color="k", linestyle=":", label="diverged")
        else:
            axes.plot(
                epochs[stages == recipe.stages[model.stage].name][-1],
                model.test_mse,
                "ko",
                ms=4,
                label="kept",
            )
        canvas.legend(loc="outside upper center", ncols=4)

    names = ", ".join(stage.name for stage in recipe.stages)
    caption = f"Error after each epoch. Stages: {names}. The test error decides nothing."
    return Figure("convergence", caption, draw, {"epoch": epochs, "stage": stages} | curves)
