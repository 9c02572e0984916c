"""A delimited text file as a table. Three rules give its layout, and Arrow reads the rest.

1. The delimiter is the one that cuts the lines into even rows of numbers and dates.
2. The data begin at the first row that has numbers and dates where the later rows have them.
3. The names are in a row above the data that has a different word for each column: the one that
   names a time or has units in brackets, or else the first.
"""

import csv
import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import fmean, mode
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import Kind, commonest_kind, kind_of
from mesoq.reservoir.series.record import MAX_BYTES, MAX_COLUMNS, TableFormat
from mesoq.reservoir.series.table import Table
from mesoq.simulators.dynamics import MAX_POINTS

_ONE_COLUMN = "\x1f"  # a delimiter that no file uses
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
_HEAD, _HEAD_LINES = 1_000_000, 2000  # characters and lines in which the data must begin
_SAMPLE = 50  # rows, or fields of a row, that stand for all
_LAST_ROWS = 400  # of the head, among which a footer leaves some data
_MOST_HEADERS = 4  # names, units, and two rows of comments, as Origin and Campbell write
_LONGEST_QUOTE = 100  # lines; a longer one has lost its end
_NUMERAL = re.compile(r"\d+$|[^:=]*\d[.,]\d")  # a number, however damaged, and no setting
_LIKE_A_NAME = re.compile(r"(?i:time|date|zeit|datum)|Year|Month|Week|Day|\w ?[(\[]")
_VALUES = {"number", "date"}
_COMMENT = re.compile(r"^[ \t]*(?:%|#(?!N/A|NV\b|[A-Z/0]+[!?])).*", re.MULTILINE)


class Row(NamedTuple):
    """The fields of a row, and the line on which it starts."""

    line: int
    fields: list[str]


def open_text(path: Path) -> io.TextIOWrapper:
    """A file as text, unpacked if its name ends in .gz."""
    raw = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")


