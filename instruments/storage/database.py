"""The layout of readings.db, a standard QCoDeS database.

Each stage of a procedure is one QCoDeS run, or several linked ones: after an interruption,
after the sample has changed, and for the short last chunk of a large simulated batch.
The pattern's index is the only setpoint. The run's ``mesoq`` metadata holds, as JSON, the
format, the stage, its length, the index that the run starts at and the backend's description.
A run replaces whatever earlier runs of its stage hold from that index on.
"""

import io
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.instruments.readings import Readings
from mesoq.typing import Floats

if TYPE_CHECKING:
    from qcodes.dataset.sqlite.connection import AtomicConnection

FORMAT = 1


@dataclass(frozen=True)
class Stage:
    """What a database holds of one batch."""

    readings: Readings
    planned: int
    backend: dict[str, Any]
    runs: tuple[str, ...]  # the GUIDs of its QCoDeS runs

    @property
    def volts(self) -> Floats:
        return self.readings.volts

    @property
    def conductance(self) -> Floats:
        return self.readings.conductance

    @property
    def complete(self) -> bool:
        return len(self.readings) == self.planned


def gate_column(gate: str) -> str:
    """With a prefix, since a gate may be called ``left`` or ``time``."""
    return f"V_{gate}"


def open_database(path: Path) -> "AtomicConnection":
    from qcodes.dataset import connect

    # QCoDeS pastes the name into a URI, where ?, # and % mean something.
    return connect(quote(path.resolve().as_posix(), safe="/:"))


def read_stages(path: str | os.PathLike[str]) -> dict[str, Stage]:
    """The stages of a readings.db by name, in the order they began. The file is not changed."""
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist")
    try:
        with _reading(Path(path).resolve()) as database:
            return _stages(database, path)
    except InputError:
        raise
    except (sqlite3.Error, OSError, ValueError, LookupError, TypeError, EOFError) as error:
        raise InputError(f"{path} is damaged or is no record of readings: {error}") from None


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Plain SQLite, since QCoDeS reads numbers back with only 15 digits."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        try:
            database.execute("BEGIN")  # one state of the file, though a run may be adding to it
            database.execute("SELECT COUNT(*) FROM runs")
        except sqlite3.OperationalError:
            if not Path(f"{path}-journal").exists():
                raise
        else:
            yield database
            return
    # A write that was killed half way must be rolled back first; do that on a copy.
    with TemporaryDirectory() as folder:
        shutil.copyfile(f"{path}-journal", f"{folder}/copy-journal")
        with closing(sqlite3.connect(shutil.copyfile(path, f"{folder}/copy"))) as database:
            yield database


def _stages(database: sqlite3.Connection, path: object) -> dict[str, Stage]:
    if "mesoq" not in [column[1] for column in database.execute("PRAGMA table_info(runs)")]:
        return {}
    runs: dict[str, list[tuple[str, dict[str, Any], list[Readings]]]] = {}
    query = "SELECT guid, result_table_name, mesoq FROM runs WHERE mesoq NOT NULL ORDER BY run_id"
    for guid, table, text in database.execute(query).fetchall():
        header = json.loads(text)
        if header["format"] > FORMAT:
            raise InputError(f"{path} has format {header['format']}; it needs a newer mesoq")
        runs.setdefault(header["stage"], []).append((guid, header, _rows(database, table, header)))
    stages = {}
    for name, parts in runs.items():
        readings = Readings.joined([chunk for _, _, chunks in parts for chunk in chunks])
        header = parts[-1][1]
        if readings.start != 0 or readings.stop != parts[-1][2][-1].stop:
            raise ValueError(f"readings of {name} are missing")
        guids = tuple(guid for guid, _, _ in parts)
        stages[name] = Stage(readings, header["planned"], header["backend"], guids)
    return stages


def _rows(database: sqlite3.Connection, table: str, header: dict[str, Any]) -> list[Readings]:
    gates = [gate_column(gate) for gate in header["backend"]["gates"]]
    chunks = [Readings.none(header["start"], len(gates))]
    quoted = table.replace('"', '""')
    cursor = database.execute(f'SELECT * FROM "{quoted}" ORDER BY id')
    rows = cursor.fetchall()
    if not rows:
        return chunks
    names = [column[0] for column in cursor.description]
    values = zip(*rows, strict=True)
    columns = {name: _joined(column) for name, column in zip(names, values, strict=True)}
    del columns["id"]
    index = columns.pop("pattern")
    if not np.array_equal(index, header["start"] + np.arange(len(index))):
        raise ValueError(f"readings of {header['stage']} are missing or out of order")
    volts = np.column_stack([columns.pop(gate) for gate in gates]).astype(float, copy=False)
    status = columns.pop("status").astype(np.int8)
    rest = {name: column.astype(float, copy=False) for name, column in columns.items()}
    conductance, time = rest.pop("conductance"), rest.pop("time")
    if not np.isfinite(conductance).all():
        raise ValueError(f"{header['stage']} holds a conductance that is no number")
    return [*chunks, Readings(header["start"], volts, conductance, time, status, rest)]


def _joined(cells: tuple[Any, ...]) -> NDArray[Any]:
    """A rack's readings are rows of numbers; a simulator's are rows of arrays in NumPy's format."""
    if isinstance(cells[0], bytes):
        return np.concatenate([np.load(io.BytesIO(cell), allow_pickle=False) for cell in cells])
    return np.array(cells, dtype=float)
