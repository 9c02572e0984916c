"""What the readers hand on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mesoq.simulators.dynamics import MAX_POINTS

__all__ = ["MAX_BYTES", "MAX_COLUMNS", "MAX_POINTS", "Series", "Table"]

MAX_BYTES = 500_000_000
MAX_COLUMNS = 20_000


@dataclass(frozen=True, eq=False)
class Series:
    """Finite values at even steps, oldest first."""

    values: NDArray[np.float64]
    name: str  # where it came from, for titles and results
    quantity: str  # what it measures, for the axis of a figure
    times: NDArray[Any] | None = None  # numbers or datetime64, where the source gives them
    cell: str | None = None
    notes: tuple[str, ...] = ()  # what the reader did that the user should hear of

    @property
    def step_seconds(self) -> float | None:
        """Known only from dates, since a plain number has no unit."""
        if self.times is None or self.times.dtype.kind != "M" or len(self.times) < 2:
            return None
        return float((self.times[-1] - self.times[0]) / np.timedelta64(1, "s")) / (
            len(self.times) - 1
        )


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as a file holds them: pandas Series of text or numbers, indexed by their place."""

    columns: list[Any]
    names: list[tuple[str, ...]]  # for each column, what the rows above the data call it
    place: str  # what the index counts: "line" or "row"
    delimiter: str = ""
    empty_row: int | None = None  # the first among the data that may stand for missing values

    def label(self, position: int) -> str:
        return next(iter(self.names[position]), f"column {position}")
