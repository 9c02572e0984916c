"""A table as its file holds it: what each column is, and which of them the user means."""

import calendar
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import (
    commonest_kind,
    decimal_mark,
    plain,
    to_numbers,
    without_unit,
)
from mesoq.reservoir.series.record import Names, TableFormat, listed, split_names
from mesoq.typing import Floats

CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_COUNTER = re.compile(r"|.*(time|zeit).*|index|idx|id|sample|row|iteration|point|[ikn]|no|nr")
_TIME_NAME = re.compile(
    r"(t|.*(time|zeit|date|datum)(stamp|step)?|elapsed|epoch|year|month|week|day|step|xvalue)"
    r"(s|ms|us|μs|ns|sec|seconds|min|h|utc)?"
)
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
_DATE_IN_DIGITS = re.compile(
    r"((1[89]|20)\d\d(\.(0[1-9]|1[012])|(0[1-9]|1[012])(\d\d){0,4})"
    r"|(0[1-9]|1[012])\.(1[89]|20)\d\d)(\.0)?|\D.*"
)
_TEMPERATURE = re.compile(r"T.*|.*[(\[]\s*([mu\u00b5\u03bc]?K|\W?[CF])\s*[)\]].*")
_UNIT = re.compile(r"\s*[(\[].*")
_DAY_DIGITS = 8  # so many that spell a date are one, whatever the column is called
_SAMPLE = 50  # fields, spread over a column, that show its kind
# A clock may stumble: the shares of its steps that must run one way, or be within 5% of the usual.
_ONE_WAY = 0.9
_EVEN = 0.7


