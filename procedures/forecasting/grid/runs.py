"""The runs of a grid: what each one is, and one row of scores for each."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from mesoq.files import Json
from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.grid.batched import fits_gpu, run_on_gpu
from mesoq.procedures.forecasting.grid.comparisons import DIVERGENCE
from mesoq.procedures.forecasting.inside import inside_figure
from mesoq.procedures.forecasting.trainings import (
    TrainingJob,
    engine_lines,
    keep_to_engine,
    keeping,
)
from mesoq.procedures.jobs import Pool, process_pool, run_jobs, thread_pool
from mesoq.procedures.outcome import Figure, Plan
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.runners import is_compiled
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.temporal.forecaster import baselines
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.simulators.compiled import thread_count
from mesoq.simulators.engine import Engine

_MOST_LOOKS = 4


@dataclass
class GridRun:
    """One run of a grid: the trainings of a QFWP and of its controls on a series."""

    source: str  # as the user named it; Milan's cells share one
    data: WindowedSeries
    view: View
    learnt: str
    trainings: Mapping[str, Training]
    results: dict[str, Trained] = field(default_factory=dict)


@dataclass(frozen=True)
class GridRuns:
    """Runs that share a recipe, an engine and their kinds of control."""

    runs: Sequence[GridRun]
    engine: Engine

    def plan(self, here: bool) -> Plan:
        """What the grid will do, on this machine or else on a cluster."""
        each = {(run.source, run.data.source.cell): run for run in self.runs}
        models = [run.trainings["QFWP"] for run in self.runs]
        _, *controls = self.runs[0].trainings
        beside = f", each beside {' and '.join(controls)}" if controls else ""
        lines = [
            f"{len(models):,} runs on {len(each):,} series{beside}; {models[0].recipe}",
            *engine_lines(self.engine, models),
        ]
        every = [training for run in self.runs for training in run.trainings.values()]
        if here and (together := sum(fits_gpu(self.engine, training) for training in every)):
            lines.append(f"The GPU trains {together:,} of the {len(every):,} models side by side")
        digests = "".join(run.data.digest(run.view) for run in each.values())
        digest = hashlib.sha256(digests.encode()).hexdigest()
        return Plan(lines, self.engine.describe().processor, digest)

    def carry_out(self, run: Run, workers: int, cluster: Pool | None = None) -> Any:
        """Train what the run folder lacks, here or on a cluster, and give a row for each run."""
        keep_to_engine(run.folder, self.engine)
        folder = run.folder / "models"
        folder.mkdir(exist_ok=True)
        # Their files are numbered in this order: the QFWPs, and then each kind of control.
        models = [(one, name) for name in self.runs[0].trainings for one in self.runs]
        jobs = [
            TrainingJob(one.trainings[name], folder, f"{number}-{{}}.npz")
            for number, (one, name) in enumerate(models)
        ]
        with run.progress("Training programmers", len(jobs)) as advance, keeping(jobs):
            if done := sum(job.finished for job in jobs):
                run.say(f"{done:,} of {len(jobs):,} models are trained already.")
                advance(done)
            if cluster:
                run_jobs(jobs, cluster, advance)
            run_on_gpu(jobs, self.engine, advance)
            shared = [job for job in jobs if is_compiled(job.training.circuit) and not job.finished]
            with process_pool(min(workers or thread_count(), len(shared))) as pool:
                run_jobs(shared, pool, advance)
            with thread_pool(1) as pool:  # another engine stays in this process
                run_jobs(jobs, pool, advance)
        for (one, name), job in zip(models, jobs, strict=True):
            one.results[name] = job.result
        return pd.DataFrame(self._rows())

    def inside(self) -> Iterator[Figure]:
        """For the first few series, inside each variant's worst run at its longest window."""

        def badness(run: GridRun) -> tuple[int, bool, float]:
            trained = run.results["QFWP"]
            return run.data.window, trained.diverged_at > 0, trained.test_mse

        worst: dict[str, dict[str, Any]] = {run.source: {} for run in self.runs}
        for run in sorted(self.runs, key=badness):
            training = run.trainings["QFWP"]
            worst[run.source][training.architecture.variant] = training, run.results["QFWP"]
        for number, (source, models) in enumerate(list(worst.items())[:_MOST_LOOKS], 1):
            title = f"{source}, each variant's worst run at its longest window"
            suffix = f"-{number}" if len(worst) > 1 else ""
            yield inside_figure(dict(sorted(models.items())), title, suffix)

    def _rows(self) -> Iterator[Json]:
        """A model that diverged has its last finite test MSE."""
        baselines_of = cache(_baselines)
        for run in self.runs:
            training = run.trainings["QFWP"]
            row = {
                "series": run.source,
                "cell": run.data.source.cell or "",
                "variant": training.architecture.variant,
                "qubits": training.architecture.qubits,
                "layers": training.architecture.layers,
                "window": run.data.window,
                "seed": training.seed,
                "learnt": run.learnt,
            }
            for name, trained in run.results.items():
                column = "test_mse" if name == "QFWP" else name
                row[column] = trained.test_mse
                row[DIVERGENCE[column]] = trained.diverged_at or np.nan
            yield row | baselines_of(run.data, run.view)


def _baselines(data: WindowedSeries, view: View) -> Json:
    steppers = baselines(data, view)
    return {name: np.mean(one.test_errors(data) ** 2) for name, one in steppers.items()}
