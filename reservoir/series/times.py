"""A table's time: how its dates are spelt, which way it runs, and where a step is uneven."""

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

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import DURATION, kind_of
from mesoq.reservoir.series.table import CALENDAR, Table
from mesoq.typing import Floats, Integers

_WITHOUT_TIME = "to take the rows as even steps, give --time none"

# What pandas does not guess from an example: months alone, two-digit years and bare clocks.
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M %p", "%I:%M:%S %p")
_DAYS = [mark.join(day.split()) for day in ("%m %d %y", "%d %m %y", "%y %m %d") for mark in "/.-"]
_FORMATS = [
    *("%b-%y", "%b %y", "%y-%b", "%d-%b-%y", "%m/%Y", "%m.%Y", "%Y.%m", "%m/%y", "%YM%m", "%Y%m"),
    *("%Y-%m-%d_%H-%M-%S", "%Y%m%d_%H%M%S", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", *_CLOCKS),
    *(f"{day} {clock}".strip() for day in _DAYS for clock in ("", *_CLOCKS)),
]
_BARE_CLOCK = re.compile(r"\d\d?:[\d:.,]+ ?[-+:\w ]{0,9}")


class Timeline(NamedTuple):
    """Rows in time order, without those whose time cannot be read."""

    rows: Integers
    times: NDArray[Any]
    uneven: NDArray[np.bool_]  # for each step between them
    shown: Any  # the times as the file spells them, by line


def timeline(table: Table, axes: list[int], rows: Integers, even: bool) -> Timeline:
    """These rows by the time in these columns. Unless ``even``, it may have no usual step."""
    dates = [i for i in axes if table.kinds[i] != "number" and table.varies(i)]
    parts = {table.keys[i]: i for i in axes if table.keys[i] in CALENDAR}
    clocks = [i for i in dates if _BARE_CLOCK.fullmatch(table.samples[i][0])]
    days = [i for i in axes if table.spells_dates(i) or i in dates]
    days = [i for i in days if ":" not in table.samples[i][0]]
    # A named time says more than a row counter; one that repeats, such as a year, says less.
    axis = dates[0] if dates else max(axes, key=lambda i: _worth(table, i))
    shown = table.columns[axis].iloc[rows]
    readings: Iterator[NDArray[Any]]
    if days and clocks:
        shown = table.columns[days[0]].astype(str) + " " + table.columns[clocks[0]]
        readings = readings_of(shown := shown.iloc[rows])
    elif dates:
        readings = readings_of(shown)
    elif {"year", "month"} <= parts.keys():
        frame = pd.DataFrame({"day": 1} | {key: table.numbers(i)[rows] for key, i in parts.items()})
        shown = pd.to_datetime(frame, errors="coerce").set_axis(shown.index)
        readings = iter([shown.to_numpy()])
    else:
        spelt = table.spells_dates(axis) and readings_of(shown.astype(str).str.removesuffix(".0"))
        readings = iter([*(spelt or ()), table.numbers(axis)[rows]])
    found = best_timeline(readings, shown, table.place)
    rows, repeats = rows[found.rows], np.flatnonzero(found.times[1:] == found.times[:-1])
    if even and len(repeats) > len(rows) / 10:
        first, second = map(table.where, rows[repeats[0] :][:2])
        time = found.shown.iloc[repeats[0]]
        raise InputError(f"{second}: the time {time} is repeated from {first}; {_WITHOUT_TIME}")
    regular = even or found.uneven.sum() < len(rows) / 4
    return found._replace(rows=rows, uneven=found.uneven & regular)


def is_shuffled(rows: Integers) -> bool:
    """Whether the rows run neither forwards nor backwards through their file."""
    return 0 < int(np.count_nonzero(rows[1:] > rows[:-1])) < len(rows) - 1


def _worth(table: Table, axis: int) -> tuple[bool, int]:
    return len(set(table.samples[axis])) > 0.9 * len(table.samples[axis]), axis


def best_timeline(readings: Iterator[NDArray[Any]], shown: Any, place: str) -> Timeline:
    """Of several readings of one column, that with the fewest unread times and uneven steps."""
    tried = []
    for times in readings:
        read = np.flatnonzero(pd.notna(times))
        order = read[_order(times[read])]
        uneven = _uneven(_steps(times[order]))
        shuffled = is_shuffled(order)
        flaws = len(times) - len(read), int(uneven.sum()) + shuffled
        tried.append((flaws, Timeline(order, times[order], uneven, shown.iloc[order])))
        if not any(flaws):
            break
    flaws, found = min(tried, key=lambda attempt: attempt[0])
    if flaws[0] > len(shown) / 10:
        at = np.setdiff1d(np.arange(len(shown)), found.rows)[0]
        field = str(shown.iloc[at])[:40]
        raise InputError(f"{place} {shown.index[at]}: '{field}' is not a time; {_WITHOUT_TIME}")
    return found


def readings_of(text: Any) -> Iterator[NDArray[Any]]:
    """Each way to read a column as times in UTC, with NaT where one fails."""
    if text.dtype.kind == "M":
        yield text.to_numpy()
        return
    with suppress(ValueError):  # ISO 8601 has one reading, which Arrow finds ten times as fast
        yield np.asarray(pa.array(text).cast(pa.timestamp("us")))
        return
    # A zone's name is ambiguous, so only the clock is read.
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    text = text.str.replace(r" [A-Z]{2,3}T$", "", regex=True).astype(object)
    first = next((field for field in text[:50] if kind_of(field) in ("date", "number")), "")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guessed = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    unread = np.ones(len(text), bool)
    if re.fullmatch(DURATION, first):
        yield (times := pd.to_timedelta(text, errors="coerce").dt.total_seconds().to_numpy())
        unread = np.isnan(times)
    for form in dict.fromkeys(["ISO8601", *filter(None, guessed), *_FORMATS]):
        if pd.notna(pd.to_datetime(first, format=form, errors="coerce", utc=True)):
            yield (times := _parse(text, format=form))
            unread = min(unread, pd.isna(times), key=np.sum)
            if form in _CLOCKS and pd.notna(times).all():  # it may pass midnight
                yield np.unwrap((times - times.min()) / np.timedelta64(1, "s"), period=86400)
    if not first:
        yield np.full(len(text), np.nan)
    elif unread.any():  # one by one, each in its own spelling, which is slow
        yield from (_parse(text, format="mixed", dayfirst=order) for order in (False, True))


def _parse(text: Any, **how: Any) -> NDArray[Any]:
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(text, errors="coerce", utc=True, cache=False, **how)
    # Two digits give a year up to 2068, which splits 1949 to 1980.
    if "%y" in how["format"] and (times.max() - times.min()).days > 98 * 365:
        times = times.where(times.dt.year < 2000, times - pd.DateOffset(years=100))
    return np.asarray(times.dt.tz_localize(None))


def _order(times: NDArray[Any]) -> Integers:
    """Oldest first. A log whose clock was set back keeps its order, lest two runs interleave."""
    own, ordered = np.arange(len(times)), np.argsort(times, kind="stable")
    if (times[1:] < times[:-1]).sum() > (times[1:] > times[:-1]).sum():
        own = own[::-1]
    steps = _steps(times[own])
    if 0 < (steps < 0).sum() < len(steps) / 5:
        return min(ordered, own, key=lambda rows: _uneven(_steps(times[rows]), steps).sum())
    return ordered


def _uneven(steps: Floats, typical: Floats | None = None) -> NDArray[np.bool_]:
    """A logger's clock jitters, so a step counts as usual until it is off by half."""
    usual = _usual(steps if typical is None else typical)
    return ~(np.abs(steps - usual) < usual / 2)


def _usual(steps: Floats) -> float:
    forward = steps[steps > 0]
    return float(np.quantile(forward, 0.5, method="lower")) if len(forward) else 0.0


def _steps(times: NDArray[Any]) -> Floats:
    if times.dtype.kind != "M":
        return np.diff(times)
    seconds = np.diff(times) / np.timedelta64(1, "s")
    if _usual(seconds) >= 28 * 86400:  # months differ in length
        dates = pd.DatetimeIndex(times)
        if dates.day.nunique() == 1 or dates.is_month_end.all():
            return np.diff(times.astype("datetime64[M]")).astype(np.float64)
    return np.asarray(seconds)
