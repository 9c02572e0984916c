"""All that the reservoir knows of a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mesoq.simulators.compiled import Floats, Integers


@dataclass(frozen=True)
class Probe:
    """``measure(stage, volts)`` names each batch, so that a run can store it and resume."""

    measure: Callable[[str, Floats], Floats]
    short_path: Callable[[Floats, np.random.Generator], Integers]
    operating_point: Floats
    swing: Floats

    @classmethod
    def of(cls, conductor: Any, measure: Callable[[str, Floats], Floats] | None = None) -> "Probe":
        """For a ``ConductorBackend``, measured directly unless ``measure`` is given."""
        return cls(
            measure or (lambda stage, volts: conductor.measure(volts)),
            conductor.short_path,
            conductor.operating_point,
            conductor.swing,
        )

    @property
    def gates(self) -> int:
        return len(self.swing)

    def volts(self, offsets: Floats) -> Floats:
        """Encodings give offsets from the operating point; a device takes the whole voltage."""
        return self.operating_point + offsets
