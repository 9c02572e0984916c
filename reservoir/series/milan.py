"""Telecom Italia's activity files for Milan, streamed, so that 20 GB need little memory.

A row holds one cell, one interval and, in the publisher's layout, one country. A cell's series is
the sum over countries. The publisher leaves a field empty where there was no activity.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import plain
from mesoq.reservoir.series.formats import format_of
from mesoq.reservoir.series.record import Series, TableFormat, listed
from mesoq.reservoir.series.stretches import series_from
from mesoq.reservoir.series.table import Table
from mesoq.reservoir.series.text import open_text, read_text, text_of
from mesoq.reservoir.series.times import timeline

MAX_CELLS = 1000  # in one pass; their rows are held, at about 1 MB a cell for the whole set
_ABSENT_IS_ZERO = ":absent=0"
_PUBLISHED = ["cell", "time", "country", "smsin", "smsout", "callin", "callout", "internet"]
_SUMS = {"sms": ["smsin", "smsout"], "call": ["callin", "callout"], "calls": ["callin", "callout"]}
_ROLES = re.compile(
    r"(?P<cell>(cell|grid|square)id)|(?P<time>(date)?time.*)|(?P<country>country.*)"
)
_HEAD = 20_000  # characters


def holds_cells(path: Path, format: TableFormat) -> bool:
    """Whether this is a folder, or a text file with a column of cells and one of times."""
    if path.is_dir():
        return True
    # Finding the layout takes longer than this look.
    likely = re.search(r"(?i)(cell|grid|square)\W?_?id|\b1\d{12}\b", text_of(path, _HEAD))
    return bool(
        likely and format_of(path) == "text" and {"cell", "time"} <= set(_head(path, format).keys)
    )


def read_cells(
    path: Path, column: str, cells: Sequence[str | int], format: TableFormat, just_one: bool
) -> list[Series]:
    """One activity's series in these cells, or in all, from a file or a folder of daily files."""
    activity = column.removesuffix(_ABSENT_IS_ZERO)
    if not cells and re.fullmatch(r"[89]|\d\d+", activity):  # no position, so it is a cell
        return read_cells(path, column.removeprefix(activity), [activity], format, just_one)
    for cell in cells:
        if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(cell)):
            raise InputError(f"a cell is a whole number, got '{cell}'")
    wanted = list(dict.fromkeys(map(int, cells)))
    files = _daily_files(path) if path.is_dir() else [path]
    activity = _activity_named(activity, _head(files[0], format).keys)
    blocks = []
    seen: set[int] = set()
    intervals = set()
    for file in files:
        for block in _blocks(file, _SUMS.get(activity, [activity]), format):
            seen.update(pc.unique(block["cell"]).to_pylist())
            intervals.update(pc.unique(block["time"]).to_pylist())
            if len(wanted or seen) > (1 if just_one else MAX_CELLS):
                how = "a cell with --cell" if just_one else f"at most {MAX_CELLS:,} cells"
                raise InputError(f"choose {how}, such as {listed(sorted(seen))}")
            blocks.append(block.filter(pc.is_in(block["cell"], pa.array(wanted or seen))))
    for cell in set(wanted) - seen:
        raise InputError(f"it has no cell {cell}, only {listed(sorted(seen))}")
    rows = pa.Table.from_batches(blocks).to_pandas().dropna()
    for row in rows[rows.drop(columns="value").duplicated()].itertuples():
        raise InputError(f"cell {row.cell} has two rows at {row.time}, which would count twice")
    spelt = pd.Series(sorted(intervals))
    if spelt.dtype.kind == "i":
        clock = timeline(pd.to_datetime(spelt, unit="ms" if spelt.max() > 1e11 else "s"))
    else:
        clock = timeline(spelt.str.strip())
    for interval in spelt.drop(clock.rows):
        raise InputError(f"'{interval}' is not a time")
    sums = rows.groupby(["time", "cell"])["value"].sum().unstack()
    sums = sums.reindex(index=spelt[clock.rows], columns=wanted or sorted(seen))
    sums.index = clock.times
    return [_series(sums[cell], path.name, activity, _ABSENT_IS_ZERO in column) for cell in sums]


