"""From a table to the rows that are whole, in time order, and the gaps between their stretches."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.record import Examples, Names, Series
from mesoq.reservoir.series.table import Table
from mesoq.reservoir.series.times import is_shuffled, timeline
from mesoq.typing import Floats, Integers

MOST_NAMED = 100  # gaps, in a result
_MOST_TOLD = 5  # in a sentence
_NINES = [99.0, 99.9, 99.99, 999.0, 999.25, 999.9, 999.99, 9999.0, 9999.9, 99999.0, 999999.0]
_NEARLY_A_NUMBER = re.compile(r"[-+]?\d*[.,]?\d[\d.,\uff0e]* ?[^\s\d]{0,3}")


def series_from(table: Table, wanted: Names) -> Series:
    """The wanted columns, or else the only one that holds a measured quantity."""
    axes, positions = table.time_columns(), table.find(wanted)
    if not positions:
        if len(table.columns) > 2 and len(table.columns[0]) == 1:
            raise InputError("its values lie in one row; save them as a column")
        positions = [i for i, kind in enumerate(table.kinds) if kind == "number" and i not in axes]
        positions = [i for i in positions if table.varies(i)] or positions
        if len(positions) > 1:
            raise InputError(f"choose a column with --column: {table.listed(positions)}")
        if not positions:
            raise InputError(f"no column holds a measured quantity: {table.listed()}")
    values = np.column_stack([_measured(table, position) for position in positions])
    found, _ = _in_stretches(table, positions, values, axes, even=True, split=True)
    labels = tuple(map(table.label, positions))
    return replace(
        found,
        values=found.values if len(labels) > 1 else found.values[:, 0],
        name=", ".join([table.name, *labels[: len(labels) * (len(table.columns) > 1)]]),
        quantity=", ".join(labels) if table.names[positions[0]] else "value",
        columns=labels * (len(labels) > 1),
    )


def examples_from(table: Table, targets: Names, inputs: Names, stretches: bool) -> Examples:
    """The rows that hold every input and target. One target may be text, which gives labels."""
    axes, wanted, given = table.time_columns(sweeps=False), table.find(targets), table.find(inputs)
    if both := set(wanted) & set(given):
        raise InputError(
            f"the target {table.label(min(both))} is also an input; take it out of --inputs"
        )
    others = [i for i, kind in enumerate(table.kinds) if kind != "empty" and i not in wanted + axes]
    given = given or [i for i in others if table.kinds[i] == "number" or table.varies(i)]
    if not given:
        raise InputError(f"no column is left for the inputs; give --inputs from {table.listed()}")
    labels = None
    if len(wanted) == 1 and table.kinds[wanted[0]] == "text":
        labels = table.columns[wanted[0]].to_numpy(str)
    numeric = given + wanted * (labels is None)
    values = np.column_stack([_measured(table, position) for position in numeric])
    for row, at in np.argwhere(np.isnan(values) & np.isfinite(values).any(1, keepdims=True))[:9999]:
        field = str(table.columns[numeric[at]].iloc[row])
        if kind_of(field) == "text" and field not in _marks(table):  # and it is no remark row
            raise _not_a_number(table, numeric[at], row)
    if labels is not None:
        known, codes = np.unique(labels, return_inverse=True)
        absent = np.isin(known, ["", "nan", "NaN", "NA", "#N/A", "?", *_marks(table)])
        values = np.column_stack([values, np.where(absent[codes], np.nan, codes)])
    found, rows = _in_stretches(table, given + wanted, values, axes, even=False, split=stretches)
    x, y = np.hsplit(found.values, [len(given)])
    y = y if labels is None else known[y[:, 0].astype(int)]
    about = [*map(table.label, given)], [*map(table.label, wanted)], table.name
    return Examples(x, y, *about, found.times, found.starts, found.notes, rows, len(values))


def gap_notes(gaps: list[str], stretches: int) -> tuple[str, ...]:
    """A sentence that names the first few gaps, if there are any."""
    parts = f"split it into {stretches:,} stretches" if stretches > 1 else "were left out"
    return (_note(f"Gaps {parts}", gaps),) * bool(gaps)


def _note(what: str, places: list[str]) -> str:
    more = "; ..." if len(places) > _MOST_TOLD else "."
    return f"{what}, and nothing was filled in: {'; '.join(places[:_MOST_TOLD])}{more}"


def _marks(table: Table) -> list[str]:
    return [mark.strip() for mark in table.format.missing.split(",") if mark.strip()]


def _measured(table: Table, position: int) -> Floats:
    """A column's numbers, with NaN for each missing value and each mark for one."""
    column, values, marks = table.columns[position], table.numbers(position).copy(), _marks(table)
    if table.kinds[position] in ("text", "date") and np.isnan(values).mean() > 0.9:
        raise InputError(
            f"{table.label(position)} holds text such as '{table.samples[position][0][:40]}'; "
            f"leave it out, and name columns of numbers from {table.listed()}"
        )
    # A number that cannot be read is no gap, unless the logger was cut off in the last row.
    for row in np.flatnonzero(np.isnan(values[:-1]))[:9999]:
        if _NEARLY_A_NUMBER.fullmatch(field := str(column.iloc[row])) and field not in marks:
            raise _not_a_number(table, position, row)
    # SCPI instruments send 9.9e37 for an overload, and 9.91e37 for no reading.
    values[np.isinf(values) | (abs(abs(values) - 9.905e37) < 6e34)] = np.nan
    for mark in marks:
        with suppress(ValueError):
            values[values == float(mark)] = np.nan
    suspects = np.isin(abs(values), _NINES)
    others = values[~suspects & ~np.isnan(values)]
    if not marks and len(others) > 1:  # nines are a mark only if they lie apart from the data
        apart = np.maximum(others.min() - values, values - others.max())
        values[suspects & (apart > np.ptp(others) * np.where(values <= -999, 0.1, 3))] = np.nan
    return values


