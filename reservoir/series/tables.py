"""From a table to a series: one measured column, whole, and in the order of its time."""

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.series.axes import time_columns, time_readings
from mesoq.reservoir.series.columns import Columns
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.record import Series, Table
from mesoq.reservoir.series.times import in_order


def series_from(table: Table, name: str, wanted: str | None) -> Series:
    if wanted is None and len(table.columns) > 2 and all(len(c) == 1 for c in table.columns):
        raise InputError("its values lie in one row; save them as a column")
    columns = Columns(table)
    axes = time_columns(columns)
    position = columns.only_measured(axes) if wanted is None else columns.find(wanted)
    label, values = table.label(position), _measured(columns, position)
    name = f"{name}, {label}" if len(table.columns) > 1 else name
    quantity = label if table.names[position] else "value"
    axes = [i for i in axes if i != position and len(table.columns[i]) == len(values)]
    if not axes:
        if table.empty_row:
            raise InputError(
                f"line {table.empty_row} is empty, and no time column shows whether a value is "
                "missing there; fill it in, or remove the line"
            )
        return Series(values, name, quantity)
    times, order = in_order(*time_readings(columns, axes), table.place)
    notes = ("the rows were put in time order",) if (np.diff(order) < 0).any() else ()
    return Series(values[order], name, quantity, times, notes=notes)


def _measured(columns: Columns, position: int) -> NDArray[np.float64]:
    table, values = columns.table, columns.numbers(position)
    # SCPI instruments send 9.9e37 for an overload, and 9.91e37 for no reading.
    overload = (abs(values) > 9.899e37) & (abs(values) < 9.911e37)
    if not len(bad := np.flatnonzero(overload | ~np.isfinite(values))):
        return values
    fields = table.columns[position]
    field = str(fields.iloc[bad[0]])
    if overload[bad[0]]:
        fault = "is an instrument's mark for an overload"
    else:
        fault = "is missing" if kind_of(field) in ("empty", "missing") else "is not a number"
    shown = f" ('{field[:40]}')" if field else ""
    raise InputError(
        f"{table.place} {fields.index[bad[0]]}: the value of {table.label(position)} {fault}{shown}"
    )
