"""A text file as rows of fields, each with the number of its line."""

import csv
import gzip
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.record import MAX_BYTES

MAX_LINE = 1_000_000


class Row(NamedTuple):
    line: int
    fields: list[str]


def open_text(path: Path) -> io.TextIOWrapper:
    raw = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")


def bounded_lines(file: IO[str]) -> Iterator[str]:
    size = 0
    while line := file.readline(MAX_LINE):
        size += len(line)
        if len(line) == MAX_LINE or size > MAX_BYTES:
            raise InputError(
                f"the limits are {MAX_LINE:,} characters a line and {MAX_BYTES:,} in all"
            )
        yield line


def is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("#", "%") and kind_of(re.split(r"[\s,;]", line)[0]) != "missing"


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their padding removed."""
    kept = ("" if line.isspace() or is_comment(line) else line for line in lines)
    if delimiter == " ":
        kept = (line.replace("\t", " ").strip() for line in kept)
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    first = 1  # a quoted field may run over several lines
    for raw in reader:
        fields = [field.strip() for field in raw]
        if any(fields) or raw == [""]:  # a lone "" is how a single column spells a gap
            yield Row(first, fields)
        first = reader.line_num + 1
