"""Telecom Italia's activity files for Milan, streamed, so that 20 GB need little memory.

A row holds one cell, one interval and, in the publisher's layout, one country. A cell's series is
the sum over countries. The publisher leaves a field empty where there was no activity.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mesoq.errors import InputError
from mesoq.reservoir.series import times as clock
from mesoq.reservoir.series.layout import find_layout
from mesoq.reservoir.series.milan_files import (
    PUBLISHED,
    SUMS,
    activity_named,
    blocks_of,
    daily_files,
    roles_of,
)
from mesoq.reservoir.series.record import Series

MAX_CELLS = 1000  # in one pass; their rows are held, at about 1 MB a cell for the whole set
ABSENT_IS_ZERO = ":absent=0"


def read_cells(
    path: Path, activity: str | None, cells: Sequence[str | int] | None, just_one: bool
) -> list[Series]:
    zero_if_absent = (activity or "").endswith(ABSENT_IS_ZERO)
    activity = (activity or "").removesuffix(ABSENT_IS_ZERO) or None
    if activity and activity.isdecimal() and not cells and int(activity[:9]) >= len(PUBLISHED):
        cells = [activity]
        activity = None  # no position, so a cell given in place of a column
    if odd := [cell for cell in cells or () if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(cell))]:
        raise InputError(f"a cell is a whole number, got '{odd[0]}'")
    wanted = list(dict.fromkeys(int(cell) for cell in cells or ()))
    files = daily_files(path)
    roles = roles_of(find_layout(files[0]))
    activity = activity_named(activity, roles)
    parts, seen, intervals = [], set[int](), set[Any]()
    for file in files:
        stamps = set[Any]()
        for block in blocks_of(file, SUMS.get(activity, [activity])):
            seen.update(pc.unique(block["cell"]).to_pylist())
            stamps.update(pc.unique(block["time"]).to_pylist())
            if wanted:
                block = block.filter(pc.is_in(block["cell"], pa.array(wanted)))
            elif just_one and len(seen) > 1:
                raise InputError(f"choose a cell with --cell, such as {_listed(seen)}")
            if len(wanted or seen) > MAX_CELLS:
                raise InputError(f"choose at most {MAX_CELLS:,} cells")
            parts.append(block)
        if "country" in roles and stamps & intervals and len(files) > 1:
            raise InputError(
                f"{file.name} repeats intervals of another file, and would count twice"
            )
        intervals |= stamps
    if absent := [cell for cell in wanted if cell not in seen]:
        raise InputError(f"it has no cell {absent[0]}, only {_listed(seen)}")

    rows = pa.concat_tables(parts).to_pandas()
    axis = _time_axis(intervals)
    by_cell = rows.groupby("cell")
    return [
        _series(
            by_cell.get_group(cell), axis, f"{path.name}, cell {cell}", activity, zero_if_absent
        )
        for cell in wanted or sorted(seen)
    ]


def _time_axis(intervals: set[Any]) -> Any:
    """Each time by its spelling, oldest first. An interval that no cell has is a gap."""
    spelt = pd.Series(sorted(intervals))
    if spelt.dtype.kind == "i":
        shown = pd.to_datetime(spelt, unit="ms" if spelt.max() > 1e11 else "s")
        readings = iter([shown.to_numpy()])
    else:
        shown = spelt.str.strip()
        readings = clock.readings_of(shown)
    try:
        times, order = clock.in_order(readings, shown, "")
    except InputError as error:
        raise InputError(str(error).partition(": ")[2]) from None
    return pd.Series(times, spelt.iloc[order])


def _series(rows: Any, axis: Any, name: str, activity: str, zero_if_absent: bool) -> Series:
    cell, steps = str(rows["cell"].iloc[0]), axis.index.get_indexer(rows["time"])
    faults = {
        "has two rows": rows.duplicated([key for key in ("time", "country") if key in rows]),
        f"lacks a value of {activity}": ~np.isfinite(rows["value"]),
    }
    for fault, where in faults.items():
        if where.any():
            raise InputError(f"cell {cell} {fault} at {axis.iloc[steps[where.argmax()]]}")
    times = axis.iloc[steps.min() : steps.max() + 1]
    silent = np.bincount(steps - steps.min()) == 0
    if silent.any() and not zero_if_absent:
        raise InputError(
            f"cell {cell}: the time step {times.iloc[silent.argmax()]} is missing; to count such "
            f"steps as no activity, give --column {activity}{ABSENT_IS_ZERO}"
        )
    values = np.bincount(steps - steps.min(), rows["value"]).astype(np.float64)
    notes = (f"{silent.sum()} intervals have no row, and count as no activity",) * int(silent.any())
    return Series(
        values, f"{name}, {activity}", f"{activity} activity", times.to_numpy(), cell, notes
    )


def _listed(cells: set[int]) -> str:
    shown = ", ".join(map(str, sorted(cells)[:25]))
    return shown + (f" and {len(cells) - 25:,} more" if len(cells) > 25 else "")
