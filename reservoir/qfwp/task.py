"""What a programmer is to learn, and the three computations that a training asks for."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.adam import Adam
from mesoq.typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class Task:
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
        if self.targets is not None and len(self.targets) != len(self.series):
            raise InputError(f"{len(self.targets)} targets do not fit {len(self.series)} inputs")
        return self.inputs if self.targets is None else as_columns(self.targets)

    @cached_property
    def training(self) -> Integers:
        """The rows to learn from."""
        return self._rows[self._rows < self.split]

    @cached_property
    def test(self) -> Integers:
        """The rows to score."""
        return self._rows[self._rows >= self.split]

    @cached_property
    def mean(self) -> Floats:
        """That of each input feature before the split."""
        return np.array([column.mean() for column in self.inputs[: self.split].T])

    def units_at(self, rows: Integers) -> Floats | float:
        """The units of these rows' errors, which are (rows, outputs)."""
        return as_columns(self.units)[rows] if np.ndim(self.units) else self.units

    @cached_property
    def _rows(self) -> Integers:
        if self.rows is None:
            return np.arange(self.window, len(self.series))
        rows = np.asarray(self.rows, np.int64)
        if len(rows) and not self.window <= rows.min() <= rows.max() < len(self.series):
            raise InputError(f"each row needs a target, and the {self.window} values before it")
        return rows


def as_columns(values: Floats | float) -> Floats:
    """(n,) or (n, columns) as contiguous doubles of (n, columns)."""
    array = np.ascontiguousarray(values, np.float64)
    return array[:, None] if array.ndim == 1 else array


class Descent(NamedTuple):
    """Asks for a step of Adam at each rate, on successive batches of the rows.

    The answer is the new state, the summed squared error, and the new weights' errors at the
    ``tested`` rows. On divergence the sum is NaN, and the rest means nothing.
    """

    state: Floats  # (3, weights): the weights and Adam's two moments
    rows: Integers
    rates: Floats
    done: int  # Adam's steps so far
    adam: Adam
    tested: Integers


class Errors(NamedTuple):
    """Asks for the predictions less the targets, as (rows, outputs)."""

    weights: Floats
    rows: Integers


class Products(NamedTuple):
    """Asks for [J e]^T [J e], with J the derivatives of the errors e by the model's lines."""

    weights: Floats
    rows: Integers


Request = Descent | Errors | Products
