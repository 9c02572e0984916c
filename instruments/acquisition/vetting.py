"""Settled readings that vet a fit where it is least sure, and replace the values they refute.

A value errs by its noise, and by an unknown multiple of each of its doubts. The doubts, which the
trace gives, say where the errors would lie; only the checks say how large they are. Each doubt that
stands out of the noise gets a sample of its own, and a last one is drawn from the whole. A sample
grows until it is clear. If it refutes the fit, its errors give the multiple, and so what to step.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mesoq.instruments.acquisition.checks import UNSETTLED, Indices, nearest_first, take_checks
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.noise import Mask, Pairs, slopes_along
from mesoq.typing import Floats

_SHARE = 0.4  # of the tolerance, which the checks may be off by: they seldom hit the worst value
_NOISINESS = 3.3  # variances of a reading that a check may be off by, where noise raised the doubt
_LEEWAY = 0.35  # over the root of the repeats: half the standard error of the noise that they show
_EMPHASIS = 3  # the power of its doubt with which a pattern is drawn into a sample
_NEAR = 0.1  # of the batch's width; the last sample draws ever less beyond, to save the way
_DOUBLINGS = 4  # of a sample
_REFUTING = 10.0  # the misfit of one check, or what those of a sample add up to beyond their number
_REFUTING_AGAIN = 3.0  # the latter, for a fit that has been refuted before
_HARMLESS = 0.2  # the misfit that a doubt may add to a value which stays fitted
_ROUNDS = 6  # of mending
_MOST_STEPPED = 0.25  # of the batch; a fit that is wrong so often is strained everywhere


class Untrusted(Exception):
    """A flying scan cannot be used. The message says why."""


class Fit(NamedTuple):
    """One channel's fitted value at each pattern, when it was flown, and how far it may be off."""

    values: Floats
    time: Floats
    doubts: Floats  # (kinds, patterns), in the values' unit; the first kind is the finest detail
    white: float  # the noise of one reading


