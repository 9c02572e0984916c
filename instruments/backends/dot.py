"""The simulated dot: its settings, which the virtual cryostat shares, and its backend."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from mesoq.instruments.backends.simulated import ModelledConductor, ModelledSettings
from mesoq.instruments.station.schema import Count, NotNegative, Number, Positive, Strict
from mesoq.simulators.dot import HALL_V_PER_E2_H, Dot
from mesoq.simulators.low_pass import through_lines
from mesoq.simulators.slow_noise import SlowNoise
from mesoq.typing import Floats

BACKLASH_V = 5e-4
_SKIPPED_AT_ONCE = 2**16


class DotSettings(Strict):
    """The arguments of ``Dot`` and of its ``SlowNoise``."""

    seed: Count = Field(default=0, description="Of the sample, its noise and the random faults.")
    open_e2_h: Annotated[Number, Field(ge=1, le=1000)] = Field(
        default=30.0, description="The dot's background rises from 1 e^2/h to this."
    )
    fluctuation_e2_h: NotNegative = Field(default=0.1, description="Of the dot, RMS, in e^2/h.")
    correlation_V: Positive = Field(
        default=0.018, description="Of the dot's gates, on average, in volts."
    )
    coupling: Annotated[NotNegative, Field(le=1)] = Field(
        default=0.2, description="The dot's gates act on their neighbours by up to this share."
    )
    flicker_rms_V: NotNegative = Field(
        default=2e-4, description="1/f noise of each gate, RMS, in volts."
    )
    fluctuator_V: Number = Field(default=1e-3, description="The step of a fluctuator, in volts.")
    fluctuator_gate: Annotated[Count, Field(ge=1)] = Field(
        default=1, description="Its gate, counted from 1."
    )
    fluctuator_readings: Annotated[Number, Field(ge=1)] = Field(
        default=300.0, description="It switches once in so many readings, on average."
    )

    def dot(self, gates: int) -> Dot:
        """The sample itself."""
        shape = {"open_e2_h", "fluctuation_e2_h", "correlation_V", "coupling"}
        return Dot(gates, self.seed, **self.model_dump(include=shape))

    def slow_noise(self, gates: int) -> SlowNoise:
        """The offsets of its gates."""
        fluctuator = self.fluctuator_V, self.fluctuator_gate - 1, self.fluctuator_readings
        return SlowNoise(gates, self.seed, self.flicker_rms_V, *fluctuator)


class DotConductorSettings(ModelledSettings):
    """What a station file says about a simulated dot."""

    dot: DotSettings = Field(default_factory=DotSettings)
    backlash_V: NotNegative = BACKLASH_V

    @model_validator(mode="after")
    def _has_the_fluctuators_gate(self) -> Self:
        if self.dot.fluctuator_gate > len(self.gates):
            raise ValueError(f"dot.fluctuator_gate must be at most {len(self.gates)}")
        return self


class DotConductor(ModelledConductor):
    """A simulated ``Dot`` with the channel ``hall``, slow noise, backlash and read noise.

    Time passes by one step with each reading. So a resumed run, which skips what it has
    measured, finds the sample as it left it.
    """

    Settings = DotConductorSettings
    settings: DotConductorSettings
    seconds_per_pattern = 1e-5

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        self.dot = self.settings.dot.dot(len(self.gates))
        self.slow_noise = self.settings.dot.slow_noise(len(self.gates))
        self._lines = np.tile(self.operating_point, (2, 1))
        self._add_channels({"hall": "V"})
        self.reseed(self.settings.dot.seed)

    def answer(self, patterns: Floats) -> Floats:
        """(n, 2): the conductance and the Hall voltage, each with its noise."""
        exact = self.dot.signals(self._felt(patterns), **self._conditions)
        return np.asarray(exact + self._read_noise(exact) * [1, HALL_V_PER_E2_H])

    def skip(self, volts: Floats) -> None:
        """Let the time of these readings pass."""
        for first in range(0, len(volts), _SKIPPED_AT_ONCE):
            self._felt(volts[first : first + _SKIPPED_AT_ONCE])

    def _felt(self, patterns: Floats) -> Floats:
        spans = np.ones(len(patterns))
        no_lag = np.zeros(len(self.gates))
        held = through_lines(self._lines, patterns, spans, no_lag, self.settings.backlash_V)
        return held + self.slow_noise.advance(spans)
