"""What a station file says about a rack."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mesoq.instruments.station.schema import Name, NotNegative, Number, Positive, Strict
from mesoq.instruments.station.settings import HardwareSettings, HoldOrPark, RampedGate


def _is_a_fraction(ratio: float) -> float:
    if ratio > 1:
        raise ValueError(f"a divider is output over input, at most 1; did you mean {1 / ratio:g}?")
    return ratio


def _names_a_parameter(path: str) -> str:
    if not all(path.split(".")) or "." not in path:
        raise ValueError(f"{path!r} must name an instrument's parameter, as dac.ch01.dc_constant_V")
    return path


Divider = Annotated[Positive, AfterValidator(_is_a_fraction)]
ParameterPath = Annotated[str, AfterValidator(_names_a_parameter)]


class LabGate(RampedGate):
    source: ParameterPath
    divider: Divider = 1.0
    resolution_V: Positive | None = None  # at the source


class VoltageProbes(Strict):
    lockin: str
    gain: Number


class Readout(Strict):
    lockin: str
    gain_V_per_A: Positive
    sign: Literal[1, -1]
    excitation_divider: Divider | None = None
    series_resistance_ohm: NotNegative | None = None
    voltage: VoltageProbes | None = None
    settle_to: Annotated[Number, Field(ge=1e-9, lt=1)] = 0.01
    extra_wait_s: Annotated[NotNegative, Field(le=3600)] = 0.0

    @model_validator(mode="after")
    def _two_terminals_or_four(self) -> Self:
        two = [self.excitation_divider is not None, self.series_resistance_ohm is not None]
        if any(two) if self.voltage else not all(two):
            raise ValueError(
                "give excitation_divider and series_resistance_ohm for two terminals, "
                "or else voltage for four"
            )
        if self.voltage and (self.voltage.lockin == self.lockin or not self.voltage.gain):
            raise ValueError("voltage needs a second lock-in, and a gain other than zero")
        return self

    @property
    def lockins(self) -> list[str]:
        return [self.lockin, self.voltage.lockin] if self.voltage else [self.lockin]


class LabInterlock(Strict):
    parameter: ParameterPath
    unit: str
    range: tuple[Number, Number]
    action: HoldOrPark
    interval_s: Annotated[Positive, Field(le=600)] = 0.25

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        return self


class LabSettings(HardwareSettings[LabGate]):
    readout: Readout
    interlocks: dict[Name, LabInterlock] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_gate_to_a_channel(self) -> Self:
        users: dict[str, str] = {}
        for name, gate in self.gates.items():
            if users.setdefault(gate.source, name) != name:
                raise ValueError(f"gates {users[gate.source]} and {name} share {gate.source}")
        return self

    @property
    def instrument_names(self) -> list[str]:
        paths = [gate.source for gate in self.gates.values()]
        paths += self.readout.lockins + [lock.parameter for lock in self.interlocks.values()]
        return list(dict.fromkeys(path.split(".")[0] for path in paths))
