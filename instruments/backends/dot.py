"""The backend of the simulated dot."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from mesoq.instruments.backends.simulated import ModelledConductor, ModelledSettings
from mesoq.instruments.station.dot import BACKLASH_V, DotSettings
from mesoq.instruments.station.schema import NotNegative
from mesoq.simulators.dot import HALL_V_PER_E2_H
from mesoq.simulators.low_pass import through_lines
from mesoq.typing import Floats

_SKIPPED_AT_ONCE = 2**16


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
        return exact + self._read_noise(exact) * [1, HALL_V_PER_E2_H]

    def skip(self, volts: Floats) -> None:
        """Let the time of these readings pass."""
        for first in range(0, len(volts), _SKIPPED_AT_ONCE):
            self._felt(volts[first : first + _SKIPPED_AT_ONCE])

    def _felt(self, patterns: Floats) -> Floats:
        spans = np.ones(len(patterns))
        no_lag = np.zeros(len(self.gates))
        held = through_lines(self._lines, patterns, spans, no_lag, self.settings.backlash_V)
        return held + self.slow_noise.advance(spans)
