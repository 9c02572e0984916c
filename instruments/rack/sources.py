"""A gate's voltage source: a QDAC-II channel, a GS200, or any QCoDeS parameter."""

import math
from typing import Any, cast

from qcodes.parameters import ParameterBase

from mesoq.errors import FaultError, InputError
from mesoq.instruments.rack.opening import Connection, chain
from mesoq.instruments.rack.settings import LabGate

_GS200_RESOLUTION_V = {0.01: 1e-7, 0.1: 1e-6, 1.0: 1e-5, 10.0: 1e-4, 30.0: 1e-3}
_QDAC_REACH_V = {"low": 2.0, "high": 10.0}
_QDAC_RESOLUTION_V = 2e-5  # 20 bits over 20 V
_ANY_RESOLUTION_V = 1e-4


def _only_remembers(parameter: ParameterBase) -> bool:
    """It drives something, but answers from its cache, which knows nothing after a crash."""
    get, put = (
        getattr(getattr(parameter, m, None), "__name__", "") for m in ("get_raw", "set_raw")
    )
    return get == "_get_manual_parameter" and put != "_set_manual_parameter"


class Source:
    """Volts at the sample are volts at the source times the divider."""

    def __init__(self, name: str, gate: LabGate, connection: Connection) -> None:
        self._name, self._gate, self._link = name, gate, connection.link
        self._model = connection.model
        self._parameter = connection.parameter(gate.source)
        self.channel = chain(self._parameter)[-1]
        if (unit := getattr(self._parameter, "unit", "")) != "V":
            raise InputError(f"gate {name}: {gate.source} is in {unit!r}, and a gate needs V")
        usual = {"QDAC-II": "dc_constant_V", "GS2": "voltage"}.get(self._model or "")
        if usual and self.channel.name != usual:
            raise InputError(f"gate {name}: use {usual}, not {gate.source}")
        if _only_remembers(self.channel) or not (self.channel.gettable and self.channel.settable):
            raise InputError(f"gate {name}: {gate.source} must be settable and read back")
        self._owner = cast(Any, self.channel.instrument)
        if self._model == "GS2" and not self._link.call(self._gs200_gives_volts):
            raise InputError(f"gate {name}: {self._link.name} is set up as a current source")
        self.resolution = gate.divider * (gate.resolution_V or self._usual_resolution())

    def read(self) -> float:
        return self._gate.divider * self._link.call(lambda: float(self._parameter.get()))

    def write(self, volts: float) -> None:
        # Never repeated blindly: a source that has restarted would jump.
        self._link.call(lambda: self._parameter.set(volts / self._gate.divider), tries=1)

    def problems(self) -> list[str]:
        try:
            found = self._behind_the_guard() + self._link.call(self._ask_for_problems)
            return self.disconnected() + [f"gate {self._name}: {problem}" for problem in found]
        except FaultError as error:
            return [str(error)]

    def disconnected(self) -> list[str]:
        """A GS200 still reads back its level when its output is off."""
        if self._model == "GS2" and self._link.call(self._owner.output) == "off":
            return [f"gate {self._name}: the output of {self._link.name} is off; turn it on at 0 V"]
        return []

    def _usual_resolution(self) -> float:
        if self._model == "GS2":
            return self._link.call(lambda: _GS200_RESOLUTION_V[self._gs200_range()])
        return _QDAC_RESOLUTION_V if self._model == "QDAC-II" else _ANY_RESOLUTION_V

    def _gs200_gives_volts(self) -> bool:
        return {"VOLT": True, "CURR": False}[self._owner.source_mode()]

    def _gs200_range(self) -> float:
        return float(self._owner.ask(":SOUR:RANG?"))

    def _behind_the_guard(self) -> list[str]:
        return [
            f"{parameter.full_name} has a {option}, which would act behind the guard"
            for parameter in chain(self._parameter)
            for option in ("scale", "offset", "step")
            if getattr(parameter, option) is not None
        ]

    def _ask_for_problems(self) -> list[str]:
        found, reach = [], math.inf
        if self._model == "QDAC-II":
            reach = _QDAC_REACH_V[self._owner.output_range().strip().lower()]
            mode = self._owner.dc_mode().strip().lower()
            if not {"fix": True, "lis": False, "swe": False}[mode[:3]]:
                found.append(f"its channel is in {mode} mode; set it to fixed")
        elif self._model == "GS2":
            if not self._gs200_gives_volts():
                return [f"{self._link.name} is a current source now"]
            reach = self._gs200_range()
            if self._owner.auto_range() or self._owner.ramp_mode() != "JUMP":
                found.append(f"{self._link.name} must neither change its range nor ramp by itself")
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
