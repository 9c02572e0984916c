"""An outcome as files: figures, the numbers behind them, and one page."""

import base64
import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mesoq.files import replacing
from mesoq.procedures import scores
from mesoq.procedures.catalog import PROCEDURES
from mesoq.procedures.drawing import draw_figures
from mesoq.procedures.folder import ALARMS, REPORT, Result, read_result
from mesoq.procedures.measured import what_was_measured
from mesoq.procedures.outcome import Columns, Outcome

_MANY_ROWS = 10_000  # from where a faster writer repays its import


def write_files(folder: Path, outcome: Outcome, draws: bool = True) -> None:
    """Write the tables and each figure's numbers, and the figures themselves if it ``draws``."""
    for figure in outcome.figures:
        write_csv(folder / f"{figure.name}.csv", figure.numbers)
    for table in outcome.tables:
        write_csv(folder / f"{table.name}.csv", table.columns)
    if draws:
        draw_figures(folder, outcome.figures)


def write_report(folder: Path, result: Result, outcome: Outcome) -> None:
    """Write ``report.html``, for an outcome whose files are written."""
    measured = what_was_measured(folder, result)
    for stale in folder.glob("last_batch*"):  # of an attempt that stopped
        stale.unlink()
    write_files(folder, measured)
    page = _template("report.html.j2").render(
        result=result,
        outcome=outcome,
        measured=measured,
        folder=folder,
        parts={name: read_result(folder / name) for name in outcome.details.get("parts", ())},
        events=_events_section(result["events"]),
        purpose=PROCEDURES.get(result["procedure"], ("", ""))[1],
        embedded=lambda name: base64.b64encode((folder / name).read_bytes()).decode(),
        flattened=_flattened,
        zip=zip,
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


def templates(package: str, **options: Any) -> jinja2.Environment:
    """Those in a package's folder, with the words for scores and flags."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(package, "."), **options)
    environment.filters |= {"shown": scores.shown, "label": scores.label, "flag": scores.flag_of}
    environment.globals["scores"] = scores
    return environment


@cache
def _template(name: str) -> jinja2.Template:
    pages = templates("mesoq.procedures", autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.get_template(name)


def _events_section(events: Sequence[Mapping[str, Any]]) -> str:
    return _template("events.html.j2").render(events=events, alarms=ALARMS)


def _write_page(folder: Path, page: str) -> None:
    with replacing(folder / REPORT) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _flattened(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as rows. The innermost level stays together in one row."""
    for key, value in content.items():
        if isinstance(value, Mapping) and any(isinstance(item, Mapping) for item in value.values()):
            yield from _flattened(value, f"{prefix}{key} / ")
        elif value not in (None, {}, []):
            yield f"{prefix}{key}", value


def write_csv(path: Path, columns: Columns) -> None:
    """Write columns of one length, with an empty cell for a missing value."""
    by_arrow = all(
        len(column) > _MANY_ROWS and np.asarray(column).dtype.kind in "iuf"
        for column in columns.values()
    )
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        if not (columns and by_arrow):
            writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))
            return
    import pyarrow.csv  # twenty times as fast, and the window's thread can run meanwhile

    cells = {name: pyarrow.array(column, from_pandas=True) for name, column in columns.items()}
    with path.open("ab") as raw:
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pyarrow.table(cells), raw, options)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(value)
    return value
