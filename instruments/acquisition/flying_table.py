"""A table that is flown in several passes.

The passes cross, and their differences show where a charge jump fell. The lines that it has
spoiled are flown again.
"""

import math

import numpy as np
from scipy.ndimage import map_coordinates

from mesoq.instruments.acquisition.deconvolution import smoothed_map
from mesoq.instruments.acquisition.flying import Fit, FlyingScan
from mesoq.instruments.acquisition.lines import Lines, nearest, resampled, standing_out
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.routes import WITNESS, EvenGrid
from mesoq.instruments.acquisition.steadiness import Steadiness, typical_square
from mesoq.instruments.acquisition.vetting import Untrusted
from mesoq.instruments.readings import Readings
from mesoq.noise import Change, Pairs
from mesoq.typing import Floats

# Log-likelihood ratios. A curve shows its noise less exactly than a map.
_MAP_PROOF, _CURVE_PROOF = 7.5, 16.0
_CURVE_CHECKS = 3  # a calibration has many such curves
_FRESH_LINES = 4
_MOST_CROSSINGS = 64  # along a side
_UNDERRATED = 2.0  # a line's spectrum takes hum, and some of its noise, for signal
_WELL_KNOWN = 0.75  # the test allows for more noise than it is told of, which a map needs little
_MISSED = 3.0  # a pass errs by so many times what it visibly differs from the next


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

    def _vetted(self, missing: list[int]) -> Readings:
        self._fly_in_one_state(missing)
        vetting = self._vetting()
        points = vetting.least_sure(self.checks)
        if np.isfinite(vetting.refutation(points)).any():
            # The sample may have jumped just before the checks, which fresh lines will show.
            self._fly_in_one_state(sorted(np.argsort(self._leg_times()[1])[-_FRESH_LINES:]))
            vetting = self._vetting()
            points = np.r_[points, vetting.least_sure(self.checks, nearby=False)]
            vetting.mend(vetting.refutation(points), self.checks)
        return vetting.fit

    def _fly_in_one_state(self, missing: list[int]) -> None:
        """Fly these legs, and again whichever a charge jump has spoiled."""
        self._fly_and_fit(missing)
        pairs = self._crossings()
        unconfirmed: list[Change] = []
        while changes := self._to_mend(pairs):
            spoiled = np.any([change.spoils(*self._leg_times()) for change in changes], axis=0)
            self._fly_and_fit(np.flatnonzero(spoiled).tolist())
            before, pairs = pairs, self._crossings()
            # What fresh lines repeat is the scan's fault, unless the sample has just come back.
            fresh = pairs.apart != before.apart
            old, new = before.difference[fresh], pairs.difference[fresh]
            if np.sum((new - old) ** 2) >= np.sum(old**2) / 2:
                self._steadiness.lose(unconfirmed + changes, spoiled.mean())
                unconfirmed = []
            elif unconfirmed:
                raise Untrusted("its passes keep disagreeing")
            else:
                unconfirmed = changes

    def _to_mend(self, crossings: Pairs) -> list[Change]:
        proof = _MAP_PROOF if self._is_map else _CURVE_PROOF
        if self._was_late() and self._steadiness.changes(crossings, proof):
            raise Untrusted("its passes disagree")
        return self._steadiness.to_mend(crossings, proof)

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
        # What one pass blurs along its lines, the next may miss between them.
        doubt = self._gridded(lines, "doubt", levels).max(axis=0)
        missed = standing_out(values[1] - values[0], 2 * self._steadiness.tolerance)
        doubt = np.hypot(doubt, _MISSED * missed)
        among_all = (cells + doubt.size * np.c_[self._numbers]).ravel()
        times = self._gridded(lines, "time", levels)
        return Fit(values.take(among_all), times.take(among_all), doubt.take(cells.ravel()))

    def _crossings(self) -> Pairs:
        """The differences from each pass to the next, and from the witnesses to a pass."""
        values, times, flaws = (
            self._gridded(self._lines, what, self._crossing)
            for what in ("smooth" if self._is_map else "rough", "time", "flaw")
        )
        differences = np.diff(values, axis=0)
        noise = self._noise_in(differences)
        spacing = self._grid.sides / np.subtract(self._crossing, 1)
        gradient = np.reshape(np.gradient(values[0], *spacing), (-1, *self._crossing))
        slope = np.linalg.norm(gradient, axis=0)
        error = np.sqrt(noise + flaws[1:] ** 2 + flaws[:-1] ** 2)
        pairs = [Pairs.of(times[:-1], times[1:], differences, slope, 0, error)]
        # The first diagonal is set against the last pass, and the last against the first.
        for n, number in enumerate((-1, 0) if self._is_map else ()):
            witness, count = self._lines[WITNESS], self._crossing[1]
            leg = self._legs[witness.legs[n]]
            offsets = np.linspace(leg.start, leg.end, count) - self._grid.low
            places = (offsets[:, list(self._grid.gates)] / spacing).T
            theirs = map_coordinates(values[number], places, mode="nearest")
            then, flaw, steepness = (
                map_coordinates(array, places, order=0, mode="nearest")
                for array in (times[number], flaws[number], slope)
            )
            error = np.sqrt(noise + flaw**2 + nearest(witness.flaw, count)[n] ** 2)
            difference = theirs - resampled(witness.smooth[n], count)
            when = nearest(witness.time, count)[n]
            pairs.append(Pairs.of(when, then, difference, steepness, 0, error).where(slice(1, -1)))
        return Pairs.joined(pairs)

    def _noise_in(self, differences: Floats) -> float:
        """Their variance without a jump, most of which neighbours share."""
        if not self._is_map:  # values two points apart share no noise
            return typical_square(differences[:, 2:] - differences[:, :-2]) / 2
        # Neither do diagonal neighbours, but far apart they share too little of a jump.
        scatter = typical_square(differences[:, 1:, 1:] - differences[:, :-1, :-1]) / 2
        spectra = self._lines[0].spectrum, self._lines[1].spectrum
        by_lines = sum(spectrum.noise_left(spectrum.best_stiffness) for spectrum in spectra)
        return _WELL_KNOWN * min(scatter, _UNDERRATED * float(by_lines))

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
