"""What every task on the conductor reports of the device itself."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, Figure
from mesoq.reservoir.device.calibrated import CalibratedDevice

if TYPE_CHECKING:
    import matplotlib.figure

_MOST_CURVES = 6


def device_details(device: CalibratedDevice) -> dict[str, Any]:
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


def device_notes(device: CalibratedDevice) -> list[str]:
    """Sentences on what was measured, and on a sample that is unsteady or dead."""
    gates = ", ".join(device.driven)
    notes = [f"Every use of a pattern was measured, in a random order, on {gates}."]
    if device.table is not None:
        passes, patterns = device.table.passes.shape
        notes = [
            f"The table holds {patterns:,} measured patterns of {gates} "
            f"({passes} passes; noise {device.table.noise:.2g} e²/h)."
        ]
        repeats = [np.diff(response.conductance, axis=0).std() for response in device.responses]
        if device.table.residuals.std() > 5 * max(np.median(repeats), 1e-6):
            notes.append(
                "The passes disagree far more than the calibration's sweeps did: the sample "
                "jumped, drifted or has hysteresis. Try: mesoq run characterize"
            )
    if not device.responds:
        notes.append(
            "The readings differ no more than noise and drift explain, so the device counts as "
            "dead. Try: mesoq run characterize"
        )
    return notes


def conductance_figure(device: CalibratedDevice) -> Figure:
    """Each gate's calibration sweep, above the table if there is one."""
    gates, table = device.probe.names, device.table
    driven = [gates.index(gate) for gate in device.driven]
    shown = list(dict.fromkeys([*driven, *range(len(gates))]))[:_MOST_CURVES]

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        panels = canvas.subplots(
            1 + bool(table), squeeze=False, height_ratios=[2, 3][: 1 + bool(table)]
        )[:, 0]
        for gate in sorted(shown):
            own = device.responses[gate]
            found = f"{1e3 * own.correlation_V:.3g} mV" if own.correlation_V else "no response"
            panels[0].plot(own.offsets_V, own.conductance.mean(0), label=f"{gates[gate]}: {found}")
        panels[0].set(xlabel="Offset from the operating point (V)", ylabel=CONDUCTANCE)
        canvas.legend(loc="outside upper center", ncols=2, title="Correlation voltage")
        if table is None:
            return
        mean = table.passes.mean(axis=0)
        if device.choice.encoding != "pixels" and len(driven) == 2:
            y, x = (np.unique(device.volts[:, gate]) for gate in driven)
            mesh = panels[1].pcolormesh(x, y, mean.reshape(len(y), len(x)), rasterized=True)
            panels[1].set(xlabel=f"{gates[driven[1]]} (V)", ylabel=f"{gates[driven[0]]} (V)")
            canvas.colorbar(mesh, label=CONDUCTANCE, location="bottom", aspect=35)
        else:
            panels[1].plot(mean, "o", markersize=3 if len(mean) < 100 else 1)
            panels[1].set(xlabel="Pattern", ylabel=CONDUCTANCE)

    volts, conductance = device.sweeps()
    parts = [
        f"sweep of {n}"
        for n, own in zip(gates, device.responses, strict=True)
        for _ in own.offsets_V
    ]
    if table is not None:
        volts, parts = np.vstack([volts, device.volts]), parts + ["table"] * len(device.volts)
        conductance = np.append(conductance, table.passes.mean(axis=0))
    return Figure(
        "conductance",
        "Each gate swept alone, with its correlation voltage"
        + ("." if table is None else "; and the patterns that the task used."),
        draw,
        {"part": parts}
        | {f"{gate}_V": column for gate, column in zip(gates, volts.T, strict=True)}
        | {"conductance_e2_h": conductance},
        inches=(COLUMN, 5.0 if table else 2.5),
    )
