"""What the readers take and hand on. Nothing here is slow to import."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

MAX_BYTES = 500_000_000
MAX_COLUMNS = 20_000

Names = str | int | Sequence[str | int] | None  # of columns, or their positions


def split_names(text: str) -> list[str]:
    """What stands between the commas."""
    return re.findall(r"[^,\s](?:[^,]*[^,\s])?", text)


def listed(things: Iterable[Any], separator: str = ", ") -> str:
    """As many of the things as suit a message."""
    return textwrap.shorten(separator.join(map(str, things)), 400, placeholder=" ...")


@dataclass(frozen=True)
class TableFormat:
    """What the user says of a file, in place of the reader's rules. A blank leaves the rule."""

    delimiter: str = ""  # one character, tab or space
    decimal: str = "auto"  # or point, or comma
    header: str | int = ""  # the line of the names, from 1, or none
    time: str | int = ""  # the time's columns, or none
    missing: str = ""  # marks for a missing value between commas, or none
    sheet: str = ""  # of a workbook
    run_id: str | int = ""  # in a QCoDeS database

    @property
    def marks(self) -> list[str]:
        """For a missing value."""
        return split_names(self.missing)

    @property
    def mark(self) -> str:
        """The decimal mark, if it is given."""
        return {"point": ".", "comma": ","}.get(self.decimal, "")

    @property
    def has_time(self) -> bool:
        """Whether the rows may be put in order by a time."""
        return str(self.time).lower() != "none"

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "TableFormat":
        """The format within a run's parameters."""
        return cls(*(str(settings.get(field.name, field.default)) for field in fields(cls)))

    @classmethod
    def for_new_file(cls, file: str | Path, settings: Mapping[str, Any]) -> "TableFormat":
        """A run's format. A file of another type than the run's keeps only its time and marks."""
        trained = cls.of(settings)
        if Path(file).suffix.lower() == Path(str(settings.get("data", ""))).suffix.lower():
            return trained
        return cls(time=trained.time, missing=trained.missing)


@dataclass(frozen=True, eq=False)
class Series:
    """Finite values, oldest first: (points,), or (points, columns) for several columns.

    Its stretches lie end to end. Within one the steps are even, and between two is a gap.
    """

    values: NDArray[Any]
    name: str  # where it came from, for titles and results
    quantity: str  # what it measures, for the axis of a figure
    times: NDArray[Any] | None = None  # numbers, dates or durations, where the source gives them
    cell: str | None = None
    notes: tuple[str, ...] = ()  # what the reader did that the user should hear of
    starts: tuple[int, ...] = (0,)  # the first point of each stretch
    gaps: tuple[str, ...] = ()  # the place and cause of the first hundred
    columns: tuple[str, ...] = ()  # their names, if there are several
    lyapunov_steps: float | None = None  # in which an error grows by e, if that is known
    step_seconds: float | None = None  # the mean within the stretches, if the time has a unit
