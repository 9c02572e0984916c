"""Settled readings that vet a fit where it is least sure, and replace the values they refute.

A fit's doubts say where its errors would lie, and only the checks say how large those are. Checks
go to the peak of each doubt, to what the scan has not resolved, and to a sample of the whole, which
grows until it is clear.
"""

import math
from typing import NamedTuple

import numpy as np

from mesoq.instruments.acquisition.checks import (
    UNSETTLED,
    Indices,
    nearest_first,
    spread,
    take_checks,
)
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.noise import Mask, Pairs, slopes_along
from mesoq.typing import Floats

_SHARE = 0.4  # of the tolerance, which the checks may be off by: they seldom hit the worst value
_UNRESOLVED = 7.0  # noises; a scan's finest detail is that large only at a feature it has blurred
_MOST_UNRESOLVED = 24  # patterns that are checked
_PLAIN_NOISE = 1.5  # variances of a reading in a check of those, which noise has not picked
_BY_CHANCE = 3.0  # by which their misfits may add up to more than their number
_EMPHASIS = 3  # the power of detail over distance, with which a pattern is drawn into the sample
_QUIET = 4.0  # noises; a doubt below that says nothing of where the errors are
_NEAR = 0.1  # of the batch's width; patterns further off are drawn ever less, to save the way
_DOUBLINGS = 4  # of the sample
_CLEAR_BELOW, _CLEAR_ABOVE = 0.5, 5.0  # a mean misfit is clear so far from 1, over the root of n
_STRAY = 14.0  # the misfit by which one check alone refutes
_HARMLESS = 0.4  # the misfit that may be expected of a value which stays fitted
_ROUNDS = 4  # of mending
_MOST_STEPPED = 0.25  # of the batch; a fit that is wrong so often is strained everywhere


class Untrusted(Exception):
    """A flying scan cannot be used. The message says why."""


class Fit(NamedTuple):
    """One channel's fitted value at each pattern, when it was flown, and how far it may be off."""

    values: Floats
    time: Floats
    doubts: Floats  # (kinds, patterns), in the values' unit; the first kind is the finest detail
    noisiness: float  # variances of a reading in a check, where noise has raised the doubt


