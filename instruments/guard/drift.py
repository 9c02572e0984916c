"""Reference patterns: a batch must come from one state of the sample."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError, InputError
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.readings import Readings, Status
from mesoq.instruments.station.settings import References
from mesoq.typing import Floats

PATTERNS = 16
_FALSE_ALARMS = 1e-3


def require_same_station(stored: Mapping[str, Any], conductor: ConductorBackend) -> None:
    """Refuse a conductor whose ``describe()`` differs from the stored one, naming the change."""
    changes = list(_changes(stored, conductor.describe(), ""))
    if changes:
        raise InputError(f"the station has changed since the run began: {'; '.join(changes[:4])}")


def _changes(old: object, new: object, place: str) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        # A later release may describe more, and a run that drift stopped may be given more slack.
        for key in old:
            if f"{place}.{key}" != ".settings.references":
                yield from _changes(old[key], new.get(key), f"{place}.{key}")
    elif old != new:
        yield f"{place.removeprefix('.settings').lstrip('.')} was {old!r} and is {new!r}"


def allowed_change(tolerance: float, variance: float, patterns: int, freedom: int) -> float:
    """The RMS difference that passes: the tolerance, and what noise of this variance explains."""
    from scipy.special import fdtri

    return float(np.sqrt(tolerance**2 + variance * fdtri(patterns, freedom, 1 - _FALSE_ALARMS)))


def read_twice(conductor: ConductorBackend, volts: Floats) -> tuple[Floats, float]:
    """The mean of two readings of each pattern, and the variance of one reading."""
    order = conductor.short_path(volts, np.random.default_rng(0))
    pairs = np.empty((len(volts), 2))
    pairs[order] = conductor.measure(np.repeat(volts[order], 2, axis=0)).reshape(-1, 2)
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
        raise InputError(
            f"the sample no longer answers as it did: {len(chosen)} patterns differ by "
            f"{change:.3g} e^2/h RMS, where noise and the tolerance allow {allowed:.3g}"
        )
    return change


log = logging.getLogger(__name__)
SHORTEST_BLOCK = 16
_ALWAYS_WATCHED = 256  # patterns; two checks add eighteen readings
Visit = Callable[[int, Floats], Readings]  # go to a pattern and read it, under this index


def choose_references(patterns: Floats) -> Floats:
    """Four of the batch's own patterns, each twice: near its middle, yet not all on one slope.

    The last one also leads in, or a hysteresis would tell where the gates had come from.
    """
    distinct = np.unique(patterns[:: len(patterns) // 10_000 + 1], axis=0)
    distance = np.abs(distinct - np.median(distinct, axis=0)).max(axis=1)
    ranks = np.arange(4) * max(len(distinct) // 16, 1) % len(distinct)
    return distinct[np.argsort(distance, kind="stable")[ranks[[3, 0, 0, 1, 1, 2, 2, 3, 3]]]]


def block_length(count: int, seconds: float, settings: References) -> int | None:
    """Patterns between two checks; none for a small batch that is over within the interval."""
    blocks = int(seconds // settings.interval_s) or count >= _ALWAYS_WATCHED
    return max(-(-count // blocks), SHORTEST_BLOCK) if blocks else None


def itinerary(patterns: Floats, block: int | None) -> Floats:
    """Everything that an undisturbed batch visits, in order."""
    if block is None:
        return patterns
    references = choose_references(patterns)
    blocks = np.split(patterns, range(block, len(patterns), block))
    return np.concatenate([references, *(part for one in blocks for part in (one, references))])


class _Watch:
    def __init__(self, visit: Visit, references: Floats, tolerance: float) -> None:
        self._visit, self._references, self._tolerance = visit, references, tolerance
        self._variances: list[float] = []
        self.baseline = self.latest = self._read()
        self.change = 0.0

    def _read(self) -> Floats:
        _, *readings = (self._visit(0, volts).conductance for volts in self._references)
        pairs = np.reshape(readings, (-1, 2))
        self._variances += pairs.var(axis=1, ddof=1).tolist()
        return np.asarray(pairs.mean(axis=1))

    def agrees(self) -> bool:
        self.latest = self._read()
        self.change = float(np.sqrt(np.mean((self.latest - self.baseline) ** 2)))
        # A median, since a jump between the two readings of a pair must not pass for noise.
        variance = float(np.median(self._variances)) / 0.455
        freedom = max(len(self._variances) // 2, 8)
        return self.change <= allowed_change(self._tolerance, variance, len(self.latest), freedom)


def watched(
    visit: Visit, patterns: Floats, start: int, block: int | None, settings: References
) -> Iterator[Readings]:
    """One reading at a time. An empty ``Readings`` takes back all from its start on."""
    if block is None:
        yield from (visit(index, patterns[index]) for index in range(start, len(patterns)))
        return
    watch = _Watch(visit, choose_references(patterns), settings.tolerance_e2_h)
    reached, setbacks = start, 0
    while start < len(patterns):
        stop = min(start + block, len(patterns))
        for index in range(start, stop):
            reading = visit(index, patterns[index])
            again = np.full(1, Status.REMEASURED, np.int8)
            yield replace(reading, status=again) if index < reached else reading
        reached = max(reached, stop)
        if watch.agrees():
            start = stop
            continue
        finding = f"the reference patterns moved by {watch.change:.3g} e^2/h"
        yield Readings.none(start, patterns.shape[1])
        if not watch.agrees():  # it has not come back, so all so far shows another sample
            start, watch.baseline = 0, watch.latest
            yield Readings.none(0, patterns.shape[1])
        setbacks += 1
        if setbacks > settings.retries:
            raise FaultError(
                f"the sample does not hold still: {finding}, and {settings.retries} retries are "
                "spent; let it rest, or raise references.tolerance_e2_h"
            )
        log.warning("Drift or a charge jump: %s; measuring again from pattern %d.", finding, start)
