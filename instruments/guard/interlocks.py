"""Readings that must stay within bounds while a conductor works."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError

Action = Literal["hold", "park"]


class Tripped(FaultError):
    def __init__(self, message: str, action: Action) -> None:
        super().__init__(message)
        self.action = action


@dataclass
class Interlock:
    """Trips outside its bounds, on a NaN, and when it cannot be read."""

    name: str
    read: Callable[[], ArrayLike]
    action: Action
    low: float = -math.inf
    high: float = math.inf
    unit: str = ""
    interval_s: float = 0.25
    instrument: str | None = None
    patience_s: float = 15.0
    latest: float = math.nan
    _due: float = 0.0

    def poll(self, now: bool = False) -> None:
        if not now and time.perf_counter() < self._due:
            return
        self._due = 0.0  # once tripped, it is read at every chance
        try:
            values = np.asarray(self.read(), dtype=float).ravel()
        except (FaultError, TypeError, ValueError) as error:
            message = f"the interlock {self.name} tripped, as it cannot be read: {error}"
            raise Tripped(message, self.action) from error
        for value in values.tolist() or [math.nan]:
            self.latest = value
            if not (math.isfinite(value) and self.low <= value <= self.high):
                raise Tripped(
                    f"the interlock {self.name} tripped: {value:.4g} {self.unit} "
                    f"is outside {self.low:g} to {self.high:g} {self.unit}",
                    self.action,
                )
        self._due = time.perf_counter() + self.interval_s


def poll_all(interlocks: Sequence[Interlock], now: bool) -> None:
    """If several have tripped, one that parks comes before one that holds."""
    try:
        for interlock in interlocks:
            interlock.poll(now)
    except Tripped as trip:
        if trip.action == "hold":
            poll_all([other for other in interlocks if other.action == "park"], now=True)
        raise
