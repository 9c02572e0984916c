"""What one field of a text table holds, and a column of such fields as numbers."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from statistics import mode
from typing import Any, Literal

import dateutil.parser
import numpy as np
import pyarrow as pa

from mesoq.errors import InputError
from mesoq.typing import Floats

Kind = Literal["missing", "number", "date", "text"]

DURATION = r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?"
_MISSING = (
    r"|[-+]?(nan|inf|infinity)|n\.?/?a\.?|<na>|nat|null|none|missing|[-?.\u2013\u2014]+"
    r"|#(n/a|nv|div/0!|value!|num!|ref!|name\?)"
)
_SPACES = " '\u00a0\u2009\u202f\u2019"  # all of these group thousands somewhere
_GROUPING = {".": ",", ",": "."}
_NUMBER = {
    mark: f"[-+\u2212]?(?:(?:[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+|[0-9]+)"
    f"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+\u2212]?[0-9]+)?"
    for mark, other in _GROUPING.items()
}
# dateutil reads almost anything, so a date must also have one of these in it, and no delimiter.
_LIKE_A_DATE = (
    r"(?!.*([;|\t]|(?<!:11),1))(?=.*1).*(1(?P<mark>[-/.])1+(?P=mark)|1:11|1111[-/]1|1[-/]1111|11/11"
    r"|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)
_OTHER_DATES = rf"{DURATION}|1111[- ]?[mq]11?|q1[- ]1111|1111[-1]{{4,6}}[_t ]11[-.1]{{2,6}}z?"
_ALL_ONES = str.maketrans("23456789", "11111111")
_LONGEST_VALUE = 400  # characters; a longer field is text, without a look


def kind_of(field: str) -> Kind:
    """Whether a field is a number, a date or time, text, or empty or a mark for no value."""
    if len(field) > _LONGEST_VALUE:
        return "text"
    return _kind_of_shape(field.translate(_ALL_ONES).lower())


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> Kind:
    if re.fullmatch(_MISSING, shape):
        return "missing"
    if re.fullmatch("|".join(_NUMBER.values()), shape):
        return "number"
    shape = shape.replace("0", "1")  # ones make a valid date in any order
    if re.match(_LIKE_A_DATE, shape):
        with suppress(ValueError, OverflowError):
            dateutil.parser.parse(shape.upper(), ignoretz=True)
            return "date"
    return "date" if re.fullmatch(_OTHER_DATES, shape) else "text"


def commonest_kind(fields: Iterable[str]) -> Kind:
    """The kind of a column, which its gaps do not decide."""
    return mode(sorted(kind for kind in map(kind_of, fields) if kind != "missing") or ["missing"])


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def without_unit(name: str) -> str:
    """The plain name before a unit: "Time (s)" and "time / s" are "time"."""
    return plain(re.sub(r"[(\[/\uff08].*", "", name))


def decimal_mark(fields: Iterable[str]) -> str:
    """The mark that some of these fields prove, if none of them proves the other."""
    fits = {"".join(m for m in _NUMBER if re.fullmatch(_NUMBER[m], field)) for field in fields}
    proven = fits & _NUMBER.keys()
    return proven.pop() if len(proven) == 1 else ""


def to_numbers(column: Any, mark: str, usual_mark: str) -> Floats:
    """A column of text as numbers, with NaN for whatever is none.

    Without a given ``mark``, the one that reads the most values holds for the whole column. Where
    both read as many, as with 1,234, the file's ``usual_mark`` decides; a point needs no proof.
    """
    likely = mark or usual_mark
    with suppress(ValueError):  # unless a point may group thousands, plain numbers need no rules
        if likely != ",":
            return np.array(pa.array(column).cast(pa.float64()))
    fits = {m: column.str.fullmatch(_NUMBER[m]) for m in _NUMBER}
    if not likely and fits["."].equals(fits[","]):
        for line, field in column[fits["."] & column.str.contains(",")].items():
            raise InputError(
                f"line {line}: the mark in '{field}' may be a decimal mark or may group "
                "thousands; give --decimal point or --decimal comma"
            )
    mark = mark or max(_NUMBER, key=lambda m: (fits[m].sum(), m == usual_mark))
    text = column.where(fits[mark], "nan")
    for old, new in {_GROUPING[mark] + _SPACES: "", ",": ".", "\u2212": "-", "dD": "e"}.items():
        text = text.str.replace(f"[{old}]", new, regex=True)
    return np.array(pa.array(text).cast(pa.float64()))
