"""Where the gates may stand: each one's range, and the limits on their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import InputError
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
        lowest = self.low - ROUNDING_V
        highest = self.high + ROUNDING_V
        if start is not None:
            lowest = np.fmin(lowest, start)
            highest = np.fmax(highest, start)
        inside = (patterns >= lowest) & (patterns <= highest)
        if inside.all():
            return None
        row, column = np.unravel_index(np.argmin(inside), inside.shape)
        volts = patterns[row, column]
        if np.isnan(volts):
            return int(row), f"gate {self.names[column]} was given NaN"
        return int(row), (
            f"{volts:.9g} V is outside the range of gate {self.names[column]}, "
            f"{self.low[column]:g} to {self.high[column]:g} V"
        )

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
