"""Finding the charge jumps in a sweep, from its own readings alone.

In a map, a jump leaves a seam between two neighbouring lines. On a single curve it leaves a step
that is far sharper than anything around it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from mesoq.typing import Floats

_FEWEST_LINES = 10
_LARGEST_JUMP = 2.0  # e^2/h; a step far beyond the fluctuations is the channel closing
_SEAM = np.array([0.5, -1.5, 1.5, -0.5])  # a step's height, from two values on either side


def jumps_in_sweep(conductance: Floats, inner: Floats, tolerance: float) -> dict[int, float]:
    """The first reading after each jump, and the jump's size in e^2/h.

    Both arrays are in the order of time; ``inner`` is the setpoint that changes fastest.
    """
    points = len(np.unique(inner))
    if len(inner) % points:
        points = len(inner)
    lines = conductance.reshape(-1, points)
    if points < _FEWEST_LINES:
        return {}
    if len(lines) >= _FEWEST_LINES:
        found = _seams(lines, np.argsort(inner.reshape(lines.shape), kind="stable"), tolerance)
    else:
        found = {
            number * points + place: size
            for number, line in enumerate(lines)
            for place, size in _steps(line, tolerance).items()
        }
    return {index: size for index, size in found.items() if size <= _LARGEST_JUMP}


def _seams(lines: Floats, order: NDArray[np.intp], tolerance: float) -> dict[int, float]:
    count, points = lines.shape
    values = np.take_along_axis(lines, order, axis=1)
    taken = order + points * np.arange(count)[:, None]
    heights = sum(weight * values[n : count - 3 + n] for n, weight in enumerate(_SEAM))
    squares = np.asarray(heights) ** 2  # row n lies between the lines n + 1 and n + 2
    levels = squares.mean(axis=1)
    # What is usual for each seam: the larger of the levels below and above it.
    around = sliding_window_view(np.pad(levels, 7, constant_values=np.median(levels)), 15)
    usual = np.maximum(np.median(around[:, :5], axis=1), np.median(around[:, -5:], axis=1))

    def straddling(weights: Floats) -> Floats:
        """For each reading, the sum over the pairs that were taken on either side of it."""
        opened, closed = (
            np.bincount(
                own.ravel() + 1, np.broadcast_to(weights, own.shape).ravel(), lines.size + 1
            )
            for own in (taken[1:-2], taken[2:-1])
        )
        return np.cumsum(opened - closed)[:-1]

    expected = straddling(usual[:, None])
    excess = straddling(squares) - expected
    # Neighbouring points may share their errors, so a line is worth only a few independent ones.
    clear = excess > expected * (1.5 + 12 / np.sqrt(points)) + points * (0.8 * tolerance) ** 2
    found, excess = {}, excess * clear
    while excess.any():
        index = int(np.argmax(excess))
        found[index] = float(np.sqrt(excess[index] / points))
        excess[max(index - 3 * points, 0) : index + 3 * points] = 0
    return dict(sorted(found.items()))


def _steps(line: Floats, tolerance: float) -> dict[int, float]:
    found: dict[int, float] = {}
    for half in (2, 8):  # readings on either side: few for a coarse curve, more against noise
        if len(line) < 8 * half + 8:
            continue
        places = np.arange(-half, half) + 0.5
        basis = np.column_stack([places > 0, np.vander(places / half, 3)])
        heights = np.correlate(line, np.linalg.pinv(basis)[0])
        around, gap = 8 * half, 5 * half
        power = uniform_filter1d(heights**2, around, mode="reflect")
        index = np.arange(len(heights))
        sides = [
            np.where(ok, power[own.clip(0, len(index) - 1)], 0)
            for own, ok in ((index - gap, index >= gap), (index + gap, index + gap < len(index)))
        ]
        usual = np.sqrt(np.maximum(*sides).clip(0))
        sizes = np.abs(heights) * (np.abs(heights) > np.maximum(7 * usual, tolerance)) * (usual > 0)
        while sizes.any():
            place = int(np.argmax(sizes))
            # A steep flank, as at pinch-off, is spread over several readings; a jump is not.
            changes = np.abs(np.diff(line[place + half - 2 : place + half + 2]))
            is_sharp = changes[1] > 1.5 * max(changes[0], changes[2])
            if is_sharp and all(abs(place + half - other) > 8 for other in found):
                found[place + half] = float(sizes[place])
            sizes[max(place - 2 * half, 0) : place + 2 * half] = 0
    return dict(sorted(found.items()))
