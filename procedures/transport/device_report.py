"""What every task on the conductor reports of the device itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.procedures.outcome import Figure
from mesoq.reservoir.device.calibrated import CalibratedDevice

if TYPE_CHECKING:
    import matplotlib.figure

CONDUCTANCE = "Conductance (e²/h)"
_MOST_CURVES = 7  # as many as there are colours


def bench_details(bench: CalibratedDevice, gates: Sequence[str]) -> dict[str, Any]:
    offsets, table = bench.volts - bench.probe.operating_point, bench.table
    return {
        "patterns": len(bench.volts),
        "passes": table and len(table.passes),
        "resampled": table is not None,
        "noise_e2_h": table and table.noise,
        "responds": bench.responds,
        "gates": {
            gate: {
                "correlation_V": response.correlation_V,
                "fluctuation_e2_h": response.fluctuation,
                "amplitude_V": amplitude,
            }
            for gate, response, amplitude in zip(
                gates, bench.responses, abs(offsets).max(axis=0), strict=True
            )
        },
    }


def bench_notes(bench: CalibratedDevice) -> list[str]:
    notes = ["Every use of a pattern was measured, in a random order."]
    if bench.table is not None:
        passes, patterns = bench.table.passes.shape
        notes = [
            f"Scores are resampled from {patterns:,} measured patterns "
            f"({passes} passes; noise {bench.table.noise:.2g} e²/h)."
        ]
        repeats = [np.diff(response.conductance, axis=0).std() for response in bench.responses]
        if bench.table.noise > 5 * max(np.median(repeats), 1e-6):
            notes.append(
                "The passes disagree far more than the calibration's sweeps did: the sample "
                "jumped, drifted or has hysteresis. Try: mesoq run characterize"
            )
    if not bench.responds:
        notes.append(
            "The readings differ no more than noise and drift explain, so the device counts as "
            "dead. Try: mesoq run characterize"
        )
    return notes


def conductance_figure(bench: CalibratedDevice, gates: Sequence[str]) -> Figure:
    operating_point, responses = bench.probe.operating_point, bench.responses
    driven = np.flatnonzero(np.ptp(bench.volts, axis=0))
    shown = list(dict.fromkeys([*driven, *range(len(gates))]))[:_MOST_CURVES]

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        panels = canvas.subplots(1, 1 + (bench.table is not None), squeeze=False)[0]
        for gate in sorted(shown):
            own = responses[gate]
            found = f"{1e3 * own.correlation_V:.3g} mV" if own.correlation_V else "no response"
            panels[0].plot(own.offsets_V, own.conductance.mean(0), label=f"{gates[gate]}: {found}")
        panels[0].set(xlabel="Offset from the operating point (V)", ylabel=CONDUCTANCE)
        panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
        if bench.table is None:
            return
        mean = bench.table.passes.mean(axis=0)
        if bench.setup.encoding == "masked" and len(driven) == 2:
            y, x = (np.unique(bench.volts[:, gate]) for gate in driven)
            mesh = panels[1].pcolormesh(x, y, mean.reshape(len(y), len(x)))
            panels[1].set(xlabel=f"{gates[driven[1]]} (V)", ylabel=f"{gates[driven[0]]} (V)")
            canvas.colorbar(mesh, label=CONDUCTANCE)
        else:
            panels[1].plot(mean, "o", markersize=4 if len(mean) < 100 else 1.5)
            panels[1].set(xlabel="Pattern", ylabel=CONDUCTANCE)

    offsets = [response.offsets_V for response in responses]
    volts = np.tile(operating_point, (sum(map(len, offsets)), 1))
    swept = np.repeat(range(len(gates)), len(offsets[0]))
    volts[range(len(volts)), swept] += np.concatenate(offsets)
    conductance = np.concatenate([response.conductance.mean(axis=0) for response in responses])
    parts = [f"sweep of {gates[gate]}" for gate in swept]
    if bench.table is not None:
        volts, parts = np.vstack([volts, bench.volts]), parts + ["table"] * len(bench.volts)
        conductance = np.append(conductance, bench.table.passes.mean(axis=0))
    return Figure(
        "conductance",
        "Each gate swept alone, with its correlation voltage"
        + ("." if bench.table is None else "; and the patterns that the task used."),
        draw,
        {"part": parts}
        | {f"{gate}_V": column for gate, column in zip(gates, volts.T, strict=True)}
        | {"conductance_e2_h": conductance},
        inches=(8.5, 3.6),
    )
