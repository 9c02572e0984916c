"""One repeat of a procedure: a run in a folder inside that of the whole run, which reports it."""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures import folder as layout
from mesoq.procedures.context import Run, Runnable
from mesoq.procedures.lifetime import carry_out, first_result, resumed_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.over import Over

# On the threads of a Dask worker: QCoDeS's names and Matplotlib's style belong to the process.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Part:
    """All that defines a repeat, as a value that another process can take on."""

    name: str  # of its folder
    kind: type[Runnable]
    settings: Json
    over: Over | None
    value: float  # on that axis
    draws_figures: bool
    first_seed: str | None  # with several seeds: the part whose calibration and table they share

    def finish_within(self, whole: Run, is_last: bool) -> None:
        """Begin or finish it on the whole run's conductor."""
        folder = whole.folder / self.name
        stored = layout.read_result(folder) if (folder / layout.RESULT).exists() else {}
        procedure = self.kind(**self.settings)
        procedure.checked_settings()
        conductor = whole.opened_conductor
        with Run(procedure, whole.station, whole.monitor, conductor, stored.get("format")) as run:
            run.folder = folder
            run.is_part = True
            run.shared = whole.shared
            if self.over:
                run.rivals = whole.shared.setdefault(procedure.seed, {})
            run.is_one_of_seeds = self.first_seed is not None
            run.draws_figures = self.draws_figures
            if self.first_seed not in (None, self.name) and whole.is_measuring_real_sample:
                run.earlier_readings = whole.folder / str(self.first_seed) / layout.READINGS
            run.after_last_reading = whole.last_reading_taken if is_last else lambda: None
            plan = procedure.prepare(run)
            folder.mkdir(exist_ok=True)
            with layout.sole_writer(folder):
                result = resumed_result(stored, plan, folder) if stored else first_result(run, plan)
                carry_out(procedure, run, result)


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
        part = self.part
        if self.working_directory.is_dir():  # paths among the settings start there
            os.chdir(self.working_directory)
        with _ONE_AT_A_TIME, TemporaryDirectory() as scratch:
            station = self.station
            if not station.is_file():
                station = Path(scratch, layout.STATION_COPY)
                station.write_bytes(self.station_text)
            with Run(part.kind(**part.settings), station, _Mute(poll)) as run:
                run.folder = Path(scratch)
                if part.over:
                    part.over.move(run.conductor, part.value)
                part.finish_within(run, is_last=True)
            folder = run.folder / part.name
            if layout.read_result(folder)["inputs_digest"] != self.inputs_digest:
                raise InputError(f"a worker found other input data for {part.name}")
            files = filter(Path.is_file, folder.rglob("*"))
            return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    def keep(self, outcome: dict[str, bytes]) -> None:
        """Store the part's files. Its folder appears whole, or not at all."""
        draft = self.whole / f".{self.part.name}"
        for name, content in outcome.items():
            path = draft / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        draft.rename(self.whole / self.part.name)
        self.finished = True


@dataclass
class _Mute(Monitor):
    """For a worker: it shows nothing, and stops when its pool does."""

    poll: Callable[[], object]

    def say(self, line: str) -> None:
        pass

    def should_stop(self) -> bool:
        return bool(self.poll())

    def progress(self, label: str, total: int) -> Any:
        return nullcontext(int)
