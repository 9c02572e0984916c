"""From a table to the rows that are whole, in time order, and the gaps between their stretches."""

import re
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.record import Names, Series, listed
from mesoq.reservoir.series.table import Table
from mesoq.reservoir.series.times import is_shuffled, spelt_times, timeline
from mesoq.typing import Floats, Integers

_MOST_NAMED = 100  # gaps
_MOST_CHECKED = 10_000  # unread fields, which are looked at one by one
_STRAY = 0.1  # the share of times that may be unreadable, or repeated
IRREGULAR = 0.25  # the share of uneven steps from which times have no usual step
_NINES = [99.0, 99.9, 99.99, 999.0, 999.25, 999.9, 999.99, 9999.0, 9999.9, 99999.0, 999999.0]
_NEARLY_A_NUMBER = re.compile(r"[-+]?\d*[.,]?\d[\d.,\uff0e]* ?[^\s\d]{0,3}")
_TIME_UNIT = re.compile(r"[(\[/_ ]([num]?s|sec|seconds|min|h)[)\]]?$")
_IN_KELVIN = re.compile(r"[(\[]\s*m?K\s*[)\]]")


def series_from(table: Table, wanted: Names) -> Series:
    """The wanted columns, or else the only one that holds a measured quantity."""
    positions = table.find(wanted)
    axes = table.time_columns()
    if not positions:
        if len(table.columns) > 2 and len(table.columns[0]) == 1:
            raise InputError("its values lie in one row; save them as a column")
        positions = [i for i in table.positions if table.kinds[i] == "number" and i not in axes]
        positions = list(filter(table.varies, positions)) or positions
        if len(positions) > 1:
            raise InputError(f"choose a column with --column: {table.listed(positions)}")
        if not positions:
            raise InputError(
                f"no column holds a measured quantity as plain numbers: {table.listed()}"
            )
    values = np.column_stack([measured(table, position) for position in positions])
    rows = whole_rows(table, positions, np.isnan(values), axes)
    labels = tuple(map(table.label, positions))
    quantity = ", ".join(labels)
    return replace(
        rows,
        values=values[rows.values, 0] if len(labels) == 1 else values[rows.values],
        name=f"{table.name}, {quantity}" if len(table.columns) > 1 else table.name,
        quantity=quantity if table.names(positions[0]) else "value",
        columns=() if len(labels) == 1 else labels,
    )


def measured(table: Table, position: int) -> Floats:
    """A column's numbers, with NaN for each missing value and each mark for one."""
    values = table.numbers(position).copy()
    label = table.label(position)
    marks = table.format.marks
    if table.kinds[position] in ("text", "date") and np.isnan(values).mean() > 0.9:
        raise InputError(
            f"{label} holds text such as '{table.samples[position][0]:.40}'; "
            f"name columns of numbers from {table.listed()}"
        )
    # A number that cannot be read is no gap, unless the logger was cut off in the last row.
    for row in np.flatnonzero(np.isnan(values[:-1]))[:_MOST_CHECKED]:
        if _NEARLY_A_NUMBER.fullmatch(field := table.field(row, position)) and field not in marks:
            raise not_a_number(table, row, position)
    # Instruments send 9.9e37 or 1e38 for an overload, and 9.91e37 for no reading.
    values[np.isinf(values) | (abs(abs(values) - 9.95e37) < 6e35)] = np.nan
    values[np.isin(values, pd.to_numeric(marks, errors="coerce"))] = np.nan
    nines = np.isin(abs(values), _NINES)
    others = values[~nines & ~np.isnan(values)]
    if not marks and len(others) > 1:
        # Nines are a mark only if they lie apart from the data; those that could be data, far.
        apart = np.maximum(others.min() - values, values - others.max())
        values[nines & (apart > np.ptp(others) * np.where(values <= -999, 0.1, 3))] = np.nan
        # A thermometer that has not been read logs 0 K.
        if others.min() == 0 and np.sum(values == 0) > 1 and _IN_KELVIN.search(label):
            values[values == 0] = np.nan
    return values


def not_a_number(table: Table, row: int, position: int) -> InputError:
    """The refusal of a field."""
    return InputError(
        f"{table.where(row)}: the text '{table.field(row, position)}' in {table.label(position)} "
        "is not a number; if it marks a gap, give it to --missing"
    )


