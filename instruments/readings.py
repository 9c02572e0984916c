"""A run of consecutive readings, each beside the pattern that gave it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError
from mesoq.typing import Floats


class Status(IntEnum):
    """How a reading came about. A spoiled reading has no status, since it is never passed on."""

    FIRST_TRY = 0
    RETRIED = 1  # after an overload, an unlocked reference or a fault on the link
    REMEASURED = 2  # after the reference patterns had shown drift or a charge jump


class Spoiled(FaultError):
    """This reading is no data, but another try may give some."""


@dataclass(frozen=True)
class Reading:
    conductance: float  # e^2/h
    raw: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Readings:
    """Readings of the patterns ``start``, ``start + 1``, ... of a batch."""

    start: int
    volts: Floats
    conductance: Floats  # e^2/h
    time: Floats  # seconds since 1970
    status: NDArray[np.int8]
    raw: Mapping[str, Floats] = field(default_factory=dict)  # what the lock-ins said

    def __len__(self) -> int:
        return len(self.conductance)

    @property
    def stop(self) -> int:
        return self.start + len(self)

    @property
    def index(self) -> NDArray[np.int64]:
        return np.arange(self.start, self.stop)

    @property
    def x(self) -> Floats:
        """The lock-in's in-phase signal; NaN where no lock-in took part."""
        return self.raw.get("x", np.full(len(self), np.nan))

    @property
    def y(self) -> Floats:
        return self.raw.get("y", np.full(len(self), np.nan))

    def before(self, stop: int) -> "Readings":
        kept = slice(max(stop - self.start, 0))
        return Readings(
            self.start,
            self.volts[kept],
            self.conductance[kept],
            self.time[kept],
            self.status[kept],
            {name: values[kept] for name, values in self.raw.items()},
        )

    @classmethod
    def none(cls, start: int, gates: int) -> "Readings":
        return cls(start, np.empty((0, gates)), np.empty(0), np.empty(0), np.empty(0, np.int8))

    @classmethod
    def joined(cls, chunks: Sequence["Readings"]) -> "Readings":
        """One run of readings. A chunk replaces all that came before it from its start on."""
        kept: list[Readings] = []
        for chunk in chunks:
            if kept and chunk.start < kept[-1].stop:
                kept = [early.before(chunk.start) for early in kept if early.start < chunk.start]
            if len(chunk):
                kept.append(chunk)
        if len(kept) < 2:
            return kept[0] if kept else chunks[-1]
        return cls(
            kept[0].start,
            np.concatenate([chunk.volts for chunk in kept]),
            np.concatenate([chunk.conductance for chunk in kept]),
            np.concatenate([chunk.time for chunk in kept]),
            np.concatenate([chunk.status for chunk in kept]),
            {name: np.concatenate([chunk.raw[name] for chunk in kept]) for name in kept[0].raw},
        )
