"""The time of a virtual cryostat, and the events that its instruments have planned."""

import heapq
import threading
import time
from itertools import count

from mesoq.instruments.guard.threads import Callback

_BATCH_S = 0.02  # events that nobody asks about are carried out together, this often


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
        self._planned: list[tuple[float, int, Callback]] = []
        self._numbers = count()  # events of one instant happen in the order of their planning
        self._stopped = threading.Event()
        threading.Thread(target=self._tick, daemon=True, name="virtual clock").start()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            present = time.perf_counter() - self._started
            while self._planned and self._planned[0][0] <= present:
                self.now, _, action = heapq.heappop(self._planned)
                if not self._stopped.is_set():
                    action()
            self.now = present

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        self._lock.release()

    def after(self, seconds: float, action: Callback) -> None:
        """Plan an action. The caller holds the clock."""
        heapq.heappush(self._planned, (self.now + seconds, next(self._numbers), action))

    def stop(self) -> None:
        """Let nothing more happen."""
        with self:
            self._stopped.set()

    def _tick(self) -> None:
        while not self._stopped.wait(_BATCH_S):
            with self:
                pass


class Timer:
    """The next step of something that goes on by itself. It is true from ``plan`` to ``cancel``."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._next: Callback | None = None

    def __bool__(self) -> bool:
        return bool(self._next)

    def plan(self, seconds: float, action: Callback) -> None:
        """Plan this step in place of any other."""

        def step() -> None:
            if self._next is step:
                action()

        self._next = step
        self._clock.after(seconds, step)

    def cancel(self) -> None:
        """Take no further step."""
        self._next = None
