"""Settled readings that vet a fit where it is least sure, and replace the values they refute."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mesoq.instruments.acquisition.checks import (
    REPEATS,
    UNSETTLED,
    Indices,
    nearest_first,
    spread,
    take_checks,
)
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.noise import Pairs, find_changes, slopes_along
from mesoq.typing import Floats

# Doubts, in tolerances.
SURE = 0.2  # among values that are this sure, the nearest are checked
DOUBTFUL = 2.5  # such values are checked however far away they lie
_HARMLESS = 1 / 4  # the RMS error that a fit may have where it is least sure

_STRICTER = 2  # a fit that was refuted once must meet so much smaller a tolerance
_ROUNDS = 4  # of checks
_DOUBTFUL_CHECKS = 16
_APART = 4  # places in the order of doubt, since neighbours tell much the same
_PROOF = 3.0  # a low log-likelihood ratio, since a false refutation costs only a few readings
_MOST_STEPPED = 0.25  # of the batch; a fit that is wrong so often is strained everywhere
_STRAY = 3.5  # standard deviations beyond the tolerance, by which one check alone refutes


class Untrusted(Exception):
    """A flying scan cannot be used. The message says why."""


class Vetting(NamedTuple):
    """The checks of one fit. Stepped values are written into it."""

    rack: Rack
    steadiness: Steadiness
    ledger: Ledger
    fit: Readings
    doubt: Floats  # how far each value may be off, in e^2/h
    units: Floats  # what counts as one e^2/h, in each channel
    waits: int  # settling times to a reading

    def least_sure(self, count: int, first: int = 0, nearby: bool = True) -> Indices:
        """So many fitted patterns from ``first`` on, and some more if any are doubtful."""
        fitted = first + np.flatnonzero(self.fit.status[first:] == Status.FITTED)
        doubt = self.doubt[fitted] / self.steadiness.tolerance
        worth = doubt + SURE
        if nearby:  # the farthest pattern must then be twice as doubtful as the nearest
            away = np.abs(self.fit.volts[fitted] - self.rack.conductor.position()).max(axis=1)
            worth /= away + away.max()
        worthiest = np.argsort(-worth)[::_APART][:count]
        doubtful = np.argsort(-doubt)[: np.sum(doubt > DOUBTFUL) : _APART]
        return fitted[np.r_[worthiest, spread(doubtful, _DOUBTFUL_CHECKS)]]

    def refutation(self, points: Indices, strictness: float = 1) -> Floats:
        """Check these patterns, and give each pattern's error, if that refutes the fit.

        The errors of those that were not checked are NaN. If the fit holds, all are.
        """
        fit, steadiness, channels = self.fit, self.steadiness, self.ledger.channels
        points = nearest_first(fit.volts, points, self.rack.conductor.position())
        checks = self._settled(points)
        errors = (checks.signals(channels) - fit.signals(channels)[points]) / self.units
        slopes = slopes_along(fit.volts, fit.conductance)[points]

        def differ(channel: Floats, white: float) -> bool:
            pairs = Pairs.of(fit.time[points], checks.time, channel, slopes)
            noise = replace(steadiness.noise, white=white)
            strays = abs(channel) > steadiness.tolerance + _STRAY * np.sqrt(noise.variance(pairs))
            pairs = replace(pairs, error=pairs.error + _HARMLESS * steadiness.tolerance)
            smallest = steadiness.smallest / strictness
            return bool(strays.any() or find_changes(pairs, noise, smallest, _PROOF))

        found = np.full(len(fit), np.nan)
        if any(differ(channel, 0.0) for channel in errors.T):
            # Features too fine for the scan look like noise in its trace, so ask the rack.
            repeats = take_checks(self.rack, self.ledger, fit.volts, points[[-1] * REPEATS])
            steadiness.note_repeats(np.diff(repeats.conductance), self.rack.settling_s)
            whites = repeats.signals(channels).std(axis=0, ddof=1) / self.units
            whites[0] = steadiness.noise.white
            if any(refuted := list(map(differ, errors.T, whites))):
                found[points] = np.abs(errors[:, refuted]).max(axis=1)
        return found

    def mend(self, errors: Floats, count: int) -> None:
        """Step what is as doubtful as the refuted values, until new checks bear out the rest."""
        fit = self.fit
        harmless = _HARMLESS * self.steadiness.tolerance + self.steadiness.noise.white
        for done in range(_ROUNDS):
            checked = np.isfinite(errors)
            if not checked.any():
                return
            # The checks tell how large the errors are that go with a doubt.
            scale = np.linalg.norm(errors[checked]) / np.linalg.norm(self.doubt[checked])
            wrong = checked | (scale * self.doubt > harmless)
            if np.mean(wrong | (fit.status != Status.FITTED)) > _MOST_STEPPED:
                break
            points = np.flatnonzero(wrong & (fit.status == Status.FITTED))
            stepped = self._settled(points)
            fit.conductance[points] = stepped.conductance
            fit.time[points], fit.status[points] = stepped.time, stepped.status
            for name, values in fit.raw.items():
                values[points] = stepped.raw[name]
            errors = self.refutation(self.least_sure(count * (2 + done), nearby=False), _STRICTER)
        if np.isfinite(errors).any():
            raise refuted_by(errors)

    def _settled(self, points: Indices) -> Readings:
        """A reading of each of these patterns, approached from the one before it in the batch."""
        arrives = np.diff(points, prepend=-2) != 1
        # After a long way, the filter may have more to forget than one wait allows for.
        is_steep = UNSETTLED * np.ptp(self.fit.conductance) > self.steadiness.tolerance
        waits = self.waits + (arrives & is_steep)
        route = np.repeat(points, waits + arrives)
        passing = (np.cumsum(waits + arrives) - waits - 1)[arrives]
        route[passing] = (route[passing] - 1).clip(0)
        read = ~np.isin(np.arange(len(route)), passing)
        checks = take_checks(self.rack, self.ledger, self.fit.volts, route, read)
        return checks.rows(np.cumsum(waits) - 1, 0)


def refuted_by(errors: Floats) -> Untrusted:
    """The verdict on a fit that these errors refute."""
    return Untrusted(f"settled readings differ from it by up to {np.nanmax(errors):.2g} e^2/h")
