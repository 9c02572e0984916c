"""A table that is flown in several passes.

The passes cross, and their differences show where a charge jump fell. The lines that it has
spoiled are flown again.
"""

import math
from dataclasses import replace

import numpy as np

from mesoq.instruments.acquisition.checks import Indices
from mesoq.instruments.acquisition.deconvolution import smoothed_map
from mesoq.instruments.acquisition.flying import LINE_NOISINESS, FlyingScan
from mesoq.instruments.acquisition.lines import Lines, local_size, nearest, resampled
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import EvenGrid
from mesoq.instruments.acquisition.steadiness import Steadiness, spoiled_by, typical_square
from mesoq.instruments.acquisition.vetting import Fit, Untrusted
from mesoq.instruments.readings import Readings
from mesoq.noise import Change, Noise, Pairs, find_changes
from mesoq.typing import Floats

Shape = tuple[int, ...]

_MAP_NOISINESS = 3.0  # less than that of a line, since its neighbours steady it
_CURVE_CHECKS = 3  # a calibration has many such curves
_FRESH_LINES = 4
_REPEATED = 2  # fresh lines may also repeat a difference once because the sample has just hopped
_MOST_CROSSINGS = 64  # along a side
_SHARING = 3  # so many neighbouring crossings tell as much of the noise as one independent one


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
        kinds = [number % len(grid.gates) for number in passes]
        super().__init__(rack, patterns, steadiness, list(legs), kinds)

    def _vetted(self, missing: Indices) -> Readings:
        self._fly_in_one_state(missing)
        vetting = self._vetting()
        if vetting.is_refuted(self.checks):
            # The sample may have jumped just before the checks, which fresh lines will show.
            self._fly_in_one_state(np.sort(np.argsort(self._leg_times()[1])[-_FRESH_LINES:]))
            suspects = vetting.suspects(2 * self.checks)
            vetting = self._vetting()
            if vetting.is_refuted(2 * self.checks, suspects):
                vetting.mend(self.checks)
        return vetting.readings

    def _fly_in_one_state(self, missing: Indices) -> None:
        """Fly these legs, and again whichever a charge jump has spoiled."""
        self._fly_and_fit(missing)
        steadiness, repeated = self._steadiness, 0
        while repeated < _REPEATED:
            pairs, noise = self._crossings()
            if not (changes := find_changes(pairs, noise, steadiness.smallest / 2)):
                return
            if self._was_late() and any(change.size > steadiness.smallest for change in changes):
                raise Untrusted("its passes disagree")
            share = len(self._spoiled(changes)) / len(self._legs)
            if self._repeats(changes[0], pairs):
                repeated += 1
            elif changes := steadiness.to_mend(changes, pairs):
                steadiness.lose(changes, share)
                self._fly_and_fit(self._spoiled(changes))
            else:
                return

    def _repeats(self, change: Change, crossings: Pairs) -> bool:
        """Whether fresh lines disagree as the old ones did, which is the scan's fault."""
        spoiled = self._spoiled([change])
        # The middle ones in time are surest to have been flown in the other state.
        began = self._leg_times()[0, spoiled]
        self._fly_and_fit(
            np.sort(spoiled[np.argsort(abs(began - np.median(began)))[:_FRESH_LINES]])
        )
        again = self._crossings()[0]
        is_fresh = again.apart != crossings.apart
        old, new = crossings.difference[is_fresh], again.difference[is_fresh]
        return bool(np.sum((new - old) ** 2) <= np.sum(new**2 + old**2) / 2)

    def _spoiled(self, changes: list[Change]) -> Indices:
        return np.flatnonzero(spoiled_by(changes, *self._leg_times()))

    def _leg_times(self) -> Floats:
        """When each leg began and ended, as (2, legs)."""
        times = np.empty((len(self._legs), 2))
        for kind in self._lines.values():
            times[kind.legs] = kind.time[:, [0, -1]]
        return times.T

    def _pass(self, lines: dict[int, Lines], number: int, what: str) -> Floats:
        """One of the arrays of ``Lines``, as (lines, rows) in ascending order of the voltages."""
        kind = lines[number % len(self._grid.gates)]
        members = self._passes[kind.legs] == number
        start, end = np.array([self._legs[n][:2] for n in kind.legs])[members].sum(axis=2).T
        values: Floats = getattr(kind, what)[members]
        values = np.where(np.c_[end < start], values[:, ::-1], values)[np.argsort(start + end)]
        return values if self._is_map else np.r_[values[0], values[1, 1:]][None]

    def _on_grid(self, lines: dict[int, Lines], number: int, what: str, shape: Shape) -> Floats:
        """The same at evenly spaced places, each from its nearest line."""
        along = number % len(shape)
        sampled = resampled if what in ("rough", "smooth") else nearest
        values = sampled(self._pass(lines, number, what), shape[along])
        values = nearest(values.T, shape[1 - along]) if self._is_map else values[0]
        return values.T if along else values

    def _gridded(self, lines: dict[int, Lines], what: str, shape: Shape) -> Floats:
        """The same for all passes, as (passes, *shape)."""
        return np.array([self._on_grid(lines, number, what, shape) for number in self._numbers])

    def _smoothed(self, lines: dict[int, Lines], number: int) -> Floats:
        along = number % 2
        levels, crossing = np.array(self._grid.levels)[[1 - along, along]], lines[1 - along]
        length = crossing.spectrum.length / (crossing.rough.shape[1] - 1)
        rough = self._pass(lines, number, "rough")
        values = smoothed_map(rough, lines[along].spectrum, length, levels)
        return values if along else values.T

    def _fitted(self, lines: dict[int, Lines]) -> Fit:
        levels, cells = self._grid.levels, self._grid.cells
        if self._is_map:
            values = np.array([self._smoothed(lines, number) for number in self._numbers])
        else:
            values = self._gridded(lines, "smooth", levels)
        times, mistimed, detail = (
            self._gridded(lines, what, levels) for what in ("time", "mistimed", "detail")
        )
        # What one pass blurs along its lines, the next may miss between them.
        doubts = detail.max(axis=0), mistimed.max(axis=0), local_size(values[1] - values[0])
        among_all = (cells + cells.shape[1] * np.c_[self._numbers]).ravel()
        at_patterns = np.reshape(doubts, (len(doubts), -1))[:, cells.ravel()]
        noisiness = _MAP_NOISINESS if self._is_map else LINE_NOISINESS
        return Fit(values.take(among_all), times.take(among_all), at_patterns, noisiness)

    def _crossings(self) -> tuple[Pairs, Noise]:
        """Each pass less the next, and each witness less its twin; and the noise in those."""
        columns = "smooth" if self._is_map else "rough", "time", "noisiness", "flaw"
        first = self._on_grid(self._lines, 0, columns[0], self._crossing)
        gradient = np.gradient(first, *self._grid.sides / np.subtract(self._crossing, 1))
        slope = np.linalg.norm(np.reshape(gradient, (-1, *first.shape)), axis=0)

        def between(*numbers: int) -> Pairs:
            values, times, noisiness, flaws = (
                [self._on_grid(self._lines, n, what, first.shape) for n in numbers]
                for what in columns
            )
            difference = values[0] - values[1]
            return Pairs.of(times[0], times[1], difference, slope, sum(noisiness), np.hypot(*flaws))

        pairs = [between(number - 1, number) for number in self._numbers[1:]]
        # Neighbours share much of a jump, but no noise: diagonally on a map, two apart on a curve.
        scaled = np.reshape(pairs[0].difference / np.sqrt(pairs[0].readings), first.shape)
        scatter = scaled[1:, 1:] - scaled[:-1, :-1] if self._is_map else scaled[2:] - scaled[:-2]
        white = math.sqrt(typical_square(scatter) / 2)
        if self._is_map:
            places = np.indices(first.shape).reshape(2, -1)
            last = len(self._numbers)
            across = 1 - last % 2
            is_high = (self._legs[-1].start > self._grid.low)[self._grid.gates[across]]
            edge = places[across].max() if is_high else 0
            pairs.append(between(-1, 1).where(places[0] == 0))
            pairs.append(between(last - 2, last).where(places[across] == edge))
        noise = replace(self._steadiness.noise, white=white, freedom=scatter.size / _SHARING)
        return Pairs.joined(pairs), noise

    def _reading_noise(self) -> float:
        """The spectrum may take some noise for signal; where the passes meet, it shows in full."""
        first, second = self._gridded(self._lines, "rough", self._crossing)[:2]
        inside = (slice(1, -1),) * first.ndim
        spectra = [self._lines[axis].spectrum for axis in range(first.ndim)]
        expected = np.mean([s.noise_left(s.filter.least_stiffness(s.dwell_s)) for s in spectra])
        seen = np.var((first - second)[inside]) / 2
        return super()._reading_noise() * math.sqrt(max(seen / expected, 1.0))

    def _raw_passes(self) -> Floats:
        passes = self._gridded(self._lines, "rough", self._crossing)[:2]
        stride = math.ceil(max(self._crossing) / _MOST_CROSSINGS)
        return passes[:, ::stride, ::stride] if self._is_map else passes
