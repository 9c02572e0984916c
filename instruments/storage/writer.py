"""Writing readings.db on a thread of its own, so that no disk and no reader delays a rack."""

import json
import logging
import math
import sqlite3
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from qcodes.dataset import InterDependencies_, load_or_create_experiment
from qcodes.dataset.data_set import DataSet
from qcodes.dataset.sqlite.connection import atomic
from qcodes.parameters import ParamSpecBase

from mesoq.errors import FaultError
from mesoq.files import Json, replacing
from mesoq.instruments.guard.threads import Callback
from mesoq.instruments.readings import Readings
from mesoq.instruments.storage.database import Header, gate_column, open_database

_THREAD = "readings.db"
_UNITS = {
    "conductance": "e^2/h",
    **dict.fromkeys(["time", "moved", "delay"], "s"),
    **dict.fromkeys(["pattern", "status", "leg", "checks"], ""),
}
_LOCK_POLL_MS = 50
_LOCK_PATIENCE_S = 10.0  # on closing, for another program to let go of the file

# QCoDeS logs a traceback for each failed write, which the caller is told of anyway.
logging.getLogger("qcodes.dataset.sqlite.connection").addFilter(
    lambda record: not (record.threadName or "").startswith(_THREAD)
)


class Writer:
    """The file's one connection, ``database``. Jobs use it in order, each as one transaction.

    While it writes, the file has a write-ahead log, so that readers hold nothing up. Jobs wait
    in memory while another program holds the lock for writing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._locked = False  # by another program
        self._has_log = False
        self._jobs: deque[tuple[Future[None], Callback | None]] = deque()
        self._thread = ThreadPoolExecutor(1, _THREAD)
        self._giving_up = threading.Event()
        self._failure: FaultError | None = None
        try:
            is_new = not path.exists()
            self._thread.submit(self._reporting, self._open).result()
            if is_new:
                self.begin()
        except BaseException:
            self._thread.shutdown()
            raise

    def begin(self) -> None:
        """Make ready to write, before anything is measured. Until then the file is unchanged."""
        if not self._has_log:
            self._thread.submit(self._reporting, self._start_log).result()
            self._has_log = True

    def submit(self, job: Callback) -> None:
        """Queue a job."""
        future = self._thread.submit(self._reporting, lambda: self._transact(job))
        self._jobs.append((future, None))

    def once_stored(self, callback: Callback) -> None:
        """Have ``settle`` call this once the jobs so far are done."""
        if self._jobs:
            self._jobs.append((self._jobs[-1][0], callback))
        else:
            callback()

    def forget_callbacks(self) -> None:
        """Drop those that have not been called yet."""
        self._jobs = deque((job, None) for job, _ in self._jobs)

    def settle(self, seconds: float = math.inf) -> None:
        """Wait so long at most for the jobs, and not at all while the file is locked.

        Raises ``FaultError`` if one has failed.
        """
        deadline = time.monotonic() + seconds
        while self._jobs:
            job, callback = self._jobs[0]
            if job.done():
                self._jobs.popleft()
                job.result()
                if callback:
                    callback()
            elif self._locked or time.monotonic() >= deadline:
                return
            else:
                wait([job], min(deadline - time.monotonic(), _LOCK_POLL_MS / 1000))

    def close(self) -> None:
        """Do the jobs that are left, and let go of the file."""
        if self._giving_up.is_set():
            return
        try:
            wait([job for job, _ in self._jobs], _LOCK_PATIENCE_S)
        finally:
            self._giving_up.set()
            self._thread.submit(self._close)
            self._thread.shutdown()
        if self._failure and not sys.exception():
            raise self._failure

    def _open(self) -> None:
        if not self.path.exists():
            with replacing(self.path) as draft:  # a crash must not leave half a set of tables
                open_database(draft).close()
        self.database = open_database(self.path)

    def _start_log(self) -> None:
        try:
            self.database.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            raise OSError("another program is in the middle of reading it; close that") from None
        self.database.execute(f"PRAGMA busy_timeout = {_LOCK_POLL_MS}")

    def _close(self) -> None:
        with suppress(sqlite3.Error):  # somebody is reading; the log is folded in when they close
            if self._has_log:
                self.database.execute("PRAGMA journal_mode = DELETE")
        self.database.close()

    def _transact(self, job: Callback) -> None:
        while not self._is_writable():
            self._locked = True
            if self._giving_up.is_set():
                raise OSError("another program holds its lock, so the latest readings are lost")
        self._locked = False
        with atomic(self.database):
            job()

    def _is_writable(self) -> bool:
        try:
            self.database.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                return False
            raise
        self.database.rollback()
        return True

    def _reporting(self, work: Callback) -> None:
        """Turn a failure into a ``FaultError``, and stop there, so that the file has no gap."""
        if self._failure:
            raise self._failure
        try:
            work()
        except (sqlite3.Error, OSError, RuntimeError) as error:
            cause: BaseException = error
            while cause.__cause__:  # QCoDeS wraps what SQLite said
                cause = cause.__cause__
            self._failure = FaultError(f"cannot write {self.path}: {cause}")
            raise self._failure from error


class LinkedRuns:
    """The QCoDeS runs that hold a stage's results, or one of its parts. Use it within jobs.

    ``as_arrays`` stores a chunk as one row of arrays, which is quicker for a simulator.
    """

    def __init__(
        self,
        writer: Writer,
        header: Header,
        snapshot: Json,
        as_arrays: bool,
        parent: str | None = None,
    ) -> None:
        self._writer = writer
        self._header = header
        self._gates = header["backend"]["gates"]
        self._snapshot = snapshot
        self._as_arrays = as_arrays
        self._parent = parent
        self._run: DataSet | None = None
        self._expected: object = None  # the start and the shape of a chunk that continues that run

    def append(self, chunk: Readings, anew: bool = False) -> None:
        """Add to the latest run if QCoDeS could still export that, and else begin another."""
        columns = {
            "pattern": chunk.index,
            "conductance": chunk.conductance,
            **dict(zip(map(gate_column, self._gates), chunk.volts.T, strict=True)),
            **chunk.raw,
            "time": chunk.time,
            "status": chunk.status,
        }
        shape = sorted(columns), len(chunk) if self._as_arrays else None
        if anew or self._run is None or self._expected != (chunk.start, shape):
            self.finish()
            self._run = self._begin(chunk.start, list(columns))
        self._expected = chunk.stop, shape
        if len(chunk) and self._as_arrays:
            self._run.add_results([columns])
        elif len(chunk):
            rows = zip(*(values.tolist() for values in columns.values()), strict=True)
            self._run.add_results([dict(zip(columns, row, strict=True)) for row in rows])

    def conclude(self, end: Json) -> None:
        """Note that the stage was seen to its end, and what was found there."""
        if self._run is None:
            self.append(Readings.none(self._header["planned"], len(self._gates)))
        assert self._run is not None
        self._run.add_metadata("mesoq_end", json.dumps(end))

    def finish(self) -> None:
        """Mark the latest run as completed."""
        if self._run is not None:
            self._run.mark_completed()
            self._parent = self._run.guid
            self._run = None

    def _begin(self, start: int, names: list[str]) -> DataSet:
        header = self._header
        kind = "array" if self._as_arrays else "numeric"
        units = _UNITS | header["units"]
        labels = {gate_column(gate): gate for gate in self._gates}
        specs = {
            name: ParamSpecBase(name, kind, labels.get(name, name), units.get(name, "V"))
            for name in names
        }
        spanning = [] if header["part"] else header["setpoints"]
        spanning = [gate_column(name) if name in self._gates else name for name in spanning]
        if not set(spanning) <= specs.keys():  # a run without rows has no axes
            spanning = []
        setpoints = tuple(specs.pop(name) for name in spanning or ["pattern"])
        # The conductance comes first, since that is the plot that users look for.
        measured = [specs.pop("conductance"), *specs.values()]
        database = self._writer.database
        experiment = load_or_create_experiment("mesoq", header["backend"]["sample"], database)
        title = header["stage"] + (f" ({header['part']})" if header["part"] else "")
        run = DataSet(conn=database, exp_id=experiment.exp_id, name=title)
        links = [{"tail": self._parent, "edge_type": "continues"}] if self._parent else []
        run.prepare(
            interdeps=InterDependencies_(dict.fromkeys(measured, setpoints)),
            snapshot={"station": self._snapshot},
            parent_datasets=links,
        )
        run.add_metadata("mesoq", json.dumps(header | {"start": start}))
        return run
