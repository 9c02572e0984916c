"""What a virtual cryostat holds. Each field is also a flag of ``mesoq cryostat``."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from mesoq.instruments.station.dot import BACKLASH_V, DotSettings
from mesoq.instruments.station.schema import Count, NotNegative, Number, Positive
from mesoq.instruments.station.settings import terminal_units

TIME_CONSTANTS = [digit * 10.0**power for power in range(-5, 5) for digit in (1, 3)]
_FIRST_DC_BIAS_V = 1e-4
_DOT_DEFAULTS = {"gates": 8, "noise": 0.01, "hysteresis": BACKLASH_V}
_CALM_DEFAULTS = {"flicker_rms_V": 0.0, "fluctuator_V": 0.0}
_DOT_ONLY = {"open_e2_h", "fluctuation_e2_h", "correlation_V", "coupling"}

Share = Annotated[NotNegative, Field(le=1)]
Error = Annotated[Number, Field(gt=-1, le=10)]


class CryostatOptions(DotSettings):
    """The instruments, the sample, their flaws, and the limits in the station file."""

    rack: Literal["qdac2", "gs200", "dc"] = Field(
        "qdac2",
        description="A QDAC-II with SR860s, GS200s with SR830s, or a QDAC-II with a multimeter.",
    )
    lockin: Literal["sr860", "sr830"] | None = Field(
        None, description="This model, in place of the rack's own."
    )
    terminals: Literal[2, 4] | None = Field(
        None, description="By default 4 on the qdac2 rack and 2 on the others."
    )
    gates: Count = Field(4, ge=1, le=24, description="Number of gates.")
    fixed_gates: Count = Field(0, description="The first so many gates are held at -0.2 V.")
    trigger_cable: bool = Field(False, description="From the QDAC-II to the lock-ins.")
    magnet: bool = Field(False, description="Add an AMI 430, as the axis field.")
    magnet_rate: Positive = Field(0.5, description="Of its ramps, in tesla per second.")
    kilogauss: bool = Field(False, description="The AMI 430 counts in kilogauss and minutes.")
    heater: bool = Field(False, description="Add the axis temperature.")
    thermal_time: Positive = Field(0.1, description="Time constant of the heater, in seconds.")
    bias: bool = Field(False, description="Add a DC source across the sample, as the axis bias.")

    sample: Literal["wire", "dot", "transistor", "dead"] = Field(
        "wire",
        description="A quantum wire, a realistic dot, a classical channel, or one that no gate "
        "reaches. The dot has 8 gates, a noise of 0.01 and a hysteresis of 0.0005 by default, "
        "and the others have no flicker and no fluctuator.",
    )
    drains: Count = Field(
        1,
        ge=1,
        le=8,
        description="Split a lead of the wire into so many terminals, each with a lock-in.",
    )
    resistor: Positive | None = Field(None, description="Ohm; takes the place of the sample.")
    pinch_off: Number | None = Field(None, description="Volts near which a gate closes the wire.")
    leak_onset: Positive = Field(1.2, description="Volts at which the first gate leaks 1 nA.")
    insulation: Positive = Field(1e12, description="From each gate to ground, in ohm.")
    dead_gate: Count | None = Field(
        None, ge=1, description="This gate, counted from 1, does not reach the wire."
    )
    drift: Number = Field(1e-4, description="Of each gate's offset, in volts per hour.")
    hysteresis: NotNegative = Field(0.0, description="Between up and down sweeps, in volts.")
    jump_rate: NotNegative = Field(0.0, le=1e7, description="Charge jumps per hour.")
    jump_size: Number = Field(0.005, description="Of a charge jump, in volts on every gate.")
    jump_spread: Share = Field(0.0, description="By this share, gates feel a jump differently.")
    jump_returns: Share = Field(0.0, description="Share of the jumps that reverse.")
    jump_lasts: Positive = Field(30.0, description="Seconds until such a jump reverses.")

    time_constant: Positive = Field(0.001, description="Of the readout's filter, in seconds.")
    slope: Literal[6, 12, 18, 24] = Field(24, description="Of a lock-in's filter, in dB/octave.")
    filter_error: Error = Field(
        0.0, description="The filter is slower than it says, by this share."
    )
    noise: NotNegative = Field(0.002, description="Of one reading, in e^2/h.")
    hum: NotNegative = Field(0.0, description="A sine wave on the readings, in e^2/h.")
    hum_frequency: Positive = Field(1.3, description="Of that wave, in hertz.")
    phase: Number = Field(0.0, description="Of the last lock-in, in degrees.")
    gain_error: Error = Field(0.0, description="Of the current preamplifier, as a share.")
    meter_offset: Number = Field(0.0, description="On the multimeter's input, in volts.")
    sensor_offset: Number = Field(
        0.0, description="Of the current sensors, in amperes; as much again per volt."
    )
    series_resistance: NotNegative = Field(3000.0, description="Of filters and contacts, in ohm.")
    divider: Positive = Field(1.0, le=1, ge=0.1, description="On every gate.")
    line_time_constant: NotNegative = Field(
        0.0, description="Of the gate lines, in seconds. The station file does not mention it."
    )
    source_slew: Number | None = Field(
        None, ge=0.01, description="The QDAC-II's own slew rate, in volts per second."
    )
    transport: Literal["socket", "vxi11", "gpib"] = Field(
        "socket", description="For each instrument that has it. All on gpib share one bus."
    )
    leftovers: bool = Field(False, description="An earlier experiment has left its settings.")
    latency: NotNegative = Field(0.0, le=60, description="Seconds that each reply takes.")
    one_client: bool = Field(False, description="The QDAC-II serves one connection at a time.")
    write_delay: Positive | None = Field(
        None, le=3600, description="Seconds that the fault delayed lasts; by default 2.5 timeouts."
    )
    fault_rate: Share = Field(
        0.0, description="Share of replies that are late, garbled, dropped or reset."
    )

    slew: Positive = Field(10.0, description="Limit in the station file, in volts per second.")
    max_step: Positive = Field(0.01, lt=2, description="Limit in the station file, in volts.")
    max_difference: Positive | None = Field(
        None, description="Limit in the station file between the last two gates, in volts."
    )
    on_exit: Literal["park", "hold", "watch"] = Field(
        "park", description="Policy in the station file."
    )
    timeout: Positive = Field(1.0, description="For a reply, in the station file, in seconds.")
    reference_interval: Positive = Field(20.0, description="In the station file, in seconds.")

    @model_validator(mode="before")
    @classmethod
    def _with_the_samples_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return (_DOT_DEFAULTS if given.get("sample") == "dot" else _CALM_DEFAULTS) | given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        is_dc = self.rack == "dc"
        has_qdac = self.rack != "gs200"
        on_the_dial = np.isclose(TIME_CONSTANTS, self.time_constant, rtol=1e-6, atol=0).any()
        last_named = max(self.dead_gate or 0, self.fluctuator_gate)
        for is_wrong, message in (
            (
                not (on_the_dial or is_dc),
                "a lock-in's time constant is 1 or 3 times a power of ten, from 1e-5",
            ),
            (last_named > self.gates, f"there is no gate {last_named} among {self.gates}"),
            (self.fixed_gates > self.gates, f"{self.fixed_gates} of {self.gates} gates are fixed"),
            (has_qdac and self.gates + self.bias > 24, "24 gates leave no channel for a bias"),
            (is_dc and (self.lockin or self.phase), "the dc rack has no lock-in"),
            (is_dc and self.terminals == 4, "the dc rack has two terminals"),
            (self.meter_offset and not is_dc, "only the dc rack has a multimeter"),
            (self.trigger_cable and self.rack != "qdac2", "only the qdac2 rack has triggers"),
            (
                not has_qdac and (self.source_slew or self.sensor_offset or self.one_client),
                "--source-slew, --sensor-offset and --one-client need a QDAC-II",
            ),
            (self.max_difference and self.gates < 2, "--max-difference needs two gates"),
            (self.kilogauss and not self.magnet, "--kilogauss needs --magnet"),
            (
                (self.pinch_off is not None or self.drains > 1)
                and (self.sample != "wire" or self.resistor),
                "--pinch-off and --drains are for the wire; the dot closes by itself",
            ),
            (self.sample == "dot" and self.resistor, "a resistor takes the place of the dot"),
            (
                self.sample != "dot" and self.model_fields_set & _DOT_ONLY,
                "--open, --fluctuation, --correlation and --coupling are for the dot",
            ),
            (is_dc and self.drains > 1, "the dc rack has no lock-in for a drain"),
        ):
            if is_wrong:
                raise ValueError(message)
        return self

    @property
    def four_terminals(self) -> bool:
        """Whether a second lock-in reads voltage probes."""
        return self.terminals == 4 or (self.terminals is None and self.rack == "qdac2")

    @property
    def channels(self) -> dict[str, str]:
        """The unit of each further channel that has a lock-in."""
        if self.sample == "dot" and self.rack != "dc":
            return {"hall": "V"}
        return terminal_units(self.drains)

    @property
    def gate_range_V(self) -> tuple[float, float]:
        """As the station file gives it."""
        return (-1.0, 0.0 if self.sample == "dot" else 1.0)

    @property
    def gate_names(self) -> list[str]:
        """As the station file and the log give them."""
        return [f"g{number}" for number in range(1, self.gates + 1)]

    @property
    def first_bias_V(self) -> float:
        """The bias at the start. A DC readout needs one, so there it has been left on."""
        return _FIRST_DC_BIAS_V if self.bias and self.rack == "dc" else 0.0