@dataclass
class Table:
    """Columns, each a pandas Series of text, floats or dates, under rows of names.

    With a ``delimiter`` they come from text, and their index counts its lines; else it counts rows.
    """

    name: str
    columns: list[Any]
    headers: list[list[str]]  # the first labels the columns, and any finds them
    format: TableFormat
    delimiter: str = ""

    def __post_init__(self) -> None:
        self.positions = range(len(self.columns))
        self.samples = list(map(_sample, self.columns))
        self.kinds = list(map(commonest_kind, self.samples))

    @cached_property
    def keys(self) -> list[str]:
        """Each column's plain name, without its unit."""
        return [without_unit("".join(self.names(i)[:1])) for i in self.positions]

    def names(self, position: int) -> list[str]:
        """What the rows above a column call it."""
        return [row[position] for row in self.headers if any(row[position : position + 1])]

    def label(self, position: int) -> str:
        """A column's name, for messages and figures."""
        return next(iter(self.names(position)), f"column {position}")

    def where(self, row: int) -> str:
        """A row's place in the file, for messages."""
        return f"{'line' if self.delimiter else 'row'} {max(self.columns, key=len).index[row]}"

    def field(self, row: int, *positions: int) -> str:
        """What the file has there, for messages."""
        return " ".join(f"{self.columns[i].iloc[row]!s:.40}" for i in positions)

    def numbers(self, position: int) -> Floats:
        """A column as numbers, with NaN for whatever is none."""
        column = self.columns[position]
        if self.keys[position] == "month" and self.kinds[position] == "text":
            column = column.str[:3].str.lower().map(_MONTHS).astype(float)
        if column.dtype.kind == "f":
            return np.array(column)
        return to_numbers(column.astype("string[pyarrow]"), self.format.mark, self.usual_mark)

    @cached_property
    def usual_mark(self) -> str:
        """The decimal mark that some column proves. Else semicolons part decimal commas."""
        fields = list(chain(*self.samples[:_SAMPLE]))
        commas = self.delimiter == ";" and "," in "".join(fields)
        return decimal_mark(fields) or ("," if commas else "")

    def varies(self, position: int) -> bool:
        """Whether a column is more than a label, such as a sensor's number."""
        column = self.columns[position]
        return not column.isin([column.iloc[0], ""]).all()

    def find(self, wanted: Names) -> list[int]:
        """The positions of columns, given by name or position, in a list or between commas."""
        if isinstance(wanted, str | int):
            text = str(wanted).strip()
            whole = text and any(text in row for row in self.headers)  # a name may hold a comma
            wanted = [text] if whole else split_names(text)
        found = [self._position(str(name).strip()) for name in wanted or ()]
        for position in found:
            if found.count(position) > 1:
                raise InputError(f"the column {self.label(position)} is given twice")
        return found

    def _position(self, wanted: str) -> int:
        found = [i for i in self.positions if wanted == self.label(i)]
        if not found:
            if wanted in map(str, self.positions):
                return int(wanted)
            self.headers.sort(key=lambda row: wanted not in row)  # the user knows the names best
            found = [i for i in self.positions if wanted == _UNIT.sub("", self.label(i))]
        for loose in (plain, without_unit):
            found = found or [
                i for i in self.positions if plain(wanted) in map(loose, self.names(i))
            ]
        if len(found) > 1:
            raise InputError(
                f"'{wanted}' fits several columns; give a position: {self.listed(found)}"
            )
        if not found:
            raise InputError(f"it has no column '{wanted}', only {self.listed()}")
        return found[0]

    def listed(self, positions: Iterable[int] = ()) -> str:
        """These columns, or all, by position and name."""
        shown = positions or self.positions
        return listed(f"{i} ({self.label(i)!r:.42})" if self.names(i) else i for i in shown)

    def time_columns(self, sweeps: bool = True, restarts: bool = False) -> list[int]:
        """The columns that say when: those with dates, and those named so whose numbers run on.

        So does a first column that counts evenly, or with ``sweeps`` one that rises evenly. Where
        the time ``restarts`` in each sequence, its name is enough.
        """
        if self.format.has_time and self.format.time != "":
            return self.find(self.format.time)
        # A lone column is the data.
        if sum(map(any, zip(self.samples, self.keys, strict=True))) < 2:
            return []
        return [i for i in self.positions if self._says_when(i, sweeps, restarts)]

    def spells_dates(self, position: int) -> bool:
        """Whether a column may hold dates: as text, or as numbers such as 20160701."""
        if self.kinds[position] == "number":
            return all(map(_DATE_IN_DIGITS.fullmatch, self.samples[position]))
        return self.kinds[position] != "missing"

    def _says_when(self, position: int, sweeps: bool, restarts: bool) -> bool:
        key = self.keys[position]
        if key in CALENDAR and {"year", "month"} <= set(self.keys):
            return True
        temperature = key == "t" and _TEMPERATURE.fullmatch(" ".join(self.names(position)))
        named = _TIME_NAME.fullmatch(key) and not temperature
        if self.kinds[position] == "text" and named and "date" not in self.kinds:
            # A time in an unknown spelling is refused, and not passed over with its gaps.
            return bool(re.search(r"\d", self.samples[position][0]))
        if self.kinds[position] != "number" or temperature:
            return self.kinds[position] == "date"
        counter = _COUNTER.fullmatch(key)
        first = position == 0 and (sweeps or counter) and len(self.columns[0]) > 2
        if self.spells_dates(position):
            return bool(named or first or min(map(len, self.samples[position])) >= _DAY_DIGITS)
        if not (named or first):
            return False
        numbers = pd.Series(self.numbers(position)).dropna()
        steps = numbers.diff().dropna()
        rises = (steps >= 0).mean() >= _ONE_WAY
        falls = (steps <= 0).mean() >= _ONE_WAY
        if named:
            return bool(restarts or rises or falls or _are_even(numbers.sort_values().diff()))
        # A gate or a field that is swept downwards is no clock, and must not turn the series round.
        return bool((rises or (falls and counter)) and _are_even(steps))


def _sample(column: Any) -> list[str]:
    filled = np.flatnonzero(column.notna() & (column != ""))
    return [str(column.array[row]) for row in filled[:: 1 + len(filled) // _SAMPLE]]


def _are_even(steps: Any) -> bool:
    return bool((abs(steps.dropna() / steps.median() - 1) <= 0.05).mean() > _EVEN)
