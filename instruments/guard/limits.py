"""Where the gates may stand: each one's range, and the limits on their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from qcodes.validators import Numbers

from mesoq.errors import InputError
from mesoq.instruments.guard.axes import CheckedRange
from mesoq.instruments.station.settings import ROUNDING_V, Difference, Gate
from mesoq.typing import Floats

MOST_VOLTAGES = 200_000_000  # patterns times gates in one batch: 1.6 GB


class Group(NamedTuple):
    """Gates, by column, of which no two may be more than ``spread`` volts apart."""

    columns: list[int]
    spread: float


@dataclass(frozen=True)
class Limits:
    """One value for each gate, in the order of the columns. The arrays are read-only."""

    names: tuple[str, ...]
    low: Floats
    high: Floats
    operating_point: Floats
    swing: Floats
    park: Floats
    groups: tuple[Group, ...] = ()

    @classmethod
    def of(cls, gates: Mapping[str, Gate], differences: Sequence[Difference] = ()) -> "Limits":
        """The limits that a station file states."""
        rows = [(*g.range_V, g.operating_point_V, g.swing_V, g.park_V) for g in gates.values()]
        table = np.array(rows, dtype=float)
        table[:, 4] = table[:, 4].clip(table[:, 0], table[:, 1])  # a simulated gate need not say
        table.setflags(write=False)
        names = tuple(gates)
        groups = tuple(Group([names.index(g) for g in d.gates], d.max_V) for d in differences)
        low, high, operating_point, swing, park = table.T
        return cls(names, low, high, operating_point, swing, park, groups)

    @property
    def fixed(self) -> NDArray[np.bool_]:
        """Which gates no task moves: those with a swing of 0."""
        return np.asarray(self.swing == 0)

    def checked_batch(self, volts: ArrayLike, to_write: bool = True) -> Floats:
        """Refuse (patterns, gates) volts unless every pattern keeps every limit.

        ``to_write`` takes a private copy first, so that nothing can change after the check.
        """
        given = _real(volts)
        if given.ndim != 2 or given.shape[1] != len(self.names):
            raise InputError(
                f"volts must have the shape (patterns, {len(self.names)}), not {given.shape}"
            )
        if given.size > MOST_VOLTAGES:
            most = MOST_VOLTAGES // len(self.names)
            raise InputError(f"a batch may hold {most:,} patterns, not {len(given):,}")
        patterns = np.array(given, dtype=float, order="C", copy=to_write or None)
        if breach := self.out_of_range(patterns) or self.too_far_apart(patterns):
            raise InputError(f"pattern {breach[0]}: {breach[1]}")
        return patterns

    def out_of_range(self, patterns: Floats, start: Floats | None = None) -> tuple[int, str] | None:
        """The first pattern that leaves a range, and how.

        A gate that is outside its range at ``start`` may stay there, or come closer.
        """
        lowest, highest = self._bounds
        if start is not None:
            lowest, highest = np.fmin(lowest, start), np.fmax(highest, start)
        inside = (patterns >= lowest) & (patterns <= highest)
        if inside.all():
            return None
        row, column = np.unravel_index(np.argmin(inside), inside.shape)
        return int(row), self._refusal(int(column), patterns[row, column])

    def too_far_apart(
        self, patterns: Floats, start: Floats | None = None, slack: float = ROUNDING_V
    ) -> tuple[int, str] | None:
        """A pattern that breaks a limit between gates, and how.

        Gates that are too far apart at ``start`` may stay so, or come closer.
        """
        for columns, spread in self.groups:
            allowed = spread if start is None else max(spread, float(np.ptp(start[columns])))
            apart = np.ptp(patterns[:, columns], axis=1)
            if (broken := apart > allowed + slack).any():
                row = int(broken.argmax())
                volts = patterns[row, columns]
                high, low = (self.names[columns[i]] for i in (volts.argmax(), volts.argmin()))
                return row, (
                    f"gates {high} at {volts.max():.6g} V and {low} at {volts.min():.6g} V are "
                    f"{apart[row]:.6g} V apart, where the station allows {spread:g} V"
                )
        return None

    def checked_target(self, column: int, volts: Any) -> float:
        """One voltage for one gate, refused unless it is a number inside the range."""
        if not isinstance(volts, float) and (volts := _real(volts)).ndim:
            name = self.names[column]
            raise InputError(f"gate {name} takes one voltage, not the shape {volts.shape}")
        lowest, highest = self._bounds
        if not lowest[column] <= float(volts) <= highest[column]:
            raise InputError(self._refusal(column, float(volts)))
        return float(volts)

    def validator(self, name: str) -> Numbers:
        """Lets QCoDeS sweeps check their setpoints before they start."""
        column = self.names.index(name)
        return CheckedRange(
            self.low[column], self.high[column], partial(self.checked_target, column)
        )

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
