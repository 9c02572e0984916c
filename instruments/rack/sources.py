"""The source of a gate or a bias: any QCoDeS parameter that can be set and read back."""

import math
from typing import Any, ClassVar

from qcodes.parameters import Parameter

from mesoq.errors import FaultError, InputError
from mesoq.files import Json
from mesoq.instruments.guard.threads import Callback
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.link import SpacedCheck
from mesoq.instruments.rack.parameters import SCPI_INFINITY, behind_the_guard, unit_of
from mesoq.instruments.rack.settings import LabAxis, LabGate
from mesoq.instruments.station.qcodes_internals import only_remembers

_SWITCHES = ("output", "output_enabled", "output_state")


class Source:
    """One output. Its value at the sample is its value at the source times the divider.

    A subclass adds what is known of one model, in the methods that begin with ``_ask``.
    """

    level: ClassVar[str | None] = None  # the one parameter that may serve as a gate
    can_switch_off: ClassVar[bool] = True

    def __init__(self, name: str, output: LabGate | LabAxis, rack: Connections) -> None:
        if isinstance(output, LabGate):
            self._title = f"gate {name}"
            self._unit = "V"
            self._range = output.range_V
            finest = output.resolution_V
            needs = "a gate needs V"
        else:
            self._title = f"axis {name}"
            self._unit = output.unit
            self._range = output.range
            finest = output.resolution
            needs = f"not in {output.unit!r}"
        path = self._path = output.source
        self.divider = output.divider
        self.link = rack[path].link
        self._read_at = -1  # the link's count of faults at the last read-back
        self._parameter = rack.parameter(path)
        original = rack.original(path)
        if (unit := unit_of(self._parameter)) != self._unit:
            raise InputError(f"{self._title}: {path} is in {unit!r}, and {needs}")
        if self.level not in (None, original.name):
            raise InputError(f"{self._title}: use {self.level}, not {path}")
        if only_remembers(original) or not (original.gettable and original.settable):
            raise InputError(f"{self._title}: {path} must be settable and read back")
        self._owner: Any = original.instrument
        self._inspect = SpacedCheck([self.link], self._ask_for_problems)
        usual = self.link.call(self._ask_resolution)
        self.resolution = self.divider * (finest or usual)

    def read(self) -> float:
        """The value at the sample, asked afresh."""
        value, self._read_at = self.link.read_back(
            lambda: (float(self._parameter.get()), self.link.faults)
        )
        return self.divider * value if abs(value) < SCPI_INFINITY else math.nan

    def write(self, value: float, leaving: Callback) -> None:
        """One step. It is never repeated blindly, since a source that has restarted would jump.

        ``leaving`` is called just before the write goes out, on the link's thread.
        """
        for problem in self._named(behind_the_guard(self._parameter)):
            raise FaultError(problem)

        def send() -> None:
            leaving()
            self._set(value / self.divider)

        self.link.send(send, self._read_at)

    def time_constant(self) -> float:
        """Of the output's own RC filter, in seconds."""
        return 0.0

    def own_slew(self) -> float:
        """The most that the source lets the value change in a second, at the sample."""
        return math.inf

    def refusal(self) -> str | None:
        """Why nothing may be written, not even to park."""
        found = behind_the_guard(self._parameter) or self.link.call(self._ask_why_not_to_write)
        return next(iter(self._named(found)), None)

    def output_problems(self) -> list[str]:
        """Why the sample may not get the value that is read back. Run it within a call."""
        return self._named(self._ask_output_problems()) if self.can_switch_off else []

    def problems(self) -> list[str]:
        """Why the output must not move."""
        found = behind_the_guard(self._parameter) + self.link.call(self._inspect)
        return self.link.call(self.output_problems) + self._named(found)

    def conditions(self) -> Json:
        """The output's settings, as JSON. Run it within a call."""
        return {}

    def _set(self, value: float) -> None:
        self._parameter.set(value)

    def _named(self, problems: list[str]) -> list[str]:
        return [f"{self._title}: {problem}" for problem in problems]

    def _ask_for_problems(self) -> list[str]:
        found = self._ask_wrong_settings()
        reach = self._ask_reach()
        for limit in self._range:
            needed = limit / self.divider
            try:
                self._parameter.validate(needed)
                fits = abs(needed) <= reach * (1 + 1e-12)
            except (TypeError, ValueError):
                fits = False
            if not fits:
                wish = f"{limit:g} {self._unit} needs {needed:g} {self._unit} of {self._path}"
                found.append(f"{wish}, past its range")
        return found

    def _ask_resolution(self) -> float:
        return 1e-4

    def _ask_reach(self) -> float:
        return math.inf

    def _ask_wrong_settings(self) -> list[str]:
        return []

    def _ask_why_not_to_write(self) -> list[str]:
        """A source-meter reads back its level with the output off, and jumps when switched on."""
        owner = self._owner
        while owner is not None:
            for switch in (owner.parameters.get(name) for name in _SWITCHES):
                if not isinstance(switch, Parameter) or switch.unit or not switch.gettable:
                    continue
                if str(switch.get()).lower() in ("off", "0", "false"):
                    return [f"the output of {self.link.name} is off; turn it on at 0 V"]
            owner = owner.parent
        return []

    def _ask_output_problems(self) -> list[str]:
        return self._ask_why_not_to_write()
