"""A table that is flown in several passes.

The passes cross, and their differences show where a charge jump fell. The lines that it has
spoiled are flown again.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.ndimage import map_coordinates

from mesoq.instruments.acquisition.deconvolution import smoothed_map
from mesoq.instruments.acquisition.flying import Fit, FlyingScan, Untrusted
from mesoq.instruments.acquisition.lines import Lines, nearest, resampled, standing_out
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import WITNESS, EvenGrid
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.noise import Pairs
from mesoq.typing import Floats

# Log-likelihood ratios. A curve shows its noise less exactly than a map.
_MAP_PROOF, _CURVE_PROOF = 7.5, 16.0
_CURVE_CHECKS = 3  # a calibration has many such curves
_FRESH_LINES = 4
_MOST_CROSSINGS = 64  # along a side
_UNDERRATED = 2.0  # a line's spectrum takes hum, and some of its noise, for signal
_OUTLIER = 20  # times the median square


class FlyingTable(FlyingScan):
    """Passes over a grid. Each pass is fitted to its own lines only, so they stay independent."""

    def __init__(
        self, rack: Rack, patterns: Floats, steadiness: Steadiness, grid: EvenGrid
    ) -> None:
        passes, legs = zip(*grid.legs(rack), strict=True)
        self._grid, self._passes = grid, np.array(passes)
        self._numbers = range(len(grid.cells))
        self._is_map = len(grid.gates) == 2
        self._crossing = grid.levels  # the shape of the places where the passes meet
        if self._is_map:
            self._crossing = grid.lines(rack, 1), grid.lines(rack, 0)
        else:
            self.checks = _CURVE_CHECKS
            self.tells_of_lag = False
        kinds = [WITNESS if n == WITNESS else n % len(grid.gates) for n in passes]
        super().__init__(rack, patterns, steadiness, list(legs), kinds)

    def _complete(self, missing: list[int]) -> None:
        self._fly_and_fit(missing)
        pairs = self._crossings()
        proof = _MAP_PROOF if self._is_map else _CURVE_PROOF
        while self._steadiness.changes(pairs, proof):
            if self._was_late():
                raise Untrusted("its passes disagree")
            if not (changes := self._steadiness.to_mend(pairs, proof)):
                return
            spoiled = np.any([change.spoils(*self._leg_times()) for change in changes], axis=0)
            self._fly_and_fit(np.flatnonzero(spoiled).tolist())
            before, pairs = pairs, self._crossings()
            # A disagreement that fresh lines repeat is the scan's fault, and not the sample's.
            fresh = pairs.apart != before.apart
            old, new = before.difference[fresh], pairs.difference[fresh]
            if np.sum((new - old) ** 2) < np.sum(old**2) / 2:
                raise Untrusted("its passes keep disagreeing")
            self._steadiness.lose(changes, spoiled.mean())

    def _freshen(self) -> bool:
        self._complete(sorted(np.argsort(self._leg_times()[1])[-_FRESH_LINES:].tolist()))
        return True

    def _leg_times(self) -> Floats:
        """When each leg began and ended, as (2, legs)."""
        times = np.empty((len(self._legs), 2))
        for kind in self._lines.values():
            times[kind.legs] = kind.time[:, [0, -1]]
        return times.T

    def _pass(self, lines: dict[int, Lines], number: int, what: str) -> Floats:
        """One of the arrays of ``Lines``, as (lines, rows) in ascending order of the voltages."""
        along = number % len(self._grid.gates)
        kind, gate, across = lines[along], self._grid.gates[along], self._grid.gates[along - 1]
        members = np.flatnonzero(self._passes[kind.legs] == number)
        legs = [self._legs[kind.legs[n]] for n in members]
        values: Floats = getattr(kind, what)[members]
        downward = np.array([leg.end[gate] < leg.start[gate] for leg in legs])
        values[downward] = values[downward, ::-1]
        values = values[np.argsort([leg.start[across] + leg.end[across] for leg in legs])]
        return values if self._is_map else np.r_[values[0], values[1, 1:]][None]

    def _gridded(self, lines: dict[int, Lines], what: str, shape: tuple[int, ...]) -> Floats:
        """The same for all passes, as (passes, *shape), each place from its nearest line."""
        passes = []
        for number in self._numbers:
            along = number % len(shape)
            sampled = resampled if what in ("rough", "smooth") else nearest
            values = sampled(self._pass(lines, number, what), shape[along])
            values = nearest(values.T, shape[1 - along]) if self._is_map else values[0]
            passes.append(values.T if along else values)
        return np.array(passes)

    def _by_cell(self, lines: dict[int, Lines]) -> Fit:
        """The table, with arrays of (passes, *levels)."""
        levels = self._grid.levels
        if self._is_map:
            values = np.array([self._smoothed(lines, number) for number in self._numbers])
        else:
            values = self._gridded(lines, "smooth", levels)
        # What one pass blurs along its lines, the next may miss between them.
        doubt = self._gridded(lines, "doubt", levels).max(axis=0)
        doubt = np.hypot(doubt, 3 * standing_out(values[1] - values[0]))
        return Fit(values, self._gridded(lines, "time", levels), doubt + np.zeros_like(values))

    def _smoothed(self, lines: dict[int, Lines], number: int) -> Floats:
        along = number % 2
        levels, crossing = np.array(self._grid.levels)[[1 - along, along]], lines[1 - along]
        length = crossing.spectrum.length / (crossing.rough.shape[1] - 1)
        rough = self._pass(lines, number, "rough")
        values = smoothed_map(rough, lines[along].spectrum, length, levels)
        return values if along else values.T

    def _fitted(self, lines: dict[int, Lines]) -> Fit:
        cells = self._grid.cells
        flat = np.reshape(self._by_cell(lines), (-1, *cells.shape))
        return Fit(*np.take_along_axis(flat, cells[None], 2).reshape(-1, cells.size))

    def _crossings(self) -> Pairs:
        """The differences from each pass to the next, and from the witnesses to a pass."""
        values, times, doubts = (
            self._gridded(self._lines, what, self._crossing)
            for what in ("smooth" if self._is_map else "rough", "time", "flaw")
        )
        differences, axes = np.diff(values, axis=0), range(len(self._crossing))
        variance = np.ones(self._crossing)
        for axis in axes:  # a line is less sure at its ends
            np.moveaxis(variance, axis, 0)[[0, -1]] *= 2
        # Neighbours share most of a jump but no noise: on a map diagonally, where they share no
        # line, and on a curve two points apart.
        scaled = differences / np.sqrt(variance)
        if self._is_map:
            squares = (scaled[:, 1:, 1:] - scaled[:, :-1, :-1]) ** 2 / 2
        else:
            squares = (scaled[:, 2:] - scaled[:, :-2]) ** 2 / 2
        scatter = float(np.minimum(squares, _OUTLIER * np.median(squares)).mean())
        if self._is_map:  # that still holds some of a jump, where the lines lie far apart
            spectra = [self._lines[axis].spectrum for axis in axes]
            by_lines = sum(spectrum.noise_left(spectrum.best_stiffness) for spectrum in spectra)
            scatter = min(scatter, _UNDERRATED * by_lines)
        spacing = self._grid.sides / (np.array(self._crossing) - 1)
        slopes = [np.gradient(values.mean(axis=0), spacing[axis], axis=axis) for axis in axes]
        slope = np.linalg.norm(slopes, axis=0)
        # An unexplained lag may be hysteresis, which also displaces the gate that stands still.
        speed = self._grid.sides[0] / np.ptp(self._pass(self._lines, 0, "time")[0, 1:-1])
        hysteresis_V = abs(self._filter.delay_s - self._nominal.delay_s) * speed / 2
        variance = (
            variance * scatter
            + (slope * (hysteresis_V + 0.15 * speed * self._lines[0].spectrum.dwell_s)) ** 2
        )
        error = np.sqrt(variance + doubts[1:] ** 2 + doubts[:-1] ** 2)
        pairs = Pairs.of(times[:-1], times[1:], differences, slope, 0, error)
        if not self._is_map:
            return pairs
        return Pairs.joined([pairs, *self._witnessed(np.median(variance), slope.mean())])

    def _witnessed(self, variance: float, slope: float) -> Iterator[Pairs]:
        """The first diagonal against the last pass, and the last diagonal against the first."""
        grid, lines, count = self._grid, self._lines[WITNESS], self._crossing[1]
        table, gates = self._by_cell(self._lines), list(grid.gates)
        values, times = resampled(lines.smooth, count), nearest(lines.time, count)
        doubts = nearest(lines.flaw, count)
        table = table._replace(doubt=self._gridded(self._lines, "flaw", grid.levels))
        for n, number in enumerate((-1, 0)):
            leg = self._legs[lines.legs[n]]
            shares = (np.linspace(leg.start, leg.end, count) - grid.low)[:, gates] / grid.sides
            places = (shares * (np.array(grid.levels) - 1)).T
            theirs, then, doubt = (
                map_coordinates(array[number], places, order=order, mode="nearest")
                for array, order in zip(table, (3, 0, 0), strict=True)
            )
            error = np.sqrt(variance + doubt**2 + doubts[n] ** 2)
            yield Pairs.of(times[n], then, theirs - values[n], slope, 0, error).where(slice(1, -1))

    def _reading_noise(self) -> float:
        """The spectrum may take some noise for signal; where the passes meet, it shows in full."""
        first, second = self._gridded(self._lines, "rough", self._crossing)[:2]
        inside = (slice(1, -1),) * first.ndim
        expected = np.mean([self._lines[n].spectrum.rough_variance for n in range(first.ndim)])
        seen = np.var((first - second)[inside]) / 2
        return super()._reading_noise() * math.sqrt(max(seen / expected, 1.0))

    def _raw_passes(self) -> Floats:
        passes = self._gridded(self._lines, "rough", self._crossing)[:2]
        stride = math.ceil(max(self._crossing) / _MOST_CROSSINGS)
        return passes[:, ::stride, ::stride] if self._is_map else passes
