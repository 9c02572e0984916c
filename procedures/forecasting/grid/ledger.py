"""What each job of a study has done so far, kept in the run folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mesoq.procedures.forecasting.grid.jobs import Job
from mesoq.reservoir.qfwp.progress import Progress, Trained


class Ledger:
    """A checkpoint for each job that has begun; that of a finished job is its result."""

    def __init__(self, folder: Path, jobs: Sequence[Job], advance: Callable[[int], None]) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.jobs, self.advance = folder, jobs, advance
        self.results: dict[int, Trained] = {}
        for index in range(len(jobs)):
            if (path := self._path(index, "result")).exists():
                self.results[index] = Trained.load(
                    path, jobs[index].architecture.size, jobs[index].recipe
                )
        advance(len(self.results))

    def waiting(self) -> list[int]:
        """The indices of the jobs without a result."""
        return [index for index in range(len(self.jobs)) if index not in self.results]

    def progress(self, index: int) -> Progress | None:
        """A job's checkpoint, if it has begun."""
        return self.jobs[index].stored(self._path(index, "checkpoint"))

    def record(self, index: int, done: Progress | Trained) -> None:
        """Store a job's checkpoint or result, and then raise if the run is to stop."""
        if isinstance(done, Trained):
            done.save(self._path(index, "result"))
            self._path(index, "checkpoint").unlink(missing_ok=True)
            self.results[index] = done
        else:
            done.save(self._path(index, "checkpoint"))
        self.advance(isinstance(done, Trained))

    def _path(self, index: int, kind: str) -> Path:
        return self.folder / f"{index}-{kind}.npz"
