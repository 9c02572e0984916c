"""A measured map without its noise, which would otherwise pass for fine structure.

A readout learns through frozen noise as well as through signal. So only what neighbouring lines
share is kept. Along a line the noise may have any spectrum, as a lock-in's filter or 1/f give it.
From line to line it is independent, but for the lines' means, which may wander as 1/f. What stands
far above that noise in the map's cosine series passes a Wiener filter.
"""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.fft import dct, dctn, idctn
from scipy.ndimage import maximum_filter1d, uniform_filter

from mesoq.typing import Floats

_TERMS = 4  # of a polynomial trend each way, whose cosine series would let noise through with it
_TREND_POWER = 25  # times the noise: five standard deviations
_WINDOW = 5  # frequencies each way, over which the power is averaged
_SIGNAL_POWER = 4  # times the noise, which that alone does not reach in such a window
_THIRD_DIFFERENCE = 20 * 0.455  # its median square, for independent values of unit variance
_ROUNDING = 1e-12  # of the values


def smoothed(values: Floats) -> tuple[Floats, float]:
    """What the noise of an even grid (rows, columns) supports, and the RMS of that noise."""
    along_rows = _noise_spectrum(values)
    along_columns = _noise_spectrum(values.T)
    # Either axis may have been the swept one.
    noise = np.maximum(
        _spread_out(along_rows, len(values)), _spread_out(along_columns, len(values.T)).T
    )
    noise += (_ROUNDING * (np.abs(values).max() or 1)) ** 2

    down, across = (
        np.linalg.qr(legvander(np.linspace(-1, 1, n), _TERMS - 1))[0] for n in values.shape
    )
    terms = down.T @ (values - values.mean()) @ across
    terms[terms**2 < _TREND_POWER * noise[:_TERMS, :_TERMS]] = 0
    trend = values.mean() + down @ terms @ across.T

    amplitudes = dctn(values - trend, norm="ortho")
    excess = uniform_filter(amplitudes**2 / noise, _WINDOW, mode="constant", cval=1)
    gain = np.where(excess > _SIGNAL_POWER, 1 - 1 / excess.clip(1), 0)
    variance = max(along_rows.mean(), along_columns.mean())
    return trend + idctn(gain * amplitudes, norm="ortho"), float(np.sqrt(variance))


def _noise_spectrum(lines: Floats) -> Floats:
    """What neighbouring lines do not share, by frequency. The median passes over sharp steps."""
    unshared = np.diff(dct(lines, norm="ortho"), 3, axis=0)
    return np.asarray(np.median(unshared**2, axis=0) / _THIRD_DIFFERENCE)


def _spread_out(spectrum: Floats, lines: int) -> Floats:
    """The most noise (lines, frequencies) that such a spectrum can mean in a map's series."""
    noise = np.tile(maximum_filter1d(spectrum, 3), (lines, 1))  # each median scatters
    noise[:, 0] *= lines / np.arange(lines).clip(1)
    return noise
