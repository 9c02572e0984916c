"""The settings of the simulated dot, which its backend and the virtual cryostat share."""

from pydantic import Field

from mesoq.instruments.station.schema import Count, NotNegative, Number, Positive, Strict
from mesoq.simulators.dot import Dot
from mesoq.simulators.slow_noise import SlowNoise

BACKLASH_V = 5e-4


class DotSettings(Strict):
    """The arguments of ``Dot`` and of its ``SlowNoise``."""

    seed: Count = Field(default=0, description="Of the sample, its noise and the random faults.")
    open_e2_h: Number = Field(
        default=30.0, ge=1, le=1000, description="The dot's background rises from 1 e^2/h to this."
    )
    fluctuation_e2_h: NotNegative = Field(default=0.1, description="Of the dot, RMS, in e^2/h.")
    correlation_V: Positive = Field(
        default=0.018, description="Of the dot's gates, on average, in volts."
    )
    coupling: NotNegative = Field(
        default=0.2,
        le=1,
        description="The dot's gates act on their neighbours by up to this share.",
    )
    flicker_rms_V: NotNegative = Field(
        default=2e-4, description="1/f noise of each gate, RMS, in volts."
    )
    fluctuator_V: Number = Field(default=1e-3, description="The step of a fluctuator, in volts.")
    fluctuator_gate: Count = Field(default=1, ge=1, description="Its gate, counted from 1.")
    fluctuator_readings: Number = Field(
        default=300.0, ge=1, description="It switches once in so many readings, on average."
    )

    def dot(self, gates: int) -> Dot:
        """The sample itself."""
        shape = {"open_e2_h", "fluctuation_e2_h", "correlation_V", "coupling"}
        return Dot(gates, self.seed, **self.model_dump(include=shape))

    def slow_noise(self, gates: int) -> SlowNoise:
        """The offsets of its gates."""
        fluctuator = self.fluctuator_V, self.fluctuator_gate - 1, self.fluctuator_readings
        return SlowNoise(gates, self.seed, self.flicker_rms_V, *fluctuator)
