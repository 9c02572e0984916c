"""Flying scans: the gates run along lines, read on the way, and a fit undoes the filter.

Settled readings check each scan where its fit is least sure. If they refute it, the patterns that
are as doubtful are stepped, and the rest is checked anew. If that is most of them, the caller
steps the whole batch.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mesoq.batches import Flight
from mesoq.instruments.acquisition.checks import (
    REPEATS,
    UNSETTLED,
    Indices,
    nearest_first,
    spread,
    take_checks,
)
from mesoq.instruments.acquisition.deconvolution import Filter
from mesoq.instruments.acquisition.lines import Lines, fit_lines, flown_legs, nearest, resampled
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import Leg, sweep_legs, waveforms
from mesoq.instruments.acquisition.seams import jumps_in_sweep
from mesoq.instruments.acquisition.steadiness import SMALLEST_CHANGE, Steadiness, report
from mesoq.instruments.readings import TRACE, Ledger, Readings, Status
from mesoq.noise import Mask, Pairs, find_changes, slopes_along
from mesoq.typing import Floats

_SAME_FILTER = 0.01  # relative difference of the delays
_LONG_AGO_S = 3600
_LATE = 0.3  # RMS lateness of the steps, in rows, from which a disagreement is the computer's
_SLOW_LINES = 1.15  # times the nominal delay; a filter alone is never slower
_DELAYS_TO_SETTLE = 4
_ROUNDS = 5  # of checks
_DOUBTFUL_CHECKS = 16  # further ones, among the values that may be off by the tolerance
_CHECKS_APART = 4  # in the order of doubt, since neighbours tell much the same
_LEAST_DOUBT = 0.2  # tolerances; among values that are this sure, the nearest are checked
_SEAM_SHARE = 0.1  # of a curve, on either side of a jump, that the jump itself makes doubtful
_CHECKED_READINGS = 1.4  # the fit's own noise counts for less: it is part of the fit's error
_REFUTED = 3.0  # a low log-likelihood ratio, since a false one costs only a few readings
_MOST_STEPPED = 0.4  # of the batch
_MOST_UNREAD = 0.5  # of a channel's trace


class Untrusted(Exception):
    """A flying scan cannot be used. The message says why."""


class Fit(NamedTuple):
    """One channel's fitted value at each pattern, when it was flown, and how far it may be off."""

    values: Floats
    time: Floats
    doubt: Floats


