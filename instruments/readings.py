"""A run of consecutive readings, each beside the pattern that gave it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError
from mesoq.typing import Floats, Integers


class Status(IntEnum):
    """How a value came about."""

    FIRST_TRY = 0
    RETRIED = 1  # after an overload, an unlocked reference or a fault on the link
    REMEASURED = 2  # after a charge jump
    FITTED = 3  # no reading of its own, but a fit to the trace of a flying scan
    WITHDRAWN = 4  # a charge jump has spoiled it, and it is yet to be measured again


class Spoiled(FaultError):
    """This reading is no data, but another try may give some."""


@dataclass(frozen=True)
class Reading:
    """One conductance, with the raw signals that it was computed from."""

    conductance: float  # e^2/h
    raw: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Readings:
    """Readings of the patterns ``start``, ``start + 1``, ... of a batch, one to a row."""

    start: int
    volts: Floats
    conductance: Floats  # e^2/h
    time: Floats  # seconds since 1970
    status: NDArray[np.int8]
    raw: Mapping[str, Floats] = field(default_factory=dict)  # the readout's signals, further axes

    def __len__(self) -> int:
        return len(self.conductance)

    @property
    def stop(self) -> int:
        """The index after the last one."""
        return self.start + len(self)

    @property
    def index(self) -> Integers:
        """Each pattern's place in the batch."""
        return np.arange(self.start, self.stop)

    @property
    def has_fits(self) -> bool:
        """Whether any of the values comes from a flying scan."""
        return Status.FITTED in self.status

    @property
    def x(self) -> Floats:
        """The lock-in's in-phase signal; NaN where no lock-in took part."""
        return self.signal("x")

    @property
    def y(self) -> Floats:
        """The lock-in's quadrature signal; NaN where no lock-in took part."""
        return self.signal("y")

    def signal(self, name: str) -> Floats:
        """A raw signal or a further channel; NaN if it was not read."""
        return self.raw.get(name, np.full(len(self), np.nan))

    def signals(self, channels: Sequence[str]) -> Floats:
        """(n, 1 + channels): the conductance, and then these channels; NaN for one not read."""
        return np.column_stack([self.conductance, *map(self.signal, channels)])

    def rows(self, rows: slice | NDArray[np.intp], start: int) -> "Readings":
        """Some of the rows, numbered from ``start``."""
        return Readings(
            start,
            self.volts[rows],
            self.conductance[rows],
            self.time[rows],
            self.status[rows],
            {name: values[rows] for name, values in self.raw.items()},
        )

    def between(self, start: int, stop: int) -> "Readings":
        """Those of the patterns from ``start`` up to ``stop``."""
        first = max(start - self.start, 0)
        return self.rows(slice(first, max(stop - self.start, 0)), self.start + first)

    def marked(self, status: Status) -> "Readings":
        """The same values under another status."""
        return replace(self, status=np.full(len(self), status, np.int8))

    @classmethod
    def none(cls, start: int, gates: int) -> "Readings":
        """No readings."""
        return cls(start, np.empty((0, gates)), np.empty(0), np.empty(0), np.empty(0, np.int8))

    @classmethod
    def joined(cls, chunks: Sequence["Readings"]) -> "Readings":
        """The chunks of one batch as a whole. A later value for a pattern replaces an earlier one.

        Patterns between the chunks get NaN, and so does a raw signal that a chunk lacks.
        """
        filled = [chunk for chunk in chunks if len(chunk)]
        if len(filled) < 2:
            return filled[0] if filled else chunks[-1]
        start = min(chunk.start for chunk in filled)
        count = max(chunk.stop for chunk in filled) - start
        names = dict.fromkeys(name for chunk in filled for name in chunk.raw)
        volts = np.empty((count, filled[0].volts.shape[1]))
        status = np.empty(count, np.int8)
        conductance, time, *raw = np.full((2 + len(names), count), np.nan)
        for chunk in filled:
            rows = slice(chunk.start - start, chunk.stop - start)
            volts[rows] = chunk.volts
            status[rows] = chunk.status
            conductance[rows] = chunk.conductance
            time[rows] = chunk.time
            for name, values in zip(names, raw, strict=True):
                values[rows] = chunk.raw.get(name, np.nan)
        return cls(start, volts, conductance, time, status, dict(zip(names, raw, strict=True)))


TRACE, CHECKS = "trace", "checks"  # the parts of a batch's record, besides its results


@dataclass
class Ledger:
    """A batch's link to its stored record. The default belongs to a batch that is not stored.

    ``keep(part, readings)`` stores readings that are no results: a flying scan's trace, or checks.
    ``advance`` gets as many unfitted conductances as a flying scan has just passed patterns.
    """

    readings: Readings | None = None  # what an interrupted run has left
    trace: Readings | None = None
    keep: Callable[[str, Readings], object] = lambda part, readings: None
    advance: Callable[[Floats], object] = lambda conductance: None
    jumps: list[int] = field(default_factory=list)  # a sweep's first patterns after charge jumps
    channels: Sequence[str] = ()  # the further channels that a flying scan must fit
