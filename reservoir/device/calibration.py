"""Each gate's correlation voltage, which sets the amplitude of every encoding."""

from dataclasses import dataclass

import numpy as np

from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.typing import Floats

POINTS = 65
_ZOOM = 4
_MAX_ZOOMS = 4
_BLIND_ZOOMS = 2  # before a gate counts as dead


@dataclass(frozen=True)
class GateResponse:
    """One gate swept up and down, with the others at their operating point."""

    offsets_V: Floats
    conductance: Floats  # (2, points): up and down, both in the order of the offsets
    fluctuation: float  # RMS about the smooth background, in e^2/h, less the noise
    correlation_V: float | None  # where the autocorrelation has halved; None if it does not respond


def calibrate(probe: Probe) -> list[GateResponse]:
    return [_calibrated(probe, gate) for gate in range(probe.gates)]


def _calibrated(probe: Probe, gate: int) -> GateResponse:
    """Sweep the swing, and then narrower spans while the features are too fine for the steps."""
    sweeps = []
    for zoom in range(_MAX_ZOOMS + 1):
        offsets = sweep_offsets(probe.swing / _ZOOM**zoom, gate)
        stage = f"calibration, gate {gate + 1}" + (f", zoom {zoom}" if zoom else "")
        up, down = probe.measure(stage, probe.volts(offsets)).reshape(2, POINTS)
        sweeps.append(analyse_sweep(offsets[:POINTS, gate], np.array([up, down[::-1]])))
        found, step = sweeps[-1].correlation_V, offsets[1, gate] - offsets[0, gate]
        # Hysteresis grows with the span, and can make fine features look like noise.
        if found > 1.5 * step if found else zoom >= _BLIND_ZOOMS:
            break
    return next((sweep for sweep in reversed(sweeps) if sweep.correlation_V), sweeps[0])


def sweep_offsets(half_ranges: Floats, gate: int) -> Floats:
    up = np.linspace(-1, 1, POINTS)
    offsets = np.zeros((2 * POINTS, len(half_ranges)))
    offsets[:, gate] = np.concatenate([up, up[::-1]]) * half_ranges[gate]
    return offsets


def analyse_sweep(offsets_V: Floats, conductance: Floats) -> GateResponse:
    """``conductance`` holds two or more passes over evenly spaced offsets."""
    # A gate also shifts the mean conductance smoothly, and a drift tilts each pass.
    basis = np.vander(np.linspace(-1, 1, len(offsets_V)), 3)
    ripples = conductance - (basis @ np.linalg.lstsq(basis, conductance.T)[0]).T
    if not differ_beyond_noise(ripples):
        return GateResponse(offsets_V, conductance, 0.0, None)
    mean = ripples.mean(axis=0)
    covariance = np.correlate(mean, mean, "full")[len(mean) - 1 :] / len(mean)
    covariance[0] -= ripples.var(axis=0, ddof=1).mean() / len(ripples)
    lag = int(np.argmax(covariance < covariance[0] / 2))
    before, after = covariance[lag - 1 : lag + 1]
    steps = lag - (covariance[0] / 2 - after) / (before - after)
    step_V = abs(offsets_V[1] - offsets_V[0])
    return GateResponse(offsets_V, conductance, float(covariance[0] ** 0.5), float(steps * step_V))


def correlation_volts(responses: list[GateResponse], swing: Floats) -> Floats:
    """One for each gate. A gate without visible features is given its whole swing."""
    pairs = zip(responses, swing, strict=True)
    return np.array([response.correlation_V or limit for response, limit in pairs])
