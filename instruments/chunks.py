"""Gathering single readings, so that a crash loses about a second of them."""

import time
from collections.abc import Iterator

from mesoq.instruments.readings import Readings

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
