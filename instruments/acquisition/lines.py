"""The conductance along each leg of a flown route, fitted to the trace."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from mesoq.instruments.acquisition.checks import Indices
from mesoq.instruments.acquisition.deconvolution import Spectrum, lag_between, unfiltered
from mesoq.instruments.acquisition.filter import Filter
from mesoq.instruments.acquisition.routes import Leg
from mesoq.instruments.readings import Readings
from mesoq.typing import Floats

_DELAY_ROUNDS = 4
_PUNCTUAL = 0.25  # the share of its steps that even a busy computer takes in time
_FITTED_DELAY, _NOMINAL_DELAY = 0.01, 0.1  # the shares by which each may be off
_NO_LAG = 0.03  # rows
_STIFFER = 30  # which about halves the finest detail that a line keeps
_AROUND = 5  # places that share a doubt
_NOISE_PEAKS = 12.0  # times its median, which the local power of noise seldom exceeds
_UNSEEN = 4.0  # a sharp step errs by so many times the finest detail that the fit still shows


def flown_legs(trace: Readings, legs: list[Leg]) -> dict[np.intp, slice]:
    """The rows, from its first corner on, in which each leg was last flown whole."""
    if not len(trace):
        return {}
    labels = trace.raw["leg"].astype(int)
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    found = {}
    for start, stop in zip(starts, [*starts[1:], len(labels)], strict=False):
        leg = labels[start]
        if 0 <= leg < len(legs) and stop - start == legs[leg].rows:
            found[leg] = slice(start - 1, stop)
    return found


@dataclass(frozen=True)
class Lines:
    """Legs of one kind, each fitted on its own. The arrays are (legs, rows), in order of time."""

    legs: Indices
    rough: Floats  # with the filter undone, and hardly smoothed
    stiff: Floats  # smoothed more, which shows where the fit rests on its smoothing
    time: Floats
    spectrum: Spectrum
    unsure: float  # rows, by which the filter's delay may be off

    @cached_property
    def smooth(self) -> Floats:
        """As near the truth as one line can come."""
        return self.spectrum.denoised(self.rough, self.rough, [1])

    @cached_property
    def lateness(self) -> Floats:
        """How much longer than usual each row was held, in rows. It is late by one at most."""
        held = np.diff(self.time, axis=1)[:, 1:]
        return np.asarray((held / np.quantile(held, _PUNCTUAL) - 1).clip(0, 1))

    @cached_property
    def mistimed(self) -> Floats:
        """How far the values may be off by the filter's delay, and by the computer's lateness."""
        lateness = np.sqrt(np.mean(self.lateness**2, axis=1, keepdims=True))
        slope = maximum_filter1d(np.abs(np.gradient(self.smooth, axis=1)), _AROUND, axis=1)
        return np.asarray((self.unsure + lateness) * slope)

    @cached_property
    def detail(self) -> Floats:
        """The finest that the lines show: noise, or what the filter has left of a sharp feature."""
        return local_size(self.rough - self.spectrum.denoised(self.stiff, self.rough, [1]))

    @cached_property
    def flaw(self) -> Floats:
        """How far ``smooth`` may be off beyond its usual noise, as by blur and by timing."""
        blurred = (self.detail**2 - _NOISE_PEAKS * np.median(self.detail**2)).clip(0)
        variance = _UNSEEN**2 * blurred + self.mistimed**2
        variance[:, [0, -1]] += self.spectrum.reading_variance  # an end has half the neighbours
        return np.asarray(np.sqrt(variance))


Kinds = list[Lines]


def noise_of(kinds: Kinds) -> float:
    """The standard deviation of one reading."""
    return math.sqrt(np.mean([lines.spectrum.reading_variance for lines in kinds]))


def local_size(values: Floats, length: int = _AROUND, axis: int = -1) -> Floats:
    """The RMS of so many values around each place."""
    return np.asarray(np.sqrt(uniform_filter1d(values**2, length, axis).clip(0)))


def resampled(lines: Floats, count: int) -> Floats:
    """Evenly spaced values (..., rows) -> (..., count) between the same ends."""
    spline = CubicSpline(np.linspace(0, 1, lines.shape[-1]), lines, axis=-1)
    return np.asarray(spline(np.linspace(0, 1, count)))


def nearest(lines: Floats, count: int) -> Floats:
    """The same from the nearest rows."""
    return lines[..., np.rint(np.linspace(0, lines.shape[-1] - 1, count)).astype(int)]


def fit_lines(
    trace: Readings, legs: list[Leg], kinds: Indices, nominal: Filter, white: float
) -> tuple[Kinds, Filter]:
    """The lines of each kind, and the filter whose delay makes opposite lines agree.

    Legs of one kind have the same number of rows, and run along the same gate. ``white``
    is the most noise that a settled reading has.
    """
    flown = flown_legs(trace, legs)
    members = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    rows = [np.array([np.r_[flown[leg]] for leg in kind]) for kind in members]
    # The gates may have waited long at a first corner, so that is dated by the step that leaves it.
    times = [trace.raw["moved"][np.maximum(at, at[:, 1:2])] for at in rows]
    dwells_s = [np.median(np.diff(time)) for time in times]
    # The few rows between legs take the shortest.
    row_s = np.full(len(trace), min(dwells_s))
    turns = []
    for kind, at, dwell_s in zip(members, rows, dwells_s, strict=True):
        row_s[at] = dwell_s
        if firsts := [n for n, leg in enumerate(kind[:-1]) if legs[leg].mirrors(legs[leg + 1])]:
            turns.append((dwell_s, at[firsts], at[1:][firsts]))
    filter = nominal
    for remaining in reversed(range(_DELAY_ROUNDS)):
        stiff = unfiltered(trace, filter, _STIFFER * filter.least_stiffness(row_s))
        lags_s = [each * lag_between(stiff[ahead], stiff[back]) for each, ahead, back in turns]
        lag_s = sum(lags_s) / max(len(lags_s), 1)
        if not remaining or abs(lag_s) < _NO_LAG * row_s.min():
            break
        filter = filter.delayed_by(filter.delay_s + lag_s)
    rough = unfiltered(trace, filter, filter.least_stiffness(row_s))
    # A lag that the settings do not explain may be hysteresis, or a slanting feature.
    unsure_s = max(abs(filter.delay_s - nominal.delay_s) - _NOMINAL_DELAY * nominal.delay_s, 0) / 2
    unsure_s += filter.delay_s * (_FITTED_DELAY if lag_s else _NOMINAL_DELAY)
    fitted = []
    for kind, at, time, dwell_s in zip(members, rows, times, dwells_s, strict=True):
        spectrum = Spectrum(rough[at], filter, dwell_s, white)
        fitted.append(Lines(kind, rough[at], stiff[at], time, spectrum, unsure_s / dwell_s))
    return fitted, filter
