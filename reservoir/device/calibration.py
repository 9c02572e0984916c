"""Each gate's correlation voltage, which sets the amplitude of every encoding."""

import math
from dataclasses import dataclass

import numpy as np

from mesoq.batches import SCATTERED, How, Tabulated
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.significance import agree_beyond_chance, differ_beyond_noise, residuals
from mesoq.typing import Floats

POINTS = 65
_ZOOM = 4
_MAX_ZOOMS = 4
_ENOUGH_STEPS = 1.5  # within a correlation voltage
_ENOUGH_FLOWN_STEPS = 1.2  # a flying scan has also read what lies between its points
_ALIKE = 0.7  # a correlation of raw passes that white noise never reaches
# Before a gate counts as dead. Hysteresis over a wide span can make fine features look like noise.
_BLIND_ZOOMS = 2


@dataclass(frozen=True)
class GateResponse:
    """One gate swept up and down, with the others at their operating point."""

    offsets_V: Floats
    conductance: Floats  # (2, points): up and down, both in the order of the offsets
    fluctuation: float  # RMS about the smooth background, in e^2/h, less the noise
    correlation_V: float | None  # where the autocorrelation has halved; None if it does not respond


def calibrate(probe: Probe) -> list[GateResponse]:
    """Sweep each gate in turn. On a rack the sweeps are flown."""
    return [_calibrated(probe, gate) for gate in range(probe.gates)]


def _calibrated(probe: Probe, gate: int) -> GateResponse:
    """Sweep the swing, and then narrower spans while the features are too fine for the steps."""
    sweeps = []
    for zoom in range(_MAX_ZOOMS + 1):
        offsets = sweep_offsets(probe.swing / _ZOOM**zoom, gate)
        stage = f"calibration, gate {probe.columns[gate] + 1}" + (f", zoom {zoom}" if zoom else "")
        sweep = _swept(probe, stage, offsets, gate, Tabulated(2))
        if not zoom and probe.flight() and not sweep.correlation_V:
            # Settled readings gather less noise, and may yet show a faint response.
            sweep = _swept(probe, f"{stage}, stepped", offsets, gate, SCATTERED)
        sweeps.append(sweep)
        enough = _ENOUGH_FLOWN_STEPS if probe.flight() else _ENOUGH_STEPS
        if sweep.correlation_V:
            if sweep.correlation_V > enough * _step(sweep.offsets_V):
                break
        elif zoom >= _BLIND_ZOOMS:
            break
    return next((sweep for sweep in reversed(sweeps) if sweep.correlation_V), sweeps[0])


def _step(offsets_V: Floats) -> float:
    return float(abs(offsets_V[1] - offsets_V[0]))


def _swept(probe: Probe, stage: str, offsets: Floats, gate: int, how: How) -> GateResponse:
    up, down = probe.measure(stage, probe.volts(offsets), how).reshape(2, POINTS)
    flight = probe.flight()
    raw_passes = flight.raw_passes if flight else None
    return analyse_sweep(offsets[:POINTS, gate], np.array([up, down[::-1]]), raw_passes)


def sweep_offsets(half_ranges: Floats, gate: int) -> Floats:
    """Offsets (2 x 65, gates) that take one gate up across its half range, and down again."""
    up = np.linspace(-1, 1, POINTS)
    return np.outer(np.r_[up, up[::-1]], np.diag(half_ranges)[gate])


def _ripples(passes: Floats) -> Floats:
    """Less a parabola: a gate also shifts the mean conductance, and a drift tilts each pass."""
    return residuals(np.vander(np.linspace(-1, 1, passes.shape[1]), 3), passes.T).T


def analyse_sweep(
    offsets_V: Floats, conductance: Floats, raw_passes: Floats | None = None
) -> GateResponse:
    """The response that (passes, points) conductances at evenly spaced offsets show.

    Fitted conductances are smooth even on a dead gate, so they come with their ``raw_passes``.
    """
    ripples = _ripples(conductance)
    is_real = True
    if raw_passes is not None:  # a sweep may hold too few features for the strict test
        raw = _ripples(raw_passes)
        is_real = agree_beyond_chance(raw) or raw[0] @ raw[1] > _ALIKE * (raw**2).sum() / 2
    if not (is_real and differ_beyond_noise(ripples)):
        return GateResponse(offsets_V, conductance, 0.0, None)
    mean = ripples.mean(axis=0)
    covariance = np.correlate(mean, mean, "full")[len(mean) - 1 :] / len(mean)
    covariance[0] -= ripples.var(axis=0, ddof=1).mean() / len(ripples)
    half = covariance[0] / 2
    lag = np.argmax(covariance < half)
    before, after = covariance[lag - 1 : lag + 1]
    steps = lag - (half - after) / (before - after)
    return GateResponse(offsets_V, conductance, math.sqrt(covariance[0]), steps * _step(offsets_V))


def correlation_volts(responses: list[GateResponse], swing: Floats) -> Floats:
    """One for each gate. A gate without visible features is given its whole swing."""
    pairs = zip(responses, swing, strict=True)
    return np.array([response.correlation_V or limit for response, limit in pairs])
