"""A table's time: how its dates are spelt, which way it runs, and where a step is uneven.

Of the ways to read the dates, the one holds that reads the most of them, in the most even steps.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from mesoq.reservoir.series.fields import DURATION, kind_of
from mesoq.reservoir.series.table import CALENDAR, Table
from mesoq.typing import Integers

# What pandas does not guess from an example: months alone, two-digit years and bare clocks.
_CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [
    *("%b-%y", "%b %y", "%y-%b", "%d-%b-%y", "%m/%Y", "%m.%Y", "%Y.%m", "%m/%y", "%YM%m", "%Y%m"),
    *("%Y-%m-%d_%H-%M-%S", "%Y%m%d_%H%M%S", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", *_CLOCKS),
    *(
        f"{day.replace(' ', mark)} {clock}".strip()
        for day in ("%m %d %y", "%d %m %y", "%y %m %d")
        for mark in "/.-"
        for clock in ("", *_CLOCKS)
    ),
]
_BARE_CLOCK = re.compile(r"\d\d?:[\d:.,]+ ?[-+:\w ]{0,9}")
_DAY = np.timedelta64(24, "h")


class Timeline(NamedTuple):
    """Rows in time order, without those whose time cannot be read."""

    rows: Integers
    times: NDArray[Any]
    uneven: NDArray[np.bool_]  # for each step between them


def spelt_times(table: Table, axes: list[int]) -> Any:
    """One column of text, dates or numbers from those that say when."""
    dates = [i for i in axes if table.spells_dates(i)]
    clocks = [i for i in dates if _BARE_CLOCK.fullmatch(table.samples[i][0])]
    days = [i for i in dates if ":" not in table.samples[i][0]]
    parts = {table.keys[i]: table.numbers(i) for i in axes if table.keys[i] in CALENDAR}
    if {"year", "month"} <= parts.keys() and "date" not in table.kinds:
        return pd.to_datetime(pd.DataFrame({"day": 1} | parts), errors="coerce")
    if days and clocks:
        return table.columns[days[0]].astype(str) + " " + table.columns[clocks[0]]
    # A date says more than a number, a time more than a year, and a name more than being first.
    axis = max(axes, key=lambda i: (i in dates and table.varies(i), len(set(table.samples[i])), i))
    return table.columns[axis].convert_dtypes() if axis in dates else pd.Series(table.numbers(axis))


def timeline(spelt: Any) -> Timeline:
    """The order of these times."""
    tried = []
    with warnings.catch_warnings(action="ignore"):  # pandas warns of each ambiguous date
        for times in _readings(spelt):
            read = np.flatnonzero(pd.notna(times))
            order = read[_order(times[read])]
            uneven = uneven_steps(np.diff(times[order]))
            flaws = -len(read), uneven.sum() + is_shuffled(order)
            tried.append((flaws, Timeline(order, times[order], uneven)))
            if flaws == (-len(spelt), 0):
                break
    return min(tried, key=lambda attempt: attempt[0])[1]


def is_shuffled(rows: Integers) -> bool:
    """Whether the rows run neither forwards nor backwards through their file."""
    return bool(np.diff(np.diff(rows) > 0).any())


def _readings(spelt: Any) -> Iterator[NDArray[Any]]:
    """Each way to read a column as times in UTC, with NaT where one fails."""
    if spelt.dtype.kind in "fM":
        yield spelt.to_numpy()
        return
    text = spelt.astype("string[pyarrow]").fillna("")
    with suppress(ValueError):  # ISO 8601 has one reading, which Arrow finds ten times as fast
        yield np.asarray(pa.array(text).cast(pa.timestamp("us")))
        return
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    text = text.str.replace(r" [A-Z]{2,3}T$", "", regex=True)  # a zone's name is ambiguous
    first = next((field for field in text[:50] if kind_of(field) in ("date", "number")), "")
    if re.fullmatch(DURATION, first):
        yield pd.to_timedelta(text, errors="coerce").to_numpy()
    guessed = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    all_read = False
    for form in filter(None, dict.fromkeys(["ISO8601", *guessed, *_FORMATS])):
        if pd.notna(pd.to_datetime(first, format=form, errors="coerce", utc=True)):
            yield (times := _parse(text, form))
            all_read |= pd.notna(times).all()
            if form in _CLOCKS and all_read:  # it may pass midnight
                nights = np.round(np.diff(times, prepend=times[0]) / -_DAY)
                yield times + _DAY * nights.cumsum()
    if kind_of(first) != "date":
        yield pd.to_numeric(text, errors="coerce").to_numpy(float)
    elif not all_read:  # one by one, each in its own spelling, which is slow
        yield _parse(text, "mixed")
        yield _parse(text, "mixed", dayfirst=True)


def _parse(text: Any, form: str, dayfirst: bool = False) -> NDArray[Any]:
    times = pd.to_datetime(text, format=form, dayfirst=dayfirst, errors="coerce", utc=True)
    # Two digits give a year up to 2068, which splits 1949 to 1980.
    if "%y" in form and times.max().year - times.min().year > 98:
        times = times.where(times.dt.year < 2000, times - pd.DateOffset(years=100))
    return np.asarray(times.dt.tz_convert(None))


def _order(times: NDArray[Any]) -> Integers:
    """Oldest first. A log whose clock was set back keeps its order, lest two runs interleave."""
    ordered = np.argsort(times, kind="stable")
    for direction in (1, -1):
        steps = np.diff(times[::direction]).astype(float)
        if 0 < (steps < 0).sum() < len(steps) / 5:  # in more places, the rows are just shuffled
            filed = np.arange(len(times))[::direction]
            return min(ordered, filed, key=lambda at: uneven_steps(np.diff(times[at]), steps).sum())
    return ordered


def uneven_steps(steps: Any, typical: Any = None) -> NDArray[np.bool_]:
    """A clock jitters and months differ, so a step counts as usual until it is off by half."""
    forward = pd.Series((steps if typical is None else typical).astype(float))
    usual = forward[forward > 0].quantile(interpolation="lower")
    return np.asarray(~(abs(steps.astype(float) - usual) < usual / 2))
