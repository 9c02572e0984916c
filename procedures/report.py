"""An outcome as files: figures, the numbers behind them, and one self-contained page."""

import base64
import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mesoq.files import replacing
from mesoq.procedures import scores
from mesoq.procedures.catalog import PROCEDURES
from mesoq.procedures.drawing import draw_figures
from mesoq.procedures.folder import ALARMS, REPORT
from mesoq.procedures.measured import what_was_measured
from mesoq.procedures.outcome import PAGE, Columns, Figure, Outcome, Table

_ROWS_SHOWN = 200
_MANY_ROWS = 10_000


def write_report(folder: Path, result: Mapping[str, Any], outcome: Outcome) -> None:
    """Write ``report.html``, and the files of its figures and tables."""
    measured = what_was_measured(folder, result)
    draw_figures(folder, [*outcome.figures, *measured.figures])
    found, recorded = (
        {
            "figures": [(figure, _write_figure(folder, figure)) for figure in part.figures],
            "tables": [(table, _write_table(folder, table)) for table in part.tables],
        }
        for part in (outcome, measured)
    )
    page = _template("report.html.j2").render(
        result=result,
        folder=folder,
        events=_events_section(result["events"]),
        purpose=PROCEDURES.get(result["procedure"], ("", ""))[1],
        outcome=outcome,
        found=found,
        recorded=recorded,
        how=scores.how_obtained(outcome.details),
        controls=scores.CONTROLS,
        flattened=_flattened,
        wide=PAGE,
        rows_shown=_ROWS_SHOWN,
    )
    _write_page(folder, page)


def replace_events(folder: Path, events: Sequence[Mapping[str, Any]]) -> None:
    """Bring the list of events up to date in a report that is written already."""
    if (folder / REPORT).is_file():
        page = (folder / REPORT).read_text(encoding="utf-8")
        section = _events_section(events)
        _write_page(
            folder, re.sub("<!--events-->.*<!--/events-->", lambda _: section, page, flags=re.S)
        )


def _events_section(events: Sequence[Mapping[str, Any]]) -> str:
    return _template("events.html.j2").render(events=events, alarms=ALARMS)


def _write_page(folder: Path, page: str) -> None:
    with replacing(folder / REPORT) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"shown": scores.shown, "label": scores.label, "flag": scores.flag_of}
    return environment.from_string(files("mesoq.procedures").joinpath(name).read_text("utf-8"))


def _flattened(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as rows. The innermost level stays together in one row."""
    for key, value in content.items():
        if isinstance(value, Mapping) and any(isinstance(item, Mapping) for item in value.values()):
            yield from _flattened(value, f"{prefix}{key} / ")
        elif value is not None and value != {} and value != []:
            yield f"{prefix}{key}", value


def _write_figure(folder: Path, figure: Figure) -> str:
    """Write the numbers of a figure that is drawn, and return its PNG as base 64."""
    write_csv(folder / f"{figure.name}.csv", figure.numbers)
    return base64.b64encode((folder / f"{figure.name}.png").read_bytes()).decode("ascii")


def _write_table(folder: Path, table: Table) -> list[tuple[Any, ...]]:
    """Write the CSV file, and return the rows."""
    write_csv(folder / f"{table.name}.csv", table.columns)
    return list(zip(*table.columns.values(), strict=True))


def write_csv(path: Path, columns: Columns) -> None:
    """Write columns of one length, with an empty cell for a missing value."""
    many = any(len(column) > _MANY_ROWS for column in columns.values())
    arrays = [np.asarray(column) for column in columns.values()] if many else []
    by_arrow = many and all(array.dtype.kind in "iuf" for array in arrays)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        if not by_arrow:
            writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))
    if by_arrow:  # twenty times as fast, and the window's thread can run meanwhile
        import pyarrow.csv

        cells = [pyarrow.array(array, from_pandas=True) for array in arrays]
        with path.open("ab") as raw:
            options = pyarrow.csv.WriteOptions(include_header=False)
            pyarrow.csv.write_csv(pyarrow.table(cells, names=list(columns)), raw, options)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(value)
    return value
