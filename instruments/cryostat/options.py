"""What a virtual cryostat holds. Each field is also a flag of ``mesoq cryostat``."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mesoq.instruments.station.schema import Count, NotNegative, Number, Positive, Strict

TIME_CONSTANTS = [digit * 10.0**power for power in range(-5, 5) for digit in (1, 3)]


class CryostatOptions(Strict):
    rack: Literal["qdac2", "gs200"] = Field(
        "qdac2", description="A QDAC-II with SR860s, or a stack of GS200s with SR830s."
    )
    terminals: Literal[2, 4] | None = Field(
        None, description="By default 4 on the qdac2 rack and 2 on the gs200 rack."
    )
    gates: Annotated[Count, Field(ge=1, le=24)] = Field(4, description="Number of gates.")
    seed: Count = Field(0, description="Of the sample, its noise and the random faults.")
    resistor: Positive | None = Field(None, description="Ohm; takes the place of the sample.")
    time_constant: Positive = Field(0.001, description="Of the lock-ins, in seconds.")
    slope: Literal[6, 12, 18, 24] = Field(24, description="Of their filters, in dB/octave.")
    noise: NotNegative = Field(0.002, description="Of one reading, in e^2/h.")
    series_resistance: NotNegative = Field(3000.0, description="Of filters and contacts, in ohm.")
    divider: Annotated[Positive, Field(le=1, ge=0.1)] = Field(1.0, description="On every gate.")
    line_time_constant: NotNegative = Field(0.0, description="Of the gate lines, in seconds.")
    drift: Number = Field(1e-4, description="Of each gate's offset, in volts per hour.")
    hysteresis: NotNegative = Field(0.0, description="Between up and down sweeps, in volts.")
    jump_rate: NotNegative = Field(0.0, description="Charge jumps per hour.")
    jump_size: Number = Field(0.005, description="Of a charge jump, in volts on every gate.")
    leak_onset: Positive = Field(1.2, description="Volts at which a gate leaks 1 nA.")
    dead_gate: Annotated[Count, Field(ge=1)] | None = Field(
        None, description="This gate, counted from 1, does not reach the wire."
    )
    fault_rate: Annotated[NotNegative, Field(le=1)] = Field(
        0.0, description="Share of replies that are late, garbled, dropped or reset."
    )
    slew: Positive = Field(10.0, description="Limit in the station file, in volts per second.")
    max_step: Annotated[Positive, Field(lt=2)] = Field(
        0.01, description="Limit in the station file, in volts."
    )
    on_exit: Literal["park", "hold"] = Field("park", description="Policy in the station file.")
    timeout: Positive = Field(1.0, description="For a reply, in the station file, in seconds.")
    reference_interval: Positive = Field(20.0, description="In the station file, in seconds.")

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if min(abs(self.time_constant / tau - 1) for tau in TIME_CONSTANTS) > 1e-6:
            raise ValueError("a lock-in's time constant is 1 or 3 times a power of ten, from 1e-5")
        if self.dead_gate and self.dead_gate > self.gates:
            raise ValueError(f"there is no gate {self.dead_gate} among {self.gates}")
        return self

    @property
    def four_terminals(self) -> bool:
        return self.terminals == 4 or (self.terminals is None and self.rack == "qdac2")

    @property
    def gate_names(self) -> list[str]:
        return [f"g{number}" for number in range(1, self.gates + 1)]
