"""The delimiter of a text file, its header, and where its data begin, from its first lines."""

import csv
import re
from collections import Counter
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import Kind, commonest_kind, kind_of
from mesoq.reservoir.series.record import MAX_COLUMNS
from mesoq.reservoir.series.rows import Row, bounded_lines, is_comment, open_text, split_rows

DELIMITERS = "\t;,| "  # in order of preference
ONE_COLUMN = "\x1f"  # a delimiter that no file uses
HEAD_LINES, HEAD_CHARACTERS = 2000, 1_000_000


class Layout(NamedTuple):
    delimiter: str
    names: list[tuple[str, ...]]
    first: Row  # of the data


def find_layout(path: Path) -> Layout:
    head: list[str] = []
    with open_text(path) as file:
        size = 0
        for line in islice(bounded_lines(file), 50 * HEAD_LINES):
            head.append(line)
            size += len(line)
            if line.strip() and (len(head) >= HEAD_LINES or size > HEAD_CHARACTERS):
                break
    if any("\0" in line for line in head):
        raise InputError("it is not a text or NumPy file; save it as CSV")
    filled = [line for line in head if re.search(r"\d", line) and not is_comment(line)]
    tail = filled[len(filled) // 2 :][-50:]
    delimiter = max(DELIMITERS + ONE_COLUMN, key=lambda choice: _fit(tail, choice))
    if delimiter in (",", ONE_COLUMN):
        pairs = _layout(head, ",")
        if len(pairs.names) == 2:
            delimiter = ONE_COLUMN if _commas_are_decimal(head, pairs) else ","
    return _layout(head, delimiter)


def _fit(lines: list[str], delimiter: str) -> float:
    """The share of fields that read as data, times the share of rows of the usual width."""
    try:
        rows = [row.fields for row in split_rows(lines, delimiter)]
    except csv.Error:  # a long line that this delimiter leaves in one piece
        return 0.0
    kinds = Counter(kind_of(field) for row in rows for field in row[:100] if field)
    if not kinds:
        return 0.0
    width, usual = Counter(map(len, rows)).most_common(1)[0]
    if width == 1 and delimiter != ONE_COLUMN:
        return 0.0
    return (1 - kinds["text"] / kinds.total()) * usual / len(rows)


def _layout(head: list[str], delimiter: str) -> Layout:
    rows = list(split_rows(head, delimiter))
    body = [row.fields for row in rows if "number" in map(kind_of, row.fields)][-50:]
    if not body:
        if not rows:
            raise InputError("it is empty")
        line = rows[-1].line
        shown = head[line - 1].strip()[:60]
        raise InputError(f"it holds no numbers in fields of their own: line {line} is {shown!r}")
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
        above = [row.fields for row in split_rows(bare, delimiter)][-1:]
    if delimiter == " ":
        above = [row if len(row) == width else _with_units(row) for row in above]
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
    if len(kinds) == 1:  # no other column can vouch for it, so it takes a decimal and no label
        return headed and bool(re.fullmatch(r"[^\d:=]*\d+[.,\uff0e]\d+\D{0,4}", fields[0]))
    return headed and any(fitting) and bool(re.search(r"\d", fields[0]))


def _names_columns(fields: list[str], used: int) -> bool:
    """A spreadsheet pads its title to the table's width, which makes no header of it."""
    return len(fields) >= used and (used == 1 or any(fields[1:]))


def _with_units(words: list[str]) -> list[str]:
    """Where spaces part the columns, they also part "T (K)"."""
    return re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", " ".join(words))


def _are_units(fields: list[str]) -> bool:
    return all(len(field) <= 4 or field[0] in "([" for field in fields)


def _commas_are_decimal(head: list[str], layout: Layout) -> bool:
    """Whether rows such as 3,14 are one number each, and not two."""
    above = [row.fields for row in split_rows(head[: layout.first.line - 1], ",")]
    rows = [row.fields for row in split_rows(head[layout.first.line - 1 :], ",")]
    pairs = [row for row in rows if len(row) == 2]
    joined = (",".join(pair) for pair in pairs)
    if any(layout.names) and (not above or len(above[-1]) == 2):
        return False
    if not all(re.fullmatch(r"[-+\u2212]?[\d.]*,\d+([eE][-+]?\d+)?", text) for text in joined):
        return False
    if not all(kind_of(",".join(pair)) == "number" for pair in pairs):
        return False
    if any(re.search(r",\s+\d", line) for line in head[layout.first.line - 1 :]):
        return False
    counts = [int(re.sub(r"\D", "", left) or 0) for left, _ in pairs]
    padded = any(len(right) > 1 and right[0] == "0" for _, right in pairs)
    if not padded and _counts_rows(counts):
        return False
    if padded or any(_layout(head, ONE_COLUMN).names) or len(pairs) < len(rows):
        return True
    raise InputError(
        f"line {layout.first.line}: '{','.join(layout.first.fields)}' may be one number with a "
        "decimal comma or two columns; add a header that names the columns"
    )


def _counts_rows(numbers: list[int]) -> bool:
    steps = {after - before for before, after in pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and min(steps) > 0
