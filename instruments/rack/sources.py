"""A gate's voltage source: any QCoDeS parameter in volts that can be read back."""

import math
from typing import Any, ClassVar

from qcodes.parameters import DelegateParameter, ParameterBase

from mesoq.errors import FaultError, InputError
from mesoq.instruments.rack.opening import Connection
from mesoq.instruments.rack.settings import LabGate

_SCPI_INFINITY = 9.9e37  # and 9.91e37 is its NaN


def _chain(parameter: ParameterBase) -> list[ParameterBase]:
    """The parameter, and those that it stands for."""
    if isinstance(parameter, DelegateParameter) and parameter.source is not None:
        return [parameter, *_chain(parameter.source)]
    return [parameter]


def _only_remembers(parameter: ParameterBase) -> bool:
    """It drives something, but answers from its cache, which knows nothing after a crash."""
    get, put = (
        getattr(getattr(parameter, m, None), "__name__", "") for m in ("get_raw", "set_raw")
    )
    return get == "_get_manual_parameter" and put != "_set_manual_parameter"


class Source:
    """Volts at the sample are volts at the source times the divider.

    A subclass adds what is known of one model, in the methods that begin with ``_ask``.
    """

    level: ClassVar[str | None] = None  # the one parameter that may serve as a gate

    def __init__(self, name: str, gate: LabGate, connection: Connection) -> None:
        self._name, self._gate, self._link = name, gate, connection.link
        self._parameter = connection.parameter(gate.source)
        self.channel = _chain(self._parameter)[-1]
        if (unit := getattr(self._parameter, "unit", "")) != "V":
            raise InputError(f"gate {name}: {gate.source} is in {unit!r}, and a gate needs V")
        if self.level and self.channel.name != self.level:
            raise InputError(f"gate {name}: use {self.level}, not {gate.source}")
        if _only_remembers(self.channel) or not (self.channel.gettable and self.channel.settable):
            raise InputError(f"gate {name}: {gate.source} must be settable and read back")
        self._owner: Any = self.channel.instrument
        usual = self._link.call(self._ask_resolution)
        self.resolution = gate.divider * (gate.resolution_V or usual)

    def read(self) -> float:
        volts = self._link.call(lambda: float(self._parameter.get()))
        return self._gate.divider * volts if abs(volts) < _SCPI_INFINITY else math.nan

    def write(self, volts: float) -> None:
        # Never repeated blindly: a source that has restarted would jump.
        self._link.call(lambda: self._parameter.set(volts / self._gate.divider), tries=1)

    def settling_time(self, remainder: float) -> float:
        """After t, a step through the output's RC filter lacks exp(-t / tau) of its height."""
        return -math.log(remainder) * self._link.call(self._ask_time_constant)

    def output_problems(self) -> list[str]:
        """Why the gate may not get the voltage that is read back."""
        return self._named(self._link.call(self._ask_output_problems))

    def problems(self) -> list[str]:
        try:
            found = self._behind_the_guard() + self._link.call(self._ask_setup_problems)
            found += self._out_of_reach(self._link.call(self._ask_reach))
            return self.output_problems() + self._named(found)
        except FaultError as error:
            return [str(error)]

    def _named(self, problems: list[str]) -> list[str]:
        return [f"gate {self._name}: {problem}" for problem in problems]

    def _behind_the_guard(self) -> list[str]:
        return [
            f"{parameter.full_name} has a {option}, which would act behind the guard"
            for parameter in _chain(self._parameter)
            for option in ("scale", "offset", "step")
            if getattr(parameter, option) is not None
        ]

    def _out_of_reach(self, reach: float) -> list[str]:
        found = []
        for limit in self._gate.range_V:
            needed = limit / self._gate.divider
            try:
                self._parameter.validate(needed)
                fits = abs(needed) <= reach * (1 + 1e-12)
            except (TypeError, ValueError):
                fits = False
            if not fits:
                found.append(
                    f"{limit:g} V needs {needed:g} V of {self._gate.source}, past its range"
                )
        return found

    def _ask_resolution(self) -> float:
        return 1e-4

    def _ask_reach(self) -> float:
        return math.inf

    def _ask_time_constant(self) -> float:
        return 0.0

    def _ask_setup_problems(self) -> list[str]:
        return []

    def _ask_output_problems(self) -> list[str]:
        return []
