"""Readings that must stay within bounds, and the threads that take them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError
from mesoq.files import Json
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.threads import Bell, Callback, start_thread, wait_for

TripAction = Literal["hold", "park"]
GLANCE_S = 0.05
_SLOW_S = 1.0  # a read that takes longer holds up the next step, but no trip
_MOMENT_S = 0.2  # for a read under way, when nothing depends on it any more
_MOST_BUCKETS = 1000


class Tripped(FaultError):
    """An interlock is out of bounds, or worse."""

    def __init__(self, message: str, action: TripAction) -> None:
        super().__init__(message)
        self.action = action

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.action)


class Unreadable(Tripped):
    """An interlock cannot be read."""


@dataclass
class Interlock:
    """A reading that trips outside its bounds, on a NaN, and when it cannot be read.

    It is read every ``interval_s``; one under 50 ms is also read before each step. A read that
    has not returned after ``patience_s`` trips. Those of one ``instrument`` share a thread.
    """

    name: str
    read: Callable[[], ArrayLike]
    action: TripAction
    low: float = -math.inf
    high: float = math.inf
    unit: str = ""
    interval_s: float = 0.25
    latest: float = math.nan
    instrument: str | None = None
    patience_s: float = 15.0

    def judge(self, values: ArrayLike) -> Tripped | None:
        """Keep a reading as ``latest``, and return the trip if it is one."""
        for value in np.asarray(values, dtype=float).ravel().tolist() or [math.nan]:
            self.latest = value
            if not (math.isfinite(value) and self.low <= value <= self.high):
                unit = f" {self.unit}".rstrip()
                return Tripped(
                    f"the interlock {self.name} tripped: {value:.4g}{unit} "
                    f"is outside {self.low:g} to {self.high:g}{unit}",
                    self.action,
                )
        return None

    def unreadable(self, cause: object) -> Tripped:
        """The trip for a read that failed."""
        message = f"the interlock {self.name} tripped, as it cannot be read: {cause}"
        return Unreadable(message, self.action)


class History:
    """Values over time in bounded memory: the lowest and the highest of each stretch."""

    def __init__(self, width_s: float = 0.01) -> None:
        self._width_s = width_s
        self._buckets: dict[int, list[tuple[float, float]]] = {}

    def add(self, when: float, value: float) -> None:
        """Add a value, taken ``when`` seconds after 1970."""
        key = int(when / self._width_s)
        points = [*self._buckets.get(key, ()), (value, when)]
        self._buckets[key] = [min(points), max(points)]
        if len(self._buckets) > _MOST_BUCKETS:
            coarser = History(2 * self._width_s)
            for point in self.points():
                coarser.add(*point)
            self._width_s = coarser._width_s
            self._buckets = coarser._buckets

    def points(self) -> list[tuple[float, float]]:
        """At most 2,000 pairs of a time and a value, in order."""
        return sorted({(t, value) for pair in list(self._buckets.values()) for value, t in pair})


@dataclass
class _Watch:
    """One interlock, and the state of its reading."""

    interlock: Interlock
    number: int
    wake: Bell  # of its thread
    asked: float = -math.inf  # when a fresh read was last asked for
    read_at: float = -math.inf  # when the last finished read began
    due: float = -math.inf
    reading_since: float = math.inf
    took_s: float = 0.0  # by its quickest read, which waited for no other message
    hung: bool = False
    trip: Tripped | None = None
    history: History = field(default_factory=History)


class Sentries:
    """Reads the interlocks, on one thread for each instrument, so that none waits for another.

    They are read at their intervals while ``on_duty()``. ``tripped(trip, new)`` gets every trip.
    """

    def __init__(
        self,
        interlocks: Sequence[Interlock],
        call: Callable[[Callable[[], ArrayLike]], ArrayLike],
        on_duty: Callable[[], bool],
        tripped: Callable[[Tripped, bool], None],
        show: Callable[[int, float], None],
    ) -> None:
        self._call = call
        self._on_duty = on_duty
        self._tripped = tripped
        self._show = show
        self._closed = False
        self._news = Bell()
        self._groups: dict[str | int, list[_Watch]] = {}
        self._watches: list[_Watch] = []
        for number, interlock in enumerate(interlocks):
            group = self._groups.setdefault(interlock.instrument or number, [])
            group.append(_Watch(interlock, number, group[0].wake if group else Bell()))
            self._watches.append(group[-1])
        self._urgent = [w for w in self._watches if w.interlock.interval_s < GLANCE_S]

    def start(self) -> None:
        """Start the threads."""
        for name, group in self._groups.items():
            start_thread(f"interlocks {name}", partial(self._patrol, group))

    def close(self) -> None:
        """End the threads, and give a read under way a moment to finish."""
        self._closed = True
        wait_for(lambda: all(w.reading_since == math.inf for w in self._watches), _MOMENT_S)

    def read_all(self) -> list[Tripped]:
        """Have every interlock read afresh, wait for all, and return the trips."""
        return self._refresh(self._watches, thorough=True)

    def first_trip(self, heed: Callback, now: bool) -> Tripped | None:
        """Have those read that are due, or all ``now``. A trip that parks comes first."""
        watches = [w for w in self._watches if now or w.trip or clock.now() >= w.due]
        return _gravest(self._refresh(watches, heed))

    def look_for_parking(self) -> None:
        """Give the interlocks that park a last, short look."""
        parking = [watch for watch in self._watches if watch.interlock.action == "park"]
        self._refresh(parking, seconds=_SLOW_S)

    def clear_a_step(self, heed: Callback) -> None:
        """Wait until a step would not be taken blind, for a slow read or an urgent interlock."""
        while any(clock.now() - watch.reading_since > _SLOW_S for watch in self._watches):
            heed()
            time.sleep(0.005)
        due = [w for w in self._urgent if clock.now() - w.read_at > w.interlock.interval_s]
        if due and (trip := _gravest(self._refresh(due, heed))):
            raise trip

    def expire(self, slept: bool) -> None:
        """Trip on reads that hang. If the whole process ``slept``, they get their time anew."""
        now = clock.now()
        for group in self._groups.values():
            for watch in group:
                if slept and watch.reading_since < math.inf:
                    watch.reading_since = now
                if (seconds := now - watch.reading_since) > watch.interlock.patience_s:
                    for stuck in group:  # the others wait behind it
                        stuck.hung = True
                        self._note(stuck, stuck.interlock.unreadable(f"silent for {seconds:.0f} s"))

    def loads(self, sources: set[str | None]) -> list[tuple[float, float]]:
        """The time to read each interlock that shares a link with these, and its interval."""
        return [
            (watch.took_s, max(watch.interlock.interval_s, GLANCE_S))
            for watch in self._watches
            if {watch.interlock.instrument, None} & sources
        ]

    def histories(self) -> dict[str, Json]:
        """Each interlock's bounds and its values over time, as JSON."""
        found = {}
        for watch in self._watches:
            interlock = watch.interlock
            points = watch.history.points()
            found[interlock.name] = {
                "unit": interlock.unit,
                "low": interlock.low if math.isfinite(interlock.low) else None,
                "high": interlock.high if math.isfinite(interlock.high) else None,
                "action": interlock.action,
                "time": [round(when, 3) for when, _ in points],
                "value": [value for _, value in points],
            }
        return found

    def _refresh(
        self,
        watches: Sequence[_Watch],
        heed: Callback = lambda: None,
        seconds: float = math.inf,
        thorough: bool = False,
    ) -> list[Tripped]:
        asked = clock.now()
        for watch in watches:
            watch.asked = asked
            watch.wake.ring()
        while True:
            done = [watch for watch in watches if watch.read_at >= asked or watch.hung]
            trips = [watch.trip for watch in done if watch.trip]
            waited = clock.now() - asked
            # A trip has acted already. This wait is only for the others that may go with it.
            enough = any(
                waited > (_MOMENT_S if trip.action == "park" else _SLOW_S) for trip in trips
            )
            if len(done) == len(watches) or waited > seconds or (enough and not thorough):
                return trips
            if self._closed:
                raise FaultError("the conductor was closed")
            heed()
            self._news.wait(0.02)

    def _patrol(self, group: list[_Watch]) -> None:
        while not self._closed:
            for watch in group:
                wanted = watch.asked > watch.read_at
                if not self._closed and (wanted or (clock.now() >= watch.due and self._on_duty())):
                    self._read(watch)
                    for other in group:
                        other.hung = False
            pause = min(watch.due for watch in group) - clock.now() if self._on_duty() else GLANCE_S
            group[0].wake.wait(min(max(pause, 0.0), GLANCE_S))

    def _read(self, watch: _Watch) -> None:
        interlock = watch.interlock
        began = watch.reading_since = clock.now()
        try:
            trip = interlock.judge(self._call(interlock.read))
            watch.took_s = min(clock.now() - began, watch.took_s or math.inf)
        except Exception as error:
            trip = interlock.unreadable(error)
            interlock.latest = math.nan
        watch.reading_since = math.inf
        if not self._closed:  # the value is on record before anybody hears of its trip
            if math.isfinite(interlock.latest):
                watch.history.add(time.time(), interlock.latest)
            self._show(watch.number, interlock.latest)
            self._note(watch, trip)
        watch.read_at = began
        watch.due = clock.now() + max(interlock.interval_s, GLANCE_S)
        self._news.ring()

    def _note(self, watch: _Watch, trip: Tripped | None) -> None:
        is_new = not watch.trip
        watch.trip = trip
        if trip:
            self._tripped(trip, is_new)


def _gravest(trips: Sequence[Tripped]) -> Tripped | None:
    return min(trips, key=lambda trip: trip.action != "park", default=None)
