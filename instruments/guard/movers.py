"""Moving the axes that ramp by themselves: set the target, wait with a deadline, halt on a stop."""

import math
from collections.abc import Callable
from contextlib import suppress

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.axes import Axis, Mover
from mesoq.instruments.guard.keeper import Keeper
from mesoq.instruments.guard.turns import Shield

_PATIENCE = 1.5  # a move may take this many times as long as it should...
GRACE_S = 30.0  # ...and this
_POLL_S = 0.1


class GuardedMover:
    """A magnet or a heater. Nothing but ``move`` ever gives it a target."""

    def __init__(self, axis: Axis, mover: Mover, shield: Shield, keeper: Keeper) -> None:
        self._name = axis.name
        self._unit = axis.unit
        self._mover = mover
        self._call = shield.call
        self._keeper = keeper
        self.is_moving = False

    def position(self) -> float:
        """Where the axis stands, read afresh."""
        value = float(self._call(self._mover.position))
        self._keeper.seat.show_axis(self._name, value)
        return value

    def problems(self) -> list[str]:
        """Why the axis may not move, or cannot be trusted."""
        found = []
        try:
            found += self._call(self._mover.problems)
            self.position()
        except FaultError as error:
            found.append(str(error))
        return found

    def seconds(self, target: float) -> float:
        """How long a move to this target should take."""
        seconds = float(self._call(self._mover.seconds, self.position(), target))
        if not math.isfinite(seconds):
            raise InputError(f"{self._name} would never reach {target:g} {self._unit}")
        return seconds

    def move(self, target: float, wait_until: Callable[[float], None]) -> float:
        """Move the axis, and return where it ends. After an exception, it awaits ``halt``."""
        seconds = _PATIENCE * self.seconds(target) + GRACE_S
        wait_until(clock.now())
        deadline = clock.now() + seconds
        self.is_moving = True
        try:
            self._call(self._mover.start, target)
            while not self._call(self._mover.arrived, target):
                value = self.position()
                if clock.now() > deadline:
                    raise FaultError(
                        f"{self._name} has not reached {target:g} {self._unit} in {seconds:.0f} s; "
                        f"it stands at {value:.6g} {self._unit}"
                    )
                wait_until(clock.now() + _POLL_S)
            wait_until(clock.now())  # an axis that was halted rests too
        except BaseException as error:
            self.is_moving = True  # again, in case a halt came before the start
            if isinstance(error, InputError):
                raise FaultError(str(error)) from error
            raise
        self.is_moving = False
        return self.position()

    def halt(self) -> None:
        """Stop the axis, if it is on its way."""
        if not self.is_moving:
            return
        self.is_moving = False
        try:
            self._call(self._mover.halt)
            outcome = "was halted"
            with suppress(FaultError):
                outcome += f" at {self.position():.6g} {self._unit}"
        except FaultError as error:
            outcome = f"COULD NOT BE HALTED: {error}"
        self._keeper.events.tell("halted", f"{self._name} {outcome}.")
