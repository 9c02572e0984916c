"""A short way through a set of patterns: nearest neighbours, then 2-opt."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from mesoq.simulators.compiled import inlined, kernel
from mesoq.typing import Floats

Indices = NDArray[np.int64]
_NEIGHBOURS = 12
_SWEEPS = 8


def short_path(seconds: Floats, rng: np.random.Generator) -> Indices:
    """An order for points whose coordinates are volts over slew rate.

    Gates ramp together, so the time between two points is their largest difference.
    """
    points, which = np.unique(seconds, axis=0, return_inverse=True)
    order = rng.permutation(len(points))
    if len(points) > 3:
        # Shuffled and shaken a little, so that ties on a grid fall differently for each rng.
        points = points[order] + 1e-6 * np.ptp(points) * rng.random(points.shape)
        count = min(_NEIGHBOURS + 1, len(points))
        _, near = KDTree(points).query(points, count, p=np.inf, eps=0.2 * points.shape[1] // 1)
        near = np.ascontiguousarray(near, dtype=np.int64)
        order = order[_untangle(points, near, _nearest_first(points, near))]
    return np.argsort(np.argsort(order)[which.ravel()], kind="stable")


@inlined
def _gap(points: Floats, one: int, other: int) -> float:
    gap = 0.0
    for gate in range(points.shape[1]):
        gap = max(gap, abs(points[one, gate] - points[other, gate]))
    return gap


@kernel
def _nearest_first(points: Floats, near: Indices) -> Indices:
    """Patterns still to visit lie behind the visited ones in ``path``."""
    path, place = np.arange(len(points)), np.arange(len(points))
    for step in range(1, len(points)):
        here, best = path[step - 1], -1
        for neighbour in near[here]:
            if place[neighbour] >= step:
                best = neighbour
                break
        if best < 0:
            shortest = np.inf
            for other in path[step : step + 20_000]:
                gap = _gap(points, here, other)
                if gap < shortest:
                    best, shortest = other, gap
        path[place[best]], place[path[step]] = path[step], place[best]
        path[step], place[best] = best, step
    return path


@kernel
def _untangle(points: Floats, near: Indices, path: Indices) -> Indices:
    """Reverse path[first : last + 1] wherever that joins two neighbours and saves time."""
    place = np.argsort(path)
    for _ in range(_SWEEPS):
        for point in range(len(path)):
            for neighbour in near[point]:
                for shift in range(2):
                    first = min(place[point], place[neighbour]) + 1 - shift
                    last = max(place[point], place[neighbour]) - shift
                    if not 0 < last - first < 20_000:
                        continue
                    saved = 0.0
                    for end, other, beside in ((first, last, first - 1), (last, first, last + 1)):
                        if 0 <= beside < len(path):
                            saved += _gap(points, path[beside], path[end])
                            saved -= _gap(points, path[beside], path[other])
                    while saved > 1e-12 and first < last:
                        path[first], path[last] = path[last], path[first]
                        place[path[first]], place[path[last]] = first, last
                        first, last = first + 1, last - 1
    return path
