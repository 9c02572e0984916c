"""Moving the axes that ramp by themselves: set the target, wait with a deadline, halt on a stop."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.axes import Axis, Mover
from mesoq.instruments.guard.board import Seat
from mesoq.instruments.guard.events import EventLog
from mesoq.instruments.guard.turns import Shield

GRACE_S = 30.0  # a move may take half as long again as it should, and this
_POLL_S = 0.1


class Movers:
    """The magnets and heaters of one rack. Nothing but ``move`` ever gives one a target."""

    def __init__(self, axes: Sequence[Axis], shield: Shield, seat: Seat, events: EventLog) -> None:
        self._movers = {axis.name: axis.mover for axis in axes if isinstance(axis.mover, Mover)}
        self._units = {axis.name: axis.unit for axis in axes}
        self._call = shield.call
        self._seat = seat
        self._events = events
        self.moving: str | None = None

    def position(self, name: str) -> float:
        """Where an axis stands, read afresh."""
        value = float(self._call(self._movers[name].position))
        self._seat.show_axis(name, value)
        return value

    def problems(self, names: Iterable[str]) -> list[str]:
        """Why any of these axes may not move, or cannot be trusted."""
        found = []
        for name in filter(self._movers.__contains__, names):
            try:
                found += self._call(self._movers[name].problems)
                self.position(name)
            except FaultError as error:
                found.append(str(error))
        return found

    def seconds(self, name: str, target: float) -> float:
        """How long a move to this target should take."""
        seconds = float(self._call(self._movers[name].seconds, self.position(name), target))
        if not math.isfinite(seconds):
            raise InputError(f"{name} would never reach {target:g} {self._units[name]}")
        return seconds

    def move(self, name: str, target: float, wait_until: Callable[[float], None]) -> float:
        """Move an axis, and return where it ends. After an exception, it awaits ``halt``."""
        mover, unit = self._movers[name], self._units[name]
        seconds = 1.5 * self.seconds(name, target) + GRACE_S
        wait_until(clock.now())
        deadline, self.moving = clock.now() + seconds, name
        try:
            self._call(mover.start, target)
            while not self._call(mover.arrived, target):
                value = self.position(name)
                if clock.now() > deadline:
                    raise FaultError(
                        f"{name} has not reached {target:g} {unit} in {seconds:.0f} s; "
                        f"it stands at {value:.6g} {unit}"
                    )
                wait_until(clock.now() + _POLL_S)
            wait_until(clock.now())  # an axis that was halted rests too
        except BaseException as error:
            self.moving = name  # again, in case a halt came before the start
            if isinstance(error, InputError):
                raise FaultError(str(error)) from error
            raise
        self.moving = None
        return self.position(name)

    def halt(self) -> None:
        """Stop the axis that is on its way, if one is."""
        name, self.moving = self.moving, None
        if name is None:
            return
        try:
            self._call(self._movers[name].halt)
        except FaultError as error:
            self._events.tell("halted", f"{name} COULD NOT BE HALTED: {error}.")
            return
        where = ""
        with suppress(FaultError):
            where = f" at {self.position(name):.6g} {self._units[name]}"
        self._events.tell("halted", f"{name} was halted{where}.")
