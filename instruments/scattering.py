"""A simulated wire with read noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mesoq.instruments.computed import ComputedConductor
from mesoq.instruments.readings import Floats
from mesoq.instruments.schema import Count, NotNegative, Number, Strict
from mesoq.instruments.settings import ConductorSettings, Gate
from mesoq.simulators import Wire


class WireSettings(Strict):
    modes: Count
    impurities: Count
    mean_free_path: Number
    seed: Count
    coherence_length: Number | None = None
    members: Count = 2000


class ScatteringSettings(ConductorSettings[Gate]):
    wire: WireSettings
    noise_e2_h: NotNegative


class ScatteringConductor(ComputedConductor):
    """``wire.conductance`` plus Gaussian noise."""

    Settings = ScatteringSettings
    settings: ScatteringSettings

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        wire = self.settings.wire
        self.wire = Wire(gates=len(self.gates), **wire.model_dump())
        operations = wire.modes * wire.impurities * (min(wire.modes, wire.impurities) + 4)
        members = 1 if wire.coherence_length is None else wire.members
        self.seconds_per_pattern = 5e-10 * members * (operations + 200)
        self.reseed(wire.seed)

    def reseed(self, seed: int | Sequence[int]) -> None:
        self._noise, self._ensembles = np.random.default_rng(seed).spawn(2)

    def answer(self, patterns: Floats) -> Floats:
        noise = self._noise.normal(0.0, self.settings.noise_e2_h, len(patterns))
        return self.wire.conductance(patterns, rng=self._ensembles) + noise

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"simulated": True}
