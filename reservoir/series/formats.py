"""Any file or DataFrame as a table, each format through its own library. Nothing is unpickled."""

import io
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.record import MAX_BYTES, MAX_COLUMNS, TableFormat
from mesoq.reservoir.series.table import Table
from mesoq.reservoir.series.text import open_text, read_text
from mesoq.simulators.dynamics import MAX_POINTS

_SIGNATURES = {b"PK\3\4": "workbook", b"\xd0\xcf\x11\xe0": "workbook", b"SQLite f": "database"}
_SIGNATURES |= {b"LabVIEW M": "labview", b"\xef\xbb\xbfLabVIEW M": "labview"}


def format_of(path: Path) -> str:
    """numpy, workbook, database, labview or text. Some text is named .xls, so content decides."""
    if path.suffix.lower() in (".npy", ".npz"):
        return "numpy"
    with path.open("rb") as file:
        start = file.read(16)
    return next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), "text")


def read_table(source: Any, format: TableFormat) -> Table:
    """The table in a file, or that of a DataFrame or of whatever pandas makes one from."""
    if not isinstance(source, Path):
        return _table("the table", _frame_columns(pd.DataFrame(source)), format)
    kind = format_of(source)
    for flag, value, owner in (
        ("sheet", format.sheet, "workbook"),
        ("run-id", format.run_id, "database"),
    ):
        if value and kind != owner:
            raise InputError(f"--{flag} is for a {owner}, and this is none")
    size = source.stat().st_size * (kind != "database")
    if kind != "text" and zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
    if size > MAX_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_BYTES:,} bytes")
    if kind == "numpy":
        return _table(source.name, _numpy_columns(source), format)
    if kind == "labview":
        return _table(source.name, _labview_columns(source), format)
    if kind == "database":
        return _table(source.name, _frame_columns(_qcodes_run(source, str(format.run_id))), format)
    if kind == "workbook":  # its titles, units and remarks are those of a text file
        format = replace(format, delimiter="tab")
    with _sheet(source, format.sheet) if kind == "workbook" else open_text(source) as file:
        return read_text(file, source.name, format)


def _table(name: str, named: list[tuple[str, Any]], format: TableFormat) -> Table:
    columns = [pd.Series(values).reset_index(drop=True) for _, values in named]
    if not columns or not min(map(len, columns)):
        raise InputError("it holds no values")
    for i, column in enumerate(columns):
        if column.dtype.kind in "biuf":
            columns[i] = column.astype(np.float64)
        elif column.dtype.kind == "m":
            columns[i] = column.dt.total_seconds()
        elif column.dtype.kind == "M":
            columns[i] = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        else:
            columns[i] = column.astype("string[pyarrow]").fillna("").str.strip()
    return Table(name, columns, [(label,) * bool(label) for label, _ in named], format)


def _frame_columns(frame: Any) -> list[tuple[str, Any]]:
    """An index that has a name or holds times comes first."""
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    kept = [(own.name or "time", own) for own in levels if own.name or own.dtype.kind in "mM"]
    return [(str(name), values) for name, values in (*kept, *frame.items())]


def _numpy_columns(path: Path) -> list[tuple[str, Any]]:
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            arrays = {"": stored}
        else:
            with stored:  # single numbers beside the arrays are settings, such as a sample rate
                arrays = {name: array for name, array in stored.items() if np.ndim(array)}
    except (ValueError, MemoryError, SyntaxError, TokenError) as error:
        raise InputError("it is damaged, or holds Python objects instead of numbers") from error
    return [column for name, array in arrays.items() for column in _array_columns(name, array)]


def _array_columns(name: str, array: Any) -> list[tuple[str, Any]]:
    if array.dtype.names:
        return [own for field in array.dtype.names for own in _array_columns(field, array[field])]
    if array.dtype.kind not in "biufMU":
        raise InputError(f"it holds {array.dtype} values, and a series needs real numbers")
    shape, array = array.shape, np.atleast_1d(np.squeeze(array))
    if array.ndim > 2 or not array.size:
        raise InputError(f"expected the shape (points,) or (points, columns), got {shape}")
    if len(array) > MAX_POINTS:
        raise InputError(f"it has {len(array):,} rows, and the limit is {MAX_POINTS:,}")
    if array.size > len(array) * MAX_COLUMNS or array.size > MAX_BYTES // 8:
        raise InputError(f"its shape {shape} is past the limit; time must run along the first axis")
    array = np.array(array, np.float64 if array.dtype.kind in "biuf" else None)
    if array.ndim == 1:
        return [(name, array)]
    return [(name and f"{name}[{index}]", column) for index, column in enumerate(array.T)]


def _sheet(path: Path, wanted: str) -> io.StringIO:
    """The wanted sheet, or the only one with more than a few rows, as text."""
    from python_calamine import CalamineError

    try:
        with pd.ExcelFile(io.BytesIO(path.read_bytes()), engine="calamine") as book:
            names = [name for name in book.sheet_names if wanted.lower() in ("", name.lower())]
            sheets = {
                n: pd.read_excel(book, n, header=None, dtype=object, na_filter=False) for n in names
            }
            most = max(map(len, sheets.values()), default=0)
            if len(filled := [own for own in sheets.values() if len(own) >= min(most, 10)]) != 1:
                raise InputError(f"choose a sheet with --sheet: {', '.join(book.sheet_names)}")
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error}); save it as CSV") from None
    return io.StringIO(filled[0].to_csv(sep="\t", header=False, index=False, lineterminator="\n"))


def _labview_columns(path: Path) -> list[tuple[str, Any]]:
    """The segments end to end. A file without X values has their start and step in its header."""
    import lvm_read

    try:
        with open_text(path) as file:  # lvm_read.read() would load a pickle from beside the file
            stored = lvm_read.read_str(file.read().rstrip("\n") + "\n")
        segments, blocks = [stored[number] for number in range(stored["Segments"])], []
        no_x = stored.get("X_Columns") == "No"
        for own in segments:
            x = [own["X0"][0] + own["Delta_X"][0] * np.arange(len(own["data"]))] if no_x else []
            blocks.append(np.column_stack([*x, own["data"]]))
        names = ["X_Value"] * no_x + segments[0]["Channel names"]
        if any(own["Channel names"] != segments[0]["Channel names"] for own in segments):
            raise ValueError("its segments hold different channels")
        frame = pd.concat(map(pd.DataFrame, blocks))
    except (ValueError, LookupError, SyntaxError, TypeError) as error:
        raise InputError(f"it cannot be read as a LabVIEW file: {error}") from None
    return [(name, frame[i]) for i, name in enumerate(names[: frame.shape[1]])]


def _qcodes_run(path: Path, wanted: str) -> Any:
    """The wanted run, or the only one, with its setpoints as the index. Nothing is written."""
    from qcodes.dataset import connect, experiments

    try:
        with closing(connect(quote(path.resolve().as_posix()), read_only=True)) as database:
            runs = {
                str(run.run_id): run for own in experiments(database) for run in own.data_sets()
            }
            if wanted not in runs and (wanted or len(runs) != 1):
                listed = ", ".join(f"{key} ({runs[key].name!r})" for key in list(runs)[-20:])
                raise InputError(f"choose a run with --run-id: {listed or 'it has none'}")
            frames = runs[wanted or next(iter(runs))].to_pandas_dataframe_dict().values()
    except (sqlite3.Error, RuntimeError) as error:
        raise InputError(f"it cannot be read as a current QCoDeS database: {error}") from None
    return pd.concat(frames, axis=1) if frames else pd.DataFrame()
