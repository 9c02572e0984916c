"""Any file or DataFrame as a table, each format through its own library. Nothing is unpickled."""

import io
import re
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.record import MAX_BYTES, MAX_COLUMNS, TableFormat, listed
from mesoq.reservoir.series.table import Table
from mesoq.reservoir.series.text import open_text, read_text
from mesoq.simulators.dynamics import MAX_POINTS

Columns = Iterator[tuple[str, Any]]  # each with its name

# A file's start tells its format, since some text is named .xls. Those with no reader are refused.
_SIGNATURES = re.compile(
    r"(?P<workbook>PK\x03\x04|.+\x11.+\x1a.\x00)|(?P<database>SQLite f)|(?P<LabVIEW>LabVIEW M)"
    r"|(?P<Igor>IGOR\s)|(?P<MATLAB>MATLAB \d)|(?P<HDF5>.HDF\s)|(?P<netCDF>CDF[\x01\x02])"
    r"|(?P<Parquet>PAR1)|(?P<Feather>ARROW1)|(?P<TDMS>TDSm)|(?P<Origin>CPYU?A )|(?P<PDF>%PDF-)"
    r"|(?P<XML>\s*<(\?xml|!DOCTYPE|html|table))"
    r"|(\s*[#%].*\n)*\s*@(?:(?P<ARFF>(?i:relation))|(?P<ts>(?i:problemName)))"
)
_SUFFIXES = {".npy": "NumPy", ".npz": "NumPy", ".json": "JSON", ".jsonl": "JSON", ".ibw": "Igor"}
_SUFFIXES |= {".pkl": "pickle", ".dta": "Stata", ".sav": "SPSS", ".zip": "ZIP"}
_FILLED_SHEET = 10  # rows; a sheet with fewer holds remarks, if another has more


def format_of(path: Path) -> str:
    """The name of a file's format, which is "text" for a delimited table."""
    with open_text(path) as file:
        found = _SIGNATURES.match(file.read(100_000))
    return _SUFFIXES.get(path.suffix.lower()) or (found and found.lastgroup) or "text"


def read_table(source: Any, format: TableFormat) -> Table:
    """The table in a file, or that of a DataFrame or of whatever pandas makes one from."""
    if not isinstance(source, Path):
        return _table("the table", _frame_columns(pd.DataFrame(source)), format)
    kind = format_of(source)
    if (format.sheet and kind != "workbook") or (format.run_id and kind != "database"):
        raise InputError("--sheet is for a workbook, and --run-id for a QCoDeS database")
    if kind == "database":
        return _table(source.name, _frame_columns(_qcodes_run(source, str(format.run_id))), format)
    if kind == "text":
        with open_text(source) as file:
            return read_text(file, source.name, format)
    if kind not in (*_READERS, "workbook"):
        raise InputError(f"mesoq does not read {kind} files; export the table as CSV")
    size = source.stat().st_size
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
    if size > MAX_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_BYTES:,} bytes")
    if kind == "workbook":  # its titles, units and remarks are those of a text file
        return read_text(
            _sheet(source, format.sheet), source.name, replace(format, delimiter="tab")
        )
    try:
        return _table(source.name, _READERS[kind](source), format)
    except (ValueError, LookupError, SyntaxError, TypeError, TokenError, RuntimeError) as error:
        raise InputError(f"it cannot be read as {kind}: {error}; save it as CSV") from None


def _table(name: str, named: Columns, format: TableFormat) -> Table:
    columns, names = [], []
    for label, values in named:
        column = pd.Series(values).reset_index(drop=True)
        if column.dtype.kind in "biuf":
            column = column.astype(float)
        elif column.dtype.kind == "m":
            column = column.dt.total_seconds()
        elif column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        else:
            column = column.astype("string[pyarrow]").fillna("").str.strip()
        columns.append(column)
        names.append(str(label))
    if not min(map(len, columns), default=0):
        raise InputError("it holds no values")
    return Table(name, columns, [names], format)


def _frame_columns(frame: Any) -> Columns:
    """An index that has a name or holds times comes first."""
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    for level in map(index.get_level_values, range(index.nlevels)):
        if level.name or level.dtype.kind in "mM":
            yield level.name or "time", level
    yield from frame.items()


def _numpy_columns(path: Path) -> Columns:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(stored, np.ndarray):
        yield from _array_columns("", stored)
        return
    with stored:
        for name, array in stored.items():
            if np.ndim(array):  # single numbers are settings, such as a sample rate
                yield from _array_columns(name, array)


