"""The straight lines along which a table or a sweep is flown, and how fast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.instruments.acquisition.rack import Rack, Waveform
from mesoq.typing import Floats

_FEWEST_LEVELS = 12
_FINE_LEVELS = 48  # from here on, every second line is enough
_FEWER_LINES = 0.75  # at least this share of them, where the slew limit slows them down
_SAME_V = 1e-9
_MOST_ROWS_TO_A_POINT = 4
# How many of the patterns' spacings the filter may blur. A curve is coarser than a map.
_MAP_BLUR, _CURVE_BLUR, _SWEEP_BLUR = 1.7, 1.0, 2.0
# A coarse line does not mean a smooth sample, so it is flown slowly enough to show so many places.
_SHARP_PLACES, _LEAST_BLUR = 32, 0.6


class Leg(NamedTuple):
    """A straight line across ``intervals + 1`` evenly spaced patterns, at ``rows`` readings.

    The gates take ``thinning`` steps, each of ``dwell_s``, from one reading to the next.
    """

    start: Floats
    end: Floats
    intervals: int
    rows: int
    thinning: int
    dwell_s: float

    @classmethod
    def paced(cls, rack: Rack, start: Floats, end: Floats, intervals: int, blur: float) -> "Leg":
        """As fast as the gates' limits allow, and the filter with a blur of so many spacings."""
        distance = np.abs(end - start)
        blur = min(blur, max(intervals / _SHARP_PLACES, _LEAST_BLUR))
        fewest = 2 * intervals if blur <= 1 else intervals
        steps = max(math.ceil((distance / rack.ramps.stride).max()), fewest)
        thinning = math.ceil(steps / (_MOST_ROWS_TO_A_POINT * intervals))
        rows = math.ceil(steps / thinning)
        dwell_s = max(
            rack.dwell_for(distance / (rows * thinning)),
            rack.dwell_for(4 * rack.ramps.resolution),  # for the gates that move between lines
            intervals * rack.filter.blur_s / blur / (rows * thinning),
        )
        return cls(start, end, intervals, rows, thinning, dwell_s)

    def mirrors(self, other: "Leg") -> bool:
        """Whether the other runs as far the opposite way."""
        way = self.end - self.start
        return bool(way.any()) and np.allclose(way, other.start - other.end, atol=_SAME_V)


def waveforms(rack: Rack, legs: Sequence[Leg]) -> list[tuple[Waveform, int, NDArray[np.intp]]]:
    """Waveforms that fly the legs in turn, and then rest until the filter has caught up.

    With each come its thinning, and for each of its moves the leg's place, or -1 for the others.
    """
    found, here = [], legs[0].start
    for (thinning, dwell_s), group in groupby(
        enumerate(legs), lambda item: (item[1].thinning, float(f"{item[1].dwell_s:.9g}"))
    ):
        dwell_s *= 1 + 1e-8
        corners, steps, places = [here], [], []
        for place, leg in group:
            if (leg.start != corners[-1]).any():
                turn = int(rack.steps_for(np.abs(leg.start - corners[-1]), dwell_s))
                corners.append(leg.start)
                steps.append(math.ceil(turn / thinning))
                places.append(-1)
            corners.append(here := leg.end)
            steps.append(leg.rows)
            places.append(place)
        if place == len(legs) - 1:
            corners.append(here)
            steps.append(math.ceil(rack.filter.memory_s / dwell_s / thinning))
            places.append(-1)
        counts = np.array(steps) * thinning
        waveform = Waveform(np.array(corners), counts, counts, dwell_s)
        found.append((waveform, thinning, np.array(places)))
    return found


def sweep_legs(rack: Rack, patterns: Floats) -> list[Leg]:
    """The sweep's own lines, in its own order."""
    steps = np.diff(patterns, axis=0)
    bends = np.abs(np.diff(steps, axis=0)).max(axis=1, initial=0) > _SAME_V
    ends = np.r_[np.flatnonzero(bends) + 1, len(patterns) - 1]
    legs, first = [], 0
    while first < len(patterns):
        last = int(ends[min(np.searchsorted(ends, first, "right"), len(ends) - 1)])
        if last - first + 1 < _FEWEST_LEVELS:
            raise InputError(
                f"a flying scan needs straight lines of {_FEWEST_LEVELS} evenly spaced points "
                f"or more, and the one from pattern {first} has {last - first + 1}"
            )
        blur = _SWEEP_BLUR if len(ends) > 2 else _CURVE_BLUR
        legs.append(Leg.paced(rack, patterns[first], patterns[last], last - first, blur))
        first = last + 1
    return legs


