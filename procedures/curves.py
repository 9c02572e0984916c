"""Figures of readings against one or two gates or further axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, Figure
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

COLOURS = 7  # in the figures' cycle; further curves differ by their dashes
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))


@dataclass(frozen=True)
class Setpoints:
    """The evenly spaced values of one swept gate or axis."""

    name: str
    unit: str
    values: Floats

    @property
    def label(self) -> str:
        """For an axis of a figure."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def header(self) -> str:
        """For a column of a CSV file."""
        return f"{self.name}_{self.unit}".rstrip("_")

    @property
    def edges(self) -> tuple[float, float]:
        """Where an image of these values begins and ends."""
        half = (self.values[1] - self.values[0]) / 2
        return self.values[0] - half, self.values[-1] + half


def line_figure(
    name: str, caption: str, swept: Setpoints, curves: Mapping[str, Floats], jumps: Sequence[int]
) -> Figure:
    """Curves by their names. ``jumps`` are the points after charge jumps."""

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        for dashes, (label, curve) in zip(DASHES, curves.items(), strict=False):
            axes.plot(swept.values, curve, linestyle=dashes, label=label)
        for point in jumps:
            axes.axvline(swept.values[point], color="k", linestyle=":")
        axes.set(xlabel=swept.label, ylabel=CONDUCTANCE)
        axes.locator_params(axis="x", nbins=5)
        if len(curves) > 1:
            canvas.legend(loc="outside upper center", ncols=2)

    if jumps:
        caption += " A dotted line marks a charge jump."
    numbers = {f"{label}_e2_h": curve for label, curve in curves.items()}
    return Figure(name, caption, draw, {swept.header: swept.values} | numbers)


def map_figure(
    name: str, caption: str, swept: Sequence[Setpoints], values: Floats, jumps: Sequence[int]
) -> Figure:
    """An image of ``values`` (slow, fast), for ``swept`` fast and slow. ``jumps`` are flat."""
    fast, slow = swept
    across, up = np.meshgrid(fast.values, slow.values)

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        image = axes.imshow(values, origin="lower", extent=fast.edges + slow.edges, aspect="auto")
        axes.plot(across.flat[jumps], up.flat[jumps], "rx")
        canvas.colorbar(image, label=CONDUCTANCE)
        axes.set(xlabel=fast.label, ylabel=slow.label)
        axes.locator_params(axis="x", nbins=5)

    if jumps:
        caption += " A red cross marks a charge jump."
    taken = np.isfinite(values)
    numbers = {
        fast.header: across[taken],
        slow.header: up[taken],
        "conductance_e2_h": values[taken],
    }
    return Figure(name, caption, draw, numbers, (COLUMN, 2.7))
