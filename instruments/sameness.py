"""Whether a station, and the sample in it, are still those that stored readings came from."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.station.settings import References
from mesoq.noise import Fluctuator, Noise, Pairs, find_changes, slopes_along

PATTERNS = 16
# A run that jumps or a dead cable has stopped may go on with more slack, or without the cable.
# Releases differ in which backends they call simulated.
_MAY_DIFFER = (".settings.references", ".settings.trigger", ".settings.safe_to_open", ".simulated")


def require_same_station(stored: Json, conductor: ConductorBackend) -> None:
    """Refuse a conductor whose ``describe()`` differs from the stored one, naming the change."""
    described = conductor.describe()
    changes = list(_changes(stored, described, ""))
    # Earlier formats described a gate that `--over` had moved as its file gives it.
    as_filed = described | {"settings": conductor.settings.model_dump(mode="json")}
    if changes and any(_changes(stored, as_filed, "")):
        raise InputError(f"the station has changed since the run began: {'; '.join(changes[:4])}")


def _changes(old: object, new: object, place: str) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in old:  # a later release may describe more
            if f"{place}.{key}" not in _MAY_DIFFER:
                yield from _changes(old[key], new.get(key), f"{place}.{key}")
    elif old != new:
        yield f"{place.removeprefix('.settings').lstrip('.')} was {old!r} and is {new!r}"


def require_same_sample(
    conductor: ConductorBackend, volts: ArrayLike, expected: ArrayLike, noise: float | None = None
) -> float:
    """Measure up to 16 of the patterns again, and refuse a sample that answers differently.

    ``noise`` is the standard deviation of an expected value; by default, that of one reading now.
    Returns the RMS difference, in e^2/h.
    """
    patterns = np.asarray(volts, dtype=float)
    wanted = np.asarray(expected, dtype=float)
    if wanted.shape != (len(patterns),) or not len(wanted):
        raise InputError(f"expected {len(patterns)} conductances, not the shape {wanted.shape}")
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(patterns))[:PATTERNS]
    chosen = chosen[conductor.short_path(patterns[chosen], rng)]
    twice = conductor.measure(np.repeat(patterns[chosen], 2, axis=0), InOrder()).reshape(-1, 2)
    white = math.sqrt(twice.var(axis=1, ddof=1).mean())
    difference = twice.mean(axis=1) - wanted[chosen]
    slopes = slopes_along(patterns[chosen], wanted[chosen])
    pairs = Pairs.of(0, 1, difference, slopes, 0.5, white if noise is None else noise)
    change = math.sqrt(np.mean(difference**2))
    references = getattr(conductor.settings, "references", References())
    tolerance = references.tolerance_e2_h
    known = Noise(white, references.flicker_V, (Fluctuator(references.fluctuator_V, math.inf),))
    if math.isnan(change) or find_changes(pairs, known, tolerance):
        axes = conductor.axis_position() if conductor.moves_hardware else {}
        now = ", ".join(f"{n} is {at:.4g} {conductor.axes[n].unit}" for n, at in axes.items())
        raise InputError(
            f"the sample no longer answers as it did: {len(chosen)} patterns differ by "
            f"{change:.3g} e^2/h RMS, at a noise of {white:.2g} and a tolerance of {tolerance:g}"
            + (f" (now {now}: was that the same?)" if now else "")
        )
    return change
