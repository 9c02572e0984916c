"""A measured map without its noise, which would otherwise pass for fine structure.

A readout learns through frozen noise as well as through signal. So only what neighbouring lines
share is kept. Along a line the noise may have any spectrum, as a lock-in's filter or 1/f give it.
From line to line it is independent, but for the lines' means, which may wander as 1/f. What stands
far above that noise in the map's cosine series passes a Wiener filter.

A charge jump looks like a real step that runs along the lines. So such steps count only in a map
that also has ripples which jumps cannot explain.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.legendre import legvander
from scipy.fft import dct, dctn, idctn
from scipy.ndimage import maximum_filter1d, uniform_filter

from mesoq.typing import Floats

_TERMS = 4  # of a polynomial trend each way, whose cosine series would let noise through with it
_TREND_POWER = 25  # times the noise: five standard deviations
_WINDOW = 5  # frequencies each way, over which the power is averaged
_SIGNAL_POWER = 4  # times the noise, which that alone does not reach in such a window
_THIRD_DIFFERENCE = 20  # its variance, for independent values of unit variance
_MEDIAN_SQUARE = 0.455  # of a normal value of unit variance
_NEIGHBOURS = np.arange(9).reshape(3, 3) != 4
_GLITCH = 2  # times the neighbours' range, which no peak that the grid resolves comes near
_ROUNDING = 1e-12  # of the values


class _Noise(NamedTuple):
    """Of one reading; and the most (lines, frequencies) that it can mean in a map's series."""

    variance: float
    steady: Floats
    with_jumps: Floats


def smoothed(values: Floats) -> tuple[Floats, float]:
    """What the noise of an even grid (rows, columns) supports, and the RMS of that noise."""
    values = _without_glitches(values)
    rows, columns = _noise(values), _noise(values.T)  # either axis may have been the swept one
    trend, ripples = _filtered(values, np.maximum(rows.with_jumps, columns.with_jumps.T))
    if ripples.any():
        trend, ripples = _filtered(values, np.maximum(rows.steady, columns.steady.T))
    return trend + ripples, float(np.sqrt(max(rows.variance, columns.variance)))


def _filtered(values: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The trend and the ripples that stand far above this noise."""
    noise = noise + (_ROUNDING * (np.abs(values).max() or 1)) ** 2
    down, across = (
        np.linalg.qr(legvander(np.linspace(-1, 1, n), _TERMS - 1))[0] for n in values.shape
    )
    terms = down.T @ (values - values.mean()) @ across
    terms[terms**2 < _TREND_POWER * noise[:_TERMS, :_TERMS]] = 0
    trend = values.mean() + down @ terms @ across.T

    amplitudes = dctn(values - trend, norm="ortho")
    excess = uniform_filter(amplitudes**2 / noise, _WINDOW, mode="constant", cval=1)
    gain = np.where(excess > _SIGNAL_POWER, 1 - 1 / excess.clip(1), 0)
    return trend, idctn(gain * amplitudes, norm="ortho")


def _without_glitches(values: Floats) -> Floats:
    """A point that lies far outside the range of its neighbours gets their median."""
    around = sliding_window_view(np.pad(values, 1, mode="reflect"), (3, 3))[..., _NEIGHBOURS]
    usual = np.median(around, axis=-1)
    return np.where(abs(values - usual) > _GLITCH * np.ptp(around, axis=-1), usual, values)


def _noise(lines: Floats) -> _Noise:
    """What neighbouring lines do not share. The median passes over jumps, and the mean does not."""
    unshared = np.diff(dct(lines, norm="ortho"), 3, axis=0) ** 2 / _THIRD_DIFFERENCE
    spectrum = np.median(unshared, axis=0) / _MEDIAN_SQUARE
    slowness = len(lines) / np.arange(len(lines)).clip(1)
    steady = np.tile(maximum_filter1d(spectrum, 3), (len(lines), 1))  # each median scatters
    steady[:, 0] *= slowness
    jumps = np.tile((unshared.mean(axis=0) - spectrum).clip(0), (len(lines), 1))
    jumps[:, 0] = jumps[:, 1] * slowness**2  # a jump lasts, so its power goes on as 1/f^2
    return _Noise(spectrum.mean(), steady, steady + jumps)
