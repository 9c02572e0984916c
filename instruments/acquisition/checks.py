"""Settled readings that are taken to check a batch, and are stored beside its results."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.instruments.readings import CHECKS, Ledger, Readings
from mesoq.typing import Floats

Indices = NDArray[np.intp]

UNSETTLED = 0.01  # the share of the step before it that a settled reading may still lack


def spread(indices: Indices, count: int) -> Indices:
    """Up to ``count`` of them, evenly spaced from the first on."""
    count = min(count, len(indices))
    return indices[np.arange(count) * len(indices) // max(count, 1)]


def runs_of(indices: Indices) -> list[Indices]:
    """Ascending indices, cut wherever they skip one."""
    return np.split(indices, np.flatnonzero(np.diff(indices, prepend=-2) != 1))[1:]


def nearest_first(patterns: Floats, choices: Indices, here: Floats) -> Indices:
    """A route of little ramping from ``here``, through one pattern of each row of ``choices``."""
    route = []
    while len(choices):
        away = np.abs(patterns[choices] - here).max(axis=2)
        route.append(choices.flat[away.argmin()])
        choices = choices[(choices != route[-1]).all(axis=1)]
        here = patterns[route[-1]]
    return np.array(route, np.intp)


def take_checks(
    rack: Rack, ledger: Ledger, patterns: Floats, route: ArrayLike, read: ArrayLike = True
) -> Readings:
    """Visit the patterns of a route, and read where told. What was read is stored in any case."""
    route, read = np.broadcast_arrays(route, read)
    taken: list[Readings] = []
    try:
        taken.extend(rack.step(patterns[route], read))
    finally:
        if taken:
            checks = Readings.joined(taken)
            checked = route[read][: len(checks)].astype(float)
            ledger.keep(CHECKS, replace(checks, raw={**checks.raw, "checks": checked}))
    return checks


def white_noise(
    rack: Rack, ledger: Ledger, patterns: Floats, steadiness: Steadiness, repeats: int
) -> Floats:
    """That of each channel, as so many repeats have shown it, or now do at the nearest pattern."""
    if steadiness.knows_white(rack.settling_s, repeats) and not ledger.channels:
        return np.array([steadiness.noise.white])
    from scipy.linalg import helmert  # SciPy is slow to import

    nearest = np.abs(patterns - rack.conductor.position()).max(axis=1).argmin()
    taken = take_checks(rack, ledger, patterns, [nearest] * (repeats + 1))
    # As many independent differences as there are repeats.
    differences = np.sqrt(2) * helmert(len(taken)) @ taken.signals(ledger.channels)
    steadiness.note_repeats(differences[:, 0], rack.settling_s)
    further = np.sqrt(np.mean(differences[:, 1:] ** 2, axis=0) / 2)
    return np.append(steadiness.noise.white, further)
