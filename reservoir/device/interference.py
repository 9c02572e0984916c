"""Whether a sweep of the magnetic field shows quantum interference."""

from dataclasses import dataclass

import numpy as np

from mesoq.reservoir.device.background import separate
from mesoq.reservoir.device.calibration import analyse_sweep
from mesoq.typing import Floats

_SYMMETRIC = 0.7  # the correlation of the ripples at B and -B


@dataclass(frozen=True)
class FieldResponse:
    """The conductance against a magnetic field, swept up and down through zero."""

    field_T: Floats  # (points,), rising and symmetric about zero
    passes: Floats  # (2, points), in e^2/h
    fluctuation: float = 0.0  # RMS about the background; zero for a smooth curve
    correlation_T: float | None = None  # the change of field over which their likeness halves
    symmetry: float | None = None  # of the ripples at B and -B. Onsager's relation gives 1

    @classmethod
    def of(cls, field_T: Floats, passes: Floats) -> "FieldResponse":
        """Take the magnetoresistance off, and judge what is left."""
        found = separate(field_T[:, None], passes)
        if not found.fluctuation:
            return cls(field_T, passes)
        ripples = passes - found.background(field_T[:, None])
        up, down = ripples - ripples.mean(axis=1, keepdims=True)
        symmetry = np.clip(up @ down[::-1] / (up @ down), -1, 1)  # two passes share no noise
        width = analyse_sweep(field_T, ripples).correlation_V
        return cls(field_T, passes, found.fluctuation, width, float(symmetry))

    @property
    def shows_interference(self) -> bool:
        """Whether there are reproducible ripples that are the same at B and -B."""
        return (self.symmetry or 0) >= _SYMMETRIC
