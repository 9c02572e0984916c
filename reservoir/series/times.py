"""A time column: how its dates are spelt, which way it runs, and whether a step is missing."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import DURATION, is_clock

# What pandas does not guess from an example: months alone, two-digit years and bare clocks.
_SHORT_DAYS = [
    mark.join(order) for order in (("%m", "%d", "%y"), ("%d", "%m", "%y")) for mark in "/.-"
]
_FORMATS = [
    *("%b-%y", "%b %y", "%y-%b", "%d-%b-%y", "%m/%Y", "%m.%Y", "%Y.%m", "%m/%y", "%YM%m", "%Y%m"),
    *(
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%d_%H%M%S",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%H:%M:%S",
        "%H:%M:%S.%f",
        "%H:%M",
        "%I:%M %p",
        "%I:%M:%S %p",
    ),
    *(day + clock for day in _SHORT_DAYS for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p")),
]
_ZONE = r" [A-Z]{2,3}T$"


def readings_of(text: Any) -> Iterator[NDArray[Any]]:
    """Each way to read a column of text as times in UTC, with NaT where one fails."""
    if "," in text.iloc[0]:
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if re.search(_ZONE, text.iloc[0]):  # such names are ambiguous, so only the clock is read
        text = text.str.replace(_ZONE, "", regex=True)
    text = text.astype(object)
    first = next((field for field in text if field), "")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guessed = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    known = bool(re.fullmatch(DURATION, first))
    if known:
        elapsed = pd.to_timedelta(text, errors="coerce").dt.total_seconds().to_numpy()
        yield elapsed
    for form in dict.fromkeys(["ISO8601", *filter(None, guessed), *_FORMATS]):
        if pd.notna(pd.to_datetime(first, format=form, errors="coerce", utc=True)):
            known = True
            yield (times := _parse(text, format=form))
            if is_clock(first) and pd.notna(times).all():
                yield _past_midnight(times)
    # One by one, each in its own spelling: slow, and so kept for what no one format reads.
    for order in (False, True) if not known or len(text) <= 5000 else ():
        yield _parse(text, format="mixed", dayfirst=order)


def _past_midnight(clocks: NDArray[Any]) -> NDArray[np.float64]:
    """Seconds that count on where a clock without a date starts again."""
    seconds = (clocks - clocks.min()) / np.timedelta64(1, "s")
    return np.asarray(np.unwrap(seconds, period=86400))


def _parse(text: Any, **how: Any) -> NDArray[Any]:
    times = pd.to_datetime(text, errors="coerce", utc=True, cache=False, **how)
    if "%y" in how["format"]:  # two digits give a year up to 2068, which splits 1949 to 1980
        century = pd.DateOffset(years=100)
        if (times.max() - times.min()).days > 98 * 365:
            times = times.where(times.dt.year < 2000, times - century)
    return np.asarray(times.dt.tz_localize(None))


def in_order(
    readings: Iterator[NDArray[Any]], shown: Any, place: str
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The times, oldest first, under a reading that has even steps, and the order of the rows.

    ``shown`` is the column as the file spells it. If no reading is even, the one with the fewest
    faults names the place.
    """
    tried: list[tuple[int, int, str, tuple[NDArray[Any], NDArray[np.intp]] | None]] = []
    for times in readings:
        unread = np.flatnonzero(pd.isna(times))
        if len(unread):
            field = str(shown.iloc[unread[0]])[:40]
            fault = f"'{field}' is not a time" if field else "the time is missing"
            tried.append((len(unread), 0, f"{place} {shown.index[unread[0]]}: {fault}", None))
            continue
        order = np.argsort(times, kind="stable")
        steps = _steps(times[order])
        uneven = np.flatnonzero(~is_even(steps))
        shuffled = len(set(np.sign(np.diff(order)))) > 1
        if not len(uneven) and not shuffled:
            return times[order], order
        fault = _fault(steps, uneven[0], shown.iloc[order], place) if len(uneven) else ""
        tried.append((0, len(uneven) + shuffled, fault, (times[order], order)))
    _, _, fault, found = min(tried, key=lambda attempt: attempt[:2])
    if fault or found is None:
        raise InputError(fault)
    return found


def is_even(steps: NDArray[np.float64]) -> NDArray[np.bool_]:
    """A logger's clock jitters, so a step counts as usual until it is off by half."""
    usual = _usual(steps)
    return np.abs(steps - usual) < usual / 2


def _usual(steps: NDArray[np.float64]) -> float:
    forward = steps[steps > 0]
    return float(np.quantile(forward, 0.5, method="lower")) if len(forward) else 0.0


def _steps(times: NDArray[Any]) -> NDArray[np.float64]:
    steps = np.diff(times)
    if times.dtype.kind != "M":
        return steps
    seconds = steps / np.timedelta64(1, "s")
    if _usual(seconds) >= 28 * 86400:  # months differ in length
        dates = pd.DatetimeIndex(times)
        if dates.day.nunique() == 1 or dates.is_month_end.all():
            return np.diff(times.astype("datetime64[M]")).astype(np.float64)
    return np.asarray(seconds)


def _fault(steps: NDArray[np.float64], at: int, shown: Any, place: str) -> str:
    before, after, where = shown.iloc[at], shown.iloc[at + 1], f"{place} {shown.index[at + 1]}"
    if steps[at] == 0:
        return f"{where}: the time {after} is repeated from {place} {shown.index[at]}"
    if steps[at] < _usual(steps):
        return f"{where}: the step from {before} to {after} is shorter than the others"
    return f"{where}: a time step is missing between {before} and {after}"
