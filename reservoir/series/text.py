"""A delimited text file as a table: its delimiter, its header, and the rows that hold data."""

import csv
import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import Kind, commonest_kind, kind_of
from mesoq.reservoir.series.record import MAX_BYTES, MAX_COLUMNS, MAX_POINTS, Table

DELIMITERS = "\t;,| "  # in order of preference
ONE_COLUMN = "\x1f"  # a delimiter that no file uses
HEAD_LINES, HEAD_CHARACTERS, MAX_LINE = 2000, 1_000_000, 1_000_000


class Row(NamedTuple):
    line: int
    fields: list[str]


class Layout(NamedTuple):
    delimiter: str
    names: list[tuple[str, ...]]
    first: Row  # of the data


def read_text(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    layout = find_layout(path)
    width = len(layout.names)
    chunks = []
    with open_text(path) as file:
        rows = _data_rows(_split(_lines(file), layout.delimiter), layout.first.line, width)
        while chunk := list(islice(rows, 1 + 200_000 // width)):
            lines, fields = zip(*chunk, strict=True)
            chunks.append(pd.DataFrame(list(fields), list(lines), dtype="string[pyarrow]"))
            if sum(map(len, chunks)) > MAX_POINTS:
                raise InputError(f"it has more rows than the limit of {MAX_POINTS:,}")
    frame = pd.concat(chunks)
    return Table([frame[name] for name in frame], layout.names, "line", layout.delimiter)


def open_text(path: Path) -> IO[str]:
    raw = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")


def find_layout(path: Path) -> Layout:
    head: list[str] = []
    with open_text(path) as file:
        size = 0
        for line in _lines(file):
            head.append(line)
            size += len(line)
            if line.strip() and (len(head) >= HEAD_LINES or size > HEAD_CHARACTERS):
                break
    if any("\0" in line for line in head):
        raise InputError("it is not a text or NumPy file; save it as CSV")
    delimiter = max(DELIMITERS, key=lambda choice: _fit(head[len(head) // 2 :][-50:], choice))
    layout = _layout(head, delimiter)
    if delimiter == "," and len(layout.names) == 2 and _commas_are_decimal(head, layout):
        return _layout(head, ONE_COLUMN)
    return layout


def _lines(file: IO[str]) -> Iterator[str]:
    size = 0
    while line := file.readline(MAX_LINE):
        size += len(line)
        if len(line) == MAX_LINE or size > MAX_BYTES:
            raise InputError(
                f"the limits are {MAX_LINE:,} characters a line and {MAX_BYTES:,} in all"
            )
        yield line


def _is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("#", "%") and kind_of(re.split(r"[\s,;]", line)[0]) != "missing"


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their padding removed."""
    kept = ("" if line.isspace() or _is_comment(line) else line for line in lines)
    if delimiter == " ":
        kept = (line.replace("\t", " ").strip() for line in kept)
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        fields = [field.strip() for field in raw]
        if any(fields) or raw == [""]:  # a lone "" is how a single column spells a gap
            yield Row(reader.line_num, fields)


def _fit(lines: list[str], delimiter: str) -> float:
    """The share of fields that read as data, times the share of rows of the usual width."""
    rows = [row.fields for row in _split(lines, delimiter)]
    kinds = Counter(kind_of(field) for row in rows for field in row[:100] if field)
    if not kinds:
        return 0.0
    usual = max(Counter(map(len, rows)).values())
    return (1 - kinds["text"] / kinds.total()) * usual / len(rows)


def _layout(head: list[str], delimiter: str) -> Layout:
    rows = list(_split(head, delimiter))
    body = [row.fields for row in rows if "number" in map(kind_of, row.fields)][-50:]
    if not body:
        raise InputError("it holds no numbers" if rows else "it is empty")
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    if width > MAX_COLUMNS:
        raise InputError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    body = [fields for fields in body if len(fields) == width]
    kinds = [commonest_kind(column) for column in zip(*body, strict=True)]
    start = next((i for i, row in enumerate(rows) if _is_data(row.fields, kinds)), None)
    if start is None:
        raise InputError("no row holds numbers where the others do")
    # A damaged first row is data to refuse, and must not pass for a header.
    while start and _is_damaged([row.fields for row in rows[:start][-2:]], kinds):
        start -= 1
    above = [row.fields for row in rows[:start]]
    if not above:  # numpy.savetxt, among others, writes its header as a comment
        bare = (line.lstrip("#% \t") for line in head[: rows[0].line - 1])
        above = [row.fields for row in _split(bare, delimiter)][-1:]
    used = max(i for i, kind in enumerate(kinds) if kind != "empty") + 1
    headers = [row for row in above if _names_columns(row, used) and not any(row[width:])][-2:]
    if len(headers) == 2 and not _are_units(headers[1]):
        headers.reverse()
    names = [tuple(filter(None, chain(*(row[i : i + 1] for row in headers)))) for i in range(width)]
    return Layout(delimiter, names, rows[start])


def _is_data(fields: list[str], kinds: list[Kind]) -> bool:
    if fields == ["", *map(str, range(len(kinds) - 1))]:  # pandas's header for unnamed columns
        return False
    if len(kinds) > 1 and "-" in fields and not {"number", "date"} & set(map(kind_of, fields)):
        return False  # a row of units
    found = [(kind_of(field), kind) for field, kind in zip(fields, kinds, strict=False)]
    wanted = [(got, kind) for got, kind in found if kind in ("number", "date")]
    return (
        len(fields) >= len(kinds)
        and all(got in (kind, "empty", "missing") for got, kind in wanted)
        and any(got != "empty" for got, _ in wanted)
    )


def _is_damaged(rows: list[list[str]], kinds: list[Kind]) -> bool:
    """Whether the last of these rows starts as data does, or holds some right below a header."""
    *before, fields = rows
    fitting = [
        kind in ("number", "date") and kind_of(field) == kind
        for field, kind in zip(fields, kinds, strict=False)
    ]
    if fields == [""] or fitting[0]:
        return True
    headed = any(len(row) == len(kinds) and set(map(kind_of, row)) == {"text"} for row in before)
    return headed and any(fitting) and bool(re.search(r"\d", fields[0]))


def _names_columns(fields: list[str], used: int) -> bool:
    """A spreadsheet pads its title to the table's width, which makes no header of it."""
    return len(fields) >= used and (used == 1 or any(fields[1:]))


def _are_units(fields: list[str]) -> bool:
    return all(len(field) <= 4 or field[0] in "([" for field in fields)


def _commas_are_decimal(head: list[str], layout: Layout) -> bool:
    """Whether rows such as 3,14 are one number each, and not two."""
    rows = [row.fields for row in _split(head, ",") if row.line >= layout.first.line]
    pairs = [row for row in rows if len(row) == 2]
    joined = (",".join(pair) for pair in pairs)
    if any(layout.names) and len(pairs) == len(rows):
        return False
    if not all(re.fullmatch(r"[-+\u2212]?[\d.]*,\d+([eE][-+]?\d+)?", text) for text in joined):
        return False
    if not all(kind_of(",".join(pair)) == "number" for pair in pairs):
        return False
    if any(re.search(r",\s+\d", line) for line in head[layout.first.line - 1 :]):
        return False
    counts = [int(re.sub(r"\D", "", left) or 0) for left, _ in pairs]
    padded = any(len(right) > 1 and right[0] == "0" for _, right in pairs)
    if not padded and counts == sorted(set(counts)):  # the left side counts the rows
        return False
    if padded or any(_layout(head, ONE_COLUMN).names) or len(pairs) < len(rows):
        return True
    raise InputError(
        f"line {layout.first.line}: '{','.join(layout.first.fields)}' may be one number with a "
        "decimal comma or two columns; add a header that names the columns"
    )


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
