"""The runs of a grid: what each one is, and one row of scores for each."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.grid.batched import fits_gpu, run_on_gpu
from mesoq.procedures.forecasting.inside import inside_figure
from mesoq.procedures.forecasting.trainings import (
    TrainingJob,
    engine_lines,
    keep_to_engine,
    keeping,
    with_controls,
)
from mesoq.procedures.jobs import Pool, process_pool, run_jobs, thread_pool
from mesoq.procedures.outcome import Figure, Plan
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.runners import is_compiled
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.temporal.forecaster import baselines
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.simulators.compiled import thread_count
from mesoq.simulators.engine import Engine

_MOST_LOOKS = 4


class GridRun(NamedTuple):
    """One run of a grid: a QFWP's training on a series."""

    source: str  # as the user named it; Milan's cells share one
    data: WindowedSeries
    view: View
    framing: Framing
    training: Training


@dataclass(frozen=True)
class GridRuns:
    """Runs that share a recipe and an engine, and the controls that are trained beside each."""

    runs: Sequence[GridRun]
    engine: Engine
    digital: bool = True
    lstm: bool = False

    @cached_property
    def trainings(self) -> list[Training]:
        """The QFWPs in the order of the runs, then their digital controls, and then the LSTMs."""
        each = [with_controls(run.training, self.digital, self.lstm) for run in self.runs]
        return [trainings[name] for name in each[0] for trainings in each]

    @property
    def controls(self) -> list[str]:
        """The names of those that are trained."""
        return list(with_controls(self.runs[0].training, self.digital, self.lstm))[1:]

    def plan(self, here: bool = True) -> Plan:
        """What the grid will do, on this machine or else on a cluster."""
        each = {(run.source, run.data.source.cell): run for run in self.runs}
        controls = f", each beside {' and '.join(self.controls)}" if self.controls else ""
        lines = [
            f"{len(self.runs):,} runs on {len(each):,} series{controls}; "
            f"{self.trainings[0].recipe}",
            *engine_lines(self.engine, self.trainings[: len(self.runs)]),
        ]
        if here and (together := sum(fits_gpu(self.engine, one) for one in self.trainings)):
            lines.append(
                f"The GPU trains {together:,} of the {len(self.trainings):,} models side by side"
            )
        digests = "".join(run.data.digest(run.view) for run in each.values())
        digest = hashlib.sha256(digests.encode()).hexdigest()
        return Plan(lines, self.engine.describe().processor, digest)

    def carry_out(self, run: Run, workers: int = 0, cluster: Pool | None = None) -> list[Trained]:
        """Train what the run folder lacks, here or on a cluster, in the order of `trainings`."""
        keep_to_engine(run.folder, self.engine)
        folder = run.folder / "models"
        folder.mkdir(exist_ok=True)
        jobs = [TrainingJob(one, folder, f"{n}-{{}}.npz") for n, one in enumerate(self.trainings)]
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
        return [job.result for job in jobs]

    def table(self, results: Sequence[Trained]) -> Any:
        """A DataFrame with a row for each run. One that diverged has its last finite test MSE."""
        simple = {
            data: {
                name: np.mean(baseline.test_errors(data) ** 2)
                for name, baseline in baselines(data, view).items()
            }
            for data, view in {run.data: run.view for run in self.runs}.items()
        }
        frame = pd.DataFrame(
            {
                "series": source,
                "cell": data.source.cell or "",
                "variant": training.architecture.variant,
                "qubits": training.architecture.qubits,
                "layers": training.architecture.layers,
                "window": data.window,
                "seed": training.seed,
                "learnt": framing.learnt,
                "test_mse": model.test_mse,
                "diverged_at_epoch": model.diverged_at or np.nan,
            }
            | simple[data]
            for (source, data, _, framing, training), model in zip(self.runs, results, strict=False)
        )
        for number, name in enumerate(self.controls, 1):
            twins = results[number * len(self.runs) :][: len(self.runs)]
            frame[name] = [twin.test_mse for twin in twins]
            frame[f"{name}_diverged_at_epoch"] = [twin.diverged_at or np.nan for twin in twins]
        return frame

    def inside(self, results: Sequence[Trained]) -> list[Figure]:
        """For the first few series, inside each variant's worst run at its longest window."""

        def badness(pair: tuple[GridRun, Trained]) -> tuple[int, bool, float]:
            run, trained = pair
            return run.data.window, trained.diverged_at > 0, trained.test_mse

        worst: dict[str, dict[str, Any]] = {run.source: {} for run in self.runs}
        for run, trained in sorted(zip(self.runs, results, strict=False), key=badness):
            worst[run.source][run.training.architecture.variant] = run.training, trained
        return [
            inside_figure(
                dict(sorted(models.items())),
                f"{source}, each variant's worst run at its longest window",
                f"-{number}" if len(worst) > 1 else "",
            )
            for number, (source, models) in enumerate(list(worst.items())[:_MOST_LOOKS], 1)
        ]
