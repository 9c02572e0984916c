"""Flying scans: the gates run along lines, read on the way, and a fit undoes the filter.

Settled readings vet each scan. If they refute much of it, the caller steps the whole batch.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from mesoq.batches import Flight
from mesoq.instruments.acquisition.checks import Indices, runs_of, white_noise
from mesoq.instruments.acquisition.filter import SLOWEST_FILTER, Filter
from mesoq.instruments.acquisition.lines import (
    Kinds,
    fit_lines,
    flown_legs,
    nearest,
    noise_of,
    resampled,
)
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import Leg, sweep_legs, waveforms
from mesoq.instruments.acquisition.seams import sides_of_jumps
from mesoq.instruments.acquisition.steadiness import Steadiness, report
from mesoq.instruments.acquisition.vetting import Fit, Untrusted, Vetting
from mesoq.instruments.readings import TRACE, Ledger, Readings, Status
from mesoq.typing import Floats

_SAME_FILTER = 0.01  # relative difference of the delays
_LONG_AGO_S = 3600
_LATE = 0.3  # RMS lateness of the steps, in rows, from which a disagreement is the computer's
_DELAYS_TO_SETTLE = 6  # of a slow gate line
_TELLING_LAG, _TELLING_LAG_S = 1.5, 0.02  # so many times the nominal delay, and so much more
_REPEATS = 16  # of one pattern, which show the noise
_CONFIDENCE = 0.95  # with which the repeats bound the noise
_MOST_UNREAD = 0.5  # of a channel's trace


class FlyingScan(ABC):
    """A batch that is flown along ``legs``."""

    checks = 8  # patterns with which a sample of checks begins
    tells_of_lag = True
    may_hold_jumps = True  # until settled readings have shown that its seams are the sample's own

    def __init__(
        self,
        rack: Rack,
        patterns: Floats,
        steadiness: Steadiness,
        legs: list[Leg],
        kinds: Indices,
    ) -> None:
        self._rack, self._patterns, self._steadiness = rack, patterns, steadiness
        self._legs, self._kinds = legs, kinds
        self._filter = rack.filter  # as it is fitted
        self._ledger = Ledger()
        self._trace = [Readings.none(0, patterns.shape[1])]
        self._lines: Kinds = []  # of the conductance

    def nominal_seconds(self) -> float:
        """The time on the legs, with no talk."""
        return sum(leg.rows * leg.thinning * leg.dwell_s for leg in self._legs)

    def seconds(self, start: Floats) -> float:
        """The time from ``start`` on a calm sample."""
        rack, last = self._rack, self._legs[-1]
        flying = sum(rack.flying_seconds(part) for part, _, _ in waveforms(rack, self._legs))
        to_start = rack.stepping_seconds(np.array([start, self._legs[0].start]))
        # Each check is read twice, and the first scan also takes repeats.
        checks = np.linspace(last.end, last.start, 3 * self.checks + 1)
        checking = rack.stepping_seconds(checks)
        return to_start + flying + checking

    def take(self, ledger: Ledger) -> tuple[Readings, Flight] | None:
        """Fly the legs that the ledger lacks, and return the checked values and the findings.

        If the scan cannot be used, that is reported, and the result is None.
        """
        self._ledger, nominal_s = ledger, self._rack.filter.delay_s
        # What was flown under other settings of the filter is of no use.
        if ledger.trace and np.allclose(ledger.trace.raw["delay"], nominal_s, _SAME_FILTER):
            self._trace = [ledger.trace]
        flown = flown_legs(self._trace[0], self._legs)
        try:
            readings = self._vetted(np.setdiff1d(range(len(self._legs)), list(flown)))
        except Untrusted as reason:
            minutes = self._rack.stepping_seconds(self._patterns) / 60
            self._report_stepping(
                f"The flying scan is not used, since {reason}. The batch is stepped, which takes "
                f"about {math.ceil(minutes)} min more."
            )
            return None
        if count := np.sum(readings.status != Status.FITTED):
            self._report_stepping(
                f"Settled readings refuted the flying scan where it was least sure, so {count:,} "
                f"of its {len(readings):,} values were stepped."
            )
        delay_s = self._filter.delay_s
        if delay_s > _TELLING_LAG * nominal_s + _TELLING_LAG_S and self.tells_of_lag:
            message = (
                f"The readings lag {1e3 * delay_s:.0f} ms behind the gates, where the settings "
                f"explain {1e3 * nominal_s:.0f} ms. The fit allows for that, and so hides any "
                "hysteresis. If the gate lines are slow, set readout.extra_wait_s."
            )
            report(self._rack.conductor, "delay", message)
        return readings, Flight(self._reading_noise(), delay_s, nominal_s, self._raw_passes())

    @abstractmethod
    def _vetted(self, missing: Indices) -> Readings:
        """Fly these legs, fit all, and check the fit. Raises ``Untrusted``."""

    @abstractmethod
    def _fitted(self, lines: Kinds) -> Fit:
        """A channel at the patterns, from its lines."""

    def _raw_passes(self) -> Floats:
        """What two passes read where their lines meet, as ``Flight.raw_passes`` holds it."""
        return np.empty(0)

    def _fly_and_fit(self, missing: Indices) -> None:
        for run in runs_of(missing):
            self._fly(run)
        now = self._rack.conductor.shielded.response()
        nominal_s = self._rack.filter.delay_s
        if not now or not np.isclose(Filter.of(now).delay_s, nominal_s, _SAME_FILTER):
            raise Untrusted("the readout's filter was changed on the way")
        self._trace = [Readings.joined(self._trace)]
        self._lines, self._filter = self._lines_of(self._trace[0].conductance, self._white[0])

    @cached_property
    def _white(self) -> Floats:
        """The most noise that a settled reading of each channel may have."""
        steadiness = self._steadiness
        white = white_noise(self._rack, self._ledger, self._patterns, steadiness, _REPEATS)
        freedom = steadiness.noise.freedom
        return white * math.sqrt(freedom / chdtri(freedom, _CONFIDENCE))

    def _lines_of(self, signal: Floats, white: float) -> tuple[Kinds, Filter]:
        trace = replace(self._trace[0], conductance=signal)
        return fit_lines(trace, self._legs, self._kinds, self._rack.filter, white)

    def _fly(self, run: Indices) -> None:
        legs = [self._legs[n] for n in run]
        first = self._rack.visit(legs[0].start)
        # To the fit, the gates have stood here since the last reading that it knows of.
        since = self._trace[-1].time[-1:] if len(self._trace[-1]) else first.time - _LONG_AGO_S
        self._keep(replace(first, raw={**first.raw, "moved": since}), np.full(1, -1))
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
                self._ledger.advance(nearest(on_legs, int(share * len(on_legs))))

    def _keep(self, readings: Readings, leg: Indices) -> None:
        if len(readings):
            raw = {"leg": leg.astype(float), "delay": np.full(len(leg), self._rack.filter.delay_s)}
            readings = replace(readings, start=self._trace[-1].stop, raw={**readings.raw, **raw})
            self._trace.append(readings)
            self._ledger.keep(TRACE, readings)

    def _reading_noise(self) -> float:
        """The standard deviation of one reading of the conductance."""
        return noise_of(self._lines)

    def _was_late(self) -> bool:
        return any(np.mean(kind.lateness**2) > _LATE**2 for kind in self._lines)

    def _report_stepping(self, message: str) -> None:
        if self._was_late():
            message += " The computer was late with the steps, so the sample may not be to blame."
        report(self._rack.conductor, "stepping", message)

    def _vetting(self) -> Vetting:
        """The fit of every channel, ready to be checked.

        A further channel is fitted and judged as if it varied as much as the conductance does.
        """
        trace, tolerance = self._trace[0], self._steadiness.tolerance
        fits, units, further = [self._fitted(self._lines)], [1.0], {}
        for name, white in zip(self._ledger.channels, self._white[1:], strict=True):
            signal = trace.signals([name])[:, 1]
            signal[np.isnan(trace.conductance)] = np.nan
            if np.isnan(signal).mean() > _MOST_UNREAD:
                raise Untrusted(f"the channel {name} cannot be read on the way")
            level = np.nanmedian(signal)
            unit = np.nanstd(signal - level) / (np.nanstd(trace.conductance) + tolerance) or 1.0
            fits.append(self._fitted(self._lines_of((signal - level) / unit, white / unit)[0]))
            further[name] = level + unit * fits[-1].values
            units.append(unit)
        status = np.full(len(self._patterns), Status.FITTED, np.int8)
        readings = Readings(0, self._patterns, fits[0].values, fits[0].time, status, further)
        # If the readings lag more than the settings explain, so does a settled one.
        lag_s = self._filter.delay_s - SLOWEST_FILTER * self._rack.filter.delay_s
        waits = 1 + max(round(_DELAYS_TO_SETTLE * lag_s / self._rack.settling_s), 0)
        return Vetting(
            self._rack,
            self._steadiness,
            self._ledger,
            readings,
            fits,
            units,
            waits,
            self.checks,
        )


class FlyingSweep(FlyingScan):
    """A sweep's own lines. Each is fitted alone, so that a charge jump stays a sharp seam."""

    def __init__(self, rack: Rack, patterns: Floats, steadiness: Steadiness) -> None:
        legs = sweep_legs(rack, patterns)
        shapes = [(leg.rows, leg.intervals) for leg in legs]
        kinds = np.unique(shapes, axis=0, return_inverse=True)[1].ravel()
        super().__init__(rack, patterns, steadiness, legs, kinds)

    def _vetted(self, missing: Indices) -> Readings:
        self._fly_and_fit(missing)
        vetting = self._vetting()
        vetting.first = self._after_the_jumps(vetting)
        refuted = vetting.refuted()
        if refuted.any() and vetting.first:  # stepped values would mix two states
            raise vetting.verdict()
        vetting.mend(refuted)
        self.may_hold_jumps = vetting.first > 0
        return vetting.readings

    def _after_the_jumps(self, vetting: Vetting) -> int:
        """The first pattern that was flown on the sample as it is now."""
        inner = self._patterns[:, np.abs(self._patterns[1] - self._patterns[0]).argmax()]
        sides = sides_of_jumps(self._rack, self._ledger, self._steadiness, vetting.readings, inner)
        if not sides:
            return 0
        if self._was_late():
            raise Untrusted("its lines disagree")
        before, after = sides
        # Checks after the jump vouch for what is about as doubtful before it.
        doubt = vetting.fits[0].doubts.max(axis=0) / self._steadiness.tolerance
        if not len(after) or doubt[before].max() > 2 * doubt[after].max() + 1:
            raise Untrusted("what it flew before a charge jump is doubtful, and cannot be checked")
        return int(after[0])

    def _fitted(self, lines: Kinds) -> Fit:
        columns = np.empty((4, len(self._patterns)))
        firsts = np.cumsum([0, *(leg.intervals + 1 for leg in self._legs)])
        for kind in lines:
            count = self._legs[kind.legs[0]].intervals + 1
            others = (nearest(each, count) for each in (kind.time, kind.detail, kind.mistimed))
            patterns = firsts[kind.legs][:, None] + np.arange(count)
            columns[:, patterns] = resampled(kind.smooth, count), *others
        return Fit(columns[0], columns[1], columns[2:], noise_of(lines))
