"""A table that is flown in several passes.

The passes cross, and their differences show where a charge jump fell. The lines that it has
spoiled are flown again.
"""

import math
from dataclasses import replace

import numpy as np

from mesoq.instruments.acquisition.checks import Indices
from mesoq.instruments.acquisition.flying import FlyingScan
from mesoq.instruments.acquisition.lines import Kinds, local_size, nearest, noise_of, resampled
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import EvenGrid
from mesoq.instruments.acquisition.steadiness import Steadiness, spoiled_by, typical_square
from mesoq.instruments.acquisition.vetting import Fit, Untrusted
from mesoq.instruments.readings import Readings
from mesoq.noise import Change, Noise, Pairs, find_changes
from mesoq.typing import Floats

Shape = tuple[int, ...]

_STRETCH = 10  # places in a row; over so many, noise alone leaves the passes close together
_CURVE_CHECKS = 3  # a calibration has many such curves
_FRESH_LINES = 4
_REPEATED = 2  # fresh lines may also repeat a difference once because the sample has just hopped
_UNLIKE = 0.4  # of their power; old and fresh differences share one pass's noise, which gives 0.5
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
        super().__init__(rack, patterns, steadiness, list(legs), self._passes % len(grid.gates))

    def _vetted(self, missing: Indices) -> Readings:
        self._fly_in_one_state(missing)
        vetting = self._vetting()
        refuted = vetting.refuted()
        # The sample may have jumped just before the checks, which fresh lines will show.
        latest = np.sort(np.argsort(self._leg_times()[1])[-_FRESH_LINES:])
        if refuted.any() and self._fly_in_one_state(latest):
            vetting = self._vetting()
            refuted = vetting.refuted()
        vetting.mend(refuted)
        return vetting.readings

    def _fly_in_one_state(self, missing: Indices) -> bool:
        """Fly these legs, and again whichever a jump has spoiled. Tells if the sample changed."""
        self._fly_and_fit(missing)
        steadiness, repeated, has_changed = self._steadiness, 0, False
        while repeated < _REPEATED:
            pairs, noise = self._crossings()
            if not (changes := find_changes(pairs, noise, steadiness.smallest / 2)):
                break
            if self._was_late() and any(change.size > steadiness.smallest for change in changes):
                raise Untrusted("its passes disagree")
            share = len(self._spoiled(changes)) / len(self._legs)
            if self._repeats(changes[0], pairs):
                repeated += 1
                continue
            has_changed = True
            if not (changes := steadiness.to_mend(changes, pairs)):
                break
            steadiness.lose(changes, share)
            self._fly_and_fit(self._spoiled(changes))
        return has_changed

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
        return bool(np.sum((new - old) ** 2) <= _UNLIKE * np.sum(new**2 + old**2))

    def _spoiled(self, changes: list[Change]) -> Indices:
        return np.flatnonzero(spoiled_by(changes, *self._leg_times()))

    def _leg_times(self) -> Floats:
        """When each leg began and ended, as (2, legs)."""
        times = np.empty((len(self._legs), 2))
        for kind in self._lines:
            times[kind.legs] = kind.time[:, [0, -1]]
        return times.T

    def _on_grid(self, lines: Kinds, number: int, what: str, shape: Shape) -> Floats:
        """A pass's share of one of the arrays of ``Lines``, at evenly spaced places.

        The ``map`` is ``rough``, with its noise taken out across the lines as well as along them.
        """
        along = number % len(shape)
        kind = lines[along]
        members = self._passes[kind.legs] == number
        start, end = np.array([self._legs[n][:2] for n in kind.legs[members]]).sum(axis=2).T
        values: Floats = getattr(kind, "rough" if what == "map" else what)[members]
        values = np.where(np.c_[end < start], values[:, ::-1], values)[np.argsort(start + end)]
        if what == "map":
            values = kind.spectrum.denoised(values, values, [0, 1])
        sampled = resampled if what in ("rough", "smooth", "map") else nearest
        if not self._is_map:
            return sampled(np.r_[values[0], values[1, 1:]], shape[0])
        across = resampled if what == "map" else nearest
        values = across(sampled(values, shape[along]).T, shape[1 - along])
        return values.T if along else values

    def _gridded(self, lines: Kinds, what: str, shape: Shape) -> Floats:
        """The same for all passes, as (passes, *shape)."""
        return np.array([self._on_grid(lines, number, what, shape) for number in self._numbers])

    def _fitted(self, lines: Kinds) -> Fit:
        levels, cells = self._grid.levels, self._grid.cells
        values, times, mistimed, detail = (
            self._gridded(lines, what, levels)
            for what in ("map" if self._is_map else "smooth", "time", "mistimed", "detail")
        )
        # What one pass blurs along its lines, the next may miss between them.
        apart = [local_size(values[1] - values[0], _STRETCH, axis) for axis in range(len(levels))]
        # Within the tolerance that is harmless, and may well be the sample's slow noise.
        beyond = np.sqrt((np.max(apart, axis=0) ** 2 - self._steadiness.tolerance**2).clip(0))
        doubts = detail.max(axis=0), mistimed.max(axis=0), beyond
        among_all = (cells + cells.shape[1] * np.c_[self._numbers]).ravel()
        at_patterns = np.reshape(doubts, (len(doubts), -1))[:, cells.ravel()]
        return Fit(values.take(among_all), times.take(among_all), at_patterns, noise_of(lines))

    def _crossings(self) -> tuple[Pairs, Noise]:
        """Each pass less the next, and each witness less its twin; and the noise in those."""
        columns = "smooth" if self._is_map else "rough", "time", "flaw"
        first = self._on_grid(self._lines, 0, columns[0], self._crossing)
        gradient = np.gradient(first, *self._grid.sides / np.subtract(self._crossing, 1))
        slope = np.linalg.norm(np.reshape(gradient, (-1, *first.shape)), axis=0)

        def between(*numbers: int) -> Pairs:
            values, times, flaws = (
                [self._on_grid(self._lines, n, what, first.shape) for n in numbers]
                for what in columns
            )
            difference = values[0] - values[1]
            return Pairs.of(times[0], times[1], difference, slope, 2, np.hypot(*flaws))

        pairs = [between(number - 1, number) for number in self._numbers[1:]]
        # Neighbours share much of a jump, but no noise: diagonally on a map, two apart on a curve.
        apart = pairs[0].difference.reshape(first.shape)
        scatter = apart[1:, 1:] - apart[:-1, :-1] if self._is_map else apart[2:] - apart[:-2]
        white = math.sqrt(typical_square(scatter)) / 2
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
        expected = np.mean([kind.spectrum.noise.mean() for kind in self._lines])
        seen = np.var((first - second)[inside]) / 2
        return super()._reading_noise() * math.sqrt(max(seen / expected, 1.0))

    def _raw_passes(self) -> Floats:
        passes = self._gridded(self._lines, "rough", self._crossing)[:2]
        stride = math.ceil(max(self._crossing) / _MOST_CROSSINGS)
        return passes[:, ::stride, ::stride] if self._is_map else passes
