"""What the readers take and hand on. Nothing here is slow to import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mesoq.typing import Floats, Integers

MAX_BYTES = 500_000_000
MAX_COLUMNS = 20_000

Names = str | int | Sequence[str | int] | None  # of columns, or their positions


@dataclass(frozen=True)
class TableFormat:
    """What the user says of a file, in place of the reader's guess. A blank leaves the guess."""

    delimiter: str = ""  # one character, tab or space
    decimal: str = "auto"  # or point, or comma
    header: str | int = ""  # the line of the names, from 1, or none
    time: str | int = ""  # the time's columns, or none
    missing: str = ""  # marks for a missing value between commas, or none
    sheet: str = ""  # of a workbook
    run_id: str | int = ""  # in a QCoDeS database

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "TableFormat":
        """The format within a run's parameters."""
        return cls(*(str(settings.get(field.name, field.default)) for field in fields(cls)))

    @classmethod
    def for_new_file(cls, file: str | Path, settings: Mapping[str, Any]) -> "TableFormat":
        """A run's format. A file of another type than the run's keeps only its time and marks."""
        own = cls.of(settings)
        if Path(file).suffix.lower() == Path(str(settings.get("data", ""))).suffix.lower():
            return own
        return cls(time=own.time, missing=own.missing)


@dataclass(frozen=True, eq=False)
class Series:
    """Finite values, oldest first: (points,), or (points, columns) for several columns.

    Its stretches lie end to end. Within one the steps are even, and between two is a gap.
    """

    values: Floats
    name: str  # where it came from, for titles and results
    quantity: str  # what it measures, for the axis of a figure
    times: NDArray[Any] | None = None  # numbers or datetime64, where the source gives them
    cell: str | None = None
    notes: tuple[str, ...] = ()  # what the reader did that the user should hear of
    starts: tuple[int, ...] = (0,)  # the first point of each stretch
    gaps: tuple[str, ...] = ()  # the place and cause of the first hundred
    columns: tuple[str, ...] = ()  # their names, if there are several
    lyapunov_steps: float | None = None  # in which an error grows by e, if that is known

    @property
    def step_seconds(self) -> float | None:
        """The mean step within the stretches. It is known only from dates."""
        if self.times is None or self.times.dtype.kind != "M":
            return None
        steps = np.delete(np.diff(self.times), np.array(self.starts[1:], int) - 1)
        return float(np.mean(steps / np.timedelta64(1, "s"))) if len(steps) else None


@dataclass(frozen=True, eq=False)
class Examples:
    """The complete rows of a table, in time order if it has a time. See also ``Series``."""

    inputs: Floats  # (rows, inputs)
    targets: NDArray[Any]  # (rows, targets), or (rows,) of text for labels
    input_names: list[str]
    target_names: list[str]
    name: str
    times: NDArray[Any] | None
    starts: tuple[int, ...]
    notes: tuple[str, ...]
    rows: Integers  # the place of each among the table's rows
    row_count: int