class Vetting:
    """The checks of the fits of all channels. Stepped values are written into ``readings``."""

    def __init__(
        self,
        rack: Rack,
        steadiness: Steadiness,
        ledger: Ledger,
        readings: Readings,
        fits: list[Fit],
        units: Floats,
        waits: int,
        traced: float,
    ) -> None:
        """``units`` count as one e^2/h in each channel, and a reading takes ``waits`` settlings.

        ``traced`` is the noise of a reading, as the trace shows it.
        """
        self._rack = rack
        self._steadiness = steadiness
        self._ledger = ledger
        self.readings = readings
        self.fits = fits
        self.first = 0  # of the patterns that were flown on the sample as it is now
        self._units = units
        self._waits = waits
        self._traced = traced
        self._away = np.abs(readings.volts - rack.conductor.position()).max(axis=1)
        self._errors, self._repeats, self._slow = np.full((3, len(readings), len(fits)), np.nan)

    def is_refuted(self, count: int, suspects: Indices | None = None) -> bool:
        """Check any suspects, and the patterns from ``first`` on with a sample of ``count``."""
        self._errors[:] = np.nan
        if suspects is not None and len(suspects):
            self._check(suspects)
        return any(self._refutes(channel, count) for channel in range(len(self.fits)))

    def suspects(self, count: int) -> Indices:
        """Up to so many fitted patterns at or beside those whose errors were too large."""
        return spread(np.flatnonzero(self._is_beside(_STRAY / 2)), count)

    def error_at(self, points: Indices) -> float:
        """Check these patterns, and give the RMS error of the conductance there."""
        self._check(points)
        return math.sqrt(np.mean(self._errors[points, 0] ** 2))

    def mend(self, count: int) -> None:
        """Step what is as doubtful as the refuted values, until new checks bear out the rest."""
        readings = self.readings
        doubts = np.column_stack([fit.doubts.max(axis=0) for fit in self.fits]) ** 2
        for _ in range(_ROUNDS):
            misfits = self._misfits()
            expected = doubts * np.nansum(misfits, 0) / np.sum(doubts * (misfits >= 0), 0)
            is_kept = (readings.status == Status.FITTED) & ~self._is_beside(1)
            is_kept &= ~np.any(expected > _HARMLESS, axis=1)
            if is_kept.mean() < 1 - _MOST_STEPPED:
                break
            points = np.flatnonzero((readings.status == Status.FITTED) & ~is_kept)
            stepped = self._settled(points, 1)
            self._errors[points, 0] = stepped.conductance - readings.conductance[points]
            self._slow[points] = np.nanmedian(self._slow)
            readings.conductance[points] = stepped.conductance
            readings.time[points], readings.status[points] = stepped.time, stepped.status
            for name, values in readings.raw.items():
                values[points] = stepped.raw[name]
            if not self.is_refuted(2 * count, self.suspects(_MOST_UNRESOLVED)):
                return
        raise self.verdict()

    def verdict(self) -> Untrusted:
        """On a fit that the checks have refuted."""
        worst = np.nanmax(np.abs(self._errors))
        return Untrusted(f"settled readings differ from it by up to {worst:.2g} e^2/h")

    def _refutes(self, channel: int, count: int) -> bool:
        doubts, tolerance = self.fits[channel].doubts, self._steadiness.tolerance
        sample = self._drawn(doubts[0], count)
        self._check(sample)
        white = self._white()[channel]
        peaks = np.argmax(doubts * self._unchecked(), axis=1)[doubts.max(axis=1) > _QUIET * white]
        is_blurred = doubts[0] > math.hypot(tolerance, _UNRESOLVED * white)
        blurred = spread(np.flatnonzero(is_blurred & self._unchecked()), _MOST_UNRESOLVED)
        if len(peaks):
            self._check(np.r_[peaks, blurred])
        if np.sum(self._misfits(_PLAIN_NOISE)[blurred, channel]) > len(blurred) + _BY_CHANCE:
            return True
        for left in reversed(range(_DOUBLINGS)):
            misfits = self._misfits()[:, channel]
            excess = (misfits[sample].mean() - 1) * math.sqrt(len(sample))
            if np.nanmax(misfits) > _STRAY:
                return True
            if not (left and -_CLEAR_BELOW < excess < _CLEAR_ABOVE and self._unchecked().any()):
                break
            more = self._drawn(doubts[0], len(sample))
            self._check(more)
            sample = np.r_[sample, more]
        return bool(excess > 0)

    def _is_beside(self, misfit: float) -> Mask:
        """The fitted patterns at or next to those with a larger misfit."""
        near = np.convolve((self._misfits() > misfit).any(axis=1), np.ones(3), "same") > 0
        return np.asarray(near & (self.readings.status == Status.FITTED))

    def _unchecked(self) -> Mask:
        is_open = (self.readings.status == Status.FITTED) & (self.readings.index >= self.first)
        return np.asarray(is_open & np.isnan(self._errors[:, 0]))

    def _drawn(self, detail: Floats, count: int) -> Indices:
        """Unchecked patterns: mostly near ones, and those with much detail."""
        order = np.argsort(self._away)
        worth = (detail / (self._away + _NEAR * self._away.max())) ** _EMPHASIS * self._unchecked()
        weights = np.cumsum(worth[order])
        return np.unique(
            order[weights.searchsorted(weights[-1] * (np.arange(count) + 0.5) / count)]
        )

    def _white(self) -> Floats:
        """Of each channel, as the checks show it.

        A trace shows it more exactly, but takes fine features for noise. So that counts only
        within a standard error of the checks.
        """
        noise = self._steadiness.noise
        white = np.clip(self._traced, noise.white, noise.white * (1 + (2 * noise.freedom) ** -0.5))
        return np.append(white, np.sqrt(np.nanmean(self._repeats[:, 1:] ** 2, axis=0) / 2))

    def _misfits(self, noisiness: float = 0.0) -> Floats:
        """(patterns, channels): each squared error as a share of what is allowed; NaN unchecked."""
        noise = (noisiness or self.fits[0].noisiness) * (self._white() ** 2 + self._slow)
        return np.asarray(self._errors**2 / ((_SHARE * self._steadiness.tolerance) ** 2 + noise))

    def _check(self, points: Indices) -> None:
        """Read each of these patterns twice."""
        readings, channels = self.readings, self._ledger.channels
        points = nearest_first(readings.volts, points[:, None], self._rack.conductor.position())
        checks = self._settled(points, 2)
        signals = checks.signals(channels) / self._units
        one, other = signals[::2], signals[1::2]
        self._errors[points] = (one + other) / 2 - readings.signals(channels)[points] / self._units
        self._repeats[points] = other - one
        self._steadiness.note_repeats(self._repeats[points, 0], self._rack.settling_s)
        slopes = slopes_along(readings.volts, readings.conductance)[points]
        pairs = Pairs.of(readings.time[points], checks.time[::2], 0, slopes)
        self._slow[points] = self._steadiness.noise.slow_variance(pairs)[:, None]

    def _settled(self, points: Indices, count: int) -> Readings:
        """So many readings of each pattern, approached from the one before it in the batch."""
        # After a long way, the filter may have more to forget than one wait allows for.
        is_steep = UNSETTLED * np.ptp(self.readings.conductance) > self._steadiness.tolerance
        route, read, kept = [], [], []
        for point, arrives in zip(points, np.diff(points, prepend=-2) != 1, strict=True):
            waits = self._waits if arrives and is_steep else self._waits - 1
            if arrives:
                route.append(max(point - 1, 0))
                read.append(False)
            route += [point] * (waits + count)
            read += [True] * (waits + count)
            kept += [False] * waits + [True] * count
        checks = take_checks(self._rack, self._ledger, self.readings.volts, route, read)
        return checks.rows(np.flatnonzero(kept), 0)
