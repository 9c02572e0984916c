"""An outcome as files: figures, the numbers behind them, and one self-contained page."""

import base64
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib import rc_context

from mesoq.procedures.folder import REPORT
from mesoq.procedures.outcome import Columns, Figure, Outcome

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "font.size": 7.5,
    "image.cmap": "viridis",
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
}
_ROWS_SHOWN = 200


def literal(text: object) -> str:
    """Users' text for a figure, where a pair of dollar signs would start a formula."""
    return str(text).replace("$", r"\$")


def write_report(folder: Path, result: Mapping[str, Any], outcome: Outcome) -> None:
    for table in outcome.tables:
        _write_csv(folder / f"{table.name}.csv", table.columns)
    images = [(figure, _write_figure(folder, figure)) for figure in outcome.figures]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["shown"] = shown
    template = files("mesoq.procedures").joinpath("report.html.j2").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        result=result,
        outcome=outcome,
        images=images,
        tables=[(t, list(zip(*t.columns.values(), strict=True))) for t in outcome.tables],
        rows_shown=_ROWS_SHOWN,
    )
    (folder / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")


def shown(value: object) -> str:
    """A value as a table shows it."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {shown(item)}" for key, item in value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ", ".join(map(shown, value)) + "]"
    return str(value)


def _write_figure(folder: Path, figure: Figure) -> str:
    path = folder / f"{figure.name}.png"
    with rc_context(_STYLE):
        canvas = matplotlib.figure.Figure(figsize=figure.inches)
        figure.draw(canvas)
        canvas.savefig(path, dpi=200)
    _write_csv(path.with_name(f"{figure.name}.csv"), figure.numbers)
    return base64.b64encode(path.read_bytes()).decode("ascii")


def _write_csv(path: Path, columns: Columns) -> None:
    frame = pd.DataFrame({_inert(header): values for header, values in columns.items()})
    for header in frame.select_dtypes(exclude=["number", "bool"]):
        frame[header] = frame[header].map(_inert)
    # Arrow writes numbers twenty times as fast, and lets the window's thread run meanwhile.
    long = len(frame) > 10_000 and all(dtype.kind in "iuf" for dtype in frame.dtypes)
    frame[: 0 if long else None].to_csv(path, index=False, errors="backslashreplace")
    if long:
        import pyarrow.csv

        with path.open("ab") as file:
            table = pyarrow.Table.from_pandas(frame, preserve_index=False)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell
