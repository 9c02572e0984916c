"""A table that is flown in several passes.

The passes cross, and their differences show where a charge jump fell. The lines that it has
spoiled are flown again.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.ndimage import map_coordinates

from mesoq.instruments.acquisition.changes import Pairs, find_changes
from mesoq.instruments.acquisition.deconvolution import smoothed_map
from mesoq.instruments.acquisition.flying import FlyingScan, Indices
from mesoq.instruments.acquisition.lines import (
    flown_legs,
    nearest_times,
    resampled,
)
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import WITNESS, EvenGrid
from mesoq.instruments.acquisition.setbacks import FOLLOWED_DRIFT, Setbacks
from mesoq.typing import Floats

_PROOF = 7.5  # the log-likelihood ratio of a jump; neighbouring crossings are not independent
_MOST_CROSSINGS = 64  # along a side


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
            # A curve shows its noise less exactly.
            proof, doubt = (_PROOF, 1.2) if self._is_map else (2.2 * _PROOF, 2.0)
            changes = find_changes(
                self._crossings(), self._tolerance, proof, most_drift, doubt, setbacks.wary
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
            reason = self._doubt_by_checks()
            if not reason or doubted:
                return reason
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
        values = nearest_times(values, count) if what == "time" else resampled(values, count)
        return values[0] if not self._is_map else values if along else values.T

    def _crossings(self) -> Pairs:
        """The differences from each pass to the next, and from the witnesses to a pass."""
        numbers, kinds = range(len(self._grid.cells)), range(len(self._grid.gates))
        what = "smooth" if self._is_map else "rough"
        values = np.array([self._at_crossings(number, what) for number in numbers])
        times = np.array([self._at_crossings(number, "time") for number in numbers])
        differences = np.diff(values, axis=0)
        noise = np.ones(values[0].shape)
        for axis in kinds:  # a line is less sure at its ends
            np.moveaxis(noise, axis, 0)[[0, -1]] *= 2
        # Neighbours share most of a jump but no noise: on a map diagonally, where they share no
        # line, and on a curve two points apart.
        scaled = differences / np.sqrt(noise)
        apart = (
            scaled[:, 1:, 1:] - scaled[:, :-1, :-1]
            if self._is_map
            else scaled[:, 2:] - scaled[:, :-2]
        )
        squares = apart**2 / 2
        scatter = np.minimum(squares, 20 * np.median(squares)).mean()
        # That still holds some of a jump; what the smoothing took away holds some signal.
        by_lines = 1.1 * sum(self._lines[n].variance for n in kinds) if self._is_map else np.inf
        noise *= min(scatter, by_lines)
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
        values, times = resampled(lines.smooth, count), nearest_times(lines.time, count)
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
            times = nearest_times(self._pass(number, "time"), grid.levels[along])
            if self._is_map:
                levels, crossing = np.array(grid.levels)[[1 - along, along]], self._lines[1 - along]
                length = crossing.spectrum.length / (crossing.rough.shape[1] - 1)
                rough, spectrum = self._pass(number, "rough"), self._lines[along].spectrum
                values = smoothed_map(rough, spectrum, length, levels)
                times = nearest_times(times.T, levels[0]).T
                values, times = (values, times) if along else (values.T, times.T)
            else:
                values = resampled(self._pass(number, "smooth"), grid.levels[0])
            self._by_cell[:, number] = np.reshape([values, times], (2, *grid.levels))
        flat = self._by_cell.reshape(2, len(grid.cells), -1)
        self._conductance, self._time = np.take_along_axis(flat, grid.cells[None], 2).reshape(2, -1)
