"""What a run may set besides the gates: a magnetic field, a bias, a temperature."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from mesoq.errors import InputError

_ROUNDING = 1e-12  # of a range, so that a target that was computed may touch its end


class Mover(ABC):
    """An instrument that ramps by itself, such as a magnet supply. Values are in the axis' unit."""

    @abstractmethod
    def position(self) -> float:
        """Ask the instrument where the axis stands."""

    @abstractmethod
    def start(self, target: float) -> None:
        """Set the target, and return at once."""

    @abstractmethod
    def arrived(self, target: float) -> bool:
        """Whether the axis rests at the target. Raises ``FaultError`` if it never will."""

    @abstractmethod
    def seconds(self, start: float, target: float) -> float:
        """How long that move should take."""

    @abstractmethod
    def halt(self) -> None:
        """Stop a move where it is."""

    def problems(self) -> list[str]:
        """Why the axis may not move, or its value cannot be trusted. Found by reading only."""
        return []


@dataclass(frozen=True)
class Stepped:
    """An axis that mesoq steps and parks as it does a gate, such as a bias.

    The backend serves the k-th such axis by its methods for gates, as number ``gates + k``.
    """

    max_step: float
    slew: float  # units per second
    park: float = 0.0


@dataclass(frozen=True)
class Axis:
    """A quantity with a unit and limits, and what moves it. A simulator's axis has no mover."""

    name: str
    unit: str
    low: float
    high: float
    mover: Mover | Stepped | None = None

    def checked(self, value: Any) -> float:
        """A target, refused unless it is a number inside the limits."""
        if np.iterable(value) or np.asarray(value).dtype.kind not in "fiu":
            raise InputError(f"{self.name} takes one number in {self.unit}, not {value!r:.60}")
        rounding = _ROUNDING * (self.high - self.low)
        if not self.low - rounding <= float(value) <= self.high + rounding:
            raise InputError(
                f"{float(value):.9g} {self.unit} is outside the range of {self.name}, "
                f"{self.low:g} to {self.high:g} {self.unit}"
            )
        return min(max(float(value), self.low), self.high)
