"""QFWP trainings as jobs that keep their checkpoints in the run folder, and their engine."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from mesoq.errors import InputError
from mesoq.procedures.folder import write_json
from mesoq.reservoir.arrays import save_arrays
from mesoq.reservoir.qfwp.progress import Checkpoint, Trained, load_state
from mesoq.reservoir.qfwp.runners import is_compiled
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.threads import one_blas_thread
from mesoq.simulators.engine import Engine

SLICE_SECONDS = 2.0  # the most that a crash or a lost worker loses


class TrainingJob:
    """A training whose ``state`` is in a file: a checkpoint, and in the end its result.

    ``name`` is that of both files, with {} for the word that tells them apart.
    """

    def __init__(self, training: Training, folder: Path, name: str) -> None:
        self.training = training
        self._paths = {
            Checkpoint: folder / name.format("checkpoint"),
            Trained: folder / name.format("result"),
        }
        self.state: Checkpoint | Trained | None = None
        for kind, path in self._paths.items():
            if path.exists():
                self.state = load_state(kind, path, training.architecture.size, training.recipe)
        self._saved = self.state

    @property
    def finished(self) -> bool:
        """Whether it has its result."""
        return isinstance(self.state, Trained)

    @property
    def result(self) -> Trained:
        """That of a finished job."""
        assert isinstance(self.state, Trained)
        return self.state

    def resumed(self) -> Training:
        """A copy of the training that stands where the job does."""
        assert not isinstance(self.state, Trained)
        return replace(self.training, checkpoint=self.state)

    def work(self, poll: Callable[[], object]) -> Checkpoint | Trained:
        """Train for one slice of time."""
        training = self.resumed()
        until = time.monotonic() + SLICE_SECONDS
        training.runner.poll = poll
        with one_blas_thread():  # the matrices are too small to share out
            while not training.finished:
                training.advance()
                self.state = training.progress
                poll()
                if time.monotonic() > until and not training.finished:
                    return training.progress
            return training.result()

    def keep(self, state: Checkpoint | Trained | None) -> None:
        """Store a checkpoint or the result, unless it is stored already."""
        if state is not self._saved and state is not None:
            save_arrays(self._paths[type(state)], vars(state))
            self.state = self._saved = state
            if self.finished:
                self._paths[Checkpoint].unlink(missing_ok=True)


@contextmanager
def keeping(jobs: Iterable[TrainingJob]) -> Iterator[None]:
    """However the block ends, store every step that these jobs have taken in this process."""
    try:
        with one_blas_thread():  # the threads' own limits end in any order
            yield
    finally:
        for job in jobs:
            job.keep(job.state)


def engine_lines(engine: Engine, trainings: Iterable[Training]) -> list[str]:
    """Name the engine and count its work; refuses a circuit that it cannot run."""
    about = engine.describe()
    total = 0
    for training in trainings:
        model = training.architecture
        examples = training.examples
        values, slopes = training.recipe.most_rows(len(examples.training), len(examples.test))
        per_value, per_slope = engine.circuits(model.shape)
        total += values * per_value + slopes * per_slope * model.outputs
    shots = f"{about.shots:,} shots" if about.shots else "exact"
    noise = f", noise: {about.noise}" if about.noise else ""
    line = f"Engine: {about.engine} on {about.target}, {about.precision}, {shots}{noise}"
    return [line] if is_compiled(engine) else [line, f"At most {circuits_and_shots(total, engine)}"]


def circuits_and_shots(circuits: int, engine: Engine) -> str:
    """An engine's work in words, such as "3 circuits and 3,000 shots"."""
    shots = engine.describe().shots
    return f"{circuits:,} circuits" + (f" and {circuits * shots:,} shots" if shots else "")


def keep_to_engine(folder: Path, engine: Engine) -> None:
    """A result names one engine, so a resumed run may not change it."""
    path = folder / "engine.json"
    described = asdict(engine.describe())
    if not path.exists():
        write_json(path, described)
    try:
        first = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if first != described:
        raise InputError(f"the run began on the engine {first}, and cannot go on with {described}")
