"""Heat maps over qubits and windows."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from mesoq.procedures.outcome import COLUMN, PAGE, Figure

if TYPE_CHECKING:
    import matplotlib.figure

Kind = Literal["mse", "relative", "difference", "fraction"]
_LABELS = {
    "mse": "Test MSE (scaled series)",
    "relative": "Relative (colours end at \N{PLUS-MINUS SIGN}1)",
    "difference": "Difference in test MSE",
    "fraction": "Share of pairs won",
}
_BRIGHTNESS = (0.3, 0.6, 0.1)  # of red, green and blue, to the eye
_MOST_WRITTEN = 10  # cells along an axis that still have room for their numbers
_CELL, _LABELS_WIDTH = 0.37, 0.45  # inches, for a number and for a panel's qubits


@dataclass(frozen=True, eq=False)
class Panel:
    """One heat map. Panels of one ``kind`` share their colours."""

    title: str
    kind: Kind
    values: Any  # a pandas Series, indexed by qubits and window
    marks: Any = None  # the same, of short notes


def heat_figure(name: str, caption: str, panels: Sequence[Panel], columns: int = 3) -> Figure:
    """A figure of these panels, ``columns`` to a row, with a colour bar for each kind."""
    tall, wide = (
        min(_MOST_WRITTEN, max(panel.values.index.unique(level).size for panel in panels))
        for level in ("qubits", "window")
    )
    needed = _LABELS_WIDTH + _CELL * wide
    columns = min(columns, len(panels), max(1, int(PAGE / needed)))
    rows = math.ceil(len(panels) / columns)

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        for kind in dict.fromkeys(panel.kind for panel in panels):
            alike = [panel for panel in panels if panel.kind == kind]
            colours = _colours(kind, np.concatenate([panel.values for panel in alike]))
            beside = [
                _draw(canvas.add_subplot(rows, columns, panels.index(panel) + 1), panel, colours)
                for panel in alike
            ]
            bar = canvas.colorbar(
                colours,
                ax=beside,
                location="bottom",
                aspect=25 * len(beside) // rows + 10,
                pad=0.04 / rows,
            )
            bar.set_label(_LABELS[kind])
            ticks = colours.norm.inverse(np.linspace(0, 1, 3))
            bar.set_ticks(ticks, labels=[_written(kind, tick) for tick in ticks])
            bar.minorticks_off()

    numbers = pd.concat(
        pd.DataFrame({"panel": panel.title, "value": panel.values, "mark": panel.marks})
        for panel in panels
    ).reset_index()
    inches = (
        COLUMN if columns == 1 and needed < COLUMN else PAGE,
        0.6 + rows * (0.8 + 0.25 * tall),
    )
    return Figure(name, caption, draw, numbers.to_dict("list"), inches)


def _colours(kind: Kind, values: Any) -> Any:
    from matplotlib import cm, colors

    sizes = abs(values[np.isfinite(values) & (values != 0)])
    low, high = (sizes.min(), sizes.max()) if sizes.size else (1.0, 1.0)
    if kind == "mse":
        return cm.ScalarMappable(colors.LogNorm(low / 1.1, high * 1.1, clip=True), "viridis")
    if kind == "difference":
        return cm.ScalarMappable(colors.Normalize(-high, high), "RdBu_r")
    return cm.ScalarMappable(colors.Normalize(0 if kind == "fraction" else -1, 1), "RdBu")


def _written(kind: Kind, value: float) -> str:
    if kind in ("relative", "fraction") and abs(value) < 100:
        return f"{value:.2f}"
    return f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e")


def _draw(axes: Any, panel: Panel, colours: Any) -> Any:
    grid = panel.values.unstack("window").sort_index().sort_index(axis=1)
    axes.imshow(grid, colours.cmap, colours.norm, aspect="auto", origin="lower")
    axes.set(xlabel="Window", ylabel="Qubits")
    axes.set_title(textwrap.fill(panel.title, 30), fontsize="medium")
    for place, labels in ((axes.set_xticks, grid.columns), (axes.set_yticks, grid.index)):
        stride = (len(labels) - 1) // _MOST_WRITTEN + 1
        place(range(0, len(labels), stride), labels[::stride])
    for (qubits, window), value in panel.values.items():
        mark = "" if panel.marks is None else panel.marks.get((qubits, window), "")
        mark = re.sub(r"\((\d+) of (\d+),.*", r"(\1/\2)", mark)  # the CSV file keeps the epoch
        text = f"{_written(panel.kind, value)}\n{mark}".strip() if np.isfinite(value) else mark
        dark = np.isfinite(value) and np.dot(colours.to_rgba(value)[:3], _BRIGHTNESS) < 0.5
        if max(grid.shape) > _MOST_WRITTEN:
            text = "x" if mark else ""
        axes.text(
            grid.columns.get_loc(window),
            grid.index.get_loc(qubits),
            text,
            color="white" if dark else "black",
            fontsize=7,
            ha="center",
            va="center",
            in_layout=False,
        )
    return axes
