"""Undoing the readout's filter along a flown path.

The gates hold row k from t_k to t_(k+1), where the conductance is g_k. A reading at time t is

    y(t) = sum_k g_k [Q(t - t_(k+1)) - Q(t - t_k)],

where Q(t) is the share of a step that the filter still lacks after t. The fit minimises
|y - W g|^2 + stiffness |third difference of g|^2 along each straight line. W is banded, so time
and memory grow as the path does.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solveh_banded
from scipy.optimize import minimize
from scipy.signal import detrend

from mesoq.instruments.acquisition.filter import Filter
from mesoq.instruments.readings import Readings
from mesoq.typing import Floats

_WINDOW, _OVERLAP = 30_000, 1_000  # rows that are fitted at once
_WIDEST_BAND = 160
_SEEN = 0.2  # of a wave; where the fit's smoothing keeps less, rounding and jitter rule
_ROUNDING = 1e-16  # of a power
_ANY_LOGARITHM = (-40, 40)
_FINEST = 1.5  # blurs of the filter; finer features count as noise
# Weights of the penalties.
_ANCHOR = 1e-9  # of each row to the mean, for rows that no reading has seen
_AT_REST = 100.0  # of a change while the gates stand still
_KINK = 0.03  # of a corner, beside the stiffness of a straight line
_MOST_PAIRS, _LONGEST_SHIFT = 64, 200  # of lines from which a lag is found; and in rows
_MIRRORED = 0.4  # of their power, which shifted lines must differ by at most
_WAVENUMBERS = (np.arange(256) + 0.5) * np.pi / 256  # per row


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


def lag_between(pairs: list[tuple[Floats, Floats]]) -> float:
    """By how many rows the lines lag, from pairs of neighbours that were flown opposite ways.

    Both lines of a pair are in the order of time, and all have one length. The lag is zero if no
    shift brings them together, as on a dead device.
    """
    ahead, back = np.array(pairs[:: math.ceil(len(pairs) / _MOST_PAIRS)]).transpose(1, 0, 2)
    level = np.mean(ahead + back, axis=1, keepdims=True) / 2
    ahead, back = ahead - level, back[:, ::-1] - level
    count = ahead.shape[1]
    most = min(count // 3, _LONGEST_SHIFT)
    mismatch, power = np.empty((2, 2 * most + 1))
    for place, shift in enumerate(range(-most, most + 1)):
        one = ahead[:, max(shift, 0) : count + shift]
        other = back[:, max(-shift, 0) : count - shift]
        mismatch[place], power[place] = np.mean((one - other) ** 2), np.mean(one**2 + other**2)
    best = int(np.argmin(mismatch))
    if not 0 < best < 2 * most or mismatch[best] >= _MIRRORED * power[best]:
        return 0.0
    before, least, after = mismatch[best - 1 : best + 2]
    return float(best - most + (before - after) / (2 * (before + after - 2 * least))) / 2


@dataclass(frozen=True)
class Spectrum:
    """The signal and the noise along lines, with lengths in rows.

    The signal's autocorrelation is variance / (1 + (distance / length)^2), as for conductance
    fluctuations. Noise enters before the filter, and behind it.
    """

    variance: float
    length: float
    noise_before: float
    noise_behind: float
    filter: Filter
    dwell_s: float

    @classmethod
    def of(cls, lines: Floats, filter: Filter, dwell_s: float) -> "Spectrum":
        """Whittle's fit to (lines, rows) that were unfiltered with the least stiffness."""
        count = lines.shape[1]
        taper = np.hanning(count + 2)[1:-1]
        power = (abs(np.fft.rfft(detrend(lines) * taper)) ** 2).mean(axis=0)[1:] / (taper @ taper)
        waves = 2 * np.pi * np.fft.rfftfreq(count)[1:]
        passed = filter.power(waves, dwell_s)
        kept = _kept(waves, passed, filter.least_stiffness(dwell_s))
        power, waves, passed = np.array([power / kept**2 + _ROUNDING, waves, passed])[
            :, kept > _SEEN
        ]

        def misfit(logarithms: Floats) -> tuple[float, Floats]:
            level, length, before, behind = np.exp(logarithms)
            signal = level * np.exp(-waves * length)
            expected = signal + before + behind / passed
            parts = np.broadcast_arrays(signal, signal * -waves * length, before, behind / passed)
            slope = parts @ ((expected - power) / expected**2)
            return float(np.sum(np.log(expected) + power / expected)), slope

        shortest = min(max(_FINEST * filter.blur_s / dwell_s, 1.0), count)
        floor = float(np.min(power * passed))
        length = float(np.clip(1 / np.average(waves, weights=power * passed), shortest, count))
        guess = np.log([power.max(), length, floor, floor])
        bounds = [_ANY_LOGARITHM, np.log([shortest, count]), _ANY_LOGARITHM, _ANY_LOGARITHM]
        found = minimize(misfit, guess, jac=True, method="L-BFGS-B", bounds=bounds)
        level, length, before, behind = np.exp(found.x).tolist()
        return cls(level / (np.pi * length), length, before, behind, filter, dwell_s)

    @property
    def _passed(self) -> Floats:
        return self.filter.power(_WAVENUMBERS, self.dwell_s)

    @property
    def reading_variance(self) -> float:
        """The variance of one reading, settled or not."""
        return float(self.noise_before * self._passed.mean() + self.noise_behind)

    def noise_left(self, stiffness: Floats | float) -> Floats:
        """The variance of the noise in a line that was unfiltered with this stiffness."""
        noise = self.noise_before + self.noise_behind / self._passed
        return np.asarray(np.mean(_kept(_WAVENUMBERS, self._passed, stiffness) ** 2 * noise, -1))

    @property
    def best_stiffness(self) -> float:
        """The stiffness at which a line comes nearest the truth."""
        signal = np.pi * self.variance * self.length * np.exp(-_WAVENUMBERS * self.length)
        ladder = self.filter.least_stiffness(self.dwell_s) * np.geomspace(1, 1e7, 29)[:, None]
        lost = np.mean((1 - _kept(_WAVENUMBERS, self._passed, ladder)) ** 2 * signal, -1)
        # The signal counts thrice: smoothing away a feature misleads more than noise does.
        return float(ladder[np.argmin(self.noise_left(ladder) + 3 * lost), 0])


