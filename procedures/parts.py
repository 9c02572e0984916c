"""One repeat of a procedure: an ordinary run in a folder inside that of the whole run."""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mesoq.errors import InputError
from mesoq.procedures import folder as layout
from mesoq.procedures.context import Run, Runnable
from mesoq.procedures.lifetime import carry_out, first_result, resumed_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.over import Over
from mesoq.reservoir.arrays import save_arrays

LOSSES = "losses.npz"  # of each test item, for the tests across seeds
# On the threads of a Dask worker: QCoDeS's names and Matplotlib's style belong to the process.
_ONE_AT_A_TIME = threading.Lock()
_OF_THE_VERDICT = ("verdict", "beats", "loses_to", "device_minus_control")


@dataclass(frozen=True)
class Part:
    """All that defines a repeat, as a value that another process can take on."""

    name: str  # of its folder
    kind: type[Runnable]
    settings: dict[str, Any]
    over: Over | None
    value: float  # on that axis
    draws_figures: bool
    first_seed: str | None  # with several seeds: the part whose calibration and table they share

    def finish_within(self, whole: Run, is_last: bool) -> None:
        """Begin or finish it on the whole run's conductor."""
        folder = whole.folder / self.name
        stored = layout.read_result(folder) if (folder / layout.RESULT).exists() else None
        begun = stored["format"] if stored else None
        procedure: Any = self.kind(**self.settings)
        procedure.is_one_of_seeds = self.first_seed is not None
        procedure.checked_settings()
        with Run(procedure, whole.station, whole.monitor, whole.opened_conductor, begun) as run:
            run.folder = folder
            if self.first_seed not in (None, self.name) and whole.is_measuring_real_sample:
                run.earlier_readings = whole.folder / str(self.first_seed) / layout.READINGS
            run.after_last_reading = whole.last_reading_taken if is_last else lambda: None
            plan = procedure.prepare(run)
            folder.mkdir(exist_ok=True)
            with layout.sole_writer(folder):
                if stored:
                    result = resumed_result(stored, plan, folder)
                else:
                    result = first_result(procedure, plan, run)
                carry_out(_AsPart(procedure, self), run, result)


@dataclass
class PartJob:
    """A part on a simulator, as a job. The worker opens the station anew, and returns the files."""

    part: Part
    whole: Path  # the whole run's folder
    station: Path
    station_text: bytes  # for a worker that does not share this computer's disk
    working_directory: Path
    inputs_digest: str
    finished: bool = False

    def work(self, poll: Callable[[], object]) -> dict[str, bytes]:
        """Carry the part out in a scratch folder."""
        if self.working_directory.is_dir():  # paths among the settings start there
            os.chdir(self.working_directory)
        procedure = self.part.kind(**self.part.settings)
        with _ONE_AT_A_TIME, TemporaryDirectory() as scratch:
            copy = Path(scratch, layout.STATION_COPY)
            copy.write_bytes(self.station_text)
            station = self.station if self.station.is_file() else copy
            with Run(procedure, station, _Mute(poll)) as run:
                run.folder = Path(scratch)
                if self.part.over:
                    self.part.over.move(run.conductor, self.part.value)
                self.part.finish_within(run, is_last=True)
            folder = Path(scratch, self.part.name)
            if layout.read_result(folder)["inputs_digest"] != self.inputs_digest:
                raise InputError(f"a worker found other input data for {self.part.name}")
            files = [path for path in folder.rglob("*") if path.is_file()]
            return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    def keep(self, outcome: dict[str, bytes]) -> None:
        """Store the part's files. Its folder appears whole, or not at all."""
        draft = self.whole / f".{self.part.name}"
        for name, content in outcome.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        draft.rename(self.whole / self.part.name)
        self.finished = True


class _Mute(Monitor):
    """For a worker: it shows nothing, and stops when its pool does."""

    def __init__(self, poll: Callable[[], object]) -> None:
        super().__init__()
        self._poll = poll

    def say(self, line: str) -> None:
        pass

    def should_stop(self) -> bool:
        return bool(self._poll())

    def progress(self, label: str, total: int) -> Any:
        return nullcontext(int)


@dataclass(frozen=True)
class _AsPart:
    """A procedure that leaves the drawing, and the verdict on several seeds, to others."""

    procedure: Runnable
    part: Part

    def prepare(self, run: Run) -> Plan:
        return self.procedure.prepare(run)

    def compute(self, run: Run) -> Outcome:
        from mesoq.procedures.report import write_csv

        outcome = self.procedure.compute(run)
        if self.part.first_seed and outcome.losses:
            save_arrays(run.folder / LOSSES, outcome.losses.arrays())
            outcome = _without_verdict(outcome)
        if self.part.draws_figures:
            return outcome
        for figure in outcome.figures:
            write_csv(run.folder / f"{figure.name}.csv", figure.numbers)
        return replace(outcome, figures=[])


def _without_verdict(outcome: Outcome) -> Outcome:
    """One seed's own verdict would not cover the luck of its masks."""
    sentences = outcome.details["verdict"].values()
    return replace(
        outcome,
        summary=[line for line in outcome.summary if line not in sentences],
        details={key: item for key, item in outcome.details.items() if key not in _OF_THE_VERDICT},
        tables=[table for table in outcome.tables if table.name != "verdict"],
    )
