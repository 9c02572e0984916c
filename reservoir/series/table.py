"""A table as its file holds it: what each column is, and which of them the user means."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import commonest_kind, decimal_mark, plain, to_numbers
from mesoq.reservoir.series.record import Names, TableFormat
from mesoq.typing import Floats

CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_TIME_NAME = re.compile(
    r"(t|.*(time|zeit|date|datum)(stamp|step)?|elapsed|epoch|year|month|week|day|step|xvalue)"
    r"(s|ms|us|μs|ns|sec|seconds|min|h|utc)?"
)
_COUNTER = re.compile(r"|.*(time|zeit).*|index|idx|id|sample|row|iteration|point|[ikn]|no|nr")
_YEAR, _MONTH = r"(1[89]|20)\d\d", r"(0[1-9]|1[012])"
_DATE_IN_DIGITS = re.compile(rf"{_YEAR}(\.{_MONTH}|{_MONTH}(\d\d){{0,4}})|{_MONTH}\.{_YEAR}")
_IN_DEGREES = re.compile(r"[(\[]\s*([mu\u00b5\u03bc]?K|\W?[CF])\s*[)\]]")


class Table:
    """Columns, each a pandas Series of text, floats or dates, and the names that each goes by.

    With a ``delimiter`` they come from text, and their index counts its lines; else it counts rows.
    """

    def __init__(
        self,
        name: str,
        columns: list[Any],
        names: list[tuple[str, ...]],
        format: TableFormat,
        delimiter: str = "",
    ) -> None:
        self.name, self.columns, self.names, self.format = name, columns, names, format
        self.delimiter, self.place = delimiter, "line" if delimiter else "row"
        self.samples = [[str(x) for x in c.iloc[:: 1 + len(c) // 50] if x != ""] for c in columns]
        self.kinds = [commonest_kind(sample) for sample in self.samples]
        for i in [i for i, kind in enumerate(self.kinds) if kind == "empty"]:  # or only sparse
            self.kinds[i] = commonest_kind(map(str, columns[i].drop_duplicates().iloc[:50]))
        # Without the unit in brackets: "Time (s)" is "time".
        self.keys = [plain(re.sub(r"[(\[/\uff08].*", "", "".join(own[:1]))) for own in names]

    def label(self, position: int) -> str:
        """A column's name, for messages and figures."""
        return next(iter(self.names[position]), f"column {position}")

    def where(self, row: int) -> str:
        """A row's place in the file, for messages."""
        return f"{self.place} {max(self.columns, key=len).index[row]}"

    def numbers(self, position: int) -> Floats:
        """A column as numbers, with NaN for whatever is none."""
        column, mark = self.columns[position], {"point": ".", "comma": ","}.get(self.format.decimal)
        if column.dtype.kind == "f":
            return np.array(column)
        return to_numbers(column.astype("string[pyarrow]"), self.delimiter, mark or "", self._mark)

    @cached_property
    def _mark(self) -> str:
        return decimal_mark(field for sample in self.samples[:100] for field in sample)

    def varies(self, position: int) -> bool:
        """Whether a column is more than a label, such as a sensor's number."""
        column = self.columns[position]
        return bool(((column != column.iloc[0]) & (column != "")).any())

    def find(self, wanted: Names) -> list[int]:
        """The positions of columns, given by name or position, in a list or between commas."""
        if isinstance(wanted, str | int):
            text = str(wanted).strip()
            whole = any(text in own for own in self.names)  # a name may hold a comma
            wanted = [text] if whole else [part for part in text.split(",") if part.strip()]
        found = [self._position(str(name).strip()) for name in wanted or ()]
        if twice := [i for i in set(found) if found.count(i) > 1]:
            raise InputError(f"the column {self.label(twice[0])} is given twice")
        return found

    def _position(self, wanted: str) -> int:
        exact = [i for i, own in enumerate(self.names) if wanted == self.label(i)]
        if not exact and wanted.isdecimal() and len(wanted) < 9 and int(wanted) < len(self.names):
            return int(wanted)
        key = plain(wanted) or wanted
        found = (
            exact
            or [i for i, own in enumerate(self.names) if key in map(plain, own)]
            or [i for i, own in enumerate(self.keys) if key == own]
        )
        if len(found) > 1:
            raise InputError(
                f"'{wanted}' fits several columns; give a position: {self.listed(found)}"
            )
        if not found:
            raise InputError(f"it has no column '{wanted}', only {self.listed()}")
        return found[0]

    def listed(self, positions: Iterable[int] = ()) -> str:
        """These columns, or all, by position and name."""
        every = list(positions) or range(len(self.names))
        shown = [f"{i} ({self.label(i)[:40]!r})" if self.names[i] else str(i) for i in every[:20]]
        return ", ".join(shown) + (f" and {len(every) - 20} more" if len(every) > 20 else "")

    def time_columns(self, sweeps: bool = True) -> list[int]:
        """The columns that say when. With ``sweeps``, so does a first one that rises evenly."""
        if str(self.format.time).lower() not in ("", "none"):
            return self.find(self.format.time)
        if sum(map(bool, self.samples)) < 2 and sum(map(bool, self.keys)) < 2:
            return []
        return [i for i in range(len(self.columns)) if self._says_when(i, sweeps)]

    def spells_dates(self, position: int) -> bool:
        """Whether a column's numbers are dates, as 20160701 is."""
        digits = [x.removesuffix(".0") for x in self.samples[position] if x[:1].isdecimal()]
        return bool(digits) and all(map(_DATE_IN_DIGITS.fullmatch, digits))

    def _says_when(self, position: int, sweeps: bool) -> bool:
        key, kind, label = self.keys[position], self.kinds[position], self.label(position)
        named = _TIME_NAME.fullmatch(key) and not (key == "t" and label[0] == "T")
        if kind == "text" and named and "date" not in self.kinds:
            # A time in an unknown spelling is refused, and not passed over with its gaps.
            return bool(re.search(r"\d", "".join(self.samples[position][:1])))
        if kind != "number" or (key == "t" and _IN_DEGREES.search(" ".join(self.names[position]))):
            return kind == "date"
        if key in CALENDAR and {"year", "month"} <= set(self.keys):
            return True
        counter = position == 0 and _COUNTER.fullmatch(key)
        first = position == 0 and (sweeps or counter) and len(self.columns[0]) > 2
        if self.spells_dates(position):
            return bool(named or first or min(map(len, self.samples[position])) >= 8)
        if not (named or first):
            return False
        numbers = self.numbers(position)
        numbers = numbers[np.isfinite(numbers)]
        steps = np.diff(numbers)
        rises, falls = ((sign * steps >= 0).sum() >= 0.9 * len(steps) for sign in (1, -1))
        steps = np.diff(np.sort(numbers)) if named else abs(steps)
        usual = np.median(steps) if len(steps) else 0
        even = usual > 0 and np.isclose(steps, usual, rtol=0.05, atol=0).mean() > 0.7
        # A gate or a field that is swept downwards is no clock, and must not turn the series round.
        return bool((rises or falls or even) if named else even and (rises or (falls and counter)))
