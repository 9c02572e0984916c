"""The figures of `characterize`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, PAGE, Canvas, Figure, stacked
from mesoq.reservoir.device.characterize import Diagnosis, swept_offsets
from mesoq.reservoir.device.interference import FieldResponse
from mesoq.reservoir.device.unrest import ROUND, Unrest
from mesoq.typing import Floats

Curves = Mapping[str, Mapping[str, Floats]]  # gate -> the column's name -> its values
_STYLES: dict[str, dict[str, Any]] = {
    "up_e2_h": {"label": "up"},
    "down_e2_h": {"label": "down", "linestyle": "--"},
    "background_e2_h": {"label": "background", "color": "0.5", "linewidth": 0.7},
}
_NARROW_PANELS = 4  # more need the width of a page


def figures(diagnosis: Diagnosis, gates: Sequence[str]) -> list[Figure]:
    """The sweeps, the hysteresis loops, and how steady the readings are."""
    responses = diagnosis.responses
    sweeps = {}
    for gate, response, offsets in zip(gates, responses, swept_offsets(responses), strict=True):
        sweeps[gate] = _columns(response.offsets_V, *response.conductance)
        if diagnosis.background and diagnosis.fluctuation:
            sweeps[gate]["background_e2_h"] = diagnosis.separation.background(offsets)
    loops = {
        gate: _columns(loop.offsets_V, loop.up, loop.down)
        for gate, loop in zip(gates, diagnosis.loops, strict=True)
        if loop
    }
    made = [_up_and_down("sweeps", "Each gate swept with the others at rest.", sweeps)]
    if loops:
        caption = "Slow sweeps of settled readings. Hysteresis shifts one against the other."
        made.append(_up_and_down("hysteresis", caption, loops))
    return [*made, _settling(diagnosis), _noise(diagnosis), _repeatability(diagnosis)]


def _columns(offsets_V: Floats, up: Floats, down: Floats) -> dict[str, Floats]:
    return {"offset_V": offsets_V, "up_e2_h": up, "down_e2_h": down}


def _up_and_down(name: str, caption: str, curves: Curves) -> Figure:
    is_wide = len(curves) > _NARROW_PANELS
    columns = min(len(curves), 4 if is_wide else 2)
    rows = math.ceil(len(curves) / columns)
    offset, *drawn = next(iter(curves.values()))

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for axes, (gate, curve) in zip(panels, curves.items(), strict=False):
            for key in drawn:
                axes.plot(1e3 * curve[offset], curve[key], **_STYLES[key])
            axes.set_title(gate, y=1, pad=2)
        for unused in panels[len(curves) :]:
            unused.remove()
        canvas.supxlabel("From the operating point (mV)")
        canvas.supylabel(CONDUCTANCE)
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)

    inches = (PAGE if is_wide else COLUMN, 0.7 + 1.1 * rows)
    return Figure(name, caption, draw, stacked("gate", curves), inches)


def unrest_figures(unrest: Unrest, reading_s: float | None) -> list[Figure]:
    """The slow noise's spectrum, and a fluctuator's trace. A simulator counts time in readings."""
    pace = reading_s or 1.0
    time_unit, rate_unit = ("s", "Hz") if reading_s else ("readings", "cycles per reading")
    power_unit = "(e²/h)²/Hz" if reading_s else "(e²/h)² · readings"
    # Taking off a steady drift has emptied the lowest frequency.
    frequencies = unrest.frequencies[1:] / pace
    power = unrest.power[1:] * pace

    def draw_spectrum(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel=f"Frequency ({rate_unit})", ylabel=f"Power ({power_unit})")
        axes.loglog(frequencies, power, ".-", linewidth=0.5, label="measured")
        axes.axhline(unrest.white_power * pace, color="0.5", linestyle="--", label="white noise")
        axes.legend()

    caption = "The noise spectrum: the mean of twelve patterns, which are read in turn."
    numbers = {"frequency": frequencies, "power": power}
    spectrum = Figure("spectrum", caption, draw_spectrum, numbers)
    if not (hopping := unrest.hopping):
        return [spectrum]
    times = pace * ROUND * np.arange(len(hopping.seen_V), dtype=float)

    def draw_trace(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel=f"Time ({time_unit})", ylabel="Offset of its gate (mV)")
        axes.plot(times, 1e3 * hopping.seen_V, ".")
        axes.step(times, 1e3 * hopping.levels_V, where="mid")

    caption = "The fluctuator, as each round of the patterns shows it, and its two levels."
    numbers = {"time": times, "offset_V": hopping.seen_V, "level_V": hopping.levels_V}
    return [spectrum, Figure("fluctuator", caption, draw_trace, numbers, (COLUMN, 2.0))]


def _settling(diagnosis: Diagnosis) -> Figure:
    readings = np.arange(1, len(diagnosis.memory) + 1)
    shares, errors = np.array([(share.value, share.error) for share in diagnosis.memory]).T

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(
            xlabel="Reading after a step", ylabel="Still lacking (% of the step)"
        )
        axes.axhline(0, color="0.7", linewidth=0.8)
        axes.errorbar(readings, 100 * shares, 100 * errors, fmt="o-")

    caption = "Settling, with standard errors. A run keeps only the first reading after a step."
    numbers = {"reading": readings, "share": shares, "standard_error": errors}
    return Figure("settling", caption, draw, numbers, (COLUMN, 2.0))


def _noise(diagnosis: Diagnosis) -> Figure:
    readings = np.arange(1, len(diagnosis.at_rest) + 1)

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="Reading", ylabel=CONDUCTANCE)
        axes.plot(readings, diagnosis.at_rest, ".-")

    numbers = {"reading": readings, "conductance_e2_h": diagnosis.at_rest}
    return Figure("noise", "Readings at the operating point.", draw, numbers, (COLUMN, 2.0))


def _repeatability(diagnosis: Diagnosis) -> Figure:
    first, second = diagnosis.table.passes

    def draw(canvas: Canvas) -> None:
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

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="Magnetic field (mT)", ylabel=CONDUCTANCE)
        millitesla = 1e3 * field.field_T
        axes.plot(millitesla, up, label="up")
        axes.plot(millitesla, down, "--", label="down")
        axes.plot(-millitesla, (up + down) / 2, ":", label="mirrored")
        canvas.legend(loc="outside upper center", ncols=3)

    caption = "The field swept up and down. Interference gives ripples that repeat at B and -B."
    numbers = {"field_T": field.field_T, "up_e2_h": up, "down_e2_h": down}
    return Figure("field", caption, draw, numbers)