@dataclass(frozen=True)
class EvenGrid:
    """Passes over an even grid on one or two gates.

    ``cells`` (passes, patterns) gives each pattern's place in the flattened grid.
    """

    low: Floats
    high: Floats
    gates: tuple[int, ...]
    levels: tuple[int, ...]
    cells: NDArray[np.intp]

    @classmethod
    def of(cls, patterns: Floats, passes: int) -> "EvenGrid | None":
        """The grid that each of the passes covers once, if there is one that is worth flying."""
        if passes < 2 or not len(patterns) or len(patterns) % passes:
            return None
        low, high = patterns.min(axis=0), patterns.max(axis=0)
        gates = tuple(np.flatnonzero(high > low).tolist())
        if not 1 <= len(gates) <= 2:
            return None
        values, places = zip(
            *(np.unique(patterns[:, gate], return_inverse=True) for gate in gates), strict=True
        )
        levels = tuple(map(len, values))
        if min(levels) < _FEWEST_LEVELS or math.prod(levels) * passes != len(patterns):
            return None
        cells = np.ravel_multi_index(places, levels).reshape(passes, -1)
        even = all(np.abs(np.diff(volts, 2)).max() < _SAME_V for volts in values)
        whole = (np.sort(cells) == np.arange(cells.shape[1])).all()
        return cls(low, high, gates, levels, cells) if even and whole else None

    @property
    def sides(self) -> Floats:
        """The span of each of the grid's gates, in volts."""
        return (self.high - self.low)[list(self.gates)]

    def lines(self, rack: Rack, along: int) -> int:
        """How many lines a pass has that runs along the first or the second gate.

        Lines that the slew limit slows down gather less noise, so slightly fewer will do.
        """
        levels, gate = self.levels[1 - along], self.gates[along]
        if levels < _FINE_LEVELS:
            return levels
        slewing_s = self.sides[along] / rack.ramps.slew[gate]
        filtering_s = (self.levels[along] - 1) * rack.filter.blur_s / _MAP_BLUR
        return round((levels // 2 + 1) * float(np.clip(filtering_s / slewing_s, _FEWER_LINES, 1)))

    def volts(self, shares: Sequence[float] | Floats) -> Floats:
        """The pattern at these shares, from 0 to 1, of each side."""
        volts = self.low.copy()
        for gate, share in zip(self.gates, shares, strict=True):
            volts[gate] = np.interp(share, [0, 1], [self.low[gate], self.high[gate]])
        return volts

    def legs(self, rack: Rack) -> list[tuple[int, Leg]]:
        """Each leg with its pass, in the order of flying."""
        return self._curve_legs(rack) if len(self.gates) == 1 else self._map_legs(rack)

    def _curve_legs(self, rack: Rack) -> list[tuple[int, Leg]]:
        """Loops from the middle and back to it: even passes go up, and odd ones down."""
        found, passes = [], len(self.cells)
        for up in range(0, passes, 2):
            loop = [(up + 1, 0.5, 0), (up, 0, 0.5), (up, 0.5, 1), (up + 1, 1, 0.5)]
            for number, start, end in loop:
                ends = self.volts([start]), self.volts([end])
                if number < passes:
                    found.append((number, Leg.paced(rack, *ends, self.levels[0] // 2, _CURVE_BLUR)))
        return found

    def _map_legs(self, rack: Rack) -> list[tuple[int, Leg]]:
        """Serpentines, each at right angles to the last, so that every two lines cross.

        One line of a pass before them, and one of a pass after, witness a jump in the first or the
        last line.
        """
        found, passes, corner = [], len(self.cells), np.array([0.0, 1.0])
        for number in range(-1, passes + 1):
            along = number % 2
            lines = self.lines(rack, along) if 0 <= number < passes else 1
            for share in np.linspace(corner[1 - along], 1 - corner[1 - along], lines):
                corner[1 - along] = share
                start = self.volts(corner)
                corner[along] = 1 - corner[along]
                leg = Leg.paced(rack, start, self.volts(corner), self.levels[along] - 1, _MAP_BLUR)
                found.append((number, leg))
        return found
