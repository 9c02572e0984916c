"""Carrying out a ramp. Every write has a read-back before it and after it."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from mesoq.errors import FaultError
from mesoq.instruments.backends.implementation import Implementation
from mesoq.instruments.guard.ramps import RampLimits, Step, plan_ramp
from mesoq.typing import Floats

Wait = Callable[[float], None]
_TRIES = 4
_POLLS, _POLL_S = 200, 0.005  # for a source that slews by itself
_WRITE_AT = (0, 2, 10, 50)  # polls at which a source that has not moved is told (again)


def sleep_until(deadline: float) -> None:
    if (seconds := deadline - time.perf_counter()) > 0:
        time.sleep(seconds)


class Motion:
    def __init__(
        self,
        sources: Implementation,
        names: tuple[str, ...],
        limits: RampLimits,
        before_write: Callable[[], None],
    ) -> None:
        self._sources, self._names, self.limits = sources, names, limits
        self._before_write = before_write
        self._known = [np.nan] * len(names)  # what the source last said
        self._wanted = [np.nan] * len(names)  # what it was told, while it still says so
        self._since = [0.0] * len(names)
        self._read_s = self._checking_s = 0.0

    def read(self, gate: int) -> float:
        """A fresh read-back. An unexpected value counts only once the source has said it twice."""
        began = time.perf_counter()
        volts = self._sources.read_gate(gate)
        self._read_s = time.perf_counter() - began
        if self._agree(gate, volts, self._known[gate]):
            return volts
        for _ in range(_TRIES):
            self._sources.resynchronise()
            volts, earlier = self._sources.read_gate(gate), volts
            if self._agree(gate, volts, earlier):
                if not self._agree(gate, volts, self._known[gate]):
                    self._confirm(gate, volts, np.nan)
                return volts
        raise FaultError(
            f"gate {self._names[gate]} reads back {earlier:.9g} V and then {volts:.9g} V; "
            "no ramp starts from an unknown voltage"
        )

    def seconds_to(self, volts: Floats) -> float:
        """From where the gates were last seen."""
        return float(self.limits.seconds(np.nan_to_num(np.abs(volts - self._known))).max())

    def last_seen_at(self, volts: Floats) -> bool:
        return all(self._agree(gate, known, volts[gate]) for gate, known in enumerate(self._known))

    def spelt(self) -> str:
        """Where the gates were last seen."""
        pairs = zip(self._names, self._known, strict=True)
        return ", ".join(f"{name} at {volts:.4g} V" for name, volts in pairs if np.isfinite(volts))

    def require_at(self, volts: Floats) -> None:
        began = time.perf_counter()
        for gate, wanted in enumerate(volts.tolist()):
            self._require(gate, wanted)
        self._checking_s = min(time.perf_counter() - began, 0.05)  # counts towards the next ramp

    def ramp(self, targets: Mapping[int, float], wait_until: Wait) -> None:
        """From wherever the gates are found."""
        began = time.perf_counter()
        for gate in targets:
            self.read(gate)
        self._carry_out(targets, wait_until, began)

    def go_on_to(self, volts: Floats, wait_until: Wait) -> None:
        """Within a batch, where a gate that is not as it was left is a fault, not a new start."""
        began, self._checking_s = time.perf_counter() - self._checking_s, 0.0
        for gate in np.flatnonzero(np.isnan(self._known)).tolist():
            self.read(gate)
        self._carry_out(dict(enumerate(volts.tolist())), wait_until, began)

    def _require(self, gate: int, expected: float) -> None:
        found = self.read(gate)
        if not self._agree(gate, found, expected):
            raise self._disagreement(gate, expected, found)

    def _carry_out(self, targets: Mapping[int, float], wait_until: Wait, began: float) -> None:
        start, target = np.zeros((2, len(self._names)))
        for gate, volts in targets.items():
            start[gate] = self._known[gate]
            there = volts == self._wanted[gate] or abs(volts - start[gate]) < 1e-12
            target[gate] = start[gate] if there else volts
        plan = {gate: deque(steps) for gate, steps in plan_ramp(start, target, self.limits).items()}
        earliest = {gate: self._earliest(gate, plan[gate][0], began) for gate in plan}
        while earliest:
            gate = min(earliest, key=earliest.__getitem__)
            due = earliest.pop(gate)
            wait_until(due - 1.5 * min(self._read_s, 0.02))
            self._require(gate, self._known[gate])
            sleep_until(due)
            self._step(gate, plan[gate].popleft().volts)
            if plan[gate]:
                earliest[gate] = self._earliest(gate, plan[gate][0], began)

    def _earliest(self, gate: int, step: Step, began: float) -> float:
        """A gate's clock restarts only when its source has confirmed a voltage.

        So a write that was held up on its way cannot arrive too soon before the next one.
        """
        distance = abs(step.volts - self._known[gate]) + self.limits.resolution[gate] / 2
        return float(max(began + step.due, self._since[gate] + distance / self.limits.slew[gate]))

    def _confirm(self, gate: int, found: float, wanted: float) -> None:
        self._known[gate], self._wanted[gate] = found, wanted
        self._since[gate] = time.perf_counter()

    def _step(self, gate: int, volts: float) -> None:
        before, slack = self._known[gate], self.limits.resolution[gate]
        self._before_write()
        self._known[gate] = self._wanted[gate] = np.nan
        found, strays = before, 0
        for poll in range(_POLLS):
            if self._agree(gate, found, before) and poll in _WRITE_AT:
                with suppress(FaultError):  # only the read-back can tell whether it arrived
                    self._sources.write_gate(gate, volts)
            found = self._sources.read_gate(gate)
            if self._agree(gate, found, volts):
                self._confirm(gate, found, volts)
                return
            on_the_way = min(before, volts) - slack <= found <= max(before, volts) + slack
            strays = 0 if on_the_way else strays + 1
            if strays == _TRIES:
                break
            self._sources.resynchronise()
            time.sleep(_POLL_S)
        raise self._disagreement(gate, volts, found)

    def _agree(self, gate: int, one: float, other: float) -> bool:
        return bool(abs(one - other) <= self.limits.resolution[gate])

    def _disagreement(self, gate: int, expected: float, found: float) -> FaultError:
        return FaultError(
            f"gate {self._names[gate]} reads back {found:.9g} V where {expected:.9g} V was set"
        )
