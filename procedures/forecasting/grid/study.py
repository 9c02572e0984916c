"""A set of runs: what each one is, and one row of scores for each."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.grid.batched import run_on_gpu, side_by_side
from mesoq.procedures.forecasting.grid.cluster import run_on_cluster
from mesoq.procedures.forecasting.grid.jobs import Job, engine_lines, keep_to_engine
from mesoq.procedures.forecasting.grid.ledger import Ledger
from mesoq.procedures.forecasting.grid.pool import run_here
from mesoq.procedures.outcome import Plan
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.runners import DIGITAL, Circuit
from mesoq.reservoir.temporal.baselines import baselines
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.simulators.engine import Engine


@dataclass(frozen=True, eq=False)
class Entry:
    """One run of a study: a model and a seed on a series."""

    source: str  # as the user named it; Milan's cells share one
    data: Scaled
    architecture: Architecture
    seed: int


@dataclass(frozen=True)
class Study:
    """Runs that share a recipe and an engine, each with a digital control if ``digital``."""

    entries: Sequence[Entry]
    recipe: Recipe
    engine: Engine
    digital: bool = True

    def jobs(self) -> list[Job]:
        """The QFWPs in the order of the entries, and then their digital controls."""
        circuits: list[Circuit] = [self.engine, DIGITAL] if self.digital else [self.engine]
        return [
            Job(e.architecture, self.recipe, e.data.task, e.seed, circuit)
            for circuit in circuits
            for e in self.entries
        ]

    def plan(self, here: bool = True) -> Plan:
        """What the study will do, on this machine or else on a cluster."""
        jobs = self.jobs()
        each = {(entry.source, entry.data.source.cell): entry.data for entry in self.entries}
        lines = [
            f"{len(self.entries):,} runs on {len(each):,} series"
            + ", each with its digital control" * self.digital
            + f"; recipe {self.recipe.name}, {self.recipe.epochs:,} epochs, "
            + f"batch {self.recipe.batch}",
            *engine_lines(self.engine, jobs),
        ]
        if here and (together := len(side_by_side(self.engine, jobs))):
            lines.append(f"The GPU trains {together:,} of the {len(jobs):,} models side by side")
        digest = hashlib.sha256("".join(data.digest for data in each.values()).encode())
        return Plan(lines, self.engine.describe().processor, digest.hexdigest())

    def carry_out(self, run: Run, workers: int = 0, client: Any = None) -> list[Trained]:
        """Train what the run folder lacks, here or on a Dask client, in the order of jobs."""
        keep_to_engine(run.folder, self.engine)
        jobs = self.jobs()
        with run.progress("Training programmers", len(jobs)) as advance:
            ledger = Ledger(run.folder / "models", jobs, advance)
            if ledger.results:
                run.say(f"{len(ledger.results):,} of {len(jobs):,} models are trained already.")
            if client is None:
                run_on_gpu(ledger, self.engine)
                run_here(ledger, workers)
            else:
                run_on_cluster(client, ledger)
        return [ledger.results[index] for index in range(len(jobs))]

    def table(self, results: Sequence[Trained]) -> Any:
        """A DataFrame with a row for each run. One that diverged has its last finite test MSE."""
        simple = {
            data: {name: data.scores(found)["test_mse"] for name, found in baselines(data).items()}
            for data in {entry.data for entry in self.entries}
        }
        models, twins = results[: len(self.entries)], results[len(self.entries) :]
        frame = pd.DataFrame(
            {
                "series": entry.source,
                "cell": entry.data.source.cell or "",
                "variant": entry.architecture.variant,
                "qubits": entry.architecture.qubits,
                "layers": entry.architecture.layers,
                "window": entry.data.window,
                "seed": entry.seed,
                "learnt": entry.data.learnt,
                "test_mse": model.test_mse,
                "diverged_at_epoch": model.diverged_at or np.nan,
            }
            | simple[entry.data]
            for entry, model in zip(self.entries, models, strict=True)
        )
        if twins:
            frame["digital"] = [twin.test_mse for twin in twins]
            frame["digital_diverged_at_epoch"] = [twin.diverged_at or np.nan for twin in twins]
        return frame
