"""A lock-in's memory of readings, which a timer or a trigger input fills."""

import math
from typing import Literal

import numpy as np

from mesoq.instruments.cryostat.clock import Timer
from mesoq.instruments.cryostat.sample import Sample
from mesoq.typing import Floats, Singles

_READINGS_AT_ONCE = 200
_USUAL_TRIGGER_HZ = 2000


class Buffer:
    """Holds up to ``room`` rows of float32. A ring overwrites the oldest, and any other stops."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._clock = sample.clock
        self.state: Literal["stopped", "waiting", "running"] = "stopped"
        self.room = 0
        self.is_ring = False
        self.count = 0
        self._rows: list[Singles] = []
        self._rate_Hz: float | None = None
        self._next_due = 0.0
        self._triggered: list[float] = []
        self._catching_up = Timer(sample.clock)

    def clear(self) -> None:
        """Stop, and forget every reading."""
        self.stop()
        self._rows = []
        self.count = 0

    def start(self, room: int, is_ring: bool, rate_Hz: float | None, waits: bool) -> None:
        """With no rate, each trigger takes a reading. One that ``waits`` begins at a trigger."""
        self._sample.catch_up()
        self.room = room
        self.is_ring = is_ring
        self._rate_Hz = rate_Hz
        self.state = "waiting" if waits else "running"
        self._next_due = self._clock.now
        self._keep_up()

    def stop(self) -> None:
        """Take no more readings."""
        self._sample.catch_up()
        self.state = "stopped"

    def trigger(self) -> None:
        """An edge at the trigger input."""
        if self.state == "waiting":
            self.state = "running"
            self._next_due = self._clock.now
        elif self.state == "running" and not self._rate_Hz:
            self._triggered.append(self._clock.now)

    def due(self) -> Floats:
        """The times up to now at which a reading is stored, each given once."""
        times = np.array(self._triggered)
        self._triggered = []
        if self.state == "running" and self._rate_Hz:
            count = max(math.ceil((self._clock.now - self._next_due) * self._rate_Hz), 0)
            times = self._next_due + np.arange(count) / self._rate_Hz
            self._next_due += count / self._rate_Hz
        return times if self.is_ring else times[: max(self.room - self.count, 0)]

    def add(self, rows: Floats) -> None:
        """Store readings (n, values)."""
        self._rows.append(rows.astype("<f4"))
        self.count += len(rows)
        if self.count >= self.room and not self.is_ring:
            self.state = "stopped"
        elif len(self._rows) > 100:
            self._rows = [self.rows()]

    def rows(self) -> Singles:
        """The stored readings (n, values), oldest first."""
        return np.concatenate(self._rows or [np.empty((0, 2), "<f4")])[-self.room :]

    def _keep_up(self) -> None:
        self._sample.catch_up()
        if self.state != "stopped":
            seconds = _READINGS_AT_ONCE / (self._rate_Hz or _USUAL_TRIGGER_HZ)
            self._catching_up.plan(seconds, self._keep_up)
