"""All that the reservoir knows of a device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mesoq.simulators import Wire
from mesoq.typing import Floats, Integers


@dataclass(frozen=True)
class Probe:
    """``measure(stage, volts)`` names each batch, so that a run can store it and resume."""

    measure: Callable[[str, Floats], Floats]
    short_path: Callable[[Floats, np.random.Generator], Integers]
    operating_point: Floats
    swing: Floats
    paths_are_final: bool = False  # a recording can only tell the order that it was measured in

    @classmethod
    def of(cls, conductor: Any, measure: Callable[[str, Floats], Floats] | None = None) -> "Probe":
        """For a ``ConductorBackend``, measured directly unless ``measure`` is given."""
        return cls(
            measure or (lambda stage, volts: conductor.measure(volts)),
            conductor.short_path,
            conductor.operating_point,
            conductor.swing,
            conductor.paths_are_final,
        )

    @classmethod
    def simulated(cls, wire: Wire, swing_V: float, noise_e2_h: float, seed: int) -> "Probe":
        """For studies over many samples, which need no station and store no readings."""
        rng = np.random.default_rng([seed, wire.seed, wire.gates])
        return cls(
            lambda stage, volts: (
                wire.conductance(volts, rng) + rng.normal(0, noise_e2_h, len(volts))
            ),
            lambda volts, rng: rng.permutation(len(volts)),
            np.zeros(wire.gates),
            np.full(wire.gates, swing_V),
        )

    @property
    def gates(self) -> int:
        return len(self.swing)

    def within(self, amplitude_V: float) -> "Probe":
        """With no swing above a chosen amplitude, so that it binds the calibration too."""
        return replace(self, swing=np.minimum(self.swing, amplitude_V or np.inf))

    def volts(self, offsets: Floats) -> Floats:
        """Encodings give offsets from the operating point; a device takes the whole voltage."""
        return self.operating_point + offsets
