"""The filter bank of Lyon's passive ear, as Slaney's Auditory Toolbox defines it."""

from functools import cache

import numpy as np

from mesoq.simulators.compiled import Floats

RATE_HZ = 8000
CHANNELS = 64  # what the settings below give at this rate
_EAR_Q = 8.0
_STEP = 0.25  # between channels, in bandwidths
_BREAK_HZ = 1000.0  # bandwidths are constant below this, and proportional above
_ZERO_OFFSET = 1.5  # steps from a stage's pole up to its zero
_SHARPNESS = 5.0  # of the zeros, relative to the poles
_PREEMPHASIS_HZ = 300.0
_TOP_HZ = RATE_HZ / 2 - np.hypot(RATE_HZ / 2, _BREAK_HZ) / _EAR_Q * _STEP * (_ZERO_OFFSET - 1)


def centre_frequencies() -> Floats:
    """In hertz, from the highest down: equal steps in the integral of 1 / bandwidth."""
    places = np.arcsinh(_TOP_HZ / _BREAK_HZ) - np.arange(1, CHANNELS + 1) * _STEP / _EAR_Q
    return np.asarray(_BREAK_HZ * np.sinh(places))


@cache
def sections() -> Floats:
    """Rows (b0, b1, b2, a1, a2): two for the outer and middle ear, then one for each channel."""
    centres = centre_frequencies()
    bandwidths = np.hypot(centres, _BREAK_HZ) / _EAR_Q
    notches = centres + bandwidths * _STEP * _ZERO_OFFSET
    steady_gains = centres[:-1] / centres[1:]
    rows = [
        _scaled([0, 1, -np.exp(-2 * np.pi * _PREEMPHASIS_HZ / RATE_HZ)], [1, 0, 0], 1, RATE_HZ / 4),
        _scaled([1, 0, -1], _resonance(_TOP_HZ, centres[0] / bandwidths[0]), 1, RATE_HZ / 4),
    ]
    for centre, notch, width, gain in zip(
        centres, notches, bandwidths, [steady_gains[0], *steady_gains], strict=True
    ):
        zeros = _resonance(notch, _SHARPNESS * notch / width)
        rows.append(_scaled(zeros, _resonance(centre, centre / width), gain, 0))
    return np.array(rows)


def _resonance(hertz: float, quality: float) -> list[float]:
    radius = np.exp(-np.pi * hertz / RATE_HZ / quality)
    angle = 2 * np.pi * hertz / RATE_HZ * np.sqrt(1 - 1 / (4 * quality**2))
    return [1, -2 * radius * np.cos(angle), radius**2]


def _scaled(zeros: list[float], poles: list[float], gain: float, hertz: float) -> Floats:
    z = np.exp(2j * np.pi * hertz / RATE_HZ)
    scale = gain / abs(np.polyval(zeros, z) / np.polyval(poles, z))
    return np.concatenate([scale * np.array(zeros), poles[1:]])
