"""What a station file says about gates and their safety. Voltages are those at the sample."""

from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from mesoq.instruments.station.schema import Count, Name, Number, Positive, Strict, Text

MOST_GATES = 256
ROUNDING_V = 1e-12  # so that an operating point plus its swing may touch the end of the range

HoldOrPark = Annotated[Literal["hold", "park"], BeforeValidator(lambda word: str(word).lower())]


class Gate(Strict):
    range_V: tuple[Number, Number]
    operating_point_V: Number
    swing_V: Positive
    park_V: Number = 0.0

    @model_validator(mode="after")
    def _fits_its_range(self) -> Self:
        low, high = self.range_V
        if low >= high:
            raise ValueError(f"range_V must be [lowest, highest], not [{low:g}, {high:g}]")
        centre, swing = self.operating_point_V, self.swing_V
        if centre - swing < low - ROUNDING_V or centre + swing > high + ROUNDING_V:
            raise ValueError(
                f"operating_point_V {centre:g} with swing_V {swing:g} "
                f"leaves range_V [{low:g}, {high:g}]"
            )
        return self


class RampedGate(Gate):
    max_step_V: Positive
    slew_V_per_s: Positive

    @model_validator(mode="after")
    def _can_ramp(self) -> Self:
        low, high = self.range_V
        if not low <= self.park_V <= high:
            raise ValueError(f"park_V {self.park_V:g} is outside range_V [{low:g}, {high:g}]")
        if self.max_step_V >= high - low:
            raise ValueError(
                f"max_step_V {self.max_step_V:g} spans the whole range; is it in millivolts?"
            )
        return self


class References(Strict):
    """How a batch watches for drift and charge jumps."""

    interval_s: Positive = 600.0
    tolerance_e2_h: Positive = 0.05
    retries: Annotated[Count, Field(le=100)] = 3


GateType = TypeVar("GateType", bound=Gate)
RampedGateType = TypeVar("RampedGateType", bound=RampedGate)


class ConductorSettings(Strict, Generic[GateType]):
    sample: Text
    cooldown: Text
    gates: Annotated[dict[Name, GateType], Field(min_length=1, max_length=MOST_GATES)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({name.lower() for name in self.gates}) < len(self.gates):
            raise ValueError("two gates have names that differ only in letter case")
        return self


class HardwareSettings(ConductorSettings[RampedGateType], Generic[RampedGateType]):
    on_exit: HoldOrPark
    references: References = References()
