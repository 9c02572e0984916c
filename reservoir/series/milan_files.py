"""Milan's files in their layouts, as blocks of rows that Arrow streams."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import kind_of, plain
from mesoq.reservoir.series.layout import Layout, find_layout
from mesoq.reservoir.series.rows import open_text

PUBLISHED = ["cell", "time", "country", "smsin", "smsout", "callin", "callout", "internet"]
SUMS = {"sms": ["smsin", "smsout"], "call": ["callin", "callout"], "calls": ["callin", "callout"]}
_ROLES = {"cell": "(cell|grid|square)id", "time": "(date)?time.*", "country": "country.*"}


def holds_cells(path: Path) -> bool:
    if path.is_dir() or path.suffix.lower() in (".npy", ".npz"):
        return path.is_dir()
    return {"cell", "time"} <= set(roles_of(find_layout(path)))


def daily_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    tables = (".txt", ".csv", ".tsv", ".gz")
    files = [f for f in path.iterdir() if f.suffix.lower() in tables and f.name[0] != "."]
    daily = [file for file in files if re.search(r"\d{4}-\d\d-\d\d", file.name)]
    if not files:
        raise InputError("the folder holds none of Milan's daily files")
    return sorted(daily or files)


def roles_of(layout: Layout) -> list[str]:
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


def activity_named(wanted: str | None, roles: list[str]) -> str:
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


def blocks_of(file: Path, activities: list[str]) -> Iterator[Any]:
    """Arrow tables of cell, time, value and, if the file has it, country."""
    layout = find_layout(file)
    roles = roles_of(layout)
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
                column_names=roles,
                skip_rows=layout.first.line - 1,
                encoding=encoding,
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
