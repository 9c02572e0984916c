"""Adam with decoupled decay (Loshchilov and Hutter, 2019), for one NumPy array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_MEAN_KEPT, _SQUARE_KEPT = 0.9, 0.99  # from step to step
_LEAST_SLOPE = 1e-8


@dataclass
class Adam:
    """An array that moves down a noisy gradient, in place."""

    array: Any
    rate: float
    decay: float = 0.0
    _mean: Any = 0.0
    _square: Any = 0.0
    _steps: int = 0

    def descend(self, gradient: Any, pace: float) -> None:
        """One step, at this share of the full rate."""
        self._steps += 1
        self._mean += (1 - _MEAN_KEPT) * (gradient - self._mean)
        self._square += (1 - _SQUARE_KEPT) * (gradient**2 - self._square)
        typical = np.sqrt(self._square / (1 - _SQUARE_KEPT**self._steps)) + _LEAST_SLOPE
        rate = self.rate * pace
        self.array *= 1 - rate * self.decay
        self.array -= rate / (1 - _MEAN_KEPT**self._steps) * self._mean / typical
