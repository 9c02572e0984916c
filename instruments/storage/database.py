"""The layout of readings.db, a standard QCoDeS database, and reading it back.

A stage (one batch of a procedure) is one QCoDeS run, or several linked ones: after an
interruption, after a charge jump, for each pass of a sweep, and for the short last chunk of a
large simulated batch. A later row for a pattern replaces an earlier one. The trace of a flying
scan and the checks are runs of their own, and are called parts.

Each run's ``mesoq`` metadata is its header, as JSON. A stage that was seen to its end also has
``mesoq_end`` on its last run. In format 1, a run replaced everything from its start on.
"""

import io
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import numpy as np

from mesoq.batches import Flight
from mesoq.errors import InputError
from mesoq.files import AnyPath, Json
from mesoq.instruments.readings import TRACE, Readings, Status
from mesoq.typing import Floats

if TYPE_CHECKING:
    from qcodes.dataset.sqlite.connection import AtomicConnection

FORMAT = 2
Header = Json


@dataclass(frozen=True)
class Stage:
    """What a database holds of one batch."""

    readings: Readings  # the latest value of each pattern
    header: Header
    runs: tuple[str, ...]  # the GUIDs of its QCoDeS runs, without those of its parts
    parts: Mapping[str, Readings] = field(default_factory=dict)  # "trace" and "checks"
    end: Json | None = None  # what was found once all was taken and checked
    remeasured: int = 0  # readings that were taken again after charge jumps, each time counted

    @property
    def volts(self) -> Floats:
        """The patterns that have a value, (n, gates)."""
        return self.readings.volts

    @property
    def conductance(self) -> Floats:
        """Their conductances, in e^2/h."""
        return self.readings.conductance

    @property
    def planned(self) -> int:
        """The number of patterns in the whole batch."""
        return int(self.header["planned"])

    @property
    def backend(self) -> Json:
        """The description of the conductor."""
        return dict(self.header["backend"])

    @property
    def unchecked(self) -> bool:
        """Whether a rack was stopped before it had checked the batch."""
        return self.header.get("needs_end", False) and self.end is None

    @property
    def complete(self) -> bool:
        """Whether every pattern has its value, and on a rack, whether all have been checked."""
        return len(self.readings) == self.planned and not self.unchecked

    @property
    def flight(self) -> Flight | None:
        """What its flying scan found, if it was flown."""
        stored = (self.end or {}).get("flight")
        return stored and Flight(**stored | {"raw_passes": np.array(stored["raw_passes"], float)})

    @property
    def jumps(self) -> list[int]:
        """In a sweep, the first pattern after each charge jump."""
        return list((self.end or {}).get("jumps", ()))


def gate_column(gate: str) -> str:
    """The name of a gate's column. It has a prefix, since a gate may be called ``time``."""
    return f"V_{gate}"


def setpoint_values(header: Json, readings: Readings) -> dict[str, Floats]:
    """The value of each gate or axis that spans the stage, at each of the readings."""
    gates = header["backend"]["gates"]
    return {
        name: readings.volts[:, gates.index(name)] if name in gates else readings.raw[name]
        for name in header.get("extent", {})
    }


def uri_path(path: PurePath) -> str:
    """What follows ``file:`` in SQLite's URI for an absolute path.

    The host of a Windows share must not stand where a URI has its authority.
    """
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"//{text}" if text.startswith("//") else text


def open_database(path: Path) -> "AtomicConnection":
    """A QCoDeS connection to the file, which is made if need be."""
    from qcodes.dataset import connect

    return connect(uri_path(path.resolve()))


def read_only(path: Path) -> "closing[sqlite3.Connection]":
    """A plain connection that cannot change the file, for a ``with`` block."""
    return closing(sqlite3.connect(f"file:{uri_path(path.resolve())}?mode=ro", uri=True))


def read_stages(path: AnyPath) -> dict[str, Stage]:
    """The stages of a readings.db by name, in the order they began. The file is not changed."""
    runs: dict[str, list[_Run]] = {}
    with _reading(path) as database:
        for run in _new_rows(database, path, {}):
            runs.setdefault(run.header["stage"], []).append(run)
        return {name: _stage(linked) for name, linked in runs.items()}


class Follower:
    """Reads what a run adds to a readings.db, from any thread or process, without delaying it."""

    def __init__(self, path: AnyPath) -> None:
        self._path = path
        self._seen: dict[str, tuple[int, bool]] = {}

    def poll(self) -> list[tuple[str, Header, Readings]]:
        """The stage, header and readings of all that is new. A later value replaces an earlier.

        A flying scan shows its raw trace first, with ``header["part"] == "trace"``.
        """
        if not Path(self._path).exists():
            return []
        with _reading(self._path) as database:
            runs = _new_rows(database, self._path, self._seen)
        return [
            (run.header["stage"], run.header, run.readings)
            for run in runs
            if run.readings and (not run.part or (run.part == TRACE and run.header["extent"]))
        ]


class _Run(NamedTuple):
    guid: str
    header: Header
    part: str  # empty for results
    end: Header | None
    readings: Readings


@contextmanager
def _reading(path: AnyPath) -> Iterator[sqlite3.Connection]:
    """Plain SQLite, since QCoDeS reads numbers back with only 15 digits."""
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist")
    try:
        with _one_state(Path(path).resolve()) as database:
            yield database
    except InputError:
        raise
    except (sqlite3.Error, OSError, ValueError, LookupError, TypeError, EOFError) as error:
        raise InputError(f"{path} is damaged or is no record of readings: {error}") from None


