"""One model to train, as a value that another process can take on, a slice of time at once."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from mesoq.errors import InputError
from mesoq.procedures.folder import write_json
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import Progress, Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.runners import DIGITAL, Circuit, is_compiled
from mesoq.reservoir.qfwp.training import Task, Training
from mesoq.simulators.engine import Description, Engine

SLICE_SECONDS = 5.0  # the most that a crash loses, and the longest that a stop waits


@dataclass(frozen=True, eq=False)
class Job:
    """All that defines one training."""

    architecture: Architecture
    recipe: Recipe
    task: Task
    seed: int
    circuit: Circuit

    def training(self, progress: Progress | None = None) -> Training:
        """The training, from its start or from a checkpoint."""
        return Training(
            self.architecture, self.recipe, self.task, self.seed, self.circuit, progress
        )

    def stored(self, path: Path) -> Progress | None:
        """The checkpoint in this file, if there is one."""
        return Progress.load(path, self.architecture.size, self.recipe) if path.exists() else None


def work(job: Job, progress: Progress | None) -> Progress | Trained:
    """Train for one slice of time."""
    training, until = job.training(progress), time.monotonic() + SLICE_SECONDS
    with threadpool_limits(1, "blas"):
        while not training.finished:
            training.advance()
            if time.monotonic() > until and not training.finished:
                return training.progress
        return training.result()


def engine_lines(engine: Engine, jobs: Iterable[Job]) -> list[str]:
    """Name the engine and count its work; refuses a circuit that it cannot run."""
    described, total = engine.describe(), 0
    for job in jobs:
        if job.circuit != DIGITAL:
            rows = job.recipe.most_rows(len(job.task.training), len(job.task.test))
            costs = engine.circuits(job.architecture.shape)
            total += rows[0] * costs[0] + rows[1] * costs[1] * job.architecture.outputs
    shots = f"{described.shots:,} shots" if described.shots else "exact"
    noise = f", noise: {described.noise}" if described.noise else ""
    lines = [
        f"Engine: {described.engine} on {described.target}, {described.precision}, {shots}{noise}"
    ]
    if not is_compiled(engine):
        lines.append(f"At most {circuits_and_shots(total, described)}")
    return lines


def circuits_and_shots(circuits: int, described: Description) -> str:
    """An engine's work in words, such as "3 circuits and 3,000 shots"."""
    shots = f" and {circuits * described.shots:,} shots" if described.shots else ""
    return f"{circuits:,} circuits{shots}"


def keep_to_engine(folder: Path, engine: Engine) -> None:
    """A result names one engine, so a resumed run may not change it."""
    path, described = folder / "engine.json", asdict(engine.describe())
    if not path.exists():
        write_json(path, described)
        return
    try:
        first = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if first != described:
        raise InputError(f"the run began on the engine {first}, and cannot go on with {described}")
