"""What one field of a text table holds, and a column of such fields as numbers."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mesoq.errors import InputError

Kind = Literal["empty", "missing", "number", "date", "text"]

_SPACES = " '\u00a0\u2009\u202f\u2019"  # all of these group thousands somewhere
_GROUPING = {".": ",", ",": "."}


def _number(mark: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{_GROUPING[mark]}{_SPACES}][0-9]{{3}})+"
    digits = rf"(?:(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    return f"[-+\u2212]?{digits}(?:[eEdD][-+\u2212]?[0-9]+)?"


_NUMBER = {mark: _number(mark) for mark in _GROUPING}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))
_MISSING = re.compile(
    r"[-+]?(nan|inf|infinity)|n\.?/?a\.?|<na>|nat|null|none|missing|[-?.\u2013\u2014]+"
    r"|#(n/a|nv|div/0!|value!|num!|ref!|name\?)",
    re.IGNORECASE,
)
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s?([ap]m)?\s?(z|[a-z]{2,3}[tc])?\s?([-+]\d\d:?(\d\d)?)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{1,4}([-/.]\d\d?[-/.]\d{1,4})|\d{4}[-/]\d\d?|\d\d?[-/]\d{4}"
    r"|\d\d/\d\d|\d{4}m\d\d|\d{8}"
    r"|\d{4}[- ]?q[1-4]|q[1-4][- ]\d{4}"
    rf"|(\d{{1,4}}(st|nd|rd|th|\.)?[- /]?)?{_MONTH}"
    r"([- /]?\d{1,4}(st|nd|rd|th)?)?(,?[- /]\d{2,4})?"
)
DURATION = r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?"
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = re.compile(
    rf"({_WEEKDAY})?({_DAY})((t|,?\s+|_){_CLOCK}( \d{{4}})?|[t_ ]\d\d([-.]?\d\d){{1,2}}z?)?"
    rf"|{_CLOCK}|{DURATION}",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def kind_of(field: str) -> Kind:
    if not field:
        return "empty"
    if len(field) > 400:
        return "text"
    if _ANY_NUMBER.fullmatch(field):
        return "number"
    if _MISSING.fullmatch(field):
        return "missing"
    return "date" if _DATE.fullmatch(field) and re.search(r"\d", field) else "text"


def is_clock(field: str) -> bool:
    """A time of day without its date."""
    return bool(re.fullmatch(_CLOCK, field, re.IGNORECASE))


def commonest_kind(fields: Iterable[str]) -> Kind:
    """The kind of a column, which its gaps do not decide."""
    kinds: list[Kind] = [kind for kind in map(kind_of, fields) if kind not in ("empty", "missing")]
    choices: tuple[Kind, ...] = ("number", "date", "text")
    return max(choices, key=kinds.count) if kinds else "empty"


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def decimal_mark(fields: Iterable[str]) -> str | None:
    """The mark that some of these fields prove, if none of them proves the other."""
    fits = [
        [mark for mark, pattern in _NUMBER.items() if re.fullmatch(pattern, field)]
        for field in fields
        if kind_of(field) == "number"
    ]
    proven = {marks[0] for marks in fits if len(marks) == 1}
    return proven.pop() if len(proven) == 1 else None


def to_numbers(column: Any, delimiter: str, mark_elsewhere: str | None) -> NDArray[np.float64]:
    """A column of text as numbers, with NaN for whatever is none.

    One decimal mark holds for the whole column. Where every value reads both ways, as 1,234
    does, the file's other columns decide, and then its delimiter.
    """
    with suppress(ValueError):  # unless a point may group thousands, plain numbers need no rules
        if delimiter != ";" and mark_elsewhere != ",":
            return _floats(column)
    fits = {mark: column.str.fullmatch(_NUMBER[mark]).to_numpy(bool) for mark in _NUMBER}
    mark = "," if fits[","].sum() > fits["."].sum() else "."
    if np.array_equal(fits["."], fits[","]):
        numbers = column[fits["."]]
        marked = numbers[numbers.str.contains("[.,]")]
        if len(marked):
            mark = mark_elsewhere or _likely_mark(marked, len(marked) < len(numbers), delimiter)
    text = column.where(fits[mark], "nan").str.replace(
        f"[{_GROUPING[mark]}{_SPACES}]", "", regex=True
    )
    for old, new in ((",", "."), ("\u2212", "-"), ("d", "e"), ("D", "e")):
        text = text.str.replace(old, new, regex=False)
    return _floats(text)


def _floats(text: Any) -> NDArray[np.float64]:
    return np.array(pa.array(text).cast(pa.float64()))


def _likely_mark(marked: Any, beside_whole_numbers: bool, delimiter: str) -> str:
    if "," in marked.iloc[0]:
        if delimiter == ";":
            return ","
    elif delimiter != ";" or not beside_whole_numbers:
        return "."
    raise InputError(
        f"line {marked.index[0]}: the mark in '{marked.iloc[0]}' may be a decimal mark or may "
        "group thousands; save the file without grouping, or with a decimal point"
    )
