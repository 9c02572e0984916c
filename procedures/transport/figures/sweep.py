"""The conductance against gate voltages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.outcome import Figure
from mesoq.procedures.transport.device_report import CONDUCTANCE
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

_COLOURS = 7
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))


def line_figure(gate: str, volts: Floats, passes: Floats) -> Figure:
    directions = {"forwards": passes[::2], "backwards": passes[1::2]}
    curves = {name: own.mean(axis=0) for name, own in directions.items() if len(own)}

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        for dashes, (name, curve) in zip(_DASHES, curves.items(), strict=False):
            axes.plot(volts, curve, linestyle=dashes, label=name)
        axes.set(xlabel=f"{gate} (V)", ylabel=CONDUCTANCE)
        if len(curves) > 1:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    numbers = {f"{gate}_V": volts} | {f"{name}_e2_h": curve for name, curve in curves.items()}
    return Figure("sweep", "The other gates stood at their operating points.", draw, numbers)


def map_figure(gates: Sequence[str], axes_V: Floats, conductance: Floats) -> Figure:
    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        half = (axes_V[:, 1] - axes_V[:, 0])[:, None] / 2
        left, right, bottom, top = (axes_V[:, [0, -1]] + half * [-1, 1]).ravel()
        extent = (left, right, bottom, top)
        image = axes.imshow(conductance, origin="lower", extent=extent, aspect="auto")
        canvas.colorbar(image, label=CONDUCTANCE)
        axes.set(xlabel=f"{gates[0]} (V)", ylabel=f"{gates[1]} (V)")

    meshes = zip(gates, np.meshgrid(*axes_V), strict=True)
    numbers = {f"{gate}_V": mesh.ravel() for gate, mesh in meshes}
    return Figure(
        "sweep",
        "Any other gates stood at their operating points.",
        draw,
        numbers | {"conductance_e2_h": conductance.ravel()},
        inches=(5.6, 4.4),
    )


def binary_figure(gates: Sequence[str], volts: Floats, curves: Floats) -> Figure:
    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        draw_words(axes, volts, curves)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), ncols=-(-len(curves) // 16))

    return Figure(
        "sweep",
        f"Each binary encoding of {', '.join(gates)}: a 1 moves its gate by V.",
        draw,
        {"V": volts} | {f"word {word}": curve for word, curve in by_word(curves).items()},
    )


def draw_words(axes: "matplotlib.axes.Axes", volts: Floats, curves: Floats) -> None:
    for n, (word, curve) in enumerate(by_word(curves).items()):
        axes.plot(volts, curve, linestyle=_DASHES[n // _COLOURS], label=word)
    axes.set(xlabel="Amplitude V (V)", ylabel=CONDUCTANCE)


def by_word(curves: Floats) -> dict[str, Floats]:
    """Words are written with the first gate's bit first."""
    bits = len(curves).bit_length() - 1
    return {f"{word:0{bits}b}"[::-1]: curve for word, curve in enumerate(curves)}