@dataclass
class Vetting:
    """The checks of the fits of all channels. Stepped values are written into ``readings``."""

    rack: Rack
    steadiness: Steadiness
    ledger: Ledger
    readings: Readings
    fits: list[Fit]
    units: list[float]  # which count as one e^2/h in each channel
    waits: int  # settlings before a reading
    count: int  # patterns with which a sample begins
    first: int = 0  # of the patterns that were flown on the sample as it is now
    refuting: float = _REFUTING
    worst: float = 0.0  # of the errors found

    def refuted(self) -> Mask:
        """Check anew, from ``first`` on, and give the fitted values that must be stepped."""
        # A misfit is a squared error, as a share of what is allowed; NaN where unchecked.
        self._misfits = np.full((len(self.readings), len(self.fits)), np.nan)
        by_chance = math.sqrt(2 * math.log(len(self.readings)))  # the largest of so many noises
        away = np.abs(self.readings.volts - self.rack.conductor.position()).max(axis=1)
        way = away + _NEAR * away.max()
        for fit, white, misfits in zip(self.fits, self._white(), self._misfits.T, strict=True):
            loud = np.where(fit.doubts > by_chance * white, fit.doubts, 0)
            detail = fit.doubts[0]
            for doubt, worth in (*zip(fit.doubts, loud, strict=True), (detail, detail / way)):
                if len(sample := self._refuting(worth**_EMPHASIS, misfits, np.argsort(away))):
                    beyond_chance = np.sum((misfits[sample] - 1).clip(0)) - self.refuting / 2
                    multiple = beyond_chance / np.sum(doubt[sample] ** 2)
                    is_beside = np.convolve(misfits > 1, np.ones(3), "same") > 0
                    refuted: Mask = is_beside | (multiple * doubt**2 > _HARMLESS)
                    return refuted & self._is_fitted()
        return np.zeros(len(way), bool)

    def mend(self, refuted: Mask) -> None:
        """Step what is refuted, until twice as many checks bear out the rest."""
        readings = self.readings
        self.count, self.refuting = 2 * self.count, _REFUTING_AGAIN
        for _ in range(_ROUNDS):
            if not refuted.any():
                return
            if np.mean(refuted | ~self._is_fitted()) > _MOST_STEPPED:
                break
            stepped = self._settled(np.flatnonzero(refuted), 1)
            readings.conductance[refuted] = stepped.conductance
            readings.time[refuted], readings.status[refuted] = stepped.time, stepped.status
            for name, values in readings.raw.items():
                values[refuted] = stepped.raw[name]
            refuted = self.refuted()
        raise self.verdict()

    def verdict(self) -> Untrusted:
        """On a fit that the checks have refuted."""
        return Untrusted(f"settled readings differ from it by up to {self.worst:.2g} e^2/h")

    def _is_fitted(self) -> Mask:
        return np.asarray(self.readings.status == Status.FITTED)

    def _white(self) -> Floats:
        """Of each channel. A trace may take features for noise, so the repeats bound it."""
        noise, traced = self.steadiness.noise, np.array([fit.white for fit in self.fits])
        leeway = _LEEWAY * noise.white / math.sqrt(noise.freedom)
        traced[0] = traced[0].clip(noise.white - leeway, noise.white + leeway)
        return traced

    def _refuting(self, weights: Floats, misfits: Floats, order: Indices) -> Indices:
        """A sample of checks, drawn evenly along ``order`` by weight, if it refutes the fit."""
        sample = np.empty(0, np.intp)
        for _ in range(_DOUBLINGS):
            is_open = self._is_fitted() & (self.readings.index >= self.first) & np.isnan(misfits)
            summed = np.cumsum((weights * is_open)[order])
            if not summed[-1]:
                break
            count = max(len(sample), self.count)
            drawn = np.unique(
                order[summed.searchsorted(summed[-1] * (np.arange(count) + 0.5) / count)]
            )
            self._check(drawn)
            sample = np.append(sample, drawn)
            excess = np.sum(misfits[sample] - 1)
            if excess > self.refuting or misfits[drawn].max() > _REFUTING:
                return sample
            if excess < 0:
                break
        return sample[:0]

    def _check(self, points: Indices) -> None:
        """Read each of these patterns twice."""
        readings, channels = self.readings, self.ledger.channels
        points = nearest_first(readings.volts, points[:, None], self.rack.conductor.position())
        checks = self._settled(points, 2)
        signals = checks.signals(channels)
        one, other = signals[::2], signals[1::2]
        self.steadiness.note_repeats((other - one)[:, 0], self.rack.settling_s)
        errors = ((one + other) / 2 - readings.signals(channels)[points]) / self.units
        self.worst = max(self.worst, np.abs(errors).max())
        slopes = slopes_along(readings.volts, readings.conductance)[points]
        pairs = Pairs.of(readings.time[points], checks.time[::2], 0, slopes)
        slow = self.steadiness.noise.slow_variance(pairs)
        noise = np.add.outer(slow, self._white() ** 2)
        allowed = (_SHARE * self.steadiness.tolerance) ** 2 + _NOISINESS * noise
        self._misfits[points] = errors**2 / allowed

    def _settled(self, points: Indices, count: int) -> Readings:
        """So many readings of each pattern, approached from the one before it in the batch."""
        # After a long way, the filter may have more to forget than one wait allows for.
        is_steep = UNSETTLED * np.ptp(self.readings.conductance) > self.steadiness.tolerance
        route, read, kept = [], [], []
        for point, arrives in zip(points, np.diff(points, prepend=-2) != 1, strict=True):
            waits = self.waits if arrives and is_steep else self.waits - 1
            if arrives:
                route.append(max(point - 1, 0))
                read.append(False)
            route += [point] * (waits + count)
            read += [True] * (waits + count)
            kept += [False] * waits + [True] * count
        checks = take_checks(self.rack, self.ledger, self.readings.volts, route, read)
        return checks.rows(np.flatnonzero(kept), 0)
