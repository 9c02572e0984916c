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
from mesoq.reservoir.series.fields import decimal_mark, kind_of, plain
from mesoq.reservoir.series.formats import format_of
from mesoq.reservoir.series.record import Series, TableFormat
from mesoq.reservoir.series.stretches import MOST_NAMED, gap_notes
from mesoq.reservoir.series.text import Layout, find_layout, open_text
from mesoq.reservoir.series.times import Timeline, best_timeline, readings_of

MAX_CELLS = 1000  # in one pass; their rows are held, at about 1 MB a cell for the whole set
_ABSENT_IS_ZERO = ":absent=0"
_PUBLISHED = ["cell", "time", "country", "smsin", "smsout", "callin", "callout", "internet"]
_SUMS = {"sms": ["smsin", "smsout"], "call": ["callin", "callout"], "calls": ["callin", "callout"]}
_ROLES = {"cell": "(cell|grid|square)id", "time": "(date)?time.*", "country": "country.*"}


def holds_cells(path: Path, format: TableFormat) -> bool:
    """Whether this is a folder, or a text file with a column of cells and one of times."""
    if path.is_dir() or format_of(path) != "text":
        return path.is_dir()
    with open_text(path) as file:  # finding the layout takes longer than this look
        likely = re.search(r"(?i)(cell|grid|square)\W?_?id|\b1\d{12}\b", file.read(20_000))
    return bool(likely) and {"cell", "time"} <= set(_layout(path, format)[1])


def read_cells(
    path: Path, column: str, cells: Sequence[str | int] | None, format: TableFormat, just_one: bool
) -> list[Series]:
    """One activity's series in these cells, or in all, from a file or a folder of daily files."""
    activity = column.removesuffix(_ABSENT_IS_ZERO)
    if activity.isdecimal() and not cells and int(activity[:9]) >= len(_PUBLISHED):
        cells, activity = [activity], ""  # no position, so a cell given in place of a column
    if odd := [cell for cell in cells or () if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(cell))]:
        raise InputError(f"a cell is a whole number, got '{odd[0]}'")
    wanted, files = list(dict.fromkeys(int(cell) for cell in cells or ())), _daily_files(path)
    roles = _layout(files[0], format)[1]
    activity = _activity_named(activity, roles)
    parts, seen, intervals = [], set[int](), set[Any]()
    for file in files:
        stamps = set[Any]()
        for block in _blocks(file, _SUMS.get(activity, [activity]), format):
            seen.update(pc.unique(block["cell"]).to_pylist())
            stamps.update(pc.unique(block["time"]).to_pylist())
            if wanted:
                block = block.filter(pc.is_in(block["cell"], pa.array(wanted)))
            elif just_one and len(seen) > 1:
                raise InputError(f"choose a cell with --cell, such as {_listed(seen)}")
            if len(wanted or seen) > MAX_CELLS:
                raise InputError(f"choose at most {MAX_CELLS:,} cells")
            parts.append(block)
        if "country" in roles and stamps & intervals:
            raise InputError(f"{file.name} repeats another file's intervals, and would count twice")
        intervals |= stamps
    if absent := [cell for cell in wanted if cell not in seen]:
        raise InputError(f"it has no cell {absent[0]}, only {_listed(seen)}")
    spelt = pd.Series(sorted(intervals))
    if spelt.dtype.kind == "i":
        readings = readings_of(pd.to_datetime(spelt, unit="ms" if spelt.max() > 1e11 else "s"))
    else:
        readings = readings_of(spelt.str.strip())
    clock = best_timeline(readings, spelt, "interval")
    by_cell, zero = pa.concat_tables(parts).to_pandas().groupby("cell"), _ABSENT_IS_ZERO in column
    every = (by_cell.get_group(cell) for cell in wanted or sorted(seen))
    return [_series(rows, clock, path.name, activity, zero) for rows in every]


