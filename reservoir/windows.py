"""Windows of a series and what follows each: the examples that every forecasting model learns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.typing import Floats, Integers

OneStepModel = Callable[[Floats], Floats]  # from `rows_of` windows to (windows, outputs)
Learning = Callable[["Windows"], OneStepModel]  # fits one to the training rows

_VALUES_AT_ONCE = 500_000  # 4 MB
_FEWEST_ROWS_AT_ONCE = 2048  # or a factorisation in blocks would mostly repeat itself


@dataclass(frozen=True, eq=False)
class Windows:
    """Predict ``targets[t]`` from ``series[t - window : t]``, for each t in ``rows``.

    ``series`` is (n,) or (n, features), and ``targets`` (n,) or (n, outputs): by default the series
    itself. ``rows`` ascend, and by default are all that have a window; leave out those whose window
    spans a gap. Rows before ``split`` train, and the others test. Each error is reported times
    ``units``, which is a number, (n,) or (n, outputs).
    """

    series: Floats
    window: int
    split: int
    units: Floats | float = 1.0
    targets: Floats | None = None
    rows: Integers | None = None

    @cached_property
    def inputs(self) -> Floats:
        """The series, as (n, features)."""
        return as_columns(self.series)

    @cached_property
    def wanted(self) -> Floats:
        """The targets, as (n, outputs)."""
        if self.targets is None:
            return self.inputs
        if len(self.targets) != len(self.series):
            raise InputError(f"{len(self.targets)} targets do not fit {len(self.series)} inputs")
        return as_columns(self.targets)

    @cached_property
    def all_rows(self) -> Integers:
        """The rows to learn from, and then those to score."""
        if self.rows is None:
            return np.arange(self.window, len(self.series))
        rows = np.asarray(self.rows, np.int64)
        if np.any((rows < self.window) | (rows >= len(self.series))):
            raise InputError(f"each row needs a target, and the {self.window} values before it")
        return rows

    @cached_property
    def training(self) -> Integers:
        """The rows to learn from."""
        return self.all_rows[self.all_rows < self.split]

    @cached_property
    def test(self) -> Integers:
        """The rows to score."""
        return self.all_rows[len(self.training) :]

    def units_at(self, rows: Integers) -> Floats | float:
        """The units of these rows' errors, which are (rows, outputs)."""
        return as_columns(self.units)[rows] if np.ndim(self.units) else self.units

    def test_errors(self, outputs: Floats) -> Floats:
        """The errors (rows, outputs) of a model's outputs for the test rows, in their units."""
        wanted = self.wanted[self.test]
        return (outputs.reshape(wanted.shape) - wanted) * self.units_at(self.test)


def as_columns(values: ArrayLike) -> Floats:
    """(n,) or (n, columns) as contiguous doubles of (n, columns)."""
    array = np.ascontiguousarray(values, np.float64)
    return array[:, None] if array.ndim == 1 else array


def windows_before(values: Floats, rows: Integers, window: int) -> Floats:
    """The ``window`` values before each row, from a series of (points, columns)."""
    return values.take(rows[:, None] + np.arange(-window, 0), axis=0)


def rows_of(windows: Floats) -> Floats:
    """Each of (windows, values in view, columns) as one row, with the latest values first."""
    return np.ascontiguousarray(windows[:, ::-1]).reshape(len(windows), -1)


def blocks_of(rows: Integers, width: int) -> Iterator[Integers]:
    """The rows, so many at once that ``width`` values for each take little memory."""
    size = max(_VALUES_AT_ONCE // width, _FEWEST_ROWS_AT_ONCE)
    return (rows[first : first + size] for first in range(0, len(rows), size))
