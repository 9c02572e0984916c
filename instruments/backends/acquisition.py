"""Waiting for a good reading, and foreseeing how long a batch will take."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from mesoq.errors import FaultError
from mesoq.instruments.backends.implementation import Implementation
from mesoq.instruments.guard.ramps import RampLimits, travel_seconds
from mesoq.instruments.readings import Reading, Readings, Spoiled, Status
from mesoq.typing import Floats

CHUNK_S = 1.0


def in_chunks(readings: Iterator[Readings]) -> Iterator[Readings]:
    """Whatever ends the measurement, the readings that were taken are passed on first."""
    waiting: list[Readings] = []
    began = previous = time.perf_counter()
    while True:
        try:
            reading = next(readings, None)
            if reading:
                waiting.append(reading)
        except BaseException:
            if waiting:
                yield Readings.joined(waiting)
            raise
        now = time.perf_counter()
        # Look one reading ahead: with a long time constant, each is stored at once.
        if waiting and (not reading or 2 * now - previous - began >= CHUNK_S):
            chunk, waiting = Readings.joined(waiting), []
            yield chunk
            began = now = time.perf_counter()
        previous = now
        if reading is None:
            return
        if not reading:
            yield reading


_TRIES = 5
Value = TypeVar("Value")


def settled_reading(
    hardware: Implementation, wait_until: Callable[[float], None]
) -> tuple[Reading, Status]:
    """Each try waits anew, since a filter remembers an overload as it remembers a step."""
    for attempt in range(_TRIES):
        if attempt > 1:
            wait_until(time.perf_counter() + 0.05 * attempt**2)
        began = time.perf_counter()
        try:
            wait_until(began + hardware.settling_time())
            reading = hardware.read_out()
            if not math.isfinite(reading.conductance):
                raise Spoiled(f"the conductance came out as {reading.conductance}")
            return reading, Status.RETRIED if attempt else Status.FIRST_TRY
        except Spoiled as error:
            reason = error
    raise FaultError(f"no good reading in {_TRIES} tries: {reason}")


def duration(
    hardware: Implementation, position: Callable[[], Floats], limits: RampLimits, visits: Floats
) -> float:
    """Ramps and settling, and the talk around them at the speed that the links have now."""
    start, reading = _timed(position)
    settling, asking = _timed(hardware.settling_time)
    travel = travel_seconds(np.vstack([start, visits]), limits, reading / len(start))
    # The settings are asked during the wait; the reading is about a third of that talk.
    return float(travel.sum()) + len(visits) * (max(settling, asking) + asking / 3)


def _timed(ask: Callable[[], Value]) -> tuple[Value, float]:
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        answer = ask()
        seconds.append(time.perf_counter() - began)
    return answer, float(np.median(seconds))