def _array_columns(name: str, array: Any) -> Columns:
    if array.dtype.names:
        for field in array.dtype.names:
            yield from _array_columns(field, array[field])
        return
    if array.dtype.kind not in "biufMUS":
        raise ValueError(f"it holds {array.dtype} values, and a table needs real numbers or text")
    flat = np.atleast_1d(np.squeeze(array))
    if flat.ndim > 2 or not 0 < len(flat) <= MAX_POINTS or flat[0].size > MAX_COLUMNS:
        raise ValueError(
            f"expected the shape (points,) or (points, columns), got {array.shape}; time runs "
            f"along the first axis, and the limit is {MAX_POINTS:,} by {MAX_COLUMNS:,}"
        )
    flat = np.array(flat, flat.dtype.newbyteorder("="))
    if flat.ndim == 1:
        yield name, flat
    else:
        yield from ((name and f"{name}[{i}]", column) for i, column in enumerate(flat.T))


def _arff_columns(path: Path) -> Columns:
    from scipy.io.arff import loadarff

    with open_text(path) as file:
        return _array_columns("", loadarff(file)[0])


def _ts_columns(path: Path) -> Columns:
    """sktime's format has a line for each sequence: its channels and its label, between colons."""
    with open_text(path) as file:
        head, body = re.split(r"(?im)^@data\s*", file.read(MAX_BYTES))
    target = re.search(r"(?im)^@(class|target)label\s+true", head)
    sequences = []
    for number, line in enumerate(body.replace("?", "nan").strip().splitlines(), 1):
        fields = line.split(":")
        known = {"sequence": f"{path.parent.name}/{path.stem} {number}"}
        if target:
            known[target[1].lower()] = fields.pop()
        steps = pd.DataFrame(np.loadtxt(fields, delimiter=",", ndmin=2).T).add_prefix("channel ")
        sequences.append(steps.assign(**known))
    return _frame_columns(pd.concat(sequences))


def _labview_columns(path: Path) -> Columns:
    """The segments end to end. A file without X values has their start and step in its header."""
    import lvm_read

    with open_text(path) as file:  # lvm_read.read() would load a pickle from beside the file
        stored = lvm_read.read_str(file.read().rstrip("\n") + "\n")
    frames = []
    for segment in map(stored.get, range(stored["Segments"])):
        frame = pd.DataFrame(segment["data"])
        frame.columns = segment["Channel names"][: frame.shape[1]]
        if stored.get("X_Columns") == "No":
            frame.insert(0, "X_Value", segment["X0"][0] + segment["Delta_X"][0] * frame.index)
        frames.append(frame)
    return _frame_columns(pd.concat(frames))


def _sheet(path: Path, wanted: str) -> io.StringIO:
    """The wanted sheet, or the only one with more than a few rows, as text."""
    from python_calamine import CalamineError

    try:
        book = pd.read_excel(
            io.BytesIO(path.read_bytes()),
            None,
            engine="calamine",
            header=None,
            dtype=object,
            na_filter=False,
        )
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error}); save it as CSV") from None
    sheets = [book[name] for name in book if wanted.strip().lower() in ("", name.strip().lower())]
    filled = [sheet for sheet in sheets if len(sheet) >= min(max(map(len, sheets)), _FILLED_SHEET)]
    if len(filled) != 1:
        raise InputError(f"choose a sheet with --sheet: {listed(map(repr, book))}")
    return io.StringIO(filled[0].to_csv(sep="\t", header=False, index=False, lineterminator="\n"))


def _qcodes_run(path: Path, wanted: str) -> Any:
    """The wanted run, or the only one, with its setpoints as the index. Nothing is written."""
    from qcodes.dataset import connect, experiments

    try:
        with closing(connect(quote(path.resolve().as_posix()), read_only=True)) as database:
            runs = [run for experiment in experiments(database) for run in experiment.data_sets()]
            chosen = [run for run in runs if wanted in ("", str(run.run_id))]
            if len(chosen) != 1:
                latest = listed(f"{run.run_id} ({run.name!r})" for run in runs[::-1])
                raise InputError(f"choose a run with --run-id: {latest or 'it has none'}")
            frames = chosen[0].to_pandas_dataframe_dict().values()
    except (sqlite3.Error, RuntimeError) as error:
        raise InputError(f"it cannot be read as a current QCoDeS database: {error}") from None
    return pd.concat(frames, axis=1) if frames else pd.DataFrame()


_READERS = {
    "NumPy": _numpy_columns,
    "ARFF": _arff_columns,
    "ts": _ts_columns,
    "LabVIEW": _labview_columns,
}
