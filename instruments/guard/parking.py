"""Parking, on a thread for each source, so that a gate waits for nothing but its own source."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from mesoq.errors import FaultError, MesoqError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.guard.motion import Conduct, Disagreement, Motion
from mesoq.instruments.guard.threads import Worker

SILENCE_S = 45.0  # a source that has not answered for this long is reported, and still waited for
_ATTEMPTS = 2


@dataclass
class Attempt:
    """One attempt to park every gate."""

    began: float
    waiting: set[int]  # the sources that are not through yet
    failures: dict[int, Exception] = field(default_factory=dict)
    error: FaultError | None = None
    done: bool = False


class Parking:
    """Brings the gates to their parking voltages. It heeds no interlock, since one may be why.

    ``prepare(gates)`` runs before a source's gates move, and ``finished(attempt)`` at the end.
    """

    def __init__(
        self,
        motion: Motion,
        limits: Limits,
        sources: Sequence[str | None],
        conduct: Conduct,
        prepare: Callable[[list[int]], None],
        finished: Callable[[Attempt], None],
    ) -> None:
        self._motion, self._limits, self._conduct = motion, limits, conduct
        self._prepare, self._finished = prepare, finished
        lanes: dict[str, list[int]] = {}
        for gate, source in enumerate(sources):
            lanes.setdefault(source or f"gate {gate}", []).append(gate)
        self._gates = list(lanes.values())
        self._workers = [Worker(f"parking {name}") for name in lanes]
        self._lock = threading.Lock()
        self.attempt = Attempt(0.0, set(), done=True)

    @property
    def running(self) -> bool:
        """Whether an attempt is under way."""
        return not self.attempt.done

    def start(self) -> Attempt:
        """Begin an attempt, unless one is under way, and return at once."""
        with self._lock:
            if not self.running:
                self.attempt = Attempt(clock.now(), set(range(len(self._gates))))
                for lane, worker in enumerate(self._workers):
                    worker.submit(partial(self._work, self.attempt, lane))
            return self.attempt

    def expire(self, awake_since: float) -> None:
        """Give up on sources that hang. Their threads go on if they ever answer."""
        attempt = self.attempt
        for lane in list(attempt.waiting):
            gates = self._gates[lane]
            heard = max(attempt.began, awake_since, *(self._motion.heard[gate] for gate in gates))
            if clock.now() - heard > SILENCE_S:
                silent = FaultError(f"the source has not answered for {SILENCE_S:.0f} s")
                self._end(attempt, lane, dict.fromkeys(gates, silent))

    def close(self) -> None:
        """End the threads."""
        for worker in self._workers:
            worker.stop()

    def _work(self, attempt: Attempt, lane: int) -> None:
        if lane not in attempt.waiting:
            return
        gates = self._gates[lane]
        failures: dict[int, Exception] = {}
        try:
            self._prepare(gates)
            self._park(gates, failures, attempt)
        except Exception as error:
            failures = dict.fromkeys(gates, error) | failures
        self._end(attempt, lane, failures)

    def _park(self, gates: list[int], failures: dict[int, Exception], attempt: Attempt) -> None:
        park, again = self._limits.park.tolist(), gates
        for _ in range(_ATTEMPTS):  # a gate that was found elsewhere starts again from there
            for gate in again:
                failures.pop(gate, None)
            self._motion.ramp({gate: park[gate] for gate in again}, self._conduct, failures)
            again = [gate for gate in gates if isinstance(failures.get(gate), Disagreement)]
            again = [gate for gate in again if not self._motion.in_doubt(gate)]
            if not again or attempt.done:
                break
        for gate in gates:
            if gate not in failures and park[gate]:  # an output that is off gives 0 V
                try:
                    self._motion.require_writable(gate)
                except MesoqError as error:
                    failures[gate] = error

    def _end(self, attempt: Attempt, lane: int, failures: dict[int, Exception]) -> None:
        with self._lock:
            if lane not in attempt.waiting:
                return
            attempt.waiting.remove(lane)
            attempt.failures |= failures
            if attempt.waiting:
                return
        if failed := sorted(attempt.failures):
            names = ", ".join(self._limits.names[gate] for gate in failed)
            attempt.error = FaultError(f"COULD NOT PARK {names}: {attempt.failures[failed[0]]}")
        try:
            self._finished(attempt)
        finally:
            attempt.done = True
