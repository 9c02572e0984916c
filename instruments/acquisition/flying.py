"""Flying scans: the gates run along lines, read on the way, and a fit undoes the filter.

A few settled readings check each scan. A table's passes cross, which shows where a charge jump
fell; the lines that it spoiled are flown again. A sweep is flown once, and its jumps are marked.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from mesoq.batches import Flight
from mesoq.instruments.acquisition.changes import Pairs, allowed_change, find_changes
from mesoq.instruments.acquisition.deconvolution import Filter, smoothed_map
from mesoq.instruments.acquisition.lines import Lines, fit_lines, flown_legs, resampled
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import WITNESS, EvenGrid, Leg, sweep_legs, waveforms
from mesoq.instruments.acquisition.setbacks import FOLLOWED_DRIFT, Setbacks, report
from mesoq.instruments.readings import CHECKS, TRACE, Ledger, Readings, Status
from mesoq.typing import Floats

Indices = NDArray[np.intp]
_PROOF = 13.0  # the log-likelihood ratio of a jump; neighbouring crossings are not independent
_MOST_CROSSINGS = 64  # along a side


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
        """Fly what the ledger lacks, and fit. If the fit is in doubt, say so and give None."""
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
    def _raw_passes(self) -> Floats: ...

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
        self._ledger.keep(CHECKS, replace(checks, raw={**checks.raw, "checks": points * 1.0}))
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
            self._time[own] = _resampled_times(lines.time, count)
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


class FlyingTable(FlyingScan):
    """Passes over a grid. Each pass is fitted to its own lines only, so they stay independent."""

    def __init__(self, rack: Rack, patterns: Floats, grid: EvenGrid) -> None:
        passes, legs = zip(*grid.legs(rack), strict=True)
        self._grid, self._passes, self._is_map = grid, np.array(passes), len(grid.gates) == 2
        self._by_cell = np.empty((2, len(grid.cells), *grid.levels))  # conductances, and times
        if not self._is_map:  # a calibration has many such curves
            self.checks, self.tells_of_lag = 3, False
        kinds = [WITNESS if n == WITNESS else n % len(grid.gates) for n in passes]
        super().__init__(rack, patterns, list(legs), kinds)

    def _complete(self, missing: list[int]) -> str | None:
        setbacks, doubted, whole_passes = Setbacks(self._rack.conductor), False, 0
        while True:
            self._fly_and_fit(missing)
            self._tabulate()
            flown = flown_legs(self._trace[0], self._legs)
            rows = np.array([(flown[n].start + 1, flown[n].stop - 1) for n in range(len(flown))])
            first, last = self._trace[0].time[rows.T]
            most_drift = FOLLOWED_DRIFT * self._tolerance
            changes = find_changes(
                self._crossings(), self._tolerance, _PROOF, most_drift, 1.2, setbacks.wary
            )
            if changes.jumps:
                spoiled = np.any([jump.spoils(first, last) for jump in changes.jumps], axis=0)
                # Time after time a jump just between the passes: they disagree for another reason.
                between = abs(spoiled.sum() - len(spoiled) / len(self._grid.cells)) <= 3
                if (whole_passes := (whole_passes + 1) * between) == 3:
                    return "its passes keep disagreeing"
                setbacks.jumped(changes.jumps, spoiled.mean())
                setbacks.require_patience()
                missing, doubted = np.flatnonzero(spoiled).tolist(), False
                continue
            setbacks.drifted(changes.drift, last.max() - first.min())
            doubt = self._doubt_by_checks()
            if not doubt or doubted:
                return doubt
            # The sample may have jumped just before the checks, which fresh lines will show.
            missing, doubted = sorted(np.argsort(last)[-4:].tolist()), True

    def _check_points(self) -> Indices:
        """Inwards from the end of the last leg; on a map, between the lines."""
        grid, here = self._grid, np.rint(self._places(self._legs[-1].end))
        levels = np.array(grid.levels)
        # So far apart that the ramp takes about half as long as the wait.
        leg = self._legs[-1]
        spacing_s = leg.rows * leg.thinning * leg.dwell_s / leg.intervals
        apart = int(np.clip(self._rack.settling_s / 2 / spacing_s, 1, max(leg.intervals / 9, 1)))
        away = np.arange(1, self.checks + 1)[:, None] * apart | self._is_map
        places = (here + np.where(here > 0, -away, away)).clip(0, levels - 1).astype(int)
        cells = np.ravel_multi_index(tuple(places.T), grid.levels)
        return np.asarray(np.argsort(grid.cells[-1])[cells] + grid.cells[:-1].size)

    def _pass(self, number: int, what: str) -> Floats:
        """One of the arrays of ``Lines``, as (lines, rows) in ascending order of the voltages."""
        along = number % len(self._grid.gates)
        lines, gate = self._lines[along], self._grid.gates[along]
        own = [n for n, leg in enumerate(lines.legs) if self._passes[leg] == number]
        legs = [self._legs[lines.legs[n]] for n in own]
        values = np.array(getattr(lines, what)[own])
        downward = np.array([leg.end[gate] < leg.start[gate] for leg in legs])
        values[downward] = values[downward, ::-1]
        across = self._grid.gates[along - 1]
        values = values[np.argsort([leg.start[across] + leg.end[across] for leg in legs])]
        return values if self._is_map else np.r_[values[0], values[1, 1:]][None]

    def _at_crossings(self, number: int, what: str) -> Floats:
        """The same at the places where two passes meet, with the first gate's as the first axis."""
        values, along = self._pass(number, what), number % 2
        count = self._grid.lines(self._rack, 1 - along) if self._is_map else self._grid.levels[0]
        values = _resampled_times(values, count) if what == "time" else resampled(values, count)
        return values[0] if not self._is_map else values if along else values.T

    def _crossings(self) -> Pairs:
        """The differences from each pass to the next, and from the witnesses to a pass."""
        numbers, kinds = range(len(self._grid.cells)), range(len(self._grid.gates))
        values = np.array([self._at_crossings(number, "smooth") for number in numbers])
        times = np.array([self._at_crossings(number, "time") for number in numbers])
        differences = np.diff(values, axis=0)
        noise = np.full(values[0].shape, 2 * np.mean([self._lines[n].variance for n in kinds]))
        for axis in kinds:  # a line is less sure at its ends
            np.moveaxis(noise, axis, 0)[[0, -1]] *= 2
        if self._is_map:
            # Diagonal neighbours share no line and no noise, but they share most of a jump.
            scaled = differences / np.sqrt(noise)
            squares = (scaled[:, 1:, 1:] - scaled[:, :-1, :-1]) ** 2 / 2
            noise *= np.minimum(squares, 20 * np.median(squares)).mean()
        variance = noise + (self._tolerance / 5) ** 2
        # An unexplained lag may be hysteresis, which also displaces the gate that stands still.
        unexplained_s = abs(self._filter.delay_s - self._nominal.delay_s)
        for axis in kinds:
            lines, slope = self._lines[axis], np.gradient(values.mean(axis=0), axis=axis)
            rows_apart = (lines.rough.shape[1] - 1) * (2 - self._is_map) / (slope.shape[axis] - 1)
            shift = 0.15 + 0.5 * unexplained_s / lines.spectrum.dwell_s
            variance += (slope**2 + np.mean(slope**2)) / 2 * (shift / rows_apart) ** 2
        every = np.broadcast_to(variance, differences.shape)
        pairs = Pairs(times[:-1].ravel(), times[1:].ravel(), differences.ravel(), every.ravel())
        if not self._is_map:
            return pairs
        return Pairs.joined([pairs, *self._witnessed(float(np.median(variance)))])

    def _witnessed(self, variance: float) -> Iterator[Pairs]:
        """The first diagonal against the last pass, and the last diagonal against the first."""
        lines, count = self._lines[WITNESS], self._grid.lines(self._rack, 0)
        values, times = resampled(lines.smooth, count), _resampled_times(lines.time, count)
        for n, number in enumerate((-1, 0)):
            leg = self._legs[lines.legs[n]]
            places = np.linspace(self._places(leg.start), self._places(leg.end), count).T
            theirs, then = (
                map_coordinates(own[number], places, order=order, mode="nearest")
                for own, order in zip(self._by_cell, (3, 0), strict=True)
            )
            inside = slice(1, -1)
            yield Pairs(times[n], then, theirs - values[n], np.full(count, variance)).where(inside)

    def _places(self, volts: Floats) -> Floats:
        """Where a pattern lies on the grid, in spacings from its lowest corner."""
        grid, gates = self._grid, list(self._grid.gates)
        shares = (volts - grid.low)[gates] / (grid.high - grid.low)[gates]
        return np.asarray(shares * (np.array(grid.levels) - 1))

    def _reading_variance(self) -> float:
        """The spectrum may take some noise for signal; where the passes meet, it shows in full."""
        first, second = (self._at_crossings(number, "rough") for number in (0, 1))
        inside = (slice(1, -1),) * first.ndim
        expected = np.mean([self._lines[n].spectrum.rough_variance for n in range(first.ndim)])
        seen = np.var((first - second)[inside]) / 2
        return super()._reading_variance() * max(float(seen / expected), 1.0)

    def _raw_passes(self) -> Floats:
        passes = np.array([self._at_crossings(number, "rough") for number in (0, 1)])
        stride = math.ceil(max(passes.shape[1:]) / _MOST_CROSSINGS) if self._is_map else 1
        return passes[:, ::stride, ::stride] if self._is_map else passes

    def _tabulate(self) -> None:
        grid = self._grid
        for number in range(len(grid.cells)):
            along = number % len(grid.gates)
            times = _resampled_times(self._pass(number, "time"), grid.levels[along])
            if self._is_map:
                levels, crossing = np.array(grid.levels)[[1 - along, along]], self._lines[1 - along]
                length = crossing.spectrum.length / (crossing.rough.shape[1] - 1)
                rough, spectrum = self._pass(number, "rough"), self._lines[along].spectrum
                values = smoothed_map(rough, spectrum, length, levels)
                times = _resampled_times(times.T, levels[0]).T
                values, times = (values, times) if along else (values.T, times.T)
            else:
                values = resampled(self._pass(number, "smooth"), grid.levels[0])
            self._by_cell[:, number] = np.reshape([values, times], (2, *grid.levels))
        flat = self._by_cell.reshape(2, len(grid.cells), -1)
        self._conductance, self._time = np.take_along_axis(flat, grid.cells[None], 2).reshape(2, -1)


def _resampled_times(times: Floats, count: int) -> Floats:
    """The times of the nearest rows. A leg's first corner is dated by the step that leaves it."""
    times = times.copy()
    times[:, [0, -1]] = np.maximum(times[:, [0, -1]], times[:, [1, -2]])
    return times[:, np.rint(np.linspace(0, times.shape[1] - 1, count)).astype(int)]