class FlyingScan(ABC):
    """A batch that is flown along ``legs``."""

    checks = 8  # settled readings, where the fit is sure everywhere
    tells_of_lag = True

    def __init__(
        self,
        rack: Rack,
        patterns: Floats,
        steadiness: Steadiness,
        legs: list[Leg],
        kinds: list[int],
    ) -> None:
        assert rack.response is not None
        self._rack, self._patterns, self._steadiness = rack, patterns, steadiness
        self._legs, self._kinds = legs, kinds
        self._nominal = self._filter = Filter.of(rack.response)
        self._ledger = Ledger()
        self._trace = [Readings.none(0, patterns.shape[1])]
        self._lines: dict[int, Lines] = {}  # of the conductance
        self._outdated = 0  # patterns of a sweep, up to its last jump, which no check can bear out

    def nominal_seconds(self) -> float:
        """The time on the legs, with no talk."""
        return sum(leg.rows * leg.thinning * leg.dwell_s for leg in self._legs)

    def seconds(self, start: Floats) -> float:
        """The time from ``start`` on a calm sample."""
        rack, last = self._rack, self._legs[-1]
        flying = sum(rack.flying_seconds(part) for part, _, _ in waveforms(rack, self._legs))
        to_start = rack.stepping_seconds(np.array([start, self._legs[0].start]))
        checking = rack.stepping_seconds(np.linspace(last.end, last.start, self.checks + 1))
        return to_start + flying + checking

    def take(self, ledger: Ledger) -> tuple[Readings, Flight] | None:
        """Fly the legs that the ledger lacks, and return the checked values and the findings.

        If the scan cannot be used, that is reported, and the result is None.
        """
        self._ledger, nominal_s = ledger, self._nominal.delay_s
        # What was flown under other settings of the filter is of no use.
        if ledger.trace and np.allclose(ledger.trace.raw["delay"], nominal_s, _SAME_FILTER):
            self._trace = [ledger.trace]
        flown = flown_legs(self._trace[0], self._legs)
        try:
            self._complete([n for n in range(len(self._legs)) if n not in flown])
            readings = self._checked()
        except Untrusted as reason:
            late = "the computer was late with the steps, and " if self._was_late() else ""
            message = f"The flying scan is not used, since {late}{reason}. The batch is stepped."
            report(self._rack.conductor, "stepping", message)
            return None
        delay_s = self._filter.delay_s
        if delay_s > 1.5 * nominal_s + 0.02 and self.tells_of_lag and not self._was_late():
            message = (
                f"The readings lag {1e3 * delay_s:.0f} ms behind the gates, where the settings "
                f"explain {1e3 * nominal_s:.0f} ms. The fit allows for that, and so hides any "
                "hysteresis. If the gate lines are slow, set readout.extra_wait_s."
            )
            report(self._rack.conductor, "delay", message)
        return readings, Flight(self._reading_noise(), delay_s, nominal_s, self._raw_passes())

    @abstractmethod
    def _complete(self, missing: list[int]) -> None:
        """Fly these legs, fit the conductance's lines, and deal with charge jumps."""

    @abstractmethod
    def _fitted(self, lines: dict[int, Lines]) -> Fit:
        """A channel at the patterns, from its lines."""

    def _raw_passes(self) -> Floats:
        """What two passes read where their lines meet, as ``Flight.raw_passes`` holds it."""
        return np.empty(0)

    def _freshen(self) -> bool:
        """Look for a jump between the scan and its checks. Says whether lines were flown for it."""
        return False

    def _fly_and_fit(self, missing: list[int]) -> None:
        for run in np.split(missing, np.flatnonzero(np.diff(missing) != 1) + 1) if missing else ():
            self._fly(run)
        now = self._rack.conductor.shielded.response()
        if not now or not np.isclose(Filter.of(now).delay_s, self._nominal.delay_s, _SAME_FILTER):
            raise Untrusted("the readout's filter was changed on the way")
        self._trace = [Readings.joined(self._trace)]
        self._lines, self._filter = self._lines_of(self._trace[0].conductance)

    def _lines_of(self, signal: Floats) -> tuple[dict[int, Lines], Filter]:
        trace = replace(self._trace[0], conductance=signal)
        return fit_lines(trace, self._legs, self._kinds, self._nominal)

    def _fly(self, run: Indices) -> None:
        legs = [self._legs[n] for n in run]
        first = self._rack.visit(legs[0].start)
        # To the fit, the gates have stood here since the last reading that it knows of.
        since = self._trace[-1].time[-1:] if len(self._trace[-1]) else first.time - _LONG_AGO_S
        self._keep(replace(first, raw={**first.raw, "moved": since}), np.full(1, -1))
        passed = 0.0
        share = len(self._patterns) / sum(leg.rows for leg in self._legs)
        for waveform, thinning, places in waveforms(self._rack, legs):
            labels, ends = np.where(places < 0, -1, run[places]), np.cumsum(waveform.rows)
            for block in self._rack.fly(waveform):
                kept = np.flatnonzero(block.index % thinning == 0)
                readings = block.rows(kept, 0)
                # A kept row stands for the steps around it.
                moved = readings.raw["moved"] - (thinning - 1) / 2 * waveform.dwell_s
                leg = labels[np.searchsorted(ends, block.index[kept])]
                self._keep(replace(readings, raw={**readings.raw, "moved": moved}), leg)
                on_legs = readings.conductance[(leg >= 0) & np.isfinite(readings.conductance)]
                count = round(passed + share * len(on_legs)) - round(passed)
                passed += share * len(on_legs)
                self._ledger.advance(on_legs[np.arange(count) * len(on_legs) // max(count, 1)])

    def _keep(self, readings: Readings, leg: Indices) -> None:
        if len(readings):
            raw = {"leg": leg.astype(float), "delay": np.full(len(leg), self._nominal.delay_s)}
            readings = replace(readings, start=self._trace[-1].stop, raw={**readings.raw, **raw})
            self._trace.append(readings)
            self._ledger.keep(TRACE, readings)

    def _reading_noise(self) -> float:
        """The standard deviation of one reading of the conductance."""
        lines = self._lines.values()
        variances = [kind.spectrum.reading_variance for kind in lines]
        return math.sqrt(np.average(variances, weights=[kind.rough.size for kind in lines]))

    def _was_late(self) -> bool:
        return any(np.mean(kind.lateness**2) > _LATE**2 for kind in self._lines.values())

    def _all_channels(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The values (n, channels), times and doubts (n,), and what one e^2/h is in each channel.

        A further channel is fitted and judged as if it varied as much as the conductance does.
        """
        trace, fits, units = self._trace[0], [self._fitted(self._lines)], [1.0]
        variation = max(float(np.nanstd(trace.conductance)), self._steadiness.tolerance)
        for name in self._ledger.channels:
            signal = np.where(np.isfinite(trace.conductance), trace.raw.get(name, np.nan), np.nan)
            if np.isnan(signal).mean() > _MOST_UNREAD:
                raise Untrusted(f"the channel {name} cannot be read on the way")
            units.append(float(np.nanstd(signal) / variation) or 1.0)
            fits.append(self._fitted(self._lines_of(signal / units[-1])[0]))
        values, times, doubts = np.transpose(fits, (1, 2, 0))
        # A noisy channel is doubtful everywhere, which must not hide the flaws of the others.
        usual = np.median(doubts, axis=0).clip(_LEAST_DOUBT * self._steadiness.tolerance)
        return values, times[:, 0], (doubts * usual[0] / usual).max(axis=1), np.array(units)

    def _checked(self) -> Readings:
        """The fitted values, with settled readings in place of those that the checks refute."""
        values, times, doubt, units = self._all_channels()
        status = np.full(len(values), Status.FITTED, np.int8)
        points = np.empty(0, np.intp)
        for refutations in range(_ROUNDS):
            is_fitted = status == Status.FITTED
            points = np.r_[
                points[is_fitted[points]], self._least_sure(doubt, is_fitted, refutations)
            ]
            points = nearest_first(self._patterns, points, self._rack.conductor.position())
            checks = self._settled(points, values)
            errors = checks.signals(self._ledger.channels) / units - values[points]
            slopes = slopes_along(self._patterns, values[:, 0])[points]
            pairs = Pairs.of(times[points], checks.time, 0, slopes, _CHECKED_READINGS)
            if not any(refuted := self._refuted(pairs, errors, points[-1], units)):
                break
            if not refutations and self._freshen():
                values, times, doubt, units = self._all_channels()
                continue
            # The checks tell how large the errors are that go with a doubt.
            worst = np.abs(errors[:, refuted]).max(axis=1)
            foreseen = doubt * np.linalg.norm(worst) / np.linalg.norm(doubt[points])
            foreseen[points] = np.inf
            is_wrong = is_fitted & (foreseen > self._steadiness.tolerance / 3)
            too_many = np.mean(is_wrong | ~is_fitted) > _MOST_STEPPED
            if too_many or self._outdated or refutations == _ROUNDS - 1:
                raise Untrusted(f"settled readings differ from it by up to {worst.max():.2g} e^2/h")
            stepped = self._settled(np.flatnonzero(is_wrong), values)
            values[is_wrong] = stepped.signals(self._ledger.channels) / units
            times[is_wrong], status[is_wrong] = stepped.time, stepped.status
        if count := np.count_nonzero(status != Status.FITTED):
            message = (
                f"Settled readings refuted the flying scan where it was least sure, so {count:,} "
                f"of its {len(status):,} values were stepped."
            )
            report(self._rack.conductor, "stepping", message)
        conductance, *further = (values * units).T
        raw = dict(zip(self._ledger.channels, further, strict=True))
        return Readings(0, self._patterns, conductance, times, status, raw)

    def _least_sure(self, doubt: Floats, is_fitted: Mask, refutations: int) -> Indices:
        """The fitted patterns that most need a check. A fit that was refuted gets more."""
        fitted = np.flatnonzero(is_fitted)[self._outdated :]
        doubt = doubt[fitted]
        doubtful = np.argsort(-doubt)[: np.count_nonzero(doubt > self._noticeable)]
        worth = doubt + _LEAST_DOUBT * self._steadiness.tolerance
        if not refutations:  # the farthest pattern must be twice as doubtful as the nearest
            away = np.abs(self._patterns[fitted] - self._rack.conductor.position()).max(axis=1)
            worth /= away + away.max()
        count = self.checks * (1 + refutations)
        worthiest = np.argsort(-worth)[::_CHECKS_APART][:count]
        return fitted[np.r_[worthiest, spread(doubtful[::_CHECKS_APART], _DOUBTFUL_CHECKS)]]

    @property
    def _noticeable(self) -> float:
        """The doubt from which a value must be checked, however far away it lies."""
        return 1.5 * self._steadiness.tolerance

    def _settled(self, points: Indices, values: Floats) -> Readings:
        """A reading of each of these patterns, approached from the one before it in the batch."""
        # If the readings lag more than the settings explain, so does a settled one.
        lag_s = max(self._filter.delay_s - _SLOW_LINES * self._nominal.delay_s, 0)
        waits = 1 + round(_DELAYS_TO_SETTLE * lag_s / max(self._rack.settling_s, 1e-3) + 0.3)
        route, read, last = [], [], []
        for previous, point in zip([-2, *points], points, strict=False):
            is_next = point == previous + 1
            # After a long way, the filter may have much to forget.
            far = UNSETTLED * np.ptp(values, axis=0).max() > self._steadiness.tolerance
            count = waits + 1 if far and not is_next else waits
            route += [max(point - 1, 0)] * (not is_next) + [point] * count
            read += [False] * (not is_next) + [True] * count
            last.append(sum(read) - 1)
        checks = take_checks(
            self._rack, self._ledger, self._patterns, np.array(route), np.array(read)
        )
        return checks.rows(np.array(last), 0)

    def _refuted(self, pairs: Pairs, errors: Floats, last: int, units: Floats) -> list[bool]:
        """For each channel, whether its errors are more than noise and the tolerance allow."""
        steadiness = self._steadiness
        allowed = np.full(len(errors), steadiness.tolerance / 3)

        def differ(channel: Floats, white: float) -> bool:
            checked = replace(pairs, difference=channel, error=allowed)
            noise = replace(steadiness.noise, white=white)
            smallest = SMALLEST_CHANGE * steadiness.tolerance
            return bool(find_changes(checked, noise, smallest, _REFUTED))

        if not any(differ(channel, 0.0) for channel in errors.T):
            return []
        # Features too fine for the scan look like noise in its trace, so ask the rack.
        repeats = take_checks(self._rack, self._ledger, self._patterns, np.full(REPEATS, last))
        whites = (repeats.signals(self._ledger.channels) / units).std(axis=0, ddof=1)
        steadiness.note_repeats(np.diff(repeats.conductance), self._rack.settling_s)
        whites[0] = steadiness.noise.white
        return list(map(differ, errors.T, whites))


class FlyingSweep(FlyingScan):
    """A sweep's own lines. Each is fitted alone, so that a charge jump stays a sharp seam."""

    def __init__(self, rack: Rack, patterns: Floats, steadiness: Steadiness) -> None:
        legs = sweep_legs(rack, patterns)
        shapes = [(leg.rows, leg.intervals) for leg in legs]
        kinds = np.unique(shapes, axis=0, return_inverse=True)[1].ravel().tolist()
        super().__init__(rack, patterns, steadiness, legs, kinds)

    def _complete(self, missing: list[int]) -> None:
        self._fly_and_fit(missing)
        inner = self._patterns[:, np.argmax(np.abs(self._legs[0].end - self._legs[0].start))]
        fit = self._fitted(self._lines)
        if jumps := jumps_in_sweep(fit.values, inner, self._steadiness):
            seam = min(2 * self._legs[0].intervals, _SEAM_SHARE * len(inner))
            self._outdated = math.ceil(jumps[-1].at + seam)
            to_a_jump = np.abs(np.arange(len(inner))[:, None] - [jump.at for jump in jumps])
            doubt = np.where(to_a_jump.min(axis=1) > seam, fit.doubt, 0)
            before, after = np.split(doubt, [self._outdated])
            # Checks after the jump vouch for what is about as doubtful before it.
            vouched = 2 * after.max(initial=0) + self._noticeable
            if self._was_late() or not len(after) or before.max() > vouched:
                raise Untrusted("it has a seam, and what lies before that cannot be checked")

    def _fitted(self, lines: dict[int, Lines]) -> Fit:
        fit = Fit(*np.empty((3, len(self._patterns))))
        firsts = np.cumsum([0, *(leg.intervals + 1 for leg in self._legs)])
        for kind in lines.values():
            count = self._legs[kind.legs[0]].intervals + 1
            patterns = firsts[kind.legs][:, None] + np.arange(count)
            fit.values[patterns] = resampled(kind.smooth, count)
            fit.time[patterns] = nearest(kind.time, count)
            fit.doubt[patterns] = nearest(kind.doubt, count)
        return fit
