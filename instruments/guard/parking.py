"""Parking, on a thread for each source, so that a gate waits for nothing but its own source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from mesoq.errors import Aborted, FaultError, MesoqError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.keeper import Keeper
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.guard.motion import Disagreement, Motion
from mesoq.instruments.guard.threads import Worker

SILENCE_S = 45.0  # a source that has not answered for this long is reported, and still waited for
_RAMPS = 2  # a gate that was found elsewhere starts again from there


@dataclass
class _Attempt:
    """One attempt to park every gate, and how its ramps wait and write."""

    keeper: Keeper
    began: float
    waiting: set[int]  # the sources that are not through yet
    failures: dict[int, Exception] = field(default_factory=dict)
    is_called_off: bool = False

    def wait_until(self, deadline: float) -> None:
        self.before_write()
        clock.sleep_until(deadline)

    def before_write(self) -> None:
        if self.is_called_off:
            raise Aborted("parking was called off")

    def may_write(self) -> bool:
        return self.keeper.is_on_duty and not self.is_called_off


class Parking:
    """Brings the gates to their parking voltages. It heeds no interlock, since one may be why.

    ``prepare(gates)`` runs before a source's gates move, and ``finished(error)`` at the end. The
    keeper's lock is held for that, and by whoever starts or calls off an attempt.
    """

    def __init__(
        self,
        motion: Motion,
        limits: Limits,
        sources: Sequence[str | None],
        keeper: Keeper,
        prepare: Callable[[list[int]], None],
        finished: Callable[[FaultError | None], None],
    ) -> None:
        self._motion, self._limits, self._keeper = motion, limits, keeper
        self._prepare, self._finished = prepare, finished
        lanes: dict[str, list[int]] = {}
        for gate, source in enumerate(sources):
            lanes.setdefault(source or f"gate {gate}", []).append(gate)
        self._gates = list(lanes.values())
        self._workers = [Worker(f"parking {name}") for name in lanes]
        self._attempt = _Attempt(keeper, 0.0, set())

    @property
    def running(self) -> bool:
        """Whether an attempt is under way."""
        return bool(self._attempt.waiting) and not self._attempt.is_called_off

    def start(self) -> bool:
        """Begin an attempt, unless one is under way. Returns at once, and says whether it did."""
        if self.running:
            return False
        self.call_off()  # a source that was given up on may yet answer
        self._attempt = _Attempt(self._keeper, clock.now(), set(range(len(self._gates))))
        for lane, worker in enumerate(self._workers):
            worker.submit(partial(self._work, self._attempt, lane))
        return True

    def call_off(self) -> None:
        """Let the attempt send no further step."""
        self._attempt.is_called_off = True

    def expire(self, awake_since: float) -> None:
        """Give up on sources that hang."""
        attempt = self._attempt
        for lane in list(attempt.waiting):
            gates = self._gates[lane]
            heard = max(attempt.began, awake_since, *(self._motion.heard[gate] for gate in gates))
            if clock.now() - heard > SILENCE_S:
                silent = FaultError(f"the source has not answered for {SILENCE_S:.0f} s")
                self._end(attempt, lane, dict.fromkeys(gates, silent))

    def close(self) -> None:
        """End the threads."""
        self.call_off()
        for worker in self._workers:
            worker.stop()

    def _work(self, attempt: _Attempt, lane: int) -> None:
        gates = self._gates[lane]
        failures: dict[int, Exception] = {}
        try:
            attempt.before_write()
            self._prepare(gates)
            self._park(gates, failures, attempt)
        except Exception as error:
            failures = dict.fromkeys(gates, error) | failures
        self._end(attempt, lane, failures)

    def _park(self, gates: list[int], failures: dict[int, Exception], attempt: _Attempt) -> None:
        park, again = self._limits.park.tolist(), gates
        for _ in range(_RAMPS):
            for gate in again:
                failures.pop(gate, None)
            self._motion.ramp({gate: park[gate] for gate in again}, attempt, failures)
            again = [gate for gate in gates if isinstance(failures.get(gate), Disagreement)]
            again = [gate for gate in again if not self._motion.in_doubt(gate)]
        for gate in gates:
            if gate not in failures and park[gate]:  # an output that is off gives 0 V
                try:
                    self._motion.require_writable(gate)
                except MesoqError as error:
                    failures[gate] = error

    def _end(self, attempt: _Attempt, lane: int, failures: dict[int, Exception]) -> None:
        with self._keeper.lock:
            if lane not in attempt.waiting or attempt.is_called_off:
                return
            attempt.waiting.remove(lane)
            attempt.failures |= failures
            if attempt.waiting:
                return
            failed = sorted(attempt.failures)
            names = ", ".join(self._limits.names[gate] for gate in failed)
            error = failed and FaultError(f"COULD NOT PARK {names}: {attempt.failures[failed[0]]}")
            self._finished(error or None)
