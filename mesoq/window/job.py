"""One entry of the queue, as PyMeasure's manager and worker expect it."""

import re
import traceback
from pathlib import Path

from pymeasure.experiment import Procedure, Results

from mesoq.errors import Aborted, MesoqError
from mesoq.procedures.base import Experiment
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.window.monitor import WindowMonitor

_ENDED = (Procedure.FINISHED, Procedure.FAILED, Procedure.ABORTED)


class Job(Procedure):  # type: ignore[misc]
    """Starts an experiment, or resumes a folder, through the command line's own functions."""

    def __init__(
        self,
        work: Experiment | Path,
        station: Path,
        out: Path | None = None,
        dry_run: bool = False,
    ) -> None:
        self._status = Procedure.QUEUED
        super().__init__()
        self.work = work
        self.station = station
        self.out = out
        self.dry_run = dry_run
        self.monitor = WindowMonitor(lambda: self.should_stop())
        self.agreed = False  # the user has said yes to it beforehand
        self.ending = ""  # why it did not finish

    @property
    def status(self) -> int:
        """One of PyMeasure's statuses."""
        return int(self._status)

    @status.setter
    def status(self, status: int) -> None:
        # The manager hears of RUNNING late, and would set it again on a job that has failed since.
        if self._status not in _ENDED:
            self._status = status

    @property
    def title(self) -> str:
        """The procedure's name, with the options that were changed."""
        if isinstance(self.work, Path):
            return f"resume {self.work.name}"
        changed = [
            f"{name}={getattr(self.work, name)}"
            for name, parameter in self.work.declared().items()
            if getattr(self.work, name) != parameter.default
        ]
        title = " ".join([self.work.name, *changed])
        return f"{title} (dry run)" if self.dry_run else title

    def execute(self) -> None:
        """Carry the job out, on the worker's thread."""
        work = self.work
        monitor = self.monitor
        try:
            if isinstance(work, Path):
                monitor.folder = resume_run(work, self.station, yes=self.agreed, monitor=monitor)
            else:
                run_procedure(
                    work,
                    self.station,
                    self.out,
                    dry_run=self.dry_run,
                    yes=self.agreed,
                    monitor=monitor,
                )
        except Exception as error:
            self.ending = str(error) or type(error).__name__
            monitor.say(self.ending if isinstance(error, MesoqError) else traceback.format_exc())
            if isinstance(error, Aborted):
                raise KeyboardInterrupt from error  # which is what a worker counts as an abort
            raise
        finally:
            # An experiment holds its data, and the window stays open all day.
            if isinstance(work, Experiment):
                self.work = type(work)(**work.checked_settings())
        self.status = Procedure.FINISHED
        self.emit("status", Procedure.FINISHED)

    def should_stop(self) -> bool:
        """The worker replaces this."""
        return False


class NoFile(Results):  # type: ignore[misc]
    """PyMeasure's results without their CSV file: the run folder is the only record."""

    def __init__(self, job: Job) -> None:
        self.procedure = job
        # Paths lose their folders, or PyMeasure would show only what follows the last slash.
        self.data_filename = re.sub(r"[^\s=]*[/\\]", "", job.title)
        self.data_filenames: list[str] = []

    def store_metadata(self) -> None:
        """Nothing: there is no file to store it in."""
