"""The time of a virtual cryostat, and the events that its instruments have planned."""

import heapq
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

_BATCH_S = 0.01  # events that nobody asks about are carried out together, this often


@dataclass(order=True)
class Planned:
    """An action that is due at ``time``, unless it is cancelled first."""

    time: float
    number: int
    action: Callable[[], None] | None = field(compare=False)

    def cancel(self) -> None:
        """Keep the action from happening."""
        self.action = None


class Clock:
    """Real time, in seconds since the start, as the one lock on the cryostat's state.

    ``with clock:`` carries out each event that is due, with ``now`` at that event's exact time,
    and then holds ``now`` still. So a busy computer never distorts a list or a ramp.
    """

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self.epoch = time.time()
        self.now = 0.0
        self._lock = threading.RLock()
        self._depth = 0
        self._planned: list[Planned] = []
        self._numbers = count()
        self._sooner = threading.Event()
        self._stopped = False
        threading.Thread(target=self._tick, daemon=True, name="virtual clock").start()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            present = time.perf_counter() - self._started
            while self._planned and self._planned[0].time <= present:
                event = heapq.heappop(self._planned)
                self.now = event.time
                if event.action and not self._stopped:
                    event.action()
            self.now = present

    def __exit__(self, *exception: object) -> None:
        if self._planned and not self._sooner.is_set():
            self._sooner.set()
        self._depth -= 1
        self._lock.release()

    def after(self, seconds: float, action: Callable[[], None]) -> Planned:
        """Plan an action. The caller holds the clock."""
        event = Planned(self.now + seconds, next(self._numbers), action)
        heapq.heappush(self._planned, event)
        return event

    def stop(self) -> None:
        """Let nothing more happen."""
        with self:
            self._stopped = True
        self._sooner.set()

    def _tick(self) -> None:
        while not self._stopped:
            with self:
                wait = self._planned[0].time - self.now if self._planned else None
            self._sooner.clear()
            if wait is None and not self._planned and not self._stopped:
                self._sooner.wait()
            else:
                time.sleep(min(max(wait or 0.0, _BATCH_S), 10 * _BATCH_S))
