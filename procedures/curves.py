"""Figures of the conductance and the further channels, against one or two gates or axes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, Canvas, Figure, literal
from mesoq.typing import Floats

COLOURS = 7  # in the figures' cycle; further curves differ by their dashes
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))


def dashes_of(curve: int) -> Any:
    """The line style that tells a curve from the earlier ones of its colour."""
    return DASHES[curve // COLOURS % len(DASHES)]


@dataclass(frozen=True)
class Quantity:
    """Something that is set or read, with its unit."""

    name: str
    unit: str

    @property
    def label(self) -> str:
        """For an axis of a figure."""
        if self == MAIN:
            return CONDUCTANCE
        return f"{self.name} ({self.unit.replace('^2', '²')})" if self.unit else self.name

    def header(self, part: str = "") -> str:
        """For a column of a CSV file. The conductance goes unnamed beside a ``part``."""
        name = "" if part and self == MAIN else self.name
        unit = re.sub(r"\W", "_", self.unit.replace("^", ""))
        return "_".join(filter(None, [name, part, unit]))


MAIN = Quantity("conductance", "e^2/h")


@dataclass(frozen=True)
class Setpoints(Quantity):
    """The evenly spaced values of one swept gate or axis."""

    values: Floats

    @property
    def edges(self) -> tuple[float, float]:
        """Where an image of these values begins and ends."""
        half = (self.values[1] - self.values[0]) / 2
        return self.values[0] - half, self.values[-1] + half


def signal_figures(
    name: str,
    caption: str,
    swept: Sequence[Setpoints],
    signals: Mapping[Quantity, Mapping[str, Floats]],
    jumps: Sequence[int] = (),
) -> list[Figure]:
    """A figure for each signal, whose name takes the place of ``{}`` in the caption.

    Against one of ``swept``, a signal has curves by their names. Against a fast and a slow one, it
    has one map (slow, fast) with no name. ``jumps`` are the flat indices after charge jumps.
    The conductance comes first, and its file holds the numbers of all.
    """
    meshes = np.meshgrid(*(setpoints.values for setpoints in swept))
    taken = np.isfinite(next(iter(signals[MAIN].values())))
    places = {
        setpoints.header(): mesh[taken] for setpoints, mesh in zip(swept, meshes, strict=True)
    }
    jumped = [mesh.flat[list(jumps)] for mesh in meshes]
    if jumps:
        caption += f" A {'red cross' if len(swept) == 2 else 'dotted line'} marks a charge jump."
    figures = []
    every = dict(places)
    for signal, parts in signals.items():
        numbers = {signal.header(part): values[taken] for part, values in parts.items()}
        every |= numbers
        figures.append(
            Figure(
                name if signal == MAIN else f"{name}_{signal.name}",
                caption.replace("{}", "The conductance" if signal == MAIN else signal.name, 1),
                partial(_draw, swept, literal(signal.label), parts, jumped),
                every if signal == MAIN else places | numbers,
                (COLUMN, 2.6),
            )
        )
    return figures


def _draw(
    swept: Sequence[Setpoints],
    label: str,
    parts: Mapping[str, Floats],
    jumps: list[Floats],
    canvas: Canvas,
) -> None:
    """``jumps`` holds their places along each of ``swept``."""
    axes = canvas.add_subplot(xlabel=literal(swept[0].label), ylabel=label)
    axes.locator_params(axis="x", nbins=5)
    if len(swept) == 2:
        fast, slow = swept
        image = axes.imshow(
            parts[""], origin="lower", extent=fast.edges + slow.edges, aspect="auto"
        )
        axes.plot(*jumps, "rx")
        axes.set_ylabel(literal(slow.label))
        canvas.colorbar(image, label=label)
        return
    for dashes, (name, curve) in zip(DASHES, parts.items(), strict=False):
        axes.plot(swept[0].values, curve, linestyle=dashes, label=name)
    for value in jumps[0]:
        axes.axvline(value, color="k", linestyle=":")
    if len(parts) > 1:
        canvas.legend(loc="outside upper center", ncols=2)
