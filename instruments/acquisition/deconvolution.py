"""Undoing the readout's filter along a flown path.

The gates hold row k from t_k to t_(k+1), where the conductance is g_k. A reading at time t is

    y(t) = sum_k g_k [Q(t - t_(k+1)) - Q(t - t_k)],

where Q(t) is the share of a step that the filter still lacks after t. The fit minimises
|y - W g|^2 + stiffness |third difference of g|^2 along each straight line. W is banded, so time
and memory grow as the path does.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn, idctn
from scipy.linalg import orth, solveh_banded
from scipy.ndimage import gaussian_filter

from mesoq.instruments.acquisition.filter import Filter
from mesoq.instruments.readings import Readings
from mesoq.typing import Floats

_WINDOW, _OVERLAP = 30_000, 1_000  # rows that are fitted at once
_WIDEST_BAND = 160
_SEEN = 0.05  # of a wave; where the fit's smoothing keeps less, rounding rules
_BANDS, _BAND_WIDTH = np.c_[[0.4, 0.6, 0.8, 1.0]], 0.15  # of the finest wavenumber that is seen
_MEDIAN_SQUARE = 0.455  # of the mean square, for Gaussian noise
_ROUNDING = 1e-16  # of a power
# Weights of the penalties.
_ANCHOR = 1e-9  # of each row to the mean, for rows that no reading has seen
_AT_REST = 100.0  # of a change while the gates stand still
_KINK = 0.03  # of a corner, beside the stiffness of a straight line
_MOST_PAIRS, _LONGEST_SHIFT = 64, 200  # of lines from which a lag is found; and in rows
_MIRRORED = 0.4  # of their power, which shifted lines must differ by at most
_CAUTION = 1.3  # times that the signal counts: smoothing it away misleads more than noise does
_ALIKE = 2.5  # cosines on either side, whose power is averaged


def unfiltered(trace: Readings, filter: Filter, stiffness: Floats) -> Floats:
    """The conductance at each row of a trace. ``stiffness`` has one value for each row."""
    fitted = np.empty(len(trace))
    for first in range(0, len(trace), _WINDOW):
        low, high = max(first - _OVERLAP, 0), first + _WINDOW + _OVERLAP
        window = _fitted(trace.rows(slice(low, high), 0), filter, stiffness[low:high])
        fitted[first : first + _WINDOW] = window[first - low :][:_WINDOW]
    return fitted


def _fitted(trace: Readings, filter: Filter, stiffness: Floats) -> Floats:
    count, moved = len(trace), trace.raw["moved"]
    oldest = np.searchsorted(moved, trace.time - filter.memory_s)
    band = int(np.clip((np.arange(count) - oldest).max() + 2, 4, _WIDEST_BAND))
    # weights[s, j]: the share of row s - j in reading s. The oldest row takes what is left.
    began = sliding_window_view(np.r_[np.full(band - 1, -np.inf), -np.inf, moved[1:]], band)
    lacking = filter.lacking(trace.time[:, None] - began[:, ::-1])
    lacking[:, -1] = 0.0
    good = np.isfinite(trace.conductance)
    weights = -np.diff(lacking, axis=1, prepend=1.0) * good[:, None]
    mean = trace.conductance[good].mean()
    signal = np.where(good, trace.conductance - mean, 0.0)
    # seen[j, k]: the share of row k in reading k + j.
    seen, right = np.zeros((band, count)), np.zeros(count)
    for lag in range(min(band, count)):
        seen[lag, : count - lag] = weights[lag:, lag]
        right[: count - lag] += weights[lag:, lag] * signal[lag:]
    normal = np.zeros((band, count))
    for apart in range(min(band, count)):
        rows = count - apart
        normal[apart, :rows] = np.einsum(
            "jk,jk->k", seen[apart:, :rows], seen[: band - apart, apart:]
        )
    _add_smoothness(normal, trace.volts, stiffness)
    return np.asarray(mean + solveh_banded(normal, right, lower=True, check_finite=False))


def _add_smoothness(normal: Floats, volts: Floats, stiffness: Floats) -> None:
    """Smooth along straight lines, free to kink at corners, and constant where the gates rest."""
    steps = np.diff(volts, axis=0)
    size = np.abs(steps).max(axis=1)
    straight = np.abs(np.diff(steps, axis=0)).max(axis=1) <= 1e-3 * size[1:]
    near = size <= 3 * np.quantile(size, 0.9)  # not so across the ramp to a new start
    kink = _KINK * stiffness[2:] ** (2 / 3) * (near[1:] & near[:-1] & ~straight)
    penalties = (
        ([1.0], np.full(len(volts), _ANCHOR)),
        ([-1.0, 1.0], np.where(size == 0, _AT_REST, 0.0)),
        ([1.0, -2.0, 1.0], kink),
        ([-1.0, 3.0, -3.0, 1.0], stiffness[3:] * (straight[1:] & straight[:-1])),
    )
    for stencil, weight in penalties:
        for first, one in enumerate(stencil):
            for apart, other in enumerate(stencil[first:]):
                normal[apart, first : first + len(weight)] += one * other * weight


def lag_between(ahead: Floats, back: Floats) -> float:
    """By how many rows the (lines, rows) lag, from neighbours that were flown opposite ways.

    Each line is in the order of time. The lag is zero if no shift brings them together, as on a
    dead device.
    """
    every = math.ceil(len(ahead) / _MOST_PAIRS)
    ahead, back = ahead[::every], back[::every, ::-1]
    count = ahead.shape[1]
    most = min(count // 3, _LONGEST_SHIFT)
    mismatch = []
    for shift in range(-most, most + 1):
        one = ahead[:, max(shift, 0) : count + shift]
        other = back[:, max(-shift, 0) : count - shift]
        mismatch.append(np.mean((one - other) ** 2))
    power = np.var(np.hstack([ahead, back]), axis=1).mean() * 2
    best = int(np.argmin(mismatch))
    if not 0 < best < 2 * most or mismatch[best] >= _MIRRORED * power:
        return 0.0
    before, least, after = mismatch[best - 1 : best + 2]
    return float(best - most + (before - after) / (2 * (before + after - 2 * least))) / 2


class Spectrum:
    """The noise in (lines, rows) that were unfiltered with the least stiffness.

    It enters before the filter or behind it, and is as large as the quietest band of wavenumbers
    allows. A band's power is its median along the lines, so that a sharp feature adds none.
    Features that lie everywhere still do, so ``white``, a settled reading's noise, bounds it.
    """

    def __init__(self, lines: Floats, filter: Filter, dwell_s: float, white: float) -> None:
        waves = np.linspace(0, np.pi, lines.shape[1], endpoint=False)
        # The share of each wave's power that the filter passes, and of its height that is fitted.
        passed = (1 + (waves * filter.time_constant_s / dwell_s) ** 2) ** -filter.poles
        kept = passed / (passed + filter.least_stiffness(dwell_s) * (2 * np.sin(waves / 2)) ** 6)
        bands = np.exp(-(((waves / waves[kept > _SEEN][-1] - _BANDS) / _BAND_WIDTH) ** 2))
        parts = idctn(_cosines(lines, [1])[:, None] * bands, axes=2, norm="ortho")
        power = np.median(parts**2, axis=(0, 2)) / _MEDIAN_SQUARE + _ROUNDING
        gains = (bands * kept) ** 2
        before = np.min(power / gains.mean(axis=1))
        behind = np.min(power / np.mean(gains / passed, axis=1))
        traced = max(before * passed.mean(), behind)
        self.reading_variance = min(traced, white**2 + _ROUNDING)
        # The variance in each cosine of a line.
        self.noise = self.reading_variance / traced * np.maximum(before, behind / passed) * kept**2

    def denoised(self, values: Floats, rough: Floats, axes: list[int]) -> Floats:
        """``values`` through Wiener's filter for the (lines, rows) ``rough``, along these axes.

        Each cosine keeps the share of its power that is no noise. That power is read from the
        lines themselves, so whatever stands out of the noise stays, of whichever shape it is.
        """
        power = _cosines(rough, axes) ** 2
        if 0 not in axes:
            power = power.mean(axis=0)
        power = gaussian_filter(power, _ALIKE)
        noisy = self.noise / (self.noise + _CAUTION * (power - self.noise).clip(0))
        return np.asarray(values - idctn(noisy * _cosines(values, axes), axes=axes, norm="ortho"))


def _cosines(lines: Floats, axes: list[int]) -> Floats:
    """Of what a parabola leaves, since a slope at the ends would leak into all of them."""
    background = lines
    for axis in axes:
        basis = orth(np.vander(np.linspace(-1, 1, lines.shape[axis]), 3))
        background = background @ basis @ basis.T if axis else basis @ (basis.T @ background)
    return np.asarray(dctn(lines - background, axes=axes, norm="ortho"))
