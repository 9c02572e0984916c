"""Scores against the amplitude, or against the number of voltages."""

from collections.abc import Mapping

import pandas as pd

from mesoq.procedures.curves import COLOURS
from mesoq.procedures.outcome import COLUMN, Canvas, Figure
from mesoq.reservoir.temporal.scans import Rows

_UNNAMED = {"label": "_", "color": "0.8", "zorder": 0}  # for samples that no colour is left for
_AXES = {
    "V": "Amplitude V (V)",
    "voltages": "Number of voltages",
    "test_accuracy": "Accuracy (share of clips)",
    "test_nrmse": "Test NRMSE (standard deviations)",
    "test_nrmse_range": "Test RMSE (share of the range)",
}


def scan_figure(samples: Mapping[str, Rows], x: str, y: str) -> Figure:
    """A line for each named sample, and the first sample's controls."""
    tables = {sample: pd.DataFrame(rows) for sample, rows in samples.items()}
    first = next(iter(tables))

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel=_AXES[x], ylabel=_AXES[y])
        for number, (sample, table) in enumerate(tables.items()):
            style = {"label": sample} if number < COLOURS else _UNNAMED
            axes.plot(x, f"device_{y}", ".-", data=table, **style)
        if len(tables) == 1 and "accuracy" in y:
            axes.plot(x, "device_train_accuracy", ".-", data=tables[first], label="in training")
        for control, dashes in {"no_device": "k--", "digital": "k:"}.items():
            axes.plot(x, f"{control}_{y}", dashes, data=tables[first], label=f"control: {control}")
        if x == "voltages":
            axes.locator_params(axis="x", integer=True)
        canvas.legend(loc="outside upper center", ncols=2)

    controls = f" The controls are those of: {first}." if len(samples) > 1 else ""
    against = "V" if x == "V" else "the number of voltages"
    numbers = pd.concat(tables, names=["sample"]).reset_index("sample").to_dict("list")
    return Figure(
        f"against_{x}", f"The score against {against}.{controls}", draw, numbers, (COLUMN, 3.0)
    )
