"""A delimited text file as a table."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.layout import find_layout
from mesoq.reservoir.series.record import MAX_BYTES, MAX_POINTS, Table
from mesoq.reservoir.series.rows import Row, bounded_lines, open_text, split_rows


def read_text(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    layout = find_layout(path)
    width = len(layout.names)
    chunks = []
    with open_text(path) as file:
        rows = _data_rows(
            split_rows(bounded_lines(file), layout.delimiter), layout.first.line, width
        )
        while chunk := list(islice(rows, 1 + 200_000 // width)):
            lines, fields = zip(*chunk, strict=True)
            chunks.append(pd.DataFrame(list(fields), list(lines), dtype="string[pyarrow]"))
            if sum(map(len, chunks)) > MAX_POINTS:
                raise InputError(f"it has more rows than the limit of {MAX_POINTS:,}")
    frame = pd.concat(chunks)
    return Table([frame[name] for name in frame], layout.names, "line", layout.delimiter)


def _data_rows(rows: Iterable[Row], first_line: int, width: int) -> Iterator[Row]:
    """Rows of exactly ``width`` fields. Remarks may follow the data, but not interrupt it."""
    remark = None
    for row in rows:
        line, fields = row
        if line < first_line:
            continue
        if width > 1 and not any(fields[1:]) and kind_of(fields[0]) == "text":
            remark = remark or row
            continue
        if remark:
            raise InputError(f"line {remark.line}: '{remark.fields[0][:40]}' interrupts the data")
        if len(fields) != width:
            if any(fields[width:]):
                raise InputError(f"line {line} has {len(fields)} fields, and others have {width}")
            row = Row(line, (fields + [""] * width)[:width])
        yield row
