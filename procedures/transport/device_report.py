"""What every task on the conductor reports of the device itself."""

from typing import Any

import numpy as np

from mesoq.files import Json
from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, Canvas, Figure
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.calibration import POINTS
from mesoq.typing import Floats

_UNSTEADY = 5  # by this factor a table is noisier than its calibration only if the sample moved
_EXACT = 1e-6  # e^2/h: a noiseless simulator's sweeps differ by less


def device_details(device: CalibratedDevice) -> Json:
    """The table's size and noise, and what the calibration found for each gate, as JSON."""
    table = device.table
    amplitudes = abs(device.volts - device.probe.operating_point).max(axis=0)
    return {
        "patterns": len(device.volts),
        "passes": table and len(table.passes),
        "resampled": table is not None,
        "noise_e2_h": table and table.noise,
        "responds": device.responds,
        "driven_gates": device.driven,
        "further_channels": device.choice.channels,
        "gates": {
            gate: {
                "correlation_V": response.correlation_V,
                "fluctuation_e2_h": response.fluctuation,
                "amplitude_V": amplitude,
            }
            for gate, response, amplitude in zip(
                device.probe.names, device.responses, amplitudes, strict=True
            )
        },
    }


def device_choices(device: CalibratedDevice) -> Json:
    """The values that it chose for options that may be left to the run."""
    chosen: Json = {"gates": ",".join(device.driven)}
    if device.table and not device.table.on_lines:
        chosen["passes"] = len(device.table.passes)
    if device.choice.encoding == "pixels":
        chosen["bits"] = device.choice.bit_count(device.probe.gates)
    return chosen


def device_notes(device: CalibratedDevice) -> list[str]:
    """Sentences on what was measured, and on a sample that is unsteady or dead."""
    gates = ", ".join(device.driven)
    if device.choice.on_lines:
        channels = ", ".join(["the conductance", *device.choice.channels])
        notes = [
            f"The gates {gates} compute, and each pattern reads {channels}. The sample's model "
            f"rests on {len(device.volts):,} points on lines, and on more where the masks go."
        ]
    elif device.table is not None:
        passes, patterns = device.table.passes.shape
        notes = [
            f"The table holds {patterns:,} measured patterns of {gates} "
            f"({passes} passes; noise {device.table.noise:.2g} e²/h)."
        ]
        repeats = [np.diff(response.conductance, axis=0).std() for response in device.responses]
        if device.table.noise > _UNSTEADY * max(np.median(repeats), _EXACT):
            notes.append(
                "The passes disagree far more than the calibration's sweeps did: the sample "
                "jumped, drifted or has hysteresis. Try: mesoq run characterize"
            )
    else:
        notes = [f"Every use of a pattern was measured, in a random order, on {gates}."]
    if idle := [gate for gate in device.probe.names if gate not in device.driven]:
        notes[0] += f" The other gates ({', '.join(idle)}) were only swept, and do not compute."
    if not device.responds:
        notes.append(
            "The readings differ no more than noise and drift explain, so the device counts as "
            "dead. Try: mesoq run characterize"
        )
    return notes


def conductance_figure(device: CalibratedDevice) -> Figure:
    """Each gate's calibration sweep, above the table if there is one."""
    gates = device.probe.names
    volts, conductance = device.sweeps()
    parts = [f"sweep of {gate}" for gate in gates for _ in range(POINTS)]
    caption = "Each gate swept alone, with its correlation voltage"
    if device.table:
        caption += "; and the patterns that the task used"
        parts += ["table"] * len(device.volts)
        means = device.table.passes.mean(axis=0)
        volts = np.vstack([volts, device.volts])
        conductance = np.append(conductance, means)

    def draw(canvas: Canvas) -> None:
        if device.table:
            sweeps, below = canvas.subplots(2, height_ratios=[2, 3])
            _draw_table(below, device, means)
        else:
            sweeps = canvas.subplots()
        for gate, response in zip(gates, device.responses, strict=True):
            width = response.correlation_V
            label = f"{gate}: {1e3 * width:.3g} mV" if width else f"{gate}: no response"
            sweeps.plot(response.offsets_V, response.conductance.mean(axis=0), label=label)
        sweeps.set(xlabel="Offset from the operating point (V)", ylabel=CONDUCTANCE)
        canvas.legend(loc="outside upper center", ncols=2, title="Correlation voltage")

    columns = {f"{gate}_V": volts[:, n] for n, gate in enumerate(gates)}
    data = {"part": parts, **columns, "conductance_e2_h": conductance}
    return Figure("conductance", f"{caption}.", draw, data, (COLUMN, 5.0 if device.table else 2.5))


def _draw_table(axes: Any, device: CalibratedDevice, conductance: Floats) -> None:
    """Lines as seen along all but two gates, or a grid as a map, or else a dot for each pattern."""
    moved = [volts for volts in device.volts.T if np.ptp(volts)]
    if device.choice.on_lines and len(device.driven) > 1:
        mesh = axes.scatter(moved[1], moved[0], 2, conductance, linewidths=0, rasterized=True)
    elif device.choice.encoding != "pixels" and len(device.driven) == 2:
        y, x = map(np.unique, moved)
        mesh = axes.pcolormesh(x, y, conductance.reshape(len(y), -1), rasterized=True)
    else:
        axes.plot(conductance, "o", markersize=3 if len(conductance) < 100 else 1)
        axes.set(xlabel="Pattern", ylabel=CONDUCTANCE)
        return
    axes.set(xlabel=f"{device.driven[1]} (V)", ylabel=f"{device.driven[0]} (V)")
    axes.figure.colorbar(mesh, label=CONDUCTANCE, location="bottom", aspect=35)