def whole_rows(
    table: Table,
    positions: list[int],
    lacking: NDArray[np.bool_],
    axes: list[int],
    even: bool = True,
) -> Series:
    """The numbers of the rows that lack none of these columns, as a series.

    Unless ``even``, their times may have no usual step.
    """
    rows: Integers = np.flatnonzero(~lacking.any(axis=1))
    if not len(rows):
        raise InputError(f"no row has a value in each of {table.listed(positions)}")
    axes = [i for i in axes if i not in positions and len(table.columns[i]) == len(lacking)]
    # An empty row is no gap at the end, nor where the time shows that nothing is missing.
    lost = np.any([table.columns[i] != "" for i in (0, *axes, *positions)], axis=0)

    def refusal(row: int, fault: str) -> InputError:
        return InputError(
            f"{table.where(row)}: '{table.field(row, *axes)}' {fault}; to take the rows as even "
            "steps, give --time none"
        )

    times = None
    uneven: Any = False  # for each step
    if axes and table.format.has_time:
        order, times, uneven = timeline(spelt_times(table, axes).iloc[rows])
        if len(order) < (1 - _STRAY) * len(rows):
            raise refusal(np.delete(rows, order)[0], "is not a time")
        rows = rows[order]
        repeats = rows[1:][times[1:] == times[:-1]]
        if even and len(repeats) > _STRAY * len(rows):
            raise refusal(repeats[0], "is a repeated time")
        uneven &= even or uneven.sum() < IRREGULAR * len(rows)
    else:
        lost[: rows[-1]] = True
    lost[rows] = False
    left_out = np.flatnonzero(lost)
    between = abs(np.diff(lost.cumsum()[rows]))
    # Nor are rows left out of a shuffled file, or those that follow every value alike.
    if is_shuffled(rows):
        between[:] = 0
    elif len(rows) > 2:
        between -= between.min()
    breaks = np.flatnonzero((between > 0) | uneven)

    def flaw(row: int) -> str:
        if kind_of(table.field(row, 0)) == "text" != table.kinds[0]:
            return f"{table.where(row)}, the remark '{table.field(row, 0)}'"
        at = [*compress(positions, lacking[row]), *axes][0]
        return f"{table.where(row)}, where {table.label(at)} is {table.field(row, at) or 'empty'}"

    gaps = [flaw(row) for row in left_out[:1] if row < rows.min()]
    for step in breaks[:_MOST_NAMED]:
        before, after = rows[step : step + 2]
        if between[step]:
            several = f" ({between[step]:,} rows)" if between[step] > 1 else ""
            gaps.append(flaw(left_out[left_out > min(before, after)][0]) + several)
        else:
            span = f"from {table.field(before, *axes)} to {table.field(after, *axes)}"
            gaps.append(f"{table.where(after)}, a step {span}")
    for end in map(flaw, left_out[left_out > rows.max()][:1]):
        if "the remark" not in end or len(table.columns) == 1:  # a table may have a footer
            gaps.append(end)
    notes = []
    if (np.diff(rows) < 0).any():
        notes.append("The rows were put in time order.")
    if gaps:
        effect = f"split it into {len(breaks) + 1:,} stretches" if len(breaks) else "were left out"
        notes.append(f"Gaps {effect}, and nothing was filled in: {listed(gaps, '; ')}.")
    return Series(
        rows,
        table.name,
        "row",
        times,
        notes=tuple(notes),
        starts=(0, *(breaks + 1).tolist()),
        gaps=tuple(gaps),
        step_seconds=None if times is None else _step_seconds(table, axes, rows, times, breaks),
    )


def _step_seconds(
    table: Table, axes: list[int], rows: Integers, times: Any, breaks: Integers
) -> float | None:
    """The mean step within the stretches, by dates, or by numbers whose unit is named."""
    step = pd.Series(times).diff().drop(breaks + 1).mean()
    if isinstance(step, pd.Timedelta):
        return float(step.total_seconds())
    for axis in axes:
        if unit := _TIME_UNIT.search(table.label(axis)):
            step = pd.Series(table.numbers(axis)[rows]).diff().drop(breaks + 1).mean()
            return float(step * (pd.Timedelta(1, unit[1]) / pd.Timedelta(1, "s")))
    return None
