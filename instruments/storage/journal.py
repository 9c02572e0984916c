"""Measuring through readings.db, so that running a procedure again resumes it."""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qcodes.dataset import InterDependencies_, load_or_create_experiment
from qcodes.dataset.data_set import DataSet
from qcodes.dataset.sqlite.connection import atomic
from qcodes.parameters import ParamSpecBase

from mesoq.batches import SCATTERED, How
from mesoq.errors import FaultError, InputError
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.guard.drift import PATTERNS, require_same_sample, require_same_station
from mesoq.instruments.guard.signals import holding_signals
from mesoq.instruments.readings import Readings
from mesoq.instruments.station.loading import quiet_qcodes
from mesoq.instruments.storage.database import FORMAT, gate_column, open_database, read_stages
from mesoq.typing import Floats

_UNITS = {"pattern": "", "status": "", "conductance": "e^2/h", "time": "s"}


class Journal:
    """Stores each chunk as it arrives, and replays what the file holds. Use it on one thread."""

    def __init__(
        self, path: str | os.PathLike[str], conductor: ConductorBackend, seed: int = 0
    ) -> None:
        self.path, self.conductor, self.seed = Path(path), conductor, seed
        self._stored = read_stages(self.path) if self.path.exists() else {}
        for stage in self._stored.values():
            require_same_station(stage.backend, conductor)
        self._begun: set[str] = set()
        self._run: DataSet | None = None
        if not self.path.exists():
            # Renamed into place, so that a crash cannot leave half a set of tables.
            draft = self.path.with_suffix(".new")
            with self._writing():
                draft.unlink(missing_ok=True)
                open_database(draft).close()
                draft.replace(self.path)
        with self._writing():
            self._database = open_database(self.path)
            self._database.execute("PRAGMA busy_timeout = 60000")  # somebody may be plotting it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    @property
    def stored(self) -> int:
        """How many readings the file held when it was opened."""
        return sum(len(stage.readings) for stage in self._stored.values())

    def verify_sample(self) -> None:
        """Measure some of the latest stored patterns again, and refuse a changed sample."""
        latest: list[Readings] = []
        for stage in reversed(self._stored.values()):
            if sum(map(len, latest)) < PATTERNS:
                latest.append(stage.readings)
        # Without hardware the station says everything, and that was compared on opening.
        if self.conductor.moves_hardware and self.stored:
            volts = np.concatenate([readings.volts for readings in latest])
            expected = np.concatenate([readings.conductance for readings in latest])
            require_same_sample(self.conductor, volts, expected)

    def measure(
        self,
        stage: str,
        volts: ArrayLike,
        on_chunk: Callable[[Floats], object] = lambda new: None,
        how: How = SCATTERED,
    ) -> Floats:
        """The conductances of one named batch. ``on_chunk`` gets each pattern's first one."""
        if stage in self._begun:
            raise InputError(f"the stage {stage!r} was measured already; give each its own name")
        patterns = self.conductor.limits.checked_batch(volts, to_write=False)
        conductance = np.empty(len(patterns))
        done = reported = self._replay(stage, patterns, conductance)
        self._begun.add(stage)
        if done:
            on_chunk(conductance[:done])
        if done == len(patterns):
            return conductance
        self.conductor.reseed([self.seed, zlib.crc32(stage.encode()), done])
        parent = self._stored[stage].runs[-1] if stage in self._stored else None
        last_length = 0
        try:
            for chunk in self.conductor.stream(patterns, done):
                with holding_signals(), self._writing(), atomic(self._database):
                    if self._run is not None and chunk.start < done:
                        self._run.add_metadata("spoiled_from_pattern", chunk.start)
                    # QCoDeS cannot export a run whose array rows differ in length.
                    ragged = len(chunk) != last_length and not self.conductor.moves_hardware
                    if self._run is not None and (chunk.start < done or ragged):
                        parent = self._run.guid
                        self._finish_run()
                    self._run = self._run or self._new_run(stage, len(patterns), chunk, parent)
                    self._append(self._run, chunk)
                conductance[chunk.start : chunk.stop] = chunk.conductance
                done, last_length = chunk.stop, len(chunk)
                if done > reported:
                    on_chunk(conductance[reported:done])
                    reported = done
        finally:
            with suppress(FaultError), self._writing():  # every reading is stored by now
                self._finish_run()
        return conductance

    def _replay(self, stage: str, patterns: Floats, conductance: Floats) -> int:
        if stage not in self._stored:
            return 0
        stored = self._stored[stage]
        done = len(stored.readings)
        # Another machine may round the last bit of an amplitude differently.
        if stored.planned != len(patterns) or not np.allclose(
            stored.volts, patterns[:done], rtol=0, atol=1e-9
        ):
            raise InputError(f"{self.path} holds other patterns for the stage {stage!r}")
        conductance[:done] = stored.conductance
        self.conductor.skip(patterns[:done])
        return done

    def _columns(self, chunk: Readings) -> dict[str, Any]:
        gates = map(gate_column, self.conductor.limits.names)
        return {
            "pattern": chunk.index,
            "conductance": chunk.conductance,
            **dict(zip(gates, chunk.volts.T, strict=True)),
            **chunk.raw,
            "time": chunk.time,
            "status": chunk.status,
        }

    def _new_run(self, stage: str, planned: int, chunk: Readings, parent: str | None) -> DataSet:
        backend = self.conductor.describe()
        experiment = load_or_create_experiment("mesoq", backend["sample"], self._database)
        run = DataSet(conn=self._database, exp_id=experiment.exp_id, name=stage)
        kind = "numeric" if self.conductor.moves_hardware else "array"
        units = _UNITS | self.conductor.raw_units()
        pattern, *measured = (
            ParamSpecBase(name, kind, unit=units.get(name, "V")) for name in self._columns(chunk)
        )
        run.prepare(
            snapshot={"station": self.conductor.station_snapshot()},
            interdeps=InterDependencies_(dict.fromkeys(measured, (pattern,))),
            parent_datasets=[{"tail": parent, "edge_type": "continues"}] if parent else [],
        )
        header = {"format": FORMAT, "stage": stage, "planned": planned, "start": chunk.start}
        run.add_metadata("mesoq", json.dumps(header | {"backend": backend}))
        return run

    def _append(self, run: DataSet, chunk: Readings) -> None:
        columns = self._columns(chunk)
        if len(chunk) and self.conductor.moves_hardware:
            rows = zip(*(values.tolist() for values in columns.values()), strict=True)
            run.add_results([dict(zip(columns, row, strict=True)) for row in rows])
        elif len(chunk):
            run.add_results([columns])

    def _finish_run(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.mark_completed()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with quiet_qcodes():
                yield
        except (sqlite3.Error, OSError, RuntimeError) as error:
            cause: BaseException = error
            while cause.__cause__:  # QCoDeS wraps what SQLite said
                cause = cause.__cause__
            raise FaultError(f"cannot write {self.path}: {cause}") from error