def _series(rows: Any, clock: Timeline, name: str, activity: str, zero_if_absent: bool) -> Series:
    rows = rows[np.isfinite(rows["value"]) & rows["time"].isin(clock.shown)]
    if not len(rows):
        raise InputError(f"a cell has no value of {activity}")
    cell, steps = str(rows["cell"].iloc[0]), pd.Index(clock.shown).get_indexer(rows["time"])
    if (twice := rows.duplicated([key for key in ("time", "country") if key in rows])).any():
        raise InputError(
            f"cell {cell} has two rows at {pd.Timestamp(clock.times[steps[twice][0]])}"
        )
    present = np.unique(steps)
    kept = np.arange(present[0], present[-1] + 1) if zero_if_absent else present
    times, uneven = clock.times[kept], np.append(0, clock.uneven.cumsum())[kept]
    breaks = np.flatnonzero((np.diff(kept) > 1) | (np.diff(uneven) > 0))
    spans = (map(pd.Timestamp, times[at : at + 2]) for at in breaks[:MOST_NAMED])
    gaps = ["a step from {} to {}".format(*span) for span in spans]
    notes = gap_notes(gaps, len(breaks) + 1)
    if silent := present[-1] + 1 - present[0] - len(present):
        hint = f"; to count them as no activity, give --column {activity}{_ABSENT_IS_ZERO}"
        notes += (
            f"{silent} intervals have no row{', and count as zero' if zero_if_absent else hint}.",
        )
    values = np.bincount(steps, rows["value"])[kept].astype(np.float64)
    about = f"{name}, cell {cell}, {activity}", f"{activity} activity"
    return Series(values, *about, times, cell, notes, (0, *(breaks + 1).tolist()), tuple(gaps))


def _listed(cells: set[int]) -> str:
    shown = ", ".join(map(str, sorted(cells)[:25]))
    return shown + (f" and {len(cells) - 25:,} more" if len(cells) > 25 else "")


def _daily_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    tables = (".txt", ".csv", ".tsv", ".gz")
    files = [f for f in path.iterdir() if f.suffix.lower() in tables and f.name[0] != "."]
    if not files:
        raise InputError("the folder holds none of Milan's daily files")
    return sorted([file for file in files if re.search(r"\d{4}-\d\d-\d\d", file.name)] or files)


def _layout(path: Path, format: TableFormat) -> tuple[Layout, list[str]]:
    """The layout, and each column under the name that it has in the publisher's."""
    with open_text(path) as file:
        layout = find_layout(file, format)
    fields = layout.first.fields
    if not any(layout.names):
        published = re.fullmatch(r"\d+\t1\d{12}(\t[^\t]*){6}\t*", "\t".join(fields))
        return layout, _PUBLISHED + fields[8:] if published else []
    keys = [
        "" if kind_of(field) == "text" else re.sub("activity|traffic", "", plain("".join(own[:1])))
        for own, field in zip(layout.names, fields, strict=False)
    ]
    return layout, [next((r for r in _ROLES if re.fullmatch(_ROLES[r], k)), k) for k in keys]


def _activity_named(wanted: str, roles: list[str]) -> str:
    present = [role for role in roles if role and role not in _ROLES]
    choices = [name for name, parts in _SUMS.items() if set(parts) <= set(present)] + present
    if not wanted and (len(present) == 1 or "sms" in choices):
        return choices[0]
    key = re.sub("activity|traffic", "", plain(wanted))
    if key.isdecimal() and int(key[:9]) < len(roles):
        key = roles[int(key)]
    if key not in choices:
        fault = f"it has no column '{wanted}'" if wanted else "it has no single activity"
        raise InputError(f"{fault}; choose with --column from {', '.join(choices)}")
    return key


def _blocks(file: Path, activities: list[str], format: TableFormat) -> Iterator[Any]:
    """Arrow tables of cell, time, value and, if the file has it, country."""
    (delimiter, _, first, _), roles = _layout(file, format)
    if not {"cell", "time", *activities} <= set(roles):
        raise InputError(f"{file.name} lacks a cell, a time or {' or '.join(activities)}")
    epoch = first.fields[roles.index("time")].isdecimal()
    types = {"cell": pa.int64(), "time": pa.int64() if epoch else pa.string()}
    types |= {"country": pa.int32()} if "country" in roles else {}
    with open_text(file) as text:
        encoding = "utf8" if text.encoding.startswith("utf-8") else text.encoding
        head = text.readlines(20_000)[first.line - 1 :]
    mark = decimal_mark(field.strip() for line in head for field in line.split(delimiter))
    reading = pyarrow.csv.ReadOptions(
        column_names=roles, skip_rows=first.line - 1, encoding=encoding
    )
    converting = pyarrow.csv.ConvertOptions(
        column_types=types | dict.fromkeys(activities, pa.float64()),
        include_columns=[*types, *activities],
        null_values=[""],
        strings_can_be_null=True,
        decimal_point="," if mark == "," or format.decimal == "comma" else ".",
    )
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=_skip_if_blank)
    try:
        with pyarrow.csv.open_csv(str(file), reading, parsing, converting) as reader:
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
