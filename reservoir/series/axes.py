"""Which columns of a table say when, and the ways to read them as times."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mesoq.reservoir.series.columns import TIME_NAME, Columns
from mesoq.reservoir.series.fields import is_clock
from mesoq.reservoir.series.times import readings_of

_YEAR, _MONTH = r"(1[89]|20)\d\d", r"(0[1-9]|1[012])"
_DATE_IN_DIGITS = re.compile(rf"{_YEAR}(\.{_MONTH}|{_MONTH}(\d\d){{0,4}})|{_MONTH}\.{_YEAR}")
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_COUNTER = re.compile(r"|.*(time|zeit).*|index|idx|id|sample|row|iteration|point|[ikn]|no|nr")
_IN_DEGREES = re.compile(r"[(\[]\s*([mu\u00b5\u03bc]?K|\W?[CF])\s*[)\]]")


def time_columns(columns: Columns) -> list[int]:
    if sum(kind != "empty" for kind in columns.kinds) < 2 and not any(
        TIME_NAME.fullmatch(key)
        and not _is_temperature(columns, i)
        and (np.diff(columns.numbers(i)) > 0).all()
        for i, key in enumerate(columns.keys)
    ):
        return []
    return [i for i, kind in enumerate(columns.kinds) if kind == "date" or _counts(columns, i)]


def _is_temperature(columns: Columns, position: int) -> bool:
    label = columns.table.label(position)
    in_degrees = any(map(_IN_DEGREES.search, columns.table.names[position]))
    return columns.keys[position] == "t" and (in_degrees or (position > 0 and label[0] == "T"))


def _counts(columns: Columns, position: int) -> bool:
    key = columns.keys[position]
    if columns.kinds[position] != "number" or _is_temperature(columns, position):
        return False
    if key in _CALENDAR and len(set(_CALENDAR) & set(columns.keys)) > 1:
        return True
    named = TIME_NAME.fullmatch(key)
    if not named and (position > 0 or len(columns.table.columns[0]) < 3):
        return False
    if _spells_dates(columns, position):
        return True
    numbers = columns.numbers(position)
    numbers = numbers[np.isfinite(numbers)]
    rises, falls = (
        (sign * np.diff(numbers) >= 0).sum() >= 0.9 * (len(numbers) - 1) for sign in (1, -1)
    )
    steps = np.diff(np.sort(numbers))
    usual = np.median(steps) if len(steps) else 0
    even = usual > 0 and np.isclose(steps, usual, rtol=0.05, atol=0).mean() > 0.7
    if named:  # a step may be a height, so a short name needs values that look like times too
        return bool("time" in key or rises or falls or even)
    # A gate or a field that is swept downwards is no clock, and must not turn the series round.
    return bool(even and (rises or (falls and _COUNTER.fullmatch(key))))


def _spells_dates(columns: Columns, position: int) -> bool:
    is_text = columns.table.columns[position].dtype.kind != "f"
    return is_text and all(map(_DATE_IN_DIGITS.fullmatch, columns.heads[position]))


def time_readings(columns: Columns, axes: list[int]) -> tuple[Iterator[NDArray[Any]], Any]:
    """The ways to read the time, and the time as the file spells it."""
    fields = columns.table.columns
    if dates := [i for i in axes if columns.kinds[i] == "date" and columns.varies(i)]:
        days = [i for i in dates[:2] if ":" not in columns.heads[i][0]]
        clocks = [i for i in dates[:2] if is_clock(columns.heads[i][0])]
        shown = fields[dates[0]].astype("string[pyarrow]").fillna("")
        if days and clocks:
            shown = (fields[days[0]].astype("string[pyarrow]") + " " + fields[clocks[0]]).fillna("")
        return readings_of(shown), shown
    parts = {columns.keys[i]: i for i in axes if columns.keys[i] in _CALENDAR}
    if {"year", "month"} <= parts.keys():
        frame = pd.DataFrame({"day": 1} | {key: columns.numbers(i) for key, i in parts.items()})
        times = pd.to_datetime(frame, errors="coerce").set_axis(fields[0].index)
        return iter([times.to_numpy()]), times
    # A named time says more than a row counter; one that repeats, such as a year, says less.
    axis = max(axes, key=lambda i: (fields[i].nunique() > 0.9 * len(fields[i]), i))
    return _numeric_readings(columns, axis), fields[axis]


def _numeric_readings(columns: Columns, axis: int) -> Iterator[NDArray[Any]]:
    if _spells_dates(columns, axis):
        yield from readings_of(columns.table.columns[axis])
    yield columns.numbers(axis)
