"""The conductance along each leg of a flown route, fitted to the trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import maximum_filter1d, uniform_filter1d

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


def flown_legs(trace: Readings, legs: Sequence[Leg]) -> dict[int, slice]:
    """The rows, from its first corner on, in which each leg was last flown whole."""
    if not len(trace):
        return {}
    labels = trace.raw["leg"].astype(int)
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    found = {}
    for start, stop in zip(starts, [*starts[1:], len(labels)], strict=False):
        leg = int(labels[start])
        if 0 <= leg < len(legs) and stop - start == legs[leg].rows:
            found[leg] = slice(int(start) - 1, int(stop))
    return found


@dataclass(frozen=True)
class Lines:
    """Legs of one kind, each fitted on its own. The arrays are (legs, rows), in order of time."""

    legs: list[int]
    rough: Floats  # with the filter undone, and hardly smoothed
    smooth: Floats  # as near the truth as one line can come
    stiff: Floats  # smoothed far more, which shows where the fit rests on its smoothing
    time: Floats
    spectrum: Spectrum
    unsure_s: float  # by which the filter's delay may be off

    @cached_property
    def noisiness(self) -> Floats:
        """The variance of each value, against the usual one. An end has half the neighbours."""
        return np.pad(np.ones_like(self.time[:, 2:]), [(0, 0), (1, 1)], constant_values=2)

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
        return np.asarray((self.unsure_s / self.spectrum.dwell_s + lateness) * slope)

    @cached_property
    def detail(self) -> Floats:
        """The finest that the lines show: noise, or what the filter has left of a sharp feature."""
        return local_size(self.rough - self.stiff)

    @cached_property
    def flaw(self) -> Floats:
        """How far ``smooth`` may be off beyond its noise: by the filter's blur, and by timing."""
        blurred = (self.detail**2 - _NOISE_PEAKS * np.median(self.detail**2)).clip(0)
        return np.asarray(np.sqrt(_UNSEEN**2 * blurred + self.mistimed**2))


def local_size(values: Floats) -> Floats:
    """The RMS of the values around each place."""
    return np.asarray(np.sqrt(uniform_filter1d(values**2, _AROUND).clip(0)))


def resampled(lines: Floats, count: int) -> Floats:
    """Evenly spaced values (..., rows) -> (..., count) between the same ends."""
    spline = CubicSpline(np.linspace(0, 1, lines.shape[-1]), lines, axis=-1)
    return np.asarray(spline(np.linspace(0, 1, count)))


def nearest(lines: Floats, count: int) -> Floats:
    """(lines, rows) -> the values of the nearest rows to (lines, count) evenly spaced places."""
    return lines[:, np.rint(np.linspace(0, lines.shape[1] - 1, count)).astype(int)]


def fit_lines(
    trace: Readings, legs: Sequence[Leg], kinds: Sequence[int], nominal: Filter
) -> tuple[dict[int, Lines], Filter]:
    """The lines of each kind, and the filter whose delay makes opposite lines agree.

    Legs of one kind have the same number of rows, and run along the same gate.
    """
    flown = flown_legs(trace, legs)
    members = {kind: np.flatnonzero(np.equal(kinds, kind)).tolist() for kind in set(kinds)}
    rows = {kind: np.array([np.r_[flown[leg]] for leg in members[kind]]) for kind in members}
    # The gates may have waited long at a first corner, so that is dated by the step that leaves it.
    times = {kind: trace.raw["moved"][np.maximum(at, at[:, 1:2])] for kind, at in rows.items()}
    dwell_s = {kind: float(np.median(np.diff(times[kind]))) for kind in rows}
    mirrored = {
        kind: [n for n, leg in enumerate(each[:-1]) if legs[leg].mirrors(legs[leg + 1])]
        for kind, each in members.items()
    }

    def fitted(filter: Filter, stiffness: dict[int, float]) -> dict[int, Floats]:
        by_row = np.zeros(len(trace))
        for kind in rows:
            by_row[rows[kind]] = stiffness[kind]
        known = np.flatnonzero(by_row)  # the others lie on the way between legs
        values = unfiltered(trace, filter, np.interp(range(len(trace)), known, by_row[known]))
        return {kind: values[rows[kind]] for kind in rows}

    filter = nominal
    for remaining in reversed(range(_DELAY_ROUNDS)):
        rough = fitted(filter, {kind: filter.least_stiffness(dwell_s[kind]) for kind in rows})
        lags_s = [
            dwell_s[kind] * lag_between([(rough[kind][n], rough[kind][n + 1]) for n in firsts])
            for kind, firsts in mirrored.items()
            if firsts
        ]
        lag_s = sum(lags_s) / max(len(lags_s), 1)
        if not remaining or abs(lag_s) < _NO_LAG * min(dwell_s.values()):
            break
        filter = filter.delayed_by(filter.delay_s + lag_s)
    spectra = {kind: Spectrum.of(rough[kind], filter, dwell_s[kind]) for kind in rows}
    smooth, stiff = (
        fitted(filter, {kind: factor * spectra[kind].best_stiffness for kind in rows})
        for factor in (1, _STIFFER)
    )
    # A lag that the settings do not explain may be hysteresis, or a slanting feature.
    unsure_s = max(abs(filter.delay_s - nominal.delay_s) - _NOMINAL_DELAY * nominal.delay_s, 0) / 2
    unsure_s += filter.delay_s * (_FITTED_DELAY if lag_s else _NOMINAL_DELAY)
    return {
        n: Lines(members[n], rough[n], smooth[n], stiff[n], times[n], spectra[n], unsure_s)
        for n in rows
    }, filter