def _kept(wavenumbers: Floats, passed: Floats, stiffness: Floats | float) -> Floats:
    """The share of each wave's amplitude that a fit of this stiffness keeps."""
    return np.asarray(passed / (passed + stiffness * (2 * np.sin(wavenumbers / 2)) ** 6))


def smoothed_map(lines: Floats, along: Spectrum, across_length: float, levels: Floats) -> Floats:
    """The most probable map (levels[0], levels[1]) under evenly spaced (lines, rows).

    It is a Gaussian process, solved in the eigenvectors of each direction. ``across_length`` is
    the correlation length from line to line, as a share of the map's side.
    """
    shares = [np.linspace(0, 1, count) for count in lines.shape]
    wanted = [np.linspace(0, 1, int(count)) for count in levels]
    lengths = across_length, along.length / (lines.shape[1] - 1)

    def covariance(axis: int, places: Floats) -> Floats:
        apart = np.subtract.outer(places, shares[axis]) / lengths[axis]
        background = (1 + np.outer(2 * places - 1, 2 * shares[axis] - 1)) ** 2  # a parabola
        return np.asarray(1 / (1 + apart**2) + background)

    (across, down), (weights, sideways) = (np.linalg.eigh(covariance(n, shares[n])) for n in (0, 1))
    mean, noise = lines.mean(), along.noise_before + along.noise_behind
    variance = max(along.variance, (lines.var() - noise) / 4, 1e-20)
    ratio = np.outer(across, weights).clip(0) + noise / variance + 1e-8
    coefficients = down @ (down.T @ (lines - mean) @ sideways / ratio) @ sideways.T
    return np.asarray(mean + covariance(0, wanted[0]) @ coefficients @ covariance(1, wanted[1]).T)
