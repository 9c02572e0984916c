"""The slow noise of a sample, as measured: its 1/f spectrum, and a single fluctuator.

A dozen patterns are read round after round. An offset d(t) of the gates changes pattern p by
S_p . d(t), with measured slopes S. So at the frequency f the patterns have the covariance
white^2 + (flicker^2 / f) S S^T + L(f) s s^T, with a Lorentzian L and the slopes s of the
fluctuator's gate. The likeliest terms name that gate, and its trace gives the size and the rate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct, idct

from mesoq.noise import Fluctuator, Noise
from mesoq.reservoir.device.significance import residuals
from mesoq.typing import Floats

PATTERNS = 12  # more than most samples have gates, so that each gate marks them in its own way
VISIT = 2  # readings at a time, whose difference gives the white noise
ROUND = PATTERNS * VISIT
_PROOF = 7.0  # a log-likelihood ratio, which 1/f alone reaches about once in a hundred times
_SLOPE_ERROR = 0.1  # so much of the slow noise appears where the model does not expect it
_LEAST_SWITCHES = 3  # fewer are charge jumps, or a drift
_ROUNDING = 1e-9  # e^2/h
# What is tried, in units of the offset that would explain all the readings' variation.
_FLICKERS = np.r_[0, np.geomspace(0.01, 1, 24)]
_SIZES = np.geomspace(0.3, 3, 6)
_LIFETIMES = ROUND * np.geomspace(2, 40, 5)


@dataclass(frozen=True)
class Hopping:
    """A fluctuator that has been found, with its gate's offset in each round."""

    gate: int | None  # None if it shifts all gates alike
    seen_V: Floats
    levels_V: Floats  # the same, as one of two levels
    slopes: Floats  # of the patterns

    @property
    def switches(self) -> int:
        """How often it was seen to switch."""
        return int(np.count_nonzero(np.diff(self.levels_V)))


@dataclass(frozen=True)
class Unrest:
    """Time is counted in readings, and frequency in cycles for each reading."""

    noise: Noise
    hopping: Hopping | None
    rms: float  # of the slow noise in the conductance, without a steady drift
    frequencies: Floats
    power: Floats  # one-sided, in (e^2/h)^2, as the mean over the patterns
    white_power: float  # its floor, which is that of one visit in each round

    @classmethod
    def of(cls, readings: Floats, slopes: Floats) -> "Unrest":
        """From readings (rounds, patterns, 2), and the slopes (patterns, gates) there."""
        changes = readings - readings.mean(axis=0)
        white = float(np.sqrt(np.mean(np.diff(changes) ** 2) / 2))
        series = rest = changes.mean(axis=2)
        fluctuators = []
        if hopping := _Spectra(series, slopes, white).hopping():
            size_V = float(np.ptp(hopping.levels_V))
            fluctuators.append(Fluctuator(size_V, readings.size / hopping.switches))
            rest = series - np.outer(hopping.levels_V, hopping.slopes)
        drift = np.vander(np.linspace(-1, 1, len(series)), 2)
        flicker_V = _Spectra(residuals(drift, rest), slopes, white).flicker_V()

        steady = _Spectra(residuals(drift, series), slopes, white)
        power = np.mean(steady.amplitudes**2, axis=1)
        floor = 2 * PATTERNS * white**2
        slow = max(power.mean() - floor, 0) / (2 * ROUND) if flicker_V or hopping else 0.0
        noise = Noise(white, flicker_V, tuple(fluctuators))
        return cls(noise, hopping, float(np.sqrt(slow)), steady.frequencies, power, floor)


class _Spectra:
    """Series (rounds, patterns) by frequency, and by the combinations that 1/f keeps apart."""

    def __init__(self, series: Floats, slopes: Floats, white: float) -> None:
        self._slopes = slopes
        gains, self._combinations = np.linalg.eigh(slopes @ slopes.T)
        self.amplitudes = _amplitudes(series) @ self._combinations
        self.frequencies = np.arange(1, len(series)) / (2 * ROUND * len(series))
        self._spread = series.std() + _ROUNDING
        self._flickers_V = _FLICKERS * self._spread / np.sqrt(gains.mean() + _ROUNDING)
        floor = 2 * ROUND * (white**2 / VISIT + (_SLOPE_ERROR * self._spread) ** 2)
        one_over_f = np.outer(1 / self.frequencies, gains.clip(0))
        self._variances = floor + np.multiply.outer(self._flickers_V**2, one_over_f)
        misfits = np.log(self._variances) + self.amplitudes**2 / self._variances
        self._likelihoods = -misfits.sum(axis=(1, 2)) / 2  # of each flicker, without a fluctuator

    def flicker_V(self) -> float:
        """The likeliest, or zero if white noise explains the readings."""
        best = self._likelihoods.argmax()
        is_proved = self._likelihoods[best] - self._likelihoods[0] > _PROOF
        return float(self._flickers_V[best]) if is_proved else 0.0

    def hopping(self) -> Hopping | None:
        """The likeliest fluctuator on one gate or on all, if 1/f cannot explain it."""
        gates = self._slopes.shape[1]
        candidates = np.column_stack([self._slopes, self._slopes.sum(axis=1)])
        marks = self._combinations.T @ candidates
        precision = (1 / self._variances) @ marks**2  # (flickers, frequencies, candidates)
        match = (self.amplitudes / self._variances) @ marks
        sizes_V = np.outer(_SIZES, self._spread / (np.sqrt(np.mean(marks**2, axis=0)) + _ROUNDING))
        shapes = (
            _LIFETIMES[:, None] / 2 / (1 + (np.pi * np.outer(_LIFETIMES, self.frequencies)) ** 2)
        )
        powers = np.einsum("sc,lf->slfc", sizes_V**2, shapes).reshape(-1, 1, *match.shape[1:])
        trust = 1 + powers * precision
        gains = np.sum(powers * match**2 / trust - np.log(trust), axis=2) / 2
        likelihoods = gains + self._likelihoods[:, None]
        if likelihoods.max() - self._likelihoods.max() <= _PROOF:
            return None
        shape, flicker, gate = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
        match, precision = match[flicker, :, gate], precision[flicker, :, gate]
        wiener = powers[shape, 0, :, gate] / trust[shape, flicker, :, gate]
        states = _two_levels(_series(wiener * match))
        steps = _amplitudes(states)
        levels_V = (states - states.mean()) * (steps @ match) / (steps**2 @ precision)
        named = int(gate) if gate < gates else None
        found = Hopping(named, _series(match / precision), levels_V, candidates[:, gate])
        return found if found.switches >= _LEAST_SWITCHES else None


def _amplitudes(series: Floats) -> Floats:
    """The cosine transform above zero frequency, scaled so that its square is a spectrum."""
    return np.asarray(np.sqrt(2 * ROUND) * dct(series, axis=0, norm="ortho")[1:])


def _series(amplitudes: Floats) -> Floats:
    return np.asarray(idct(np.r_[0, amplitudes], norm="ortho") / np.sqrt(2 * ROUND))


def _two_levels(trace: Floats) -> Floats:
    """1 above, and 0 below, the threshold that leaves the least variance in the two groups."""
    ordered = np.sort(trace - trace.mean())
    below = np.arange(1, len(trace))
    between = np.cumsum(ordered)[:-1] ** 2 / (below * below[::-1])
    return np.asarray(trace - trace.mean() > ordered[between.argmax()], dtype=float)
