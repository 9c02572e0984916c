"""Columns of numbers and of categories, with gaps, as the inputs of a model."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.series.record import listed
from mesoq.typing import Floats

MAX_CATEGORIES = 1000  # in one column
_SLIP = 0.1  # a spelling that is this much rarer than a like one is the same category


@dataclass(frozen=True)
class Columns:
    """Each category becomes an input of its own, which is 1 where the row has it.

    A missing number becomes its column's median. Each of the ``often_missing`` columns gets one
    more input, which is 1 where that happened.
    """

    names: list[str]
    categories: dict[str, list[str]] = field(default_factory=dict)
    medians: dict[str, float] = field(default_factory=dict)
    often_missing: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, frame: Any, way_out: str) -> "Columns":
        """Those of a DataFrame. Whatever is not numeric holds categories."""
        numbers = frame.infer_objects().select_dtypes(["number", "bool"])
        categories = {}
        for name, column in frame.drop(columns=numbers.columns).items():
            found = categories[name] = spellings(column)
            most = MAX_CATEGORIES if column.dtype == "category" else column.count() // 2
            if len(found) > np.clip(most, 2, MAX_CATEGORIES):
                raise InputError(
                    f"the column {name} has {len(found):,} different values in {len(frame):,} "
                    f"rows, too many for categories; {way_out}"
                )
        medians = numbers.astype(float).median().fillna(0).to_dict()
        return cls(list(frame), categories, medians, list(frame.columns[frame.isna().any()]))

    @property
    def input_names(self) -> list[str]:
        """One for each of the `encoded` inputs."""
        numbers = [name for name in self.names if name not in self.categories]
        ones = [f"{name}={value}" for name, values in self.categories.items() for value in values]
        return numbers + ones + [f"{name} missing" for name in self.often_missing]

    def encoded(self, frame: Any, way_out: str = "") -> Floats:
        """The rows of a DataFrame with these columns, as (rows, inputs)."""
        numbers = frame.drop(columns=list(self.categories)).astype(float)
        parts = [numbers.fillna(self.medians)]
        for name, known in self.categories.items():
            column = spelt_as(frame[name], known)
            for new in column[column.notna() & ~column.isin(known)]:
                raise InputError(
                    f"the column {name} has the category {new!r}, and the model learnt only "
                    f"{listed(known)}; {way_out}"
                )
            places = column.map({value: place for place, value in enumerate(known)})
            parts.append(places.to_numpy(float)[:, None] == np.arange(len(known)))
        return np.hstack([*parts, frame[self.often_missing].isna()], dtype=float)


def spellings(column: Any) -> list[str]:
    """The different values in a column, without rare slips in their case or accents."""
    counts = column.value_counts().rename(str)  # pandas's categories count, even without a row
    most = counts.groupby(_likeness).transform("max")
    return sorted(set(counts.index[counts >= _SLIP * most]))


def spelt_as(column: Any, known: Collection[str]) -> Any:
    """A column as text, with each slip in the known spelling that it is like."""
    alike = {_likeness(spelling): spelling for spelling in known}
    column = column.astype(object)
    texts = {value: str(value) for value in column.dropna().unique()}
    mended = {v: t if t in known else alike.get(_likeness(t), t) for v, t in texts.items()}
    return column.map(mended).astype(object)


def _likeness(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".0").rstrip(".")