@contextmanager
def _one_state(path: Path) -> Iterator[sqlite3.Connection]:
    """The file as it is now, though a run may be adding to it."""
    with read_only(path) as database:
        try:
            database.execute("BEGIN")
            database.execute("SELECT COUNT(*) FROM runs")
        except sqlite3.OperationalError:
            pass
        else:
            yield database
            return
    # What a killed run has left may need writing to before it can be read; do that on a copy.
    with TemporaryDirectory() as folder:
        for suffix in ("-journal", "-wal"):
            if Path(f"{path}{suffix}").exists():
                shutil.copyfile(f"{path}{suffix}", f"{folder}/copy{suffix}")
        with closing(sqlite3.connect(shutil.copyfile(path, f"{folder}/copy"))) as database:
            database.execute("SELECT COUNT(*) FROM runs")
            yield database


def _new_rows(
    database: sqlite3.Connection, path: object, seen: dict[str, tuple[int, bool]]
) -> list[_Run]:
    """``seen`` keeps, for each run, the last row that was read and whether the run was over."""
    columns = [column[1] for column in database.execute("PRAGMA table_info(runs)")]
    if "mesoq" not in columns:
        return []
    ends = "mesoq_end" if "mesoq_end" in columns else "NULL"
    listed = "SELECT run_id, guid, result_table_name, is_completed FROM runs ORDER BY run_id"
    runs = []
    for number, guid, table, is_over in database.execute(listed).fetchall():
        last, was_over = seen.get(guid, (0, False))
        if was_over:
            continue
        query = f"SELECT mesoq, {ends} FROM runs WHERE run_id = ?"
        text, end = database.execute(query, [number]).fetchone()
        if text is None:
            continue
        header = json.loads(text)
        if header["format"] > FORMAT:
            raise InputError(f"{path} has format {header['format']}; it needs a newer mesoq")
        readings, last = _rows(database, table, header, last)
        seen[guid] = last, bool(is_over)
        runs.append(_Run(guid, header, header.get("part", ""), end and json.loads(end), readings))
    return runs


def _stage(runs: list[_Run]) -> Stage:
    name = runs[0].header["stage"]
    main = [run for run in runs if not run.part]
    chunks = [Readings.none(0, runs[0].readings.volts.shape[1])]
    reached = 0
    remeasured = 0
    for run in main:
        new = run.readings
        if new.start > reached:
            raise ValueError(f"readings of {name} are missing")
        if run.header["format"] == 1:
            chunks = [chunk.between(0, new.start) for chunk in chunks]
            reached = 0
        chunks.append(new)
        reached = max(reached, new.stop)
        remeasured += new.status.tolist().count(Status.REMEASURED)
    readings = Readings.joined(chunks)
    if not np.isfinite(readings.conductance).all():
        raise ValueError(f"{name} holds a conductance that is no number")
    pieces: dict[str, list[Readings]] = {}
    for run in runs:
        if run.part:
            earlier = pieces.setdefault(run.part, [])
            earlier.append(replace(run.readings, start=earlier[-1].stop if earlier else 0))
    parts = {part: Readings.joined(rows) for part, rows in pieces.items()}
    if TRACE in parts:
        remeasured += _flown_again(parts[TRACE])
    last = (main or runs)[-1]
    guids = tuple(run.guid for run in main)
    return Stage(readings, last.header, guids, parts, last.end, remeasured)


def _flown_again(trace: Readings) -> int:
    """The readings on legs that had been flown before. Those between two legs are on none."""
    flown = set()
    count = 0
    for leg, readings in groupby(trace.raw["leg"].tolist()):
        if leg in flown and leg >= 0:
            count += len(list(readings))
        flown.add(leg)
    return count


def _rows(
    database: sqlite3.Connection, table: str, header: Header, after: int
) -> tuple[Readings, int]:
    """The readings in the rows after this one, and the last row."""
    gates = [gate_column(gate) for gate in header["backend"]["gates"]]
    quoted = table.replace('"', '""')
    cursor = database.execute(f'SELECT * FROM "{quoted}" WHERE id > ? ORDER BY id', [after])
    rows = cursor.fetchall()
    if not rows:
        return Readings.none(header["start"], len(gates)), after
    cells = zip(cursor.description, zip(*rows, strict=True), strict=True)
    columns = {name: _joined(column) for (name, *_), column in cells}
    last = int(columns.pop("id")[-1])
    index = columns.pop("pattern")
    start = int(index[0]) if after else header["start"]
    if not np.array_equal(index, start + np.arange(len(index))):
        raise ValueError(f"readings of {header['stage']} are missing or out of order")
    volts = np.column_stack([columns.pop(gate) for gate in gates])
    status = columns.pop("status").astype(np.int8)
    conductance = columns.pop("conductance")
    time = columns.pop("time")
    return Readings(start, volts, conductance, time, status, columns), last


def _joined(cells: tuple[Any, ...]) -> Floats:
    """A rack's readings are rows of numbers; a simulator's are rows of arrays in NumPy's format."""
    if isinstance(cells[0], bytes):
        arrays = [np.load(io.BytesIO(cell), allow_pickle=False) for cell in cells]
        return np.concatenate(arrays, dtype=float)
    return np.array(cells, dtype=float)
