"""Series and tables: generated systems, Milan's telecom files, and users' own files.

pandas and Arrow take half a second to import, so the readers are imported on first use.
"""

import csv
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mesoq.errors import InputError
from mesoq.reservoir.series.generated import MODELS, generate, is_generated
from mesoq.reservoir.series.record import Names, Series, TableFormat, listed

__all__ = ["Series", "TableFormat", "is_generated", "load_many", "load_series"]

_BY_RULE = TableFormat()


def load_series(
    data: Any, column: Names = None, cell: str | int | None = None, format: TableFormat = _BY_RULE
) -> Series:
    """One series, in its own units.

    ``data`` is a generator such as ``lorenz`` or ``jaynes-cummings:decay=0.1``, a file, a
    DataFrame, or a folder of Milan's daily files. ``column`` holds names or positions from zero,
    in a list or between commas, and ``cell`` is one of Milan's cells.
    """
    cells = [] if cell in (None, "") else [str(cell)]
    return load_many(data, column, cells, format, just_one=True)[0]


def load_many(
    data: Any,
    column: Names = None,
    cells: Sequence[str | int] | None = None,
    format: TableFormat = _BY_RULE,
    *,
    just_one: bool = False,
) -> list[Series]:
    """The given cells of Milan's files, or all of them, in one pass; else the one series."""
    names = ",".join(map(str, [column] if isinstance(column, str | int) else column or [])).strip()
    if isinstance(data, str | Path) and is_generated(str(data)):
        if cells:
            raise InputError(f"{data} is one generated series, and has no cells")
        return [generate(str(data), names)]
    from mesoq.reservoir.series import formats, milan, stretches

    with reading(data) as source:
        if isinstance(source, Path) and milan.holds_cells(source, format):
            return milan.read_cells(source, names, cells or [], format, just_one)
        if cells:
            raise InputError("it has no column of cells")
        return [stretches.series_from(formats.read_table(source, format), column)]


@contextmanager
def reading(data: Any) -> Iterator[Any]:
    """Yield the DataFrame or the path, and put the path before every refusal."""
    if not isinstance(data, str | Path):
        yield data
        return
    path = Path(data).expanduser()
    if not str(data).strip() or not path.exists():
        raise InputError(f"'{data}' is neither a file nor one of {listed(MODELS)}")
    try:
        yield path
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, EOFError, csv.Error, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {error}") from error
