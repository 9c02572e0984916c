"""Each gate's range, and the check that a whole batch passes before its first write."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qcodes.validators import Numbers

from mesoq.errors import InputError
from mesoq.instruments.station.settings import ROUNDING_V, Gate
from mesoq.typing import Floats

MOST_VOLTAGES = 200_000_000  # patterns times gates in one batch: 1.6 GB


@dataclass(frozen=True)
class Limits:
    """One value for each gate, in the order of the columns. The arrays are read-only."""

    names: tuple[str, ...]
    low: Floats
    high: Floats
    operating_point: Floats
    swing: Floats
    park: Floats

    @classmethod
    def of(cls, gates: Mapping[str, Gate]) -> "Limits":
        rows = [(*g.range_V, g.operating_point_V, g.swing_V, g.park_V) for g in gates.values()]
        table = np.array(rows, dtype=float)
        table[:, 4] = table[:, 4].clip(table[:, 0], table[:, 1])  # a simulated gate need not say
        table.setflags(write=False)
        return cls(tuple(gates), *table.T)

    def checked_batch(self, volts: ArrayLike, to_write: bool = True) -> Floats:
        """``to_write`` takes a private copy first, so that nothing can change after the check."""
        given = _real(volts)
        if given.ndim != 2 or given.shape[1] != len(self.names):
            raise InputError(
                f"volts must have the shape (patterns, {len(self.names)}), not {given.shape}"
            )
        if given.size > MOST_VOLTAGES:
            most = MOST_VOLTAGES // len(self.names)
            raise InputError(f"a batch may hold {most:,} patterns, not {len(given):,}")
        patterns = np.array(given, dtype=float, order="C", copy=to_write or None)
        lowest, highest = self._bounds
        inside = (patterns >= lowest) & (patterns <= highest)
        if not inside.all():
            row, column = np.unravel_index(np.argmin(inside), inside.shape)
            raise InputError(f"pattern {row}: {self._refusal(int(column), patterns[row, column])}")
        return patterns

    def checked_targets(self, targets: Mapping[str, float]) -> dict[int, float]:
        columns = {}
        for name, volts in targets.items():
            if name not in self.names:
                raise InputError(f"no gate is named {name} (there are {', '.join(self.names)})")
            column = self.names.index(name)
            columns[column] = self.checked_target(column, volts)
        return columns

    def checked_target(self, column: int, volts: Any) -> float:
        if not isinstance(volts, float) and (volts := _real(volts)).ndim:
            name = self.names[column]
            raise InputError(f"gate {name} takes one voltage, not the shape {volts.shape}")
        lowest, highest = self._bounds
        if not lowest[column] <= float(volts) <= highest[column]:
            raise InputError(self._refusal(column, float(volts)))
        return float(volts)

    def validator(self, name: str) -> Numbers:
        """Lets QCoDeS sweeps check their setpoints before they start."""
        return _GateRange(self, name)

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        return self.low - ROUNDING_V, self.high + ROUNDING_V

    def _refusal(self, column: int, volts: float) -> str:
        if np.isnan(volts):
            return f"gate {self.names[column]} was given NaN"
        return (
            f"{volts:.9g} V is outside the range of gate {self.names[column]}, "
            f"{self.low[column]:g} to {self.high[column]:g} V"
        )


class _GateRange(Numbers):
    def __init__(self, limits: Limits, name: str) -> None:
        column = limits.names.index(name)
        super().__init__(float(limits.low[column]), float(limits.high[column]))
        self._limits, self._column = limits, column

    def validate(self, value: object, context: str = "") -> None:
        self._limits.checked_target(self._column, value)


def _real(volts: ArrayLike) -> Floats:
    try:
        array = np.asarray(volts)
    except ValueError:
        raise InputError("volts must be a table with rows of equal length") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"volts must be real numbers, not {array.dtype.name}")
    if np.ma.is_masked(volts):
        raise InputError("volts must have no masked values")
    return array
