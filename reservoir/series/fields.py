"""What one field of a text table holds, and a column of such fields as numbers."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import dateutil.parser
import numpy as np
import pyarrow as pa

from mesoq.errors import InputError
from mesoq.typing import Floats

Kind = Literal["empty", "missing", "number", "date", "text"]

DURATION = r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?"
_SPACES = " '\u00a0\u2009\u202f\u2019"  # all of these group thousands somewhere
_GROUPING = {".": ",", ",": "."}
_NUMBER = {
    mark: rf"[-+{chr(0x2212)}]?(?:(?:[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+|[0-9]+)"
    rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+{chr(0x2212)}]?[0-9]+)?"
    for mark, other in _GROUPING.items()
}
_MISSING = r"[-+]?(nan|inf|infinity)|n\.?/?a\.?|<na>|nat|null|none|missing|[-?.\u2013\u2014]+"
_MISSING += r"|#(n/a|nv|div/0!|value!|num!|ref!|name\?)"
# dateutil reads almost anything, so a date must also have one of these in it.
_DATE_CORE = r"1([-/.])1+\1|1:11|1111[-/]1|1[-/]1111|11/11"
_DATE_CORE += "|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_OTHER_DATES = rf"{DURATION}|1111[- ]?[mq]11?|q1[- ]1111|1111[-1]{{4,6}}[_t ]11[-.1]{{2,6}}z?"
_ALL_ONES = str.maketrans("23456789", "1" * 8)


def kind_of(field: str) -> Kind:
    """Whether a field is empty, a mark for no value, a number, a date or time, or text."""
    return "text" if len(field) > 400 else _kind_of_shape(field.translate(_ALL_ONES).lower())


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> Kind:
    if not shape or re.fullmatch(_MISSING, shape):
        return "missing" if shape else "empty"
    if any(re.fullmatch(pattern, shape) for pattern in _NUMBER.values()):
        return "number"
    shape = shape.replace("0", "1")  # ones make a valid date in any order
    if re.fullmatch(_OTHER_DATES, shape):
        return "date"
    if "1" in shape and re.search(_DATE_CORE, shape) and not re.search(r"[;|\t]|(?<!:11),1", shape):
        with suppress(ValueError, OverflowError):
            dateutil.parser.parse(shape.upper(), ignoretz=True)
            return "date"
    return "text"


def commonest_kind(fields: Iterable[str]) -> Kind:
    """The kind of a column, which its gaps do not decide."""
    kinds: list[Kind] = [kind for kind in map(kind_of, fields) if kind not in ("empty", "missing")]
    choices: tuple[Kind, ...] = ("number", "date", "text")
    return max(choices, key=kinds.count) if kinds else "empty"


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def decimal_mark(fields: Iterable[str]) -> str:
    """The mark that some of these fields prove, if none of them proves the other."""
    fits = {"".join(m for m in _NUMBER if re.fullmatch(_NUMBER[m], field)) for field in fields}
    proven = fits & _NUMBER.keys()
    return proven.pop() if len(proven) == 1 else ""


def to_numbers(column: Any, delimiter: str, mark: str, mark_elsewhere: str) -> Floats:
    """A column of text as numbers, with NaN for whatever is none.

    Without a given ``mark``, one decimal mark holds for the whole column. Where every value reads
    both ways, as 1,234 does, the file's other columns decide, and then its delimiter.
    """
    with suppress(ValueError):  # unless a point may group thousands, plain numbers need no rules
        if mark == "." or not (mark or delimiter == ";" or mark_elsewhere == ","):
            return np.array(pa.array(column).cast(pa.float64()))
    fits = {m: column.str.fullmatch(_NUMBER[m]).to_numpy(bool) for m in _NUMBER}
    if not mark and np.array_equal(fits["."], fits[","]):
        marked = column[fits["."] & column.str.contains("[.,]")]
        mark = mark_elsewhere if len(marked) else "."
        if not mark and ("," in marked.iloc[0]) == (delimiter == ";"):
            mark = "," if delimiter == ";" else "."
        if not mark and "." in marked.iloc[0] and len(marked) == fits["."].sum():
            mark = "."
        if not mark:
            raise InputError(
                f"line {marked.index[0]}: the mark in '{marked.iloc[0]}' may be a decimal mark or "
                "may group thousands; give --decimal point or --decimal comma"
            )
    mark = mark or max(fits, key=lambda m: fits[m].sum())
    text = column.where(fits[mark], "nan")
    for old, new in {f"{_GROUPING[mark]}{_SPACES}": "", ",": ".", "\u2212": "-", "dD": "e"}.items():
        text = text.str.replace(f"[{old}]", new, regex=True)
    return np.array(pa.array(text).cast(pa.float64()))
