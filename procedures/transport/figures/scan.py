"""Scores against the amplitude, or against the number of voltages."""

from collections.abc import Mapping

import pandas as pd

from mesoq.procedures.curves import COLOURS
from mesoq.procedures.outcome import COLUMN, Canvas, Figure
from mesoq.reservoir.temporal.scans import Rows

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
        axes = canvas.subplots()
        for number, (sample, table) in enumerate(tables.items()):
            style = {"label": sample} if number < COLOURS else {"color": "0.8", "zorder": 0}
            axes.plot(x, f"device_{y}", ".-", data=table, **{"label": "_"} | style)
        if len(tables) == 1 and "accuracy" in y:
            axes.plot(x, "device_train_accuracy", ".-", data=tables[first], label="in training")
        for control, dashes in {"no_device": "k--", "digital": "k:"}.items():
            axes.plot(x, f"{control}_{y}", dashes, data=tables[first], label=f"control: {control}")
        axes.set(xlabel=_AXES[x], ylabel=_AXES[y])
        if x == "voltages":
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        canvas.legend(loc="outside upper center", ncols=2)

    controls = f" The controls are those of: {first}." if len(samples) > 1 else ""
    against = "V" if x == "V" else "the number of voltages"
    numbers = pd.concat(tables, names=["sample"]).reset_index("sample").to_dict("list")
    return Figure(
        f"against_{x}", f"The score against {against}.{controls}", draw, numbers, (COLUMN, 3.0)
    )
