"""Heat maps over qubits and windows."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mesoq.procedures.outcome import COLUMN, PAGE, Canvas, Figure

PLACE = ["qubits", "window"]
# For each kind of panel, its colours and their label.
_KINDS = {
    "mse": ("viridis", "Test MSE (scaled series)"),
    "relative": ("RdBu", "Relative (colours end at \N{PLUS-MINUS SIGN}1)"),
    "difference": ("RdBu_r", "Difference in test MSE"),
    "fraction": ("RdBu", "Share of pairs won"),
}
_BRIGHTNESS = (0.3, 0.6, 0.1)  # of red, green and blue, to the eye
_MOST_WRITTEN = 10  # cells along an axis that still have room for their numbers
_CELL, _LABELS_WIDTH = 0.37, 0.45  # inches, for a number and for a panel's qubits


@dataclass(eq=False)
class Panel:
    """One heat map. Panels of one ``kind`` share their colours."""

    title: str
    kind: str
    values: Any  # a pandas Series, indexed by `PLACE`
    marks: Any = ""  # the same, of short notes


def heat_figure(name: str, caption: str, panels: Sequence[Panel], columns: int = 3) -> Figure:
    """A figure of these panels, ``columns`` to a row, with a colour bar for each kind."""
    tables = {
        panel: pd.DataFrame({"panel": panel.title, "value": panel.values, "mark": panel.marks})
        for panel in panels
    }
    numbers = pd.concat(tables.values()).reset_index()
    tall, wide = numbers[PLACE].nunique().clip(upper=_MOST_WRITTEN)
    needed = _LABELS_WIDTH + _CELL * wide
    columns = min(columns, len(panels), max(1, int(PAGE / needed)))
    rows = math.ceil(len(panels) / columns)

    def draw(canvas: Canvas) -> None:
        for kind in dict.fromkeys(panel.kind for panel in panels):
            alike = [panel for panel in panels if panel.kind == kind]
            colours = _colours(kind, np.concatenate([panel.values for panel in alike]))
            beside = [canvas.add_subplot(rows, columns, panels.index(one) + 1) for one in alike]
            for axes, panel in zip(beside, alike, strict=True):
                _draw(axes, panel, tables[panel], colours)
            ticks = colours.norm.inverse(np.linspace(0, 1, 3))
            bar = canvas.colorbar(
                colours,
                ax=beside,
                location="bottom",
                aspect=25 * len(beside) // rows + 10,
                pad=0.04 / rows,
                label=_KINDS[kind][1],
            )
            bar.set_ticks(ticks, labels=[_written(kind, tick) for tick in ticks])
            bar.minorticks_off()

    width = COLUMN if columns == 1 and needed < COLUMN else PAGE
    height = 0.6 + rows * (0.8 + 0.25 * tall)
    return Figure(name, caption, draw, numbers.to_dict("list"), (width, height))


def _colours(kind: str, values: Any) -> Any:
    from matplotlib import cm, colors

    sizes = abs(values[np.isfinite(values) & (values != 0)]).tolist() or [1.0]
    norm = colors.Normalize(0 if kind == "fraction" else -1, 1)
    if kind == "mse":
        norm = colors.LogNorm(min(sizes) / 1.1, max(sizes) * 1.1, clip=True)
    elif kind == "difference":
        norm = colors.CenteredNorm(halfrange=max(sizes))
    return cm.ScalarMappable(norm, _KINDS[kind][0])


def _written(kind: str, value: float) -> str:
    if kind in ("relative", "fraction") and abs(value) < 100:
        return f"{value:z.2f}"
    return f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e")


def _draw(axes: Any, panel: Panel, table: Any, colours: Any) -> None:
    grid = panel.values.unstack()
    axes.imshow(grid, colours.cmap, colours.norm, aspect="auto", origin="lower")
    axes.set(xlabel="Window", ylabel="Qubits", title=textwrap.fill(panel.title, 30))
    for set_ticks, labels in ((axes.set_xticks, grid.columns), (axes.set_yticks, grid.index)):
        stride = math.ceil(len(labels) / _MOST_WRITTEN)
        set_ticks(range(0, len(labels), stride), labels[::stride])
    for (qubits, window), _, value, mark in table.itertuples():
        text = re.sub(r"\((\d+) of (\d+),.*", r"(\1/\2)", mark)  # the CSV file keeps the epoch
        is_dark = np.isfinite(value) and np.dot(colours.to_rgba(value)[:3], _BRIGHTNESS) < 0.5
        if max(grid.shape) > _MOST_WRITTEN:
            text = "x" if mark else ""
        elif np.isfinite(value):
            text = f"{_written(panel.kind, value)}\n{text}".strip()
        axes.text(
            grid.columns.get_loc(window),
            grid.index.get_loc(qubits),
            text,
            color="white" if is_dark else "black",
            fontsize=7,
            ha="center",
            va="center",
            in_layout=False,
        )
