"""Whether a station, and the sample in it, are still those that stored readings came from."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.instruments.acquisition.changes import allowed_change
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.station.settings import References
from mesoq.typing import Floats

PATTERNS = 16
# A run that jumps or a dead cable has stopped may go on with more slack, or without the cable.
_MAY_DIFFER = ("references", "trigger", "safe_to_open")


def require_same_station(stored: Mapping[str, Any], conductor: ConductorBackend) -> None:
    """Refuse a conductor whose ``describe()`` differs from the stored one, naming the change."""
    changes = list(_changes(stored, conductor.describe(), ""))
    if changes:
        raise InputError(f"the station has changed since the run began: {'; '.join(changes[:4])}")


def _changes(old: object, new: object, place: str) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in old:  # a later release may describe more
            if place != ".settings" or key not in _MAY_DIFFER:
                yield from _changes(old[key], new.get(key), f"{place}.{key}")
    elif old != new:
        yield f"{place.removeprefix('.settings').lstrip('.')} was {old!r} and is {new!r}"


def read_twice(conductor: ConductorBackend, volts: Floats) -> tuple[Floats, float]:
    """The mean of two readings of each pattern, and the variance of one reading."""
    order = conductor.short_path(volts, np.random.default_rng(0))
    pairs = np.empty((len(volts), 2))
    pairs[order] = conductor.measure(np.repeat(volts[order], 2, axis=0), InOrder()).reshape(-1, 2)
    return pairs.mean(axis=1), float(pairs.var(axis=1, ddof=1).mean())


def require_same_sample(
    conductor: ConductorBackend, volts: ArrayLike, expected: ArrayLike, noise: float | None = None
) -> float:
    """Measure up to 16 of the patterns again, and refuse a sample that answers differently.

    ``noise`` is the standard deviation of an expected value; by default, that of one reading now.
    Returns the RMS difference, in e^2/h.
    """
    patterns, wanted = np.asarray(volts, dtype=float), np.asarray(expected, dtype=float)
    if wanted.shape != (len(patterns),) or not len(wanted):
        raise InputError(f"expected {len(patterns)} conductances, not the shape {wanted.shape}")
    chosen = np.random.default_rng(0).permutation(len(patterns))[:PATTERNS]
    found, variance = read_twice(conductor, patterns[chosen])
    change = float(np.sqrt(np.mean((found - wanted[chosen]) ** 2)))
    tolerance = getattr(conductor.settings, "references", References()).tolerance_e2_h
    both = variance / 2 + (variance if noise is None else noise**2)
    allowed = allowed_change(tolerance, both, len(chosen), len(chosen))
    if not change <= allowed:
        axes = conductor.axis_position() if conductor.moves_hardware else {}
        now = ", ".join(f"{n} is {own:.4g} {conductor.axes[n].unit}" for n, own in axes.items())
        raise InputError(
            f"the sample no longer answers as it did: {len(chosen)} patterns differ by "
            f"{change:.3g} e^2/h RMS, where noise and the tolerance allow {allowed:.3g}"
            + (f" (now {now}: was that the same?)" if now else "")
        )
    return change