def _series(sums: Any, name: str, activity: str, zero_if_absent: bool) -> Series:
    sums = sums.loc[sums.first_valid_index() : sums.last_valid_index()]
    filled = sums.fillna(0) if zero_if_absent else sums
    series = series_from(
        Table(
            name,
            [sums.index.to_series(), filled],
            [["time", activity]],
            TableFormat(missing="none"),
        ),
        1,
    )
    hint = f"; to count them as no activity, give --column {activity}{_ABSENT_IS_ZERO}"
    effect = ", and count as zero" if zero_if_absent else hint
    note = f"{sums.isna().sum()} intervals have no row{effect}."
    return replace(
        series,
        notes=(*series.notes, note) if sums.hasnans else series.notes,
        name=f"{name}, cell {sums.name}, {activity}",
        quantity=f"{activity} activity",
        cell=str(sums.name),
    )


def _daily_files(path: Path) -> list[Path]:
    files = [f for f in path.iterdir() if re.fullmatch(r"(?i)[^.].*\.(txt|csv|tsv|gz)", f.name)]
    if not files:
        raise InputError("the folder holds none of Milan's daily files")
    return sorted([file for file in files if re.search(r"\d{4}-\d\d-\d\d", file.name)] or files)


def _head(path: Path, format: TableFormat) -> Table:
    """The first rows. Each column's key is the name that it has in the publisher's layout."""
    table = read_text(text_of(path, _HEAD).rpartition("\n")[0], "", format)
    table.keys = [
        "" if kind == "text" else _role(key)
        for key, kind in zip(table.keys, table.kinds, strict=True)
    ]
    if not table.headers and re.match(r"\d+\t1\d{12}(\t.*){6}", text_of(path, _HEAD)):
        table.keys[: len(_PUBLISHED)] = _PUBLISHED
    return table


def _role(name: str) -> str:
    key = re.sub("activity|traffic", "", plain(name))
    found = _ROLES.fullmatch(key)
    return str(found.lastgroup) if found else key


def _activity_named(wanted: str, roles: list[str]) -> str:
    present = [role for role in roles if role and role not in _ROLES.groupindex]
    choices = [name for name, parts in _SUMS.items() if set(parts) <= set(present)] + present
    if not wanted and (len(present) == 1 or "sms" in choices):
        return choices[0]
    key = {str(position): role for position, role in enumerate(roles)}.get(wanted, _role(wanted))
    if key not in choices:
        raise InputError(
            f"it has no column '{wanted or 'sms'}'; choose with --column from {listed(choices)}"
        )
    return key


def _blocks(file: Path, activities: list[str], format: TableFormat) -> Iterator[Any]:
    """Arrow batches of cell, time, value and, if the file has it, country."""
    head = _head(file, format)
    roles = head.keys
    if not {"cell", "time", *activities} <= set(roles):
        raise InputError(f"{file.name} lacks a cell, a time or {' or '.join(activities)}")
    epoch = head.kinds[roles.index("time")] == "number"
    keys = {"cell": "int64", "time": "int64" if epoch else "string"}
    empty = np.nan
    if "country" in roles:
        keys["country"] = "int32"
        empty = 0.0
    with open_text(file) as text:
        encoding = text.encoding.removesuffix("-sig")
    reading = pyarrow.csv.ReadOptions(
        column_names=roles, skip_rows=head.columns[0].index[0] - 1, encoding=encoding
    )
    converting = pyarrow.csv.ConvertOptions(
        column_types=keys | dict.fromkeys(activities, "float64"),
        include_columns=[*keys, *activities],
        null_values=[""],
        strings_can_be_null=True,
        decimal_point=format.mark or head.usual_mark or ".",
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=head.delimiter,
        invalid_row_handler=lambda row: "skip" if re.match(r"#|[\s,;]*$", row.text) else "error",
    )
    try:
        with pyarrow.csv.open_csv(file, reading, parsing, converting) as reader:
            for batch in reader:
                value = sum(batch[name].fill_null(empty).to_numpy() for name in activities)
                if batch["cell"].is_null() != batch["time"].is_null():
                    raise InputError(f"a row of {file.name} lacks its cell or its time")
                yield batch.select(keys).append_column("value", value).drop_null()
    except pa.ArrowException as error:
        raise InputError(f"{file.name}: {error!s:.200}") from None