def _not_a_number(table: Table, position: int, row: int) -> InputError:
    return InputError(
        f"{table.where(row)}: the text '{table.columns[position].iloc[row][:40]}' in "
        f"{table.label(position)} is not a number; if it marks a gap, give it to --missing"
    )


def _in_stretches(
    table: Table, positions: list[int], values: Floats, axes: list[int], even: bool, split: bool
) -> tuple[Series, Integers]:
    """The rows of ``values`` without NaN. Only if ``even`` must their times have a usual step.

    The notes name the gaps that ``split`` them, or else just the rows that were left out.
    """
    rows: Integers = np.flatnonzero(~np.isnan(values).any(axis=1))
    clock = None
    if not len(rows):
        raise InputError(f"no row has a value in each of {table.listed(positions)}")
    axes = [i for i in axes if i not in positions and len(table.columns[i]) == len(values)]
    if axes and str(table.format.time).lower() != "none":
        rows = (clock := timeline(table, axes, rows, even)).rows
    # An empty row is no gap at the end, nor where the time shows that nothing is missing.
    lost = np.any([table.columns[i] != "" for i in (0, *axes, *positions)], axis=0)
    lost[: rows.max()] |= clock is None
    lost[rows] = False
    # Nor are rows left out of a shuffled file, or those that follow every value alike.
    between = abs(np.diff(lost.cumsum()[rows])) * (not is_shuffled(rows))
    between -= between.min() if len(rows) > 2 else 0
    breaks = np.flatnonzero((between > 0) | (clock.uneven if clock else False))
    left_out = np.flatnonzero(lost)
    gaps = [_flaw(table, positions, values, row) for row in left_out[:1] if row < rows.min()]
    for step in breaks[:MOST_NAMED]:
        if clock and not between[step]:
            before, after = clock.shown.iloc[step : step + 2]
            gaps.append(f"{table.where(rows[step + 1])}, a step from {before} to {after}")
        else:
            row = left_out[np.searchsorted(left_out, rows[step : step + 2].min())]
            several = f" ({between[step]:,} rows)" if between[step] > 1 else ""
            gaps.append(_flaw(table, positions, values, row) + several)
    ends = (_flaw(table, positions, values, row) for row in left_out[left_out > rows.max()][:1])
    gaps += [end for end in ends if "the remark" not in end or len(table.columns) == 1]
    notes = ("The rows were put in time order.",) * bool((np.diff(rows) < 0).any())
    if split:
        notes += gap_notes(gaps, len(breaks) + 1)
    elif count := len(left_out):
        flaws = [_flaw(table, positions, values, row) for row in left_out[: _MOST_TOLD + 1]]
        notes += (_note(f"{count:,} {'rows were' if count > 1 else 'row was'} left out", flaws),)
    about = notes, (0, *(breaks + 1).tolist()), tuple(gaps)
    return Series(values[rows], table.name, "", clock.times if clock else None, None, *about), rows


def _flaw(table: Table, positions: list[int], values: Floats, row: int) -> str:
    """Where a row is that was left out, and why."""
    at = positions[np.isnan(values[row]).argmax()]
    field, first = (str(table.columns[i].iloc[row])[:40] for i in (at, 0))
    if kind_of(first) == "text" != table.kinds[0]:
        return f"{table.where(row)}, the remark '{first}'"
    cause = f"{table.label(at)} is {field or 'empty'}" if np.isnan(values[row]).any() else ""
    return f"{table.where(row)}, where {cause or 'the time is missing'}"
