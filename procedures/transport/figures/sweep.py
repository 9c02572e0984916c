"""Figures of the conductance against gate voltages and further axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, Figure
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

_COLOURS = 7
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))


@dataclass(frozen=True)
class Setpoints:
    """The evenly spaced values of one swept gate or axis."""

    name: str
    unit: str
    values: Floats

    @property
    def label(self) -> str:
        """For an axis of a figure."""
        return f"{self.name} ({self.unit})"

    @property
    def header(self) -> str:
        """For a column of a CSV file."""
        return f"{self.name}_{self.unit}"


def line_figure(swept: Setpoints, passes: Floats, jumps: Integers, note: str) -> Figure:
    """A curve for each direction. ``passes`` is (passes, points), and ``jumps`` are points."""
    directions = {"forwards": passes[::2], "backwards": passes[1::2]}
    curves = {name: own.mean(axis=0) for name, own in directions.items() if len(own)}

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        for dashes, (name, curve) in zip(_DASHES, curves.items(), strict=False):
            axes.plot(swept.values, curve, linestyle=dashes, label=name)
        for value in swept.values[jumps]:
            axes.axvline(value, color="k", linestyle=":")
        axes.set(xlabel=swept.label, ylabel=CONDUCTANCE)
        if len(curves) > 1:
            canvas.legend(loc="outside upper center", ncols=2)

    numbers = {swept.header: swept.values} | {f"{n}_e2_h": curve for n, curve in curves.items()}
    caption = f"The conductance against {swept.name}. Other gates stood at their operating points."
    marks = " A dotted line marks a charge jump." * bool(len(jumps))
    return Figure("sweep", caption + note + marks, draw, numbers)


def map_figure(
    swept: Sequence[Setpoints], conductance: Floats, jumps: Integers, note: str
) -> Figure:
    """An image of ``conductance`` (second axis, first axis). ``jumps`` are flat indices."""
    meshes = [mesh.ravel() for mesh in np.meshgrid(*(own.values for own in swept))]

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        (left, right), (bottom, top) = (edges(own.values) for own in swept)
        extent = (left, right, bottom, top)
        image = axes.imshow(conductance, origin="lower", extent=extent, aspect="auto")
        axes.plot(meshes[0][jumps], meshes[1][jumps], "rx")
        canvas.colorbar(image, label=CONDUCTANCE)
        axes.set(xlabel=swept[0].label, ylabel=swept[1].label)
        axes.locator_params(axis="x", nbins=5)

    caption = (
        f"The conductance against {swept[0].name} and {swept[1].name}. "
        "Any other gates stood at their operating points."
    )
    numbers = {own.header: mesh for own, mesh in zip(swept, meshes, strict=True)}
    return Figure(
        "sweep",
        caption + note + " A red cross marks a charge jump." * bool(len(jumps)),
        draw,
        numbers | {"conductance_e2_h": conductance.ravel()},
        (COLUMN, 2.7),
    )


def edges(values: Floats) -> tuple[float, float]:
    """Where an image of evenly spaced values begins and ends."""
    half = (values[1] - values[0]) / 2
    return values[0] - half, values[-1] + half


def binary_figure(gates: Sequence[str], volts: Floats, curves: Floats) -> Figure:
    """A curve against the amplitude for each word of bits. ``curves`` is (words, amplitudes)."""

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        draw_words(canvas.subplots(), volts, curves)
        canvas.legend(loc="outside upper center", ncols=4)

    return Figure(
        "sweep",
        f"Each binary encoding of {', '.join(gates)}: a 1 moves its gate by V.",
        draw,
        {"V": volts} | {f"word {word}": curve for word, curve in by_word(curves).items()},
        (COLUMN, 2.3 + 0.04 * len(curves)),
    )


def draw_words(axes: "matplotlib.axes.Axes", volts: Floats, curves: Floats) -> None:
    """Draw one curve for each word of bits."""
    for n, (word, curve) in enumerate(by_word(curves).items()):
        axes.plot(volts, curve, linestyle=_DASHES[n // _COLOURS], label=word)
    axes.set(xlabel="Amplitude V (V)", ylabel=CONDUCTANCE)


def by_word(curves: Floats) -> dict[str, Floats]:
    """Words are written with the first gate's bit first."""
    bits = len(curves).bit_length() - 1
    return {f"{word:0{bits}b}"[::-1]: curve for word, curve in enumerate(curves)}
