"""A delimited text file as a table. Arrow reads each block of lines in which nothing is odd."""

import io
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.layout import find_layout
from mesoq.reservoir.series.record import MAX_BYTES, MAX_POINTS, Table
from mesoq.reservoir.series.rows import Row, bounded_lines, open_text, split_rows

BLOCK = 500_000  # characters


def read_text(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    layout = find_layout(path)
    delimiter, width = layout.delimiter, len(layout.names)
    blocks, lines, remarks, empty = [], [], list[Row](), list[int]()
    with open_text(path) as file:
        before = len(list(islice(bounded_lines(file), layout.first.line - 1)))
        for text in _blocks(file):
            count = text.count("\n")
            if before + count - layout.first.line >= MAX_POINTS:
                raise InputError(f"it has more rows than the limit of {MAX_POINTS:,}")
            columns = None if remarks else _plain_columns(text, count, delimiter, width)
            if columns is None:
                rows = list(_data_rows(text, before, delimiter, width, remarks))
                columns = [
                    pa.array([row.fields[i] for row in rows], pa.string()) for i in range(width)
                ]
                lines.append(np.array([row.line for row in rows], int))
                empty += _empty_lines(text, before, delimiter, width)
            else:
                lines.append(before + 1 + np.arange(count))
            blocks.append(columns)
            before += count
    index = pd.Index(np.concatenate(lines))
    whole = (
        pd.arrays.ArrowStringArray(pa.chunked_array(parts)) for parts in zip(*blocks, strict=True)
    )
    gap = _first_gap(np.asarray(index), np.array(empty, int))
    return Table([pd.Series(part, index) for part in whole], layout.names, "line", delimiter, gap)


def _empty_lines(text: str, before: int, delimiter: str, width: int) -> Iterator[int]:
    """Those that have a field for each column, and nothing in any."""
    for number, line in enumerate(text.split("\n")[:-1], before + 1):
        if not line.strip(f' \t"{delimiter}') and line.count(delimiter) >= width - 1:
            yield number


def _first_gap(filled: NDArray[np.intp], empty: NDArray[np.intp]) -> int | None:
    """Some programs leave a line empty after every row, which hides nothing."""
    empty = empty[(filled[0] < empty) & (empty < filled[-1])]
    steps = np.diff(filled)
    odd = empty[steps[np.searchsorted(filled, empty) - 1] > steps.min()] if len(empty) else empty
    return int(odd[0]) if len(odd) else None


def _blocks(file: IO[str]) -> Iterator[str]:
    """Whole lines, and whole quoted fields."""
    size = 0
    while text := file.read(BLOCK):
        lines = bounded_lines(file)
        text += next(lines, "")
        if text.count('"') % 2:
            for line in islice(lines, 100):
                text += line
                if line.count('"') % 2:
                    break
        size += len(text)
        if size > MAX_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MAX_BYTES:,} characters")
        yield text if text.endswith("\n") else text + "\n"


def _plain_columns(text: str, lines: int, delimiter: str, width: int) -> list[Any] | None:
    """None if a line is anything but one row of data."""
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=16 * BLOCK),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
    odd = [pc.starts_with(columns[0], mark) for mark in "#%"]
    odd += [pc.starts_with(column, '"') for column in columns if '"' in text]
    empty = [pc.equal(column, "") for column in columns]
    odd += empty if delimiter == " " else [reduce(pc.and_, empty[width > 1 :])]
    return None if len(table) != lines or any(part.true_count for part in odd) else columns


def _data_rows(
    text: str, before: int, delimiter: str, width: int, remarks: list[Row]
) -> Iterator[Row]:
    """Rows of exactly ``width`` fields. Remarks may follow the data, but not interrupt it."""
    for own_line, fields in split_rows(io.StringIO(text), delimiter):
        line = before + own_line
        if width > 1 and not any(fields[1:]) and kind_of(fields[0]) == "text":
            remarks[1:] = [Row(line, fields)]
        elif remarks:
            raise InputError(
                f"line {remarks[0].line}: '{remarks[0].fields[0][:40]}' interrupts the data"
            )
        elif any(fields[width:]):
            raise InputError(f"line {line} has {len(fields)} fields, and others have {width}")
        else:
            yield Row(line, fields + [""] * (width - len(fields)))
