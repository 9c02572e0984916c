"""A trigger cable from a QDAC-II to the lock-ins."""

from collections.abc import Sequence
from functools import partial

from mesoq.instruments.cryostat.clock import Clock
from mesoq.instruments.cryostat.lockins import Lockin

PORT = 1
_ECHO_S = 2.1e-3  # late enough for an SR830 to count it


class Cable:
    """Carries pulses to each lock-in's trigger input. Pulses that overlap merge into one."""

    def __init__(self, clock: Clock, lockins: Sequence[Lockin]) -> None:
        self._clock = clock
        self._lockins = lockins
        self.plugged_in = True
        self._pulses = 0  # that are on it now
        self.faults: list[str | None] = []  # what happens to each of the next pulses

    def pulse(self, delay_s: float, width_s: float, inverted: bool) -> None:
        """Send one pulse. The caller holds the clock."""
        fault = self.faults.pop(0) if self.faults else None
        if not self.plugged_in or fault == "missed_trigger":
            return
        self._clock.after(delay_s, partial(self._change, 1, inverted))
        self._clock.after(delay_s + width_s, partial(self._change, -1, inverted))
        if fault == "extra_trigger":
            for rising in (True, False):
                self._clock.after(delay_s + _ECHO_S, partial(self._edge, rising))

    def _change(self, by: int, inverted: bool) -> None:
        was_high = self._pulses > 0
        self._pulses += by
        if was_high != (self._pulses > 0):
            self._edge(rising=was_high == inverted)

    def _edge(self, rising: bool) -> None:
        for lockin in self._lockins:
            lockin.edge(rising)
