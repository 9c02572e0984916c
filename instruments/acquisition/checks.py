"""Settled readings that are taken to check a batch, and are stored beside its results."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.readings import CHECKS, Ledger, Readings
from mesoq.typing import Floats

Indices = NDArray[np.intp]

REPEATS = 11  # readings of one pattern, which show the white noise
UNSETTLED = 0.01  # the share of the step before it that a settled reading may still lack


def spread(indices: Indices, count: int) -> Indices:
    """Up to ``count`` of them, evenly spaced from the first on."""
    count = min(count, len(indices))
    return indices[np.arange(count) * len(indices) // max(count, 1)]


def nearest_first(patterns: Floats, indices: Indices, here: Floats) -> Indices:
    """The indices in an order that takes little ramping from ``here``."""
    left, route = np.unique(indices).tolist(), []
    while left:
        route.append(left.pop(np.abs(patterns[left] - here).max(axis=1).argmin()))
        here = patterns[route[-1]]
    return np.array(route, np.intp)


def take_checks(
    rack: Rack,
    ledger: Ledger,
    patterns: Floats,
    route: Indices,
    read: NDArray[np.bool_] | None = None,
) -> Readings:
    """Visit the patterns of a route, and read where told. What was read is stored in any case."""
    taken: list[Readings] = []
    try:
        taken.extend(rack.step(patterns[route], read))
    finally:
        if taken:
            checks = Readings.joined(taken)
            checked = (route if read is None else route[read])[: len(checks)]
            ledger.keep(
                CHECKS, replace(checks, raw={**checks.raw, "checks": checked.astype(float)})
            )
    return checks
