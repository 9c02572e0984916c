"""Telecom Italia's activity files for Milan, streamed, so that 20 GB need little memory.

A row holds one cell, one interval and, in the publisher's layout, one country. A cell's series is
the sum over countries. The publisher leaves a field empty where there was no activity.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mesoq.errors import InputError
from mesoq.reservoir.series import times as clock
from mesoq.reservoir.series.fields import kind_of, plain
from mesoq.reservoir.series.record import Series
from mesoq.reservoir.series.text import Layout, find_layout, open_text

MAX_CELLS = 1000  # in one pass; the whole set for that many takes 200 MB
PUBLISHED = ["cell", "time", "country", "smsin", "smsout", "callin", "callout", "internet"]
SUMS = {"sms": ["smsin", "smsout"], "call": ["callin", "callout"], "calls": ["callin", "callout"]}
ABSENT_IS_ZERO = ":absent=0"
_ROLES = {"cell": "(cell|grid|square)id", "time": "(date)?time.*", "country": "country.*"}


def holds_cells(path: Path) -> bool:
    if path.is_dir() or path.suffix.lower() in (".npy", ".npz"):
        return path.is_dir()
    return {"cell", "time"} <= set(_roles(find_layout(path)))


def read_cells(
    path: Path, activity: str | None, cells: Sequence[str | int] | None, just_one: bool
) -> list[Series]:
    zero_if_absent = (activity or "").endswith(ABSENT_IS_ZERO)
    activity = (activity or "").removesuffix(ABSENT_IS_ZERO) or None
    if activity and activity.isdecimal() and not cells and int(activity[:9]) >= len(PUBLISHED):
        activity, cells = None, [activity]  # no position, so a cell given in place of a column
    if odd := [cell for cell in cells or () if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(cell))]:
        raise InputError(f"a cell is a whole number, got '{odd[0]}'")
    wanted = list(dict.fromkeys(int(cell) for cell in cells or ()))
    files = _files(path)
    roles = _roles(find_layout(files[0]))
    activity = _activity(activity, roles)
    parts, seen, intervals = [], set[int](), set[Any]()
    for file in files:
        stamps = set[Any]()
        for block in _blocks(file, SUMS.get(activity, [activity])):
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


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    tables = (".txt", ".csv", ".tsv", ".gz")
    files = [f for f in path.iterdir() if f.suffix.lower() in tables and f.name[0] != "."]
    daily = [file for file in files if re.search(r"\d{4}-\d\d-\d\d", file.name)]
    if not files:
        raise InputError("the folder holds none of Milan's daily files")
    return sorted(daily or files)


def _roles(layout: Layout) -> list[str]:
    """Each column under the name it has in ``PUBLISHED``."""
    fields = layout.first.fields
    if not any(layout.names):
        published = (
            len(fields) >= 8
            and not any(fields[8:])
            and fields[0].isdecimal()
            and re.fullmatch(r"1\d{12}", fields[1])
        )
        return PUBLISHED + fields[8:] if published else []
    keys = [re.sub("activity|traffic", "", plain("".join(own[:1]))) for own in layout.names]
    keys = [
        "" if kind_of(field) == "text" else key for key, field in zip(keys, fields, strict=False)
    ]
    return [next((r for r, form in _ROLES.items() if re.fullmatch(form, k)), k) for k in keys]


def _activity(wanted: str | None, roles: list[str]) -> str:
    present = [role for role in roles if role and role not in _ROLES]
    choices = [name for name, parts in SUMS.items() if set(parts) <= set(present)] + present
    if wanted is None and (len(present) == 1 or "sms" in choices):
        return choices[0]
    key = re.sub("activity|traffic", "", plain(wanted or ""))
    if key.isdecimal() and int(key[:9]) < len(roles):
        key = roles[int(key)]
    if key not in choices:
        fault = f"it has no column '{wanted}'" if wanted else "it has no single activity"
        raise InputError(f"{fault}; choose with --column from {', '.join(choices)}")
    return key


def _blocks(file: Path, activities: list[str]) -> Iterator[Any]:
    """Arrow tables of cell, time, value and, if the file has it, country."""
    layout = find_layout(file)
    roles = _roles(layout)
    if not {"cell", "time", *activities} <= set(roles):
        raise InputError(f"{file.name} lacks a cell, a time or {' or '.join(activities)}")
    epoch = layout.first.fields[roles.index("time")].isdecimal()
    types = {"cell": pa.int64(), "time": pa.int64() if epoch else pa.string()}
    types |= {"country": pa.int32()} if "country" in roles else {}
    with open_text(file) as text:
        encoding = "utf8" if text.encoding.startswith("utf-8") else text.encoding
        head = text.readlines(100_000)[layout.first.line - 1 :]
    fields = (field for line in head for field in line.split(layout.delimiter))
    comma = any("," in field and kind_of(field.strip()) == "number" for field in fields)
    try:
        with pyarrow.csv.open_csv(
            str(file),
            pyarrow.csv.ReadOptions(
                column_names=roles, skip_rows=layout.first.line - 1, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, invalid_row_handler=_skip_if_blank
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types | dict.fromkeys(activities, pa.float64()),
                include_columns=[*types, *activities],
                null_values=[""],
                strings_can_be_null=True,
                decimal_point="," if comma else ".",
            ),
        ) as reader:
            for batch in reader:
                if batch["cell"].null_count or batch["time"].null_count:
                    batch = batch.filter(pc.or_(batch["cell"].is_valid(), batch["time"].is_valid()))
                    if batch["cell"].null_count or batch["time"].null_count:
                        raise InputError(f"a row of {file.name} lacks its cell or its time")
                empty = 0.0 if "country" in roles else np.nan
                value = sum(batch[name].fill_null(empty).to_numpy() for name in activities)
                yield pa.table({name: batch[name] for name in types} | {"value": value})
    except pa.ArrowException as error:
        raise InputError(f"{file.name}: {' '.join(str(error).split())[:200]}") from None


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(" \t,;") and row.text[0] != "#" else "skip"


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
