"""Between a series in its own units and what a model sees of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.simulators.compiled import Floats

MAX_STEPS = 1_000_000
_FURTHEST_INPUT = 5.0  # two whole training ranges past either end


@dataclass(frozen=True)
class Scale:
    """Maps ``low`` to -1 and ``high`` to 1: of the values, or of their ``changes`` in one step.

    With a ``floor`` the changes are relative: (x[t] - x[t - 1]) / max(x[t - 1], floor).
    """

    low: float
    high: float
    changes: bool = False
    floor: float = 0.0

    @property
    def half_range(self) -> float:
        return self.high / 2 - self.low / 2

    @property
    def learnt(self) -> str:
        return "relative" if self.floor else "changes" if self.changes else "values"

    @property
    def noun(self) -> str:
        return "relative changes" if self.floor else self.learnt

    def base(self, values: Floats) -> Floats:
        """What the change from each of these values is divided by."""
        return np.maximum(values, self.floor) if self.floor else np.ones_like(values)

    def seen(self, values: Floats) -> Floats:
        """What a model sees, before scaling. There is one change fewer than there are values."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.diff(values) / self.base(values[:-1]) if self.changes else values

    def apply(self, values: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return (self.seen(values) / 2 - self.low / 2) / self.half_range * 2 - 1

    def undo(self, scaled: Floats) -> Floats:
        return (scaled * self.half_range) + (self.low / 2 + self.high / 2)

    def with_room(self, values: ArrayLike, window: int, steps: int) -> Floats:
        """A model's last ``window`` inputs, followed by room for ``steps`` forecasts."""
        known, needed = np.asarray(values, np.float64), window + self.changes
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"the number of steps must be from 1 to {MAX_STEPS:,}, not {steps}")
        if known.ndim != 1 or len(known) < needed:
            raise InputError(f"the model needs a series of {needed} values, not {known.shape}")
        inputs = self.apply(known[-needed:])
        if not np.isfinite(inputs).all():
            raise InputError(f"the last {needed} values are not all finite")
        # Inputs are angles or voltages, so out there a model gives a plausible number by chance.
        if abs(inputs).max() > _FURTHEST_INPUT:
            raise InputError(
                f"the model learnt {self.noun} from {self.low:.6g} to {self.high:.6g}, and "
                f"cannot go on from one of {self.undo(inputs)[abs(inputs).argmax()]:.6g}; "
                "check the column and its unit, or train on this range"
            )
        return np.append(inputs, np.zeros(steps))

    def continuation(self, values: ArrayLike, forecasts: Floats) -> Floats:
        """What follows these values, in their units, by a model's successive outputs."""
        ahead = self.undo(forecasts)
        if self.changes:
            last = np.asarray(values, np.float64)[-1]
            for step, change in enumerate(ahead):
                last = ahead[step] = last + change * self.base(last)
        return ahead
