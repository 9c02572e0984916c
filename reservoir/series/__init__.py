"""Series to forecast: generated quantum dynamics, Milan's telecom files, and users' own tables."""

import csv
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from mesoq.errors import InputError
from mesoq.reservoir.series.generated import generate, is_generated
from mesoq.reservoir.series.record import MAX_POINTS, Series
from mesoq.simulators.dynamics import MODELS

__all__ = ["MAX_POINTS", "Series", "is_generated", "load_many", "load_series"]


def load_series(
    data: str | Path, column: str | int | None = None, cell: str | int | None = None
) -> Series:
    """One finite, evenly sampled series, in its own units.

    ``data`` is a generator such as ``transmon`` or ``jaynes-cummings:decay=0.1``, a text or NumPy
    file, or a folder of Milan's daily files. ``column`` is a name or a position counted from zero,
    and ``cell`` one of Milan's cells.
    """
    found = load_many(data, column, None if cell in (None, "") else [str(cell)], just_one=True)
    return found[0]


def load_many(
    data: str | Path,
    column: str | int | None = None,
    cells: Sequence[str | int] | None = None,
    *,
    just_one: bool = False,
) -> list[Series]:
    """The given cells of Milan's files, or all of them, in one pass; else the one series."""
    wanted = None if column is None else str(column).strip() or None
    if is_generated(str(data)):
        if wanted or cells:
            raise InputError(f"{data} is one generated series, and has no columns or cells")
        return [generate(str(data))]

    # pandas and Arrow take half a second to import, which a generated series does not need.
    from mesoq.reservoir.series import arrays, milan, milan_files, tables, text

    path = Path(data).expanduser()
    if not str(data).strip() or not path.exists():
        raise InputError(f"'{data}' is neither a file nor one of {', '.join(MODELS)}")
    try:
        if milan_files.holds_cells(path):
            return milan.read_cells(path, wanted, cells, just_one)
        if cells:
            raise InputError("it has no column of cells")
        read = arrays.read_array if path.suffix.lower() in (".npy", ".npz") else text.read_text
        return [tables.series_from(read(path), path.name, wanted)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {error}") from error
