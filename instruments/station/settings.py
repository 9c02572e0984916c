"""What a station file says about gates and their safety. Voltages are those at the sample."""

from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from mesoq.instruments.station.schema import (
    Count,
    Name,
    NotNegative,
    Number,
    Positive,
    Range,
    Strict,
    Text,
)

MOST_GATES = 256
ROUNDING_V = 1e-12  # so that an operating point plus its swing may touch the end of the range

_ANY_CASE = BeforeValidator(lambda word: str(word).lower())
HoldOrPark = Annotated[Literal["hold", "park"], _ANY_CASE]
ExitPolicy = Annotated[Literal["hold", "park", "watch"], _ANY_CASE]


def terminal_units(terminals: int) -> dict[str, str]:
    """The channels of a wire. A single terminal is the conductance itself."""
    return {f"terminal{n + 1}": "e^2/h" for n in range(terminals)} if terminals > 1 else {}


def require_room_to_step(
    bounds: tuple[float, float], park: float, step: float, suffix: str = ""
) -> None:
    """Refuse a parking value outside the range, and a step that spans it. Keys end in a suffix."""
    low, high = bounds
    if not low <= park <= high:
        raise ValueError(f"park{suffix} {park:g} is outside range{suffix} [{low:g}, {high:g}]")
    if step >= high - low:
        hint = "; is it in millivolts?" if suffix else ""
        raise ValueError(f"max_step{suffix} {step:g} spans the whole range{hint}")


class Gate(Strict):
    """A gate's range, and the part of it that tasks use. A swing of 0 makes it a fixed gate."""

    range_V: Range
    operating_point_V: Number
    swing_V: NotNegative
    park_V: Number = 0.0

    @model_validator(mode="after")
    def _fits_its_range(self) -> Self:
        low, high = self.range_V
        centre = self.operating_point_V
        swing = self.swing_V
        if centre - swing < low - ROUNDING_V or centre + swing > high + ROUNDING_V:
            raise ValueError(
                f"operating_point_V {centre:g} with swing_V {swing:g} "
                f"leaves range_V [{low:g}, {high:g}]"
            )
        return self


class RampedGate(Gate):
    """A real gate, which also has a largest step and a slew rate."""

    max_step_V: Positive
    slew_V_per_s: Positive

    @model_validator(mode="after")
    def _can_ramp(self) -> Self:
        require_room_to_step(self.range_V, self.park_V, self.max_step_V, "_V")
        return self


class Difference(Strict):
    """No two of these gates may ever be more than ``max_V`` apart."""

    gates: list[Name] = Field(min_length=2)
    max_V: Positive

    @model_validator(mode="after")
    def _names_each_gate_once(self) -> Self:
        if len(set(self.gates)) < len(self.gates):
            raise ValueError("gates names one gate twice")
        return self


class References(Strict):
    """How a batch watches for drift and charge jumps."""

    interval_s: Positive = 600.0
    tolerance_e2_h: Positive = 0.05
    retries: Count = Field(default=3, le=100)
    flicker_V: NotNegative = 0.0
    fluctuator_V: NotNegative = 0.0


GateType = TypeVar("GateType", bound=Gate)
RampedGateType = TypeVar("RampedGateType", bound=RampedGate)


class ConductorSettings(Strict, Generic[GateType]):
    """What every backend knows of its sample."""

    sample: Text
    cooldown: Text
    gates: dict[Name, GateType] = Field(min_length=1, max_length=MOST_GATES)
    differences: list[Difference] = Field(default_factory=list)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({name.lower() for name in self.gates}) < len(self.gates):
            raise ValueError("two gates have names that differ only in letter case")
        return self

    @model_validator(mode="after")
    def _differences_can_be_kept(self) -> Self:
        for limit in self.differences:
            if unknown := [name for name in limit.gates if name not in self.gates]:
                raise ValueError(f"differences names {unknown[0]}, which is no gate")
            for key in ("operating_point_V", "park_V"):
                levels = sorted((self._level(name, key), name) for name in limit.gates)
                low, lowest = levels[0]
                high, highest = levels[-1]
                if high - low > limit.max_V + ROUNDING_V:
                    raise ValueError(
                        f"the {key} of {highest} and {lowest} differ by {high - low:g} V, "
                        f"where differences allows {limit.max_V:g} V"
                    )
        return self

    def _level(self, name: str, key: str) -> float:
        low, high = self.gates[name].range_V  # a simulated gate need not say where it parks
        return min(max(float(getattr(self.gates[name], key)), low), high)


class HardwareSettings(ConductorSettings[RampedGateType], Generic[RampedGateType]):
    """What every backend that moves hardware knows besides."""

    on_exit: ExitPolicy
    references: References = References()