def text_of(path: Path, most: int = MAX_BYTES + 1) -> str:
    """The first so many characters of a file."""
    with open_text(path) as file:
        return file.read(most)


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, without comments and padding."""
    kept = (_COMMENT.sub("", line) for line in lines)
    if delimiter == " ":
        kept = (" ".join(line.split()) for line in kept)
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for raw in reader:
        if any(fields := [field.strip() for field in raw]):
            yield Row(line, fields)
        line = reader.line_num + 1  # a quoted field may run over several lines


def _head(text: str, header: str) -> list[str]:
    """The first lines, with those above a given ``header`` blanked."""
    head = io.StringIO(text).readlines()
    if len(text) == _HEAD:  # the last line is cut short
        head.pop()
    if "\0" in text or (text and not head):
        raise InputError(f"it is binary, or has over {_HEAD:,} characters a line; save it as CSV")
    if not re.fullmatch(r"|none|[1-9][0-9]{0,5}", header):
        raise InputError(f"--header must be the number of a line, or none, not {header!r}")
    above = int(header) - 1 if header.isdecimal() else 0
    return ["\n"] * above + head[above:][: _HEAD_LINES + head.count("\n")]


def _delimiter(head: list[str], decimal: str) -> str:
    """The sniffers of the csv module and of CleverCSV cut at decimal commas and within dates."""
    filled = [line for line in head if re.search(r"\d", _COMMENT.sub("", line))] or head
    lines = filled[len(filled) // 2 :][-_SAMPLE:]

    def fit(delimiter: str) -> float:
        try:
            rows = [row.fields for row in split_rows(lines, delimiter)] or [[""]]
        except csv.Error:  # a long line that this delimiter leaves in one piece
            return 0.0
        words = fmean(kind_of(field) == "text" for row in rows for field in row[:_SAMPLE])
        ((width, even),) = Counter(map(len, rows)).most_common(1)
        return (1.001 - words) * even if width > 1 or delimiter == _ONE_COLUMN else 0.0

    best = max("\t;,| " + _ONE_COLUMN, key=fit)
    if best not in (",", _ONE_COLUMN) or {kind_of(x.strip()) for x in lines} != {"number"}:
        return best
    # Each line reads as one number, and 3,14 also as two.
    headers, line, width = _layout(head, ",")
    if width > 1 and (headers or decimal == "point"):
        return ","
    evident = re.search(r"(?m)^[-+]?\d[^,\n]*$|,0\d", "".join(filled))
    if evident or decimal == "comma" or _layout(head, _ONE_COLUMN)[0]:
        return _ONE_COLUMN
    raise InputError(
        f"line {line}: '{head[line - 1].strip()}' may be one number with a "
        "decimal comma or two columns; give --decimal comma or --decimal point"
    )


def _layout(head: list[str], delimiter: str, named: bool = False) -> tuple[list[Row], int, int]:
    """The rows of names, the first line of data, and its width. If ``named``, names come first."""
    rows = list(split_rows(head, delimiter))
    if not rows:
        raise InputError("it is empty")
    last = [fields for _, fields in rows[:-_LAST_ROWS:-1]]
    body = [row for row in last if "number" in map(kind_of, row[:_SAMPLE])][:_SAMPLE] or last
    width = mode(map(len, body))
    if width > MAX_COLUMNS:
        raise InputError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    columns = zip(*(row for row in body if len(row) == width), strict=True)
    kinds = list(map(commonest_kind, columns))
    below = rows[1:] if named else rows
    data = list(islice((line for line, fields in below if _is_data(fields, kinds)), 1))
    if _VALUES.isdisjoint(kinds):  # a table of words always has names
        data = [line for line, fields in rows if len(fields) == width and all(fields)][1:]
    if not data:
        raise InputError(f"it holds no numbers in fields of their own: {head[-1][:60]!r}")
    above = head[: data[0] - 1]
    uncommented = [line.lstrip("#% \t") for line in above]  # as numpy.savetxt writes its header
    if named:
        return list(split_rows(uncommented, delimiter))[:1], data[0], width
    headers = _headers(above, delimiter, kinds) or _headers(uncommented, delimiter, kinds)
    for line, fields in headers:  # below the names, a row with a number is data
        if line > headers[0].line and any(map(_NUMERAL.match, fields[:width])):
            data.append(line)
    return headers, min(data), width


def _is_data(fields: list[str], kinds: list[Kind]) -> bool:
    """Whether a row has numbers and dates where the others do, or at least begins as they do."""
    if len(fields) < len(kinds) or fields == ["", *map(str, range(len(kinds) - 1))]:
        return False  # the latter is pandas's header for unnamed columns
    pairs = list(zip(map(kind_of, fields), kinds, strict=False))
    fits = {found == kind for found, kind in pairs if kind in _VALUES and found != "missing"}
    return fits == {True} or set(pairs[0]) < _VALUES or pairs == [("missing", "number")]


def _headers(above: list[str], delimiter: str, kinds: list[Kind]) -> list[Row]:
    used = max(count for count, kind in enumerate(kinds, 1) if kind != "missing" or count == 1)
    rows = list(split_rows(above, delimiter))[-_MOST_HEADERS:]
    for _, fields in rows:
        if delimiter == " " and len(fields) != len(kinds):  # spaces also part "T (K)"
            fields[:] = re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", " ".join(fields))

    def likeness_to_names(row: Row) -> tuple[bool, ...]:
        names = row.fields[:used]
        return (
            not any(row.fields[len(kinds) :]),
            len({name for name in names if kind_of(name) == "text" or not name}) == used,
            any(map(_LIKE_A_NAME.search, names)),
        )

    # A spreadsheet pads its title to the table's width, which makes no header of it.
    rows = [row for row in rows if len(row.fields) >= used and (used == 1 or any(row.fields[1:]))]
    return sorted(rows, key=likeness_to_names, reverse=True)


def read_text(text: str, name: str, format: TableFormat) -> Table:
    """Every row from the first data on, as text, but for comments and empty lines."""
    if len(text) > MAX_BYTES or text.count("\n") > MAX_POINTS:
        raise InputError(f"it is past the limit of {MAX_POINTS:,} rows or {MAX_BYTES:,} characters")
    header = str(format.header).strip().lower()
    head = _head(text[:_HEAD], header)
    delimiter = _DELIMITERS.get(format.delimiter, format.delimiter) or _delimiter(
        head, format.decimal
    )
    if not re.fullmatch(r"[\t\x1f -!#-~]", delimiter):
        raise InputError(f"--delimiter must be one character, tab or space, not {delimiter!r}")
    headers, first_line, width = _layout(head, delimiter, header.isdecimal())
    text = _without_torn_number(text.split("\n", first_line - 1)[-1], delimiter)
    if "#" in text or "%" in text:
        text = _COMMENT.sub("#", text)
    if delimiter == " ":
        text = re.sub("  +", " ", text.replace("\t", " ")).replace("\n ", "\n").replace(" \n", "\n")
        text = text.strip()
    elif '"' in text:
        text = re.sub(f'(^|[\n{re.escape(delimiter)}]) +"', r'\1"', text)
    while width > 1 and "\n\n" in text:  # in a single column, an empty line is a missing value
        text = text.replace("\n\n", "\n#\n")
    names = [row.fields for row in headers if header != "none"]
    frame = _parsed(text, delimiter, first_line, width, max([width, *map(len, names)]))
    if '"' in text:
        spanned = frame.apply(lambda column: column.str.count("\n")).sum(axis=1)
        frame.index += spanned.cumsum() - spanned
        if spanned.max() > (0 if text.count('"') % 2 else _LONGEST_QUOTE):
            raise InputError(f"line {frame.index[spanned.argmax()]}: a quote is never closed")
    frame = frame[frame[0] != "#"]
    return Table(name, [frame[i].str.strip() for i in frame], names, format, delimiter)


def _without_torn_number(text: str, delimiter: str) -> str:
    """A log that is still being written may end within a number, as 4.31 of 4.3127e-06.

    Then its last line has no end, and fewer fields or decimals than all before it have alike.
    """
    lines = text[-_HEAD:].split("\n")[-_SAMPLE:]
    number = re.search(r"[-+]?\d[-+.,\deE]*$", lines[-1].rsplit(delimiter, 1)[-1])
    if not number or len(lines) < _SAMPLE:
        return text
    rows = [line.split(delimiter.strip() or None) or [""] for line in lines]
    sizes = [(len(row), len(re.sub("^[^.,eE]*", "", row[-1]))) for row in rows]
    for *before, last in zip(*sizes, strict=True):
        if last < min(before) == max(before):
            return text.removesuffix(number[0])
    return text


def _parsed(text: str, delimiter: str, first_line: int, width: int, widest: int) -> Any:
    """A DataFrame by line. Short rows are padded, and a long one must be a remark."""
    odd = {}

    def put_aside(row: Any) -> str:
        odd[row.number - 1] = next(split_rows([row.text], delimiter), Row(0, ["#"])).fields
        return "skip"

    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                invalid_row_handler=put_aside,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"it cannot be cut into rows: {error!s:.100}") from None
    columns = dict(enumerate(map(pd.arrays.ArrowStringArray, table.columns)))
    frame = pd.DataFrame(columns, pd.RangeIndex(len(table) + len(odd)).drop(odd))
    for row, fields in odd.items():
        if any(fields[widest:]):
            if kind_of(fields[0]) != "text":
                raise InputError(
                    f"line {row + first_line} has {len(fields)} fields, and others have {width}"
                )
            odd[row] = [" ".join(fields)]
    if odd:
        frame = pd.concat([frame, pd.DataFrame(odd.values(), odd)]).iloc[:, :width]
        frame = frame.astype("string[pyarrow]").fillna("").sort_index()
    return frame.set_axis(frame.index + first_line)
