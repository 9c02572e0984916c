"""Finding the charge jumps in a sweep, from its own readings.

A smooth sample gives the same value between two readings, whether that is foreseen from the
readings before or from those after. On a map these are neighbouring lines, and a jump leaves a
seam between them. A curve is taken as a map whose lines have one point.
"""

import itertools
import math

import numpy as np
from scipy.ndimage import correlate1d, uniform_filter1d

from mesoq.instruments.acquisition.checks import Indices, spread, take_checks
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.instruments.readings import Ledger, Readings
from mesoq.noise import PROOF, Change, Pairs, find_changes
from mesoq.typing import Floats

_FEWEST_LINES = 10
_STEP = np.array([0.5, -1.5, 1.5, -0.5])  # gives a step's height, from two values on either side
_AVERAGED = 4  # against noise, a curve is also tried with so many readings to a value
_ECHO = 2  # values on either side, in whose seams a step shows too
_SEAMS_AROUND = 8  # on either side, which show how rough the sample is there
_NEIGHBOURS = 9  # points of a line, which share their roughness
_FLANK = 2.0  # a steep flank passes for a step so many times higher than its misfit
_SEAM_SHARE = 0.1  # of a curve, on either side of a jump, that the jump itself makes doubtful
_CONFIRMING = 5  # patterns that are read again
_LINE_PROOF = 6.0  # for the root of a line's points, which share their errors


def jumps_in_sweep(conductance: Floats, inner: Floats, steadiness: Steadiness) -> list[Change]:
    """The jumps in the order of time, which counts in readings here.

    Both arrays are in that order; ``inner`` is the setpoint that changes fastest.
    """
    points = len(np.unique(inner))
    if len(inner) % points:
        points = len(inner)
    taken = np.arange(len(inner)).reshape(-1, points)
    if len(taken) >= _FEWEST_LINES:
        lines = np.take_along_axis(taken, np.argsort(inner[taken], kind="stable"), axis=1)
        pairs = _seams(conductance[lines], lines, 1)
        proof, echo = _LINE_PROOF * math.sqrt(points), _ECHO * points
    elif points >= _FEWEST_LINES:
        widths = [width for width in (1, _AVERAGED) if points >= width * _FEWEST_LINES]
        curves = itertools.product(taken[..., None], widths)
        pairs = Pairs.joined([_seams(conductance[line], line, width) for line, width in curves])
        proof, echo = PROOF, _ECHO * _AVERAGED
    else:
        return []
    jumps: list[Change] = []
    for jump in find_changes(pairs, steadiness.noise, steadiness.smallest, proof, returns=False):
        if jump.size > steadiness.tolerance and all(abs(jump.at - j.at) > echo for j in jumps):
            jumps.append(jump)
    return sorted(jumps, key=lambda jump: jump.at)


def sides_of_jumps(
    rack: Rack, ledger: Ledger, steadiness: Steadiness, sweep: Readings, inner: Floats
) -> tuple[Indices, Indices] | None:
    """The patterns well before and well after a sweep's last jump, if new readings confirm one.

    Where the earlier ones still read the same, the seams are the sample's own.
    """
    if not (jumps := jumps_in_sweep(sweep.conductance, inner, steadiness)):
        return None
    places, last = np.arange(len(sweep)), jumps[-1]
    seam = min(_ECHO * len(np.unique(inner)), _SEAM_SHARE * len(sweep))
    clear = places[np.abs(places[:, None] - [jump.at for jump in jumps]).min(axis=1) > seam]
    before, after = clear[clear < last.at], clear[clear > last.at]
    # The later half is nearer, and more likely to lie after any earlier jump.
    if not len(asked := spread(before[len(before) // 2 :], _CONFIRMING)):
        return None
    again = take_checks(rack, ledger, sweep.volts, asked.repeat(2)).conductance[1::2]
    moved = math.sqrt(np.mean((again - sweep.conductance[asked]) ** 2))
    return (before, after) if moved > last.size / 2 else None


def _seams(values: Floats, taken: Indices, width: int) -> Pairs:
    """The step from each of the (lines, points) to the next line, and how well that is known."""
    reach = 2 * width
    inside = slice(reach, 1 - reach)
    height = correlate1d(values, np.repeat(_STEP / width, width), axis=0)[inside]
    # A true step shows at half its height, reversed, one width away, and not two widths away.
    padded = np.pad(height, [(reach, reach), (0, 0)], "reflect")
    far, near, _, next_near, next_far = (padded[n * width :][: len(height)] for n in range(5))
    # A jump also leaves a kink, which adds to one of the nearer two what it takes from the other.
    flank = (far**2 + next_far**2 + (near + height + next_near) ** 2 / 2) / 3
    around = np.r_[np.ones(_SEAMS_AROUND * width), np.zeros(2 * reach - 1)]
    around = np.r_[around, np.ones(_SEAMS_AROUND * width)]
    rough, count = (
        correlate1d(each, around, axis=0, mode="constant")
        for each in (height**2, np.ones_like(height))
    )
    rough, flank = uniform_filter1d([rough / count, flank], _NEIGHBOURS, axis=-1).clip(0)
    error = np.sqrt(rough + _FLANK**2 * (flank - 2 * rough).clip(0))
    before, after = taken[reach - 1 : -reach], taken[inside]
    # A channel may close from one point to the next, and no charge halves a conductance.
    is_open = np.abs(height) < np.minimum(abs(values[reach - 1 : -reach]), abs(values[inside]))
    return Pairs.of(before, after, height, readings=0, error=error).where(is_open.ravel())
