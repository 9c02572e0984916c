"""Any file or DataFrame as a table, each format through its own library. Nothing is unpickled."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.record import MAX_BYTES, MAX_COLUMNS, TableFormat, listed
from mesoq.reservoir.series.table import Table
from mesoq.reservoir.series.text import read_text, text_of
from mesoq.simulators.dynamics import MAX_POINTS

Columns = Iterator[tuple[str, Any]]  # each with its name

# A file's start tells its format, since some text is named .xls. Those with no reader are refused.
_SIGNATURES = re.compile(
    r"(?P<workbook>PK\x03\x04|.+\x11.+\x1a.\x00)|(?P<database>SQLite f)|(?P<LabVIEW>LabVIEW M)"
    r"|(?P<Igor>IGOR\s)|(?P<MATLAB>MATLAB \d)|(?P<HDF5>.HDF\s)|(?P<netCDF>CDF[\x01\x02])"
    r"|(?P<Parquet>PAR1)|(?P<Feather>ARROW1)|(?P<TDMS>TDSm)|(?P<Origin>CPYU?A )|(?P<PDF>%PDF-)"
    r"|(?P<XML>\s*<(\?xml|!DOCTYPE|html|table))"
    r"|(\s*[#%].*\n)*\s*@(?:(?P<ARFF>(?i:relation))|(?P<sktime>(?i:problemName)))"
)
_SUFFIXES = {
    ".npy": "NumPy",
    ".npz": "NumPy",
    ".json": "JSON",
    ".jsonl": "JSON",
    ".ibw": "Igor",
    ".pkl": "pickle",
    ".dta": "Stata",
    ".sav": "SPSS",
    ".zip": "ZIP",
}
_FILLED_SHEET = 10  # rows; a sheet with fewer holds remarks, if another has more


def format_of(path: Path) -> str:
    """The name of a file's format, which is "text" for a delimited table."""
    found = _SIGNATURES.match(text_of(path, 100_000))
    return _SUFFIXES.get(path.suffix.lower()) or (found and found.lastgroup) or "text"


def read_table(source: Any, format: TableFormat) -> Table:
    """The table in a file, or that of a DataFrame or of whatever pandas makes one from."""
    if not isinstance(source, Path):
        return _table("the table", _frame_columns(pd.DataFrame(source)), format)
    kind = format_of(source)
    if (format.sheet and kind != "workbook") or (format.run_id and kind != "database"):
        raise InputError("--sheet is for a workbook, and --run-id for a QCoDeS database")
    if kind not in ("text", "database", "workbook", *_READERS):
        raise InputError(f"mesoq does not read {kind} files; export the table as CSV")
    if kind == "text":
        return read_text(text_of(source), source.name, format)
    try:
        if kind == "database":
            return _table(source.name, _qcodes_columns(source, str(format.run_id)), format)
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
        return _table(source.name, _READERS[kind](source), format)
    except InputError:
        raise
    except Exception as error:  # each library has its own kinds, for a damaged file
        raise InputError(f"it cannot be read as {kind}: {error}; save it as CSV") from None


def _table(name: str, named: Columns, format: TableFormat) -> Table:
    columns = []
    names = []
    for label, values in named:
        column = pd.Series(values).reset_index(drop=True)
        if column.dtype.kind in "biuf":
            column = column.astype(float)
        elif column.dtype.kind == "m":
            column = column.dt.total_seconds()
        elif column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True).dt.tz_convert(None)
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
    with nullcontext({"": stored}) if isinstance(stored, np.ndarray) else stored as arrays:
        for name, array in arrays.items():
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
    for i, column in enumerate(np.array(flat.T, flat.dtype.newbyteorder("="), ndmin=2)):
        yield f"{name}[{i}]" if name and flat.ndim > 1 else name, column


def _arff_columns(path: Path) -> Columns:
    from scipy.io.arff import loadarff

    return _array_columns("", loadarff(io.StringIO(text_of(path)))[0])


def _labview_columns(path: Path) -> Columns:
    """The segments end to end. A file without X values has their start and step in its header."""
    import lvm_read

    # lvm_read.read() would load a pickle from beside the file.
    stored = lvm_read.read_str(text_of(path).rstrip("\n") + "\n")
    frames = []
    for segment in map(stored.get, range(stored["Segments"])):
        frame = pd.DataFrame(segment["data"])
        frame.columns = segment["Channel names"][: frame.shape[1]]
        if stored.get("X_Columns") == "No":
            frame.insert(0, "X_Value", segment["X0"][0] + segment["Delta_X"][0] * frame.index)
        frames.append(frame)
    return _frame_columns(pd.concat(frames))


def _sheet(path: Path, wanted: str) -> str:
    """The wanted sheet, or the only one with more than a few rows, as text."""
    file = io.BytesIO(path.read_bytes())  # its suffix may mislead
    book = pd.read_excel(file, None, engine="calamine", header=None, dtype=object, na_filter=False)
    sheets = [book[name] for name in book if wanted.strip().lower() in ("", name.strip().lower())]
    filled = [sheet for sheet in sheets if len(sheet) >= min(max(map(len, sheets)), _FILLED_SHEET)]
    if len(filled) != 1:
        raise InputError(f"choose a sheet with --sheet: {listed(map(repr, book))}")
    return str(filled[0].to_csv(sep="\t", header=False, index=False, lineterminator="\n"))


def _qcodes_columns(path: Path, wanted: str) -> Columns:
    """The wanted run, or the only one, with its setpoints first. Nothing is written."""
    from qcodes.dataset import connect, experiments

    with closing(connect(quote(path.resolve().as_posix()), read_only=True)) as database:
        runs = [run for experiment in experiments(database) for run in experiment.data_sets()]
        chosen = [run for run in runs if wanted in ("", str(run.run_id))]
        if len(chosen) != 1:
            latest = listed(f"{run.run_id} ({run.name!r})" for run in runs[::-1])
            raise InputError(f"choose a run with --run-id: {latest or 'it has none'}")
        frames = chosen[0].to_pandas_dataframe_dict().values()
    return _frame_columns(pd.concat(frames or [pd.DataFrame()], axis=1))


_READERS = {
    "NumPy": _numpy_columns,
    "ARFF": _arff_columns,
    "LabVIEW": _labview_columns,
}
