"""A delimited text file as a table. Its first lines give the layout, and Arrow reads the rest."""

import csv
import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import Kind, commonest_kind, kind_of
from mesoq.reservoir.series.record import MAX_BYTES, MAX_COLUMNS, TableFormat
from mesoq.reservoir.series.table import Table
from mesoq.simulators.dynamics import MAX_POINTS

ONE_COLUMN = "\x1f"  # a delimiter that no file uses
_HEAD = 1_000_000  # characters in which the data must begin
_COMMENT = re.compile(r"^[ \t]*(?:%|#(?!N/A|NV\b|[A-Z/0]+[!?])).*", re.MULTILINE)


class Row(NamedTuple):
    """The fields of a row, and the line on which it starts."""

    line: int
    fields: list[str]


class Layout(NamedTuple):
    """How a file is laid out: for each column what the rows above call it, and the first data."""

    delimiter: str
    names: list[tuple[str, ...]]
    first: Row
    width: int  # of most rows; the header may name more


def open_text(path: Path) -> io.TextIOWrapper:
    """A file as text, unpacked if its name ends in .gz."""
    raw = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, without comments and padding."""
    kept = ("" if _COMMENT.match(line) else line for line in lines)
    if delimiter == " ":
        kept = (line.replace("\t", " ").strip() for line in kept)
    reader, first = csv.reader(kept, delimiter=delimiter, skipinitialspace=True), 1
    for raw in reader:
        if any(fields := [field.strip() for field in raw]):
            yield Row(first, fields)
        first = reader.line_num + 1  # a quoted field may run over several lines


def find_delimiter(lines: Sequence[str], choices: str = "\t;,| " + ONE_COLUMN) -> str:
    """The first of the choices that best cuts these lines into even rows of numbers and dates.

    The sniffers of the csv module and of CleverCSV cut at decimal commas and within dates.
    """

    def fit(delimiter: str) -> float:
        try:
            rows = [row.fields for row in split_rows(lines, delimiter)]
        except csv.Error:  # a long line that this delimiter leaves in one piece
            return 0.0
        kinds = Counter(kind_of(field) for row in rows for field in row[:100] if field)
        width, usual = Counter(map(len, rows or [[]])).most_common(1)[0]
        if not kinds or (width == 1 and delimiter != ONE_COLUMN):
            return 0.0
        return (1.001 - kinds["text"] / kinds.total()) * usual / len(rows)

    return max(choices, key=fit)


def find_layout(file: IO[str], format: TableFormat) -> Layout:
    """The layout that the first lines of an open file show, unless ``format`` overrules it."""
    text = file.read(_HEAD)
    if "\0" in text:
        raise InputError("it is not a table in a format that mesoq reads; save it as CSV")
    head = io.StringIO(text).readlines()[: -1 if len(text) == _HEAD else None]
    if text and not head:
        raise InputError(f"the limit is {_HEAD:,} characters a line")
    header = str(format.header).strip().lower()
    if not re.fullmatch(r"|none|[1-9][0-9]{0,5}", header):
        raise InputError(f"--header must be the number of a line, or none, not {header!r}")
    above = int(header) - 1 if header.isdecimal() else 0
    head = ["\n"] * above + head[above : above + 2000 + head.count("\n")]
    if delimiter := {"tab": "\t", "\\t": "\t", "space": " "}.get(
        format.delimiter, format.delimiter
    ):
        if len(delimiter) > 1 or delimiter in '"\r\n' or not delimiter.isascii():
            raise InputError(f"--delimiter must be one character, tab or space, not {delimiter!r}")
        return _layout(head, delimiter, header)
    filled = [line for line in head if re.search(r"\d", line) and not _COMMENT.match(line)]
    delimiter = find_delimiter(filled[len(filled) // 2 :][-50:])
    if delimiter in (",", ONE_COLUMN) and (pairs := _layout(head, ",", header)).width == 2:
        if not _commas_are_decimal(head, pairs, format.decimal):
            return pairs
        delimiter = ONE_COLUMN
    return _layout(head, delimiter, header)


def _layout(head: list[str], delimiter: str, header: str) -> Layout:
    rows = list(split_rows(head, delimiter))
    body = [row.fields for row in rows[-400:] if "number" in map(kind_of, row.fields[:100])][-50:]
    if not body:
        if not rows:
            raise InputError("it is empty")
        shown = f"line {rows[-1].line} is {head[rows[-1].line - 1].strip()[:60]!r}"
        raise InputError(f"it holds no numbers in fields of their own: {shown}")
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    if width > MAX_COLUMNS:
        raise InputError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    kinds = [commonest_kind(c) for c in zip(*(r for r in body if len(r) == width), strict=True)]
    given = int(header.isdecimal())
    start = next((i for i in range(given, len(rows)) if _is_data(rows[i].fields, kinds)), None)
    if start is None:
        raise InputError("no row holds numbers where the others do")
    while start > given and _is_damaged([row.fields for row in rows[:start][-2:]], kinds):
        start -= 1
    used = max(i for i, kind in enumerate(kinds) if kind != "empty") + 1
    headers = _headers([row.fields for row in rows[:start]], delimiter, used, width)
    if given or not headers:  # numpy.savetxt, among others, writes its header as a comment
        bare = (line.lstrip("#% \t") for line in head[: rows[start].line - 1])
        above = [row.fields for row in split_rows(bare, delimiter)]
        headers = above[:1] if given else _headers(above, delimiter, used, width)
    headers *= header != "none"
    count = max([width, *map(len, headers)])
    names = [tuple(row[i] for row in headers if any(row[i : i + 1])) for i in range(count)]
    return Layout(delimiter, names, rows[start], width)


def _headers(above: list[list[str]], delimiter: str, used: int, width: int) -> list[list[str]]:
    """The rows that name the columns, the likeliest first. Any of their names finds a column."""
    if delimiter == " ":  # spaces also part "T (K)"
        word = r"\S+(?: [(\[][^)\]]*[)\]])?"
        above = [row if len(row) == width else re.findall(word, " ".join(row)) for row in above]
    # A spreadsheet pads its title to the table's width, which makes no header of it.
    rows = [row for row in above if len(row) >= used and (used == 1 or any(row[1:]))]
    rows = [row for row in rows if not any(row[width:])] or rows[-1:] * (delimiter != " ")
    rows = [row for row in rows[-3:-1] if "number" not in map(kind_of, row)] + rows[-1:]
    units = []
    while len(rows) > 1 and all(len(field) <= 4 or field[0] in "([" for field in rows[-1]):
        units.append(rows.pop())
    return rows[::-1] + units


def _is_data(fields: list[str], kinds: list[Kind]) -> bool:
    if fields == ["", *map(str, range(len(kinds) - 1))]:  # pandas's header for unnamed columns
        return False
    found = [(kind_of(field), kind) for field, kind in zip(fields, kinds, strict=False)]
    wanted = [(got, kind) for got, kind in found if kind in ("number", "date")]
    return (
        len(fields) >= len(kinds)
        and all(got in (kind, "empty", "missing") for got, kind in wanted)
        and any(got == kind or len(kinds) == 1 for got, kind in wanted)
    )


def _is_damaged(rows: list[list[str]], kinds: list[Kind]) -> bool:
    """Whether the last of these rows is data with a flaw, which must not pass for a header."""
    *before, fields = rows
    fitting = [kind_of(f) == kind != "text" for f, kind in zip(fields, kinds, strict=False) if f]
    headed = any(len(row) == len(kinds) and set(map(kind_of, row)) == {"text"} for row in before)
    if len(kinds) == 1:  # no other column can vouch for it, so it takes a decimal and no label
        return headed and bool(re.fullmatch(r"[^\d:=]*\d+[.,\uff0e]\d+\D{0,4}", fields[0]))
    return bool(re.search(r"\d", fields[0])) and any(fitting[: None if headed else 1])


def _commas_are_decimal(head: list[str], pairs: Layout, decimal: str) -> bool:
    """Whether rows such as 3,14 are one number each, and not two."""
    lines = [line.strip() for line in head[pairs.first.line - 1 :] if re.match(r"\s*\W?\d", line)]
    if decimal == "point" or any(pairs.names) or set(map(kind_of, lines)) != {"number"}:
        return False
    split = [line.split(",") for line in lines if "," in line]
    if decimal == "comma" or any(re.match(r"0\d", right) for _, right, *_ in split):
        return True
    counts = [int(re.sub(r"\D", "", left) or 0) for left, *_ in split]
    steps = {after - before for before, after in pairwise(counts)}
    if len(counts) > 2 and len(steps) == 1 and min(steps) > 0:
        return False  # the first counts the rows
    if len(split) < len(lines) or any(_layout(head, ONE_COLUMN, "").names):
        return True
    raise InputError(
        f"line {pairs.first.line}: '{lines[0]}' may be one number with a decimal comma or two "
        "columns; give --decimal comma or --decimal point"
    )


def read_text(file: IO[str], name: str, format: TableFormat) -> Table:
    """Every row from the first data on, as text, but for comments and empty lines."""
    delimiter, names, first, width = find_layout(file, format)
    file.seek(0)
    for _ in range(first.line - 1):
        file.readline()
    text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES or text.count("\n") > MAX_POINTS:
        raise InputError(f"it is past the limit of {MAX_POINTS:,} rows or {MAX_BYTES:,} characters")
    if "#" in text or "%" in text:
        text = _COMMENT.sub("#", text)
    if delimiter == " ":
        text = re.sub("  +", " ", text.replace("\t", " ")).replace("\n ", "\n").replace(" \n", "\n")
        text = text.strip()
    if '"' in text and delimiter != " ":
        text = re.sub(f'(^|[\n{re.escape(delimiter)}]) +"', r'\1"', text)
    if width > 1:  # in a single column, an empty line is a missing value
        while "\n\n" in text:
            text = text.replace("\n\n", "\n#\n")
    frame, odd = _parsed(text, delimiter, width)
    for line, fields in odd.items():
        if any(fields[len(names) :]) and kind_of(fields[0]) != "text":
            raise InputError(
                f"line {line + first.line} has {len(fields)} fields, and others have {width}"
            )
        remark = any(fields[len(names) :])
        odd[line] = ([" ".join(fields)] * remark or fields or ["#"]) + [""] * width
    if odd:
        rest = pd.DataFrame([row[:width] for row in odd.values()], list(odd), dtype=frame[0].dtype)
        frame = pd.concat([frame, rest]).sort_index()
    frame.index += first.line
    if '"' in text:
        spanned = np.sum([frame[i].str.count("\n").to_numpy(int) for i in frame], axis=0)
        frame.index += spanned.cumsum() - spanned
        if spanned.max() > (0 if text.count('"') % 2 else 100):
            raise InputError(f"line {frame.index[spanned.argmax()]}: a quote is never closed")
    frame = frame[frame[0] != "#"] if odd or width == 1 else frame
    return Table(name, [frame[i].str.strip() for i in frame], names[:width], format, delimiter)


def _parsed(text: str, delimiter: str, width: int) -> tuple[Any, dict[int, list[str]]]:
    """The rows of this width as a DataFrame, and the fields of the others, by their place."""
    odd: dict[int, list[str]] = {}
    names = list(map(str, range(width)))

    def put_aside(row: Any) -> str:
        odd[row.number - 1] = next(split_rows([row.text], delimiter), Row(0, [])).fields
        return "skip"

    how = {"newlines_in_values": '"' in text, "ignore_empty_lines": False}
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=put_aside, **how),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"it cannot be cut into rows: {str(error)[:100]}") from None
    columns = dict(enumerate(map(pd.arrays.ArrowStringArray, table.columns)))
    return pd.DataFrame(columns, np.delete(np.arange(len(table) + len(odd)), list(odd))), odd
