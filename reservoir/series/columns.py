"""From a table to a series: which column is measured, which is the time, and what is missing."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.series import times as clock
from mesoq.reservoir.series.fields import commonest_kind, decimal_mark, kind_of, plain, to_numbers
from mesoq.reservoir.series.record import Series, Table

_TIME_NAME = re.compile(
    r"(t|(unix|elapsed|date)?time(stamp|step)?|date|datum|zeit|epoch|year|month|week|day|step)"
    r"(s|ms|us|μs|ns|sec|seconds|min|h|utc)?"
)
_YEAR, _MONTH = r"(1[89]|20)\d\d", r"(0[1-9]|1[012])"
_DATE_IN_DIGITS = re.compile(rf"{_YEAR}(\.{_MONTH}|{_MONTH}(\d\d){{0,4}})|{_MONTH}\.{_YEAR}")
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")


def series_from(table: Table, name: str, wanted: str | None) -> Series:
    columns = _Columns(table)
    position = columns.only_measured() if wanted is None else columns.find(wanted)
    label, fields = table.label(position), table.columns[position]
    values = columns.numbers(position)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        field = str(fields.iloc[bad[0]])
        fault = "is missing" if kind_of(field) in ("empty", "missing") else "is not a number"
        shown = f" ('{field[:40]}')" if field else ""
        raise InputError(
            f"{table.place} {fields.index[bad[0]]}: the value of {label} {fault}{shown}"
        )

    name = f"{name}, {label}" if len(table.columns) > 1 else name
    quantity = label if table.names[position] else "value"
    axes = [
        axis
        for axis in columns.axes
        if axis != position and len(table.columns[axis]) == len(values)
    ]
    if not axes:
        return Series(values, name, quantity)
    times, order = clock.in_order(*columns.time_readings(axes), table.place)
    notes = ("the rows were put in time order",) if (np.diff(order) < 0).any() else ()
    return Series(values[order], name, quantity, times, notes=notes)


def _varies(column: Any) -> bool:
    return bool((column != column.iloc[0]).any())


class _Columns:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.heads = [[str(x) for x in c.iloc[:: 1 + len(c) // 50]] for c in table.columns]
        self.kinds = [commonest_kind(head) for head in self.heads]
        # Without the unit in brackets: "Time (s)" is "time".
        self.keys = [plain(re.sub(r"[(\[].*", "", "".join(n[:1]))) for n in table.names]
        # A time in an unknown spelling is refused, and not passed over with its gaps.
        for i, key in enumerate(self.keys):
            numbered = re.search(r"\d", self.heads[i][0]) and "date" not in self.kinds
            if self.kinds[i] == "text" and numbered and _TIME_NAME.fullmatch(key):
                self.kinds[i] = "date"

    @cached_property
    def mark(self) -> str | None:
        return decimal_mark(field for head in self.heads[:100] for field in head)

    def numbers(self, position: int) -> NDArray[np.float64]:
        column = self.table.columns[position]
        if column.dtype.kind == "f":
            return np.array(column)
        return to_numbers(column.astype("string[pyarrow]"), self.table.delimiter, self.mark)

    @cached_property
    def axes(self) -> list[int]:
        """The columns that say when, and not what."""
        if sum(kind != "empty" for kind in self.kinds) < 2 and not any(
            _TIME_NAME.fullmatch(key) and (np.diff(self.numbers(i)) > 0).all()
            for i, key in enumerate(self.keys)
        ):
            return []
        return [i for i, kind in enumerate(self.kinds) if kind == "date" or self._counts(i)]

    def _counts(self, position: int) -> bool:
        key = self.keys[position]
        if self.kinds[position] != "number":
            return False
        if key in _CALENDAR and len(set(_CALENDAR) & set(self.keys)) > 1:
            return True
        temperature = position > 0 and key == "t" and self.table.label(position).startswith("T")
        named = _TIME_NAME.fullmatch(key) and not temperature
        if not named and (position > 0 or len(self.table.columns[0]) < 3):
            return False
        if self._spells_dates(position):
            return True
        numbers = self.numbers(position)
        numbers = numbers[np.isfinite(numbers)]
        one_way = max((np.diff(numbers) >= 0).sum(), (np.diff(numbers) <= 0).sum())
        ordered = one_way >= 0.9 * (len(numbers) - 1)
        steps = np.diff(np.sort(numbers))
        usual = np.median(steps) if len(steps) else 0
        even = usual > 0 and np.isclose(steps, usual, rtol=0.05, atol=0).mean() > 0.7
        # A step may be a height, so a short name needs values that look like times too.
        return bool("time" in key or ordered or even) if named else bool(ordered and even)

    def _spells_dates(self, position: int) -> bool:
        is_text = self.table.columns[position].dtype.kind != "f"
        return is_text and all(map(_DATE_IN_DIGITS.fullmatch, self.heads[position]))

    def only_measured(self) -> int:
        numeric = [i for i, kind in enumerate(self.kinds) if kind == "number"]
        measured = [i for i in numeric if i not in self.axes]
        if len(measured) > 1:  # a constant column is a label, such as a sensor's number
            measured = [i for i in measured if _varies(self.table.columns[i])] or measured
        if len(measured) > 1:
            raise InputError(f"choose a column with --column: {self._listed(measured)}")
        if not measured:
            raise InputError(f"no column holds a measured quantity: {self._listed()}")
        return measured[0]

    def find(self, wanted: str) -> int:
        names = self.table.names
        exact = [i for i, own in enumerate(names) if wanted in own]
        if not exact and wanted.isdecimal() and len(wanted) < 9 and int(wanted) < len(names):
            return int(wanted)
        key = plain(wanted) or wanted
        found = (
            exact
            or [i for i, own in enumerate(names) if key in map(plain, own)]
            or [i for i, own in enumerate(self.keys) if key == own]
        )
        if len(found) > 1:
            raise InputError(
                f"'{wanted}' fits several columns; give a position: {self._listed(found)}"
            )
        if not found:
            raise InputError(f"it has no column '{wanted}', only {self._listed()}")
        return found[0]

    def _listed(self, positions: list[int] | None = None) -> str:
        every = positions or range(len(self.kinds))
        shown = [
            " ".join([str(i), *(f"({n[:40]!r})" for n in self.table.names[i][:1])])
            for i in every[:20]
        ]
        return ", ".join(shown) + (f" and {len(every) - 20} more" if len(every) > 20 else "")

    def time_readings(self, axes: list[int]) -> tuple[Iterator[NDArray[Any]], Any]:
        """The ways to read the time, and the time as the file spells it."""
        columns = self.table.columns
        dates = [i for i in axes if self.kinds[i] == "date" and _varies(columns[i])]
        if dates:
            shown = columns[dates[0]].astype("string[pyarrow]").fillna("")
            if len(dates) > 1 and ":" not in shown.iloc[0] and ":" in self.heads[dates[1]][0][:3]:
                shown = (
                    shown + " " + columns[dates[1]]
                )  # the day in one column, the clock in the next
            return clock.readings_of(shown), shown
        parts = {self.keys[i]: i for i in axes if self.keys[i] in _CALENDAR}
        if {"year", "month"} <= parts.keys():
            frame = pd.DataFrame({"day": 1} | {key: self.numbers(i) for key, i in parts.items()})
            times = pd.to_datetime(frame, errors="coerce").set_axis(columns[0].index)
            return iter([times.to_numpy()]), times
        # A named time says more than a row counter; one that repeats, such as a year, says less.
        axis = max(axes, key=lambda i: (columns[i].nunique() > 0.9 * len(columns[i]), i))
        return self._numeric_readings(axis), columns[axis]

    def _numeric_readings(self, axis: int) -> Iterator[NDArray[Any]]:
        numbers = self.numbers(axis)
        if self._spells_dates(axis):
            yield from clock.readings_of(self.table.columns[axis])
        yield numbers
