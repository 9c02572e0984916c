"""Scores against the amplitude, or against the number of voltages."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.procedures.outcome import COLUMN, Figure

if TYPE_CHECKING:
    import matplotlib.figure

_AXES = {
    "V": "Amplitude V (V)",
    "voltages": "Number of voltages",
    "test_accuracy": "Accuracy (share of clips)",
    "test_nrmse": "Test NRMSE (standard deviations)",
    "test_nrmse_range": "Test RMSE (share of the range)",
}
_NAMED_SAMPLES = 7


def counts_up_to(most: int) -> list[int]:
    """Some whole numbers from 1 to ``most``, evenly spaced on a logarithmic scale."""
    return sorted({*np.geomspace(1, most, 14).round().astype(int).tolist()})


def scan_figure(rows: Sequence[Mapping[str, Any]], x: str, y: str) -> Figure:
    """A line for each sample, and the first sample's controls."""
    samples = list(dict.fromkeys(row["sample"] for row in rows))

    def line(sample: str, column: str) -> tuple[list[float], list[float]]:
        own = [row for row in rows if row["sample"] == sample]
        return [row[x] for row in own], [row[column] for row in own]

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        for n, sample in enumerate(samples):
            named = {"label": sample} if n < _NAMED_SAMPLES else {"color": "0.8", "zorder": 0}
            axes.plot(*line(sample, f"device_{y}"), ".-", **named)
        if len(samples) == 1 and "accuracy" in y:
            axes.plot(*line(samples[0], "device_train_accuracy"), ".-", label="in training")
        for control, dashes in (("no_device", "--"), ("digital", ":")):
            axes.plot(
                *line(samples[0], f"{control}_{y}"), f"k{dashes}", label=f"control: {control}"
            )
        axes.set(xlabel=_AXES[x], ylabel=_AXES[y])
        if x == "voltages":
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        canvas.legend(loc="outside upper center", ncols=2)

    controls = f" The controls are those of: {samples[0]}." if len(samples) > 1 else ""
    against = "V" if x == "V" else "the number of voltages"
    numbers = {column: [row[column] for row in rows] for column in rows[0]}
    return Figure(
        f"against_{x}", f"The score against {against}.{controls}", draw, numbers, (COLUMN, 3.0)
    )
