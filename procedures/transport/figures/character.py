"""The figures of `characterize`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, Figure
from mesoq.reservoir.device.characterize import Diagnosis
from mesoq.reservoir.device.interference import FieldResponse
from mesoq.typing import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

Curves = Mapping[str, tuple[Floats, Floats, Floats]]  # gate -> offsets, up, down


def figures(diagnosis: Diagnosis, gates: Sequence[str]) -> list[Figure]:
    """The sweeps, the hysteresis loops, and how steady the readings are."""
    sweeps = {
        gate: (response.offsets_V, response.conductance[0], response.conductance[1])
        for gate, response in zip(gates, diagnosis.responses, strict=True)
    }
    loops = {
        gate: (loop.offsets_V, loop.up, loop.down)
        for gate, loop in zip(gates, diagnosis.loops, strict=True)
        if loop
    }
    made = [_up_and_down("sweeps", "Each gate swept with the others at rest.", sweeps)]
    if loops:
        caption = "Slow sweeps of settled readings. Hysteresis shifts one against the other."
        made.append(_up_and_down("hysteresis", caption, loops))
    return [*made, _settling(diagnosis), _noise(diagnosis), _repeatability(diagnosis)]


def _up_and_down(name: str, caption: str, curves: Curves) -> Figure:
    columns = min(len(curves), 2)
    rows = -(-len(curves) // columns)

    def draw(canvas: "Canvas") -> None:
        panels = canvas.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for axes, (gate, (offsets, up, down)) in zip(panels, curves.items(), strict=False):
            axes.plot(1e3 * offsets, up, label="up")
            axes.plot(1e3 * offsets, down, "--", label="down")
            axes.set_title(gate, y=1, pad=2)
        for unused in panels[len(curves) :]:
            unused.remove()
        canvas.supxlabel("From the operating point (mV)")
        canvas.supylabel(CONDUCTANCE)
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)

    offsets, up, down = np.hstack(list(curves.values()))
    gates = [gate for gate, curve in curves.items() for _ in curve[0]]
    numbers = {"gate": gates, "offset_V": offsets, "up_e2_h": up, "down_e2_h": down}
    return Figure(name, caption, draw, numbers, (COLUMN, 0.7 + 1.1 * rows))


def _settling(diagnosis: Diagnosis) -> Figure:
    readings = np.arange(1, len(diagnosis.memory) + 1)
    shares, errors = np.array([(share.value, share.error) for share in diagnosis.memory]).T

    def draw(canvas: "Canvas") -> None:
        axes = canvas.subplots()
        axes.axhline(0, color="0.7", linewidth=0.8)
        axes.errorbar(readings, 100 * shares, 100 * errors, fmt="o-")
        axes.set(xlabel="Reading after a step", ylabel="Still lacking (% of the step)")

    caption = "Settling, with standard errors. A run keeps only the first reading after a step."
    numbers = {"reading": readings, "share": shares, "standard_error": errors}
    return Figure("settling", caption, draw, numbers, (COLUMN, 2.0))


def _noise(diagnosis: Diagnosis) -> Figure:
    readings = np.arange(1, len(diagnosis.at_rest) + 1)

    def draw(canvas: "Canvas") -> None:
        axes = canvas.subplots()
        axes.plot(readings, diagnosis.at_rest, ".-")
        axes.set(xlabel="Reading", ylabel=CONDUCTANCE)

    numbers = {"reading": readings, "conductance_e2_h": diagnosis.at_rest}
    return Figure("noise", "Readings at the operating point.", draw, numbers, (COLUMN, 2.0))


def _repeatability(diagnosis: Diagnosis) -> Figure:
    first, second = diagnosis.table.passes

    def draw(canvas: "Canvas") -> None:
        agreement, difference = canvas.subplots(1, 2)
        agreement.plot(first, second, ".")
        agreement.set(xlabel="First pass (e²/h)", ylabel="Second pass (e²/h)")
        difference.hist(1e3 * (second - first), bins=20)
        difference.set(xlabel="Difference (0.001 e²/h)", ylabel="Patterns")
        difference.locator_params(axis="x", nbins=2)

    caption = "Random patterns, measured twice along different paths."
    numbers = {"first_e2_h": first, "second_e2_h": second}
    return Figure("repeatability", caption, draw, numbers, (COLUMN, 2.0))


def field_figure(field: FieldResponse) -> Figure:
    """The conductance against the magnetic field, with its mirror image."""
    up, down = field.passes

    def draw(canvas: "Canvas") -> None:
        axes = canvas.subplots()
        millitesla = 1e3 * field.field_T
        axes.plot(millitesla, up, label="up")
        axes.plot(millitesla, down, "--", label="down")
        axes.plot(-millitesla, (up + down) / 2, ":", label="mirrored")
        axes.set(xlabel="Magnetic field (mT)", ylabel=CONDUCTANCE)
        canvas.legend(loc="outside upper center", ncols=3)

    caption = "The field swept up and down. Interference gives ripples that repeat at B and -B."
    numbers = {"field_T": field.field_T, "up_e2_h": up, "down_e2_h": down}
    return Figure("field", caption, draw, numbers)
