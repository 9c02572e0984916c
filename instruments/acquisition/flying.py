"""Flying scans: the gates run along lines, read on the way, and a fit undoes the filter.

A few settled readings check each scan. If they disagree, the caller steps the batch.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mesoq.batches import Flight
from mesoq.instruments.acquisition.changes import allowed_change
from mesoq.instruments.acquisition.deconvolution import Filter
from mesoq.instruments.acquisition.lines import (
    Lines,
    fit_lines,
    flown_legs,
    nearest_times,
    resampled,
)
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import Leg, sweep_legs, waveforms
from mesoq.instruments.acquisition.setbacks import report
from mesoq.instruments.readings import CHECKS, TRACE, Ledger, Readings, Status
from mesoq.typing import Floats

Indices = NDArray[np.intp]


class FlyingScan(ABC):
    """A batch that is flown along ``legs``."""

    checks = 8  # settled readings
    tells_of_lag = True

    def __init__(self, rack: Rack, patterns: Floats, legs: list[Leg], kinds: list[int]) -> None:
        assert rack.response is not None
        self._rack, self._patterns, self._legs, self._kinds = rack, patterns, legs, kinds
        self._nominal = self._filter = Filter.of(rack.response)
        self._tolerance = rack.conductor.settings.references.tolerance_e2_h
        self._ledger, self._trace = Ledger(), [Readings.none(0, patterns.shape[1])]
        self._lines: dict[int, Lines] = {}
        self._conductance, self._time = np.zeros((2, len(patterns)))

    def nominal_seconds(self) -> float:
        """The time on the legs, with no talk."""
        return sum(leg.rows * leg.thinning * leg.dwell_s for leg in self._legs)

    def seconds(self, start: Floats) -> float:
        """The time from ``start`` on a calm sample."""
        rack, checks = self._rack, self._patterns[self._check_points()]
        flying = sum(rack.flying_seconds(own) for own, _, _ in waveforms(rack, self._legs))
        to_start = rack.stepping_seconds(np.array([start, self._legs[0].start]))
        checking = rack.stepping_seconds(np.vstack([self._legs[-1].end, checks]))
        return to_start + flying + checking

    def take(self, ledger: Ledger) -> tuple[Readings, Flight] | None:
        """Fly the legs that the ledger lacks, and return the fitted values and the scan's findings.

        If the checks do not bear the fit out, that is reported, and the result is None.
        """
        self._ledger = ledger
        # What was flown under other settings of the filter is of no use.
        if ledger.trace and np.allclose(ledger.trace.raw["delay"], self._nominal.delay_s, 0.01):
            self._trace = [ledger.trace]
        flown = flown_legs(self._trace[0], self._legs)
        if doubt := self._complete([n for n in range(len(self._legs)) if n not in flown]):
            message = f"The flying scan is not used, since {doubt}. The batch is stepped."
            report(self._rack.conductor, "stepping", message)
            return None
        if self._filter.delay_s > 1.5 * self._nominal.delay_s + 0.02 and self.tells_of_lag:
            message = (
                f"The readings lag {1e3 * self._filter.delay_s:.0f} ms behind the gates, where the "
                f"settings explain {1e3 * self._nominal.delay_s:.0f} ms. The fit allows for that, "
                "and so hides any hysteresis. If the gate lines are slow, set readout.extra_wait_s."
            )
            report(self._rack.conductor, "delay", message)
        status = np.full(len(self._patterns), Status.FITTED, np.int8)
        flight = Flight(
            math.sqrt(self._reading_variance()),
            self._filter.delay_s,
            self._nominal.delay_s,
            self._raw_passes(),
        )
        return Readings(0, self._patterns, self._conductance, self._time, status), flight

    @abstractmethod
    def _complete(self, missing: list[int]) -> str | None:
        """Fly these legs, fit and check. Returns the reason to distrust the fit, if any."""

    @abstractmethod
    def _check_points(self) -> Indices:
        """The patterns at which to check, on a short way from the end of the last leg."""

    @abstractmethod
    def _raw_passes(self) -> Floats:
        """What two passes read where their lines meet, as ``Flight.raw_passes`` holds it."""

    def _fly_and_fit(self, missing: list[int]) -> None:
        for run in np.split(missing, np.flatnonzero(np.diff(missing) != 1) + 1) if missing else ():
            self._fly(run)
        self._trace = [Readings.joined(self._trace)]
        self._lines, self._filter = fit_lines(
            self._trace[0], self._legs, self._kinds, self._nominal
        )

    def _fly(self, run: Indices) -> None:
        legs = [self._legs[n] for n in run]
        first = self._rack.visit(legs[0].start)
        # To the fit, the gates have stood here since the last reading that it knows of.
        since = self._trace[-1].time[-1:] if len(self._trace[-1]) else first.time - 3600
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

    def _reading_variance(self) -> float:
        lines = self._lines.values()
        variances = [own.spectrum.reading_variance for own in lines]
        return float(np.average(variances, weights=[own.rough.size for own in lines]))

    def _settled(self, points: Indices) -> Floats:
        checks = Readings.joined(list(self._rack.step(self._patterns[points])))
        self._ledger.keep(
            CHECKS, replace(checks, raw={**checks.raw, "checks": points.astype(float)})
        )
        return checks.conductance

    def _doubt_by_checks(self) -> str | None:
        """Take the settled readings, and set them against the fit."""
        rack, points = self._rack, self._check_points()
        now = rack.conductor.shielded.response()
        if not now or not math.isclose(Filter.of(now).delay_s, self._nominal.delay_s, rel_tol=0.01):
            return "the readout's filter was changed on the way"
        # If the readings lag more than the settings explain, so does a settled one.
        extra_s = 4 * max(self._filter.delay_s - 1.15 * self._nominal.delay_s, 0)
        waits = 1 + math.ceil(extra_s / max(rack.settling_s, 1e-3) - 0.2)
        found = self._settled(np.repeat(points, waits))[waits - 1 :: waits]
        difference = math.sqrt(np.mean((found - self._conductance[points]) ** 2))
        variance = 2 * self._reading_variance()
        if difference > self._tolerance:
            # Features too fine for the scan look like noise in its trace, so ask the rack.
            variance = min(variance, 8 * float(self._settled(points[[-1] * 8]).var(ddof=1)))
        allowed = allowed_change(self._tolerance, variance, len(points), 100)
        if difference <= allowed:
            return None
        return (
            f"{len(points)} settled readings differ from it by {difference:.2g} e^2/h, where "
            f"noise and the tolerance allow {allowed:.2g}"
        )


class FlyingSweep(FlyingScan):
    """A sweep's own lines. Each is fitted alone, so that a charge jump stays a sharp seam."""

    def __init__(self, rack: Rack, patterns: Floats) -> None:
        legs = sweep_legs(rack, patterns)
        super().__init__(rack, patterns, legs, [leg.rows * 2**24 + leg.intervals for leg in legs])

    def _complete(self, missing: list[int]) -> str | None:
        self._fly_and_fit(missing)
        firsts = np.cumsum([0, *(leg.intervals + 1 for leg in self._legs)])
        for lines in self._lines.values():
            count = self._legs[lines.legs[0]].intervals + 1
            own = firsts[lines.legs][:, None] + np.arange(count)
            self._conductance[own] = resampled(lines.smooth, count)
            self._time[own] = nearest_times(lines.time, count)
        return self._doubt_by_checks()

    def _check_points(self) -> Indices:
        """Back along the last line: in each eighth of it, where the fit changes most sharply."""
        line = len(self._patterns) - 1 - np.arange(self._legs[-1].intervals + 1)
        slope = np.gradient(self._conductance[line])
        sharpness = abs(slope) + 2 * abs(np.gradient(slope))
        parts = np.array_split(np.arange(len(line)), self.checks)
        return line[[part[-1 - np.argmax(sharpness[part][::-1])] for part in parts]]

    def _raw_passes(self) -> Floats:
        return np.empty(0)
