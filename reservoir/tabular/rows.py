"""The rows of a user's file, with each column in its role."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series import reading
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.formats import format_of, read_table
from mesoq.reservoir.series.record import Series, TableFormat, listed
from mesoq.reservoir.series.stretches import (
    IRREGULAR,
    measured,
    not_a_number,
    whole_rows,
)
from mesoq.reservoir.series.table import Table
from mesoq.reservoir.series.text import text_of
from mesoq.reservoir.series.times import uneven_steps
from mesoq.reservoir.tabular.columns import Columns, spellings, spelt_as
from mesoq.reservoir.tabular.examples import Examples
from mesoq.reservoir.task import Answers
from mesoq.typing import Integers

_FEW_LOST = 0.05  # rows with a gap are left out up to this share; beyond it, gaps are filled
_NO_TEXT = ["", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "?"]
_FEW_VALUES = 10  # among so few, words beside numbers are categories, as in 2, 3, 4, more
_DENSE = 1.25  # row numbers span at most so many times the rows, if some have been deleted
_ROW_NUMBER = re.compile(r"(?i:(.*[\W_])?(id|index|idx|row|no|nr))|.*[a-z]I[dD]|column 0|Unnamed.*")


@dataclass(frozen=True)
class Roles:
    """Which columns are what. The inputs default to all others that may tell something."""

    inputs: Any = None  # each as `Table.find` takes it
    targets: Any = None
    sequence: Any = None
    groups: Any = None


@dataclass(frozen=True)
class Rows:
    """The rows that are kept, in time order or sequence by sequence.

    Each DataFrame holds numbers or text, and its index is the row's place in the table.
    """

    name: str
    inputs: Any
    targets: Any
    keys: Any  # "sequence" and "groups", as far as they are given
    roles: Roles  # by name
    starts: Integers
    timed: bool
    count: int  # with those left out
    unnamed: int  # how many columns the table has, if it has no header
    notes: list[str]

    @property
    def places(self) -> Integers:
        """Of each row among the table's, from zero."""
        return np.asarray(self.inputs.index)

    def examples(self, columns: Columns, targets: Answers, window: int, whole: bool) -> Examples:
        """The rows as numbers, with these ``targets`` of each row or ``whole`` sequence."""
        way_out = f"leave those rows out of {self.name}, or train without the column"
        inputs = columns.encoded(self.inputs, way_out)
        groups = None
        if "groups" in self.keys or ("sequence" in self.keys and not whole):
            groups = pd.factorize(self.keys.iloc[self.firsts if whole else slice(None), -1])[0]
        starts = self.firsts if whole else self.starts
        ordered = groups is None and (self.timed or window > 1)
        return Examples(inputs, targets, starts, window, ordered, whole, groups)

    @property
    def firsts(self) -> Integers:
        """Where each sequence begins."""
        return np.flatnonzero(~self.keys["sequence"].duplicated())


def read_rows(
    data: Any,
    format: TableFormat,
    roles: Roles,
    window: int = 1,
    like: Columns | None = None,
    plainly: bool = False,
) -> Rows:
    """Read a table. ``like`` are a model's columns, where the rows are new ones for it.

    Read ``plainly``, row numbers count as any others, no gap is filled, and a time that starts
    again keeps its order.
    """
    with reading(data) as source:
        if isinstance(source, Path) and format_of(source) == "sktime":  # it says what is what
            table = read_table(_ts_frame(source), format)
            table.name = source.name
            targets = roles.targets if like else {"class", "target"}.intersection(table.keys)
            roles = replace(roles, sequence="sequence", targets=targets)
        else:
            table = read_table(source, format)
        if like and not (table.headers or roles.targets) and len(like.names) == len(table.columns):
            table.headers = [like.names]
        return _rows(table, roles, window, like, plainly)


def _ts_frame(path: Path) -> Any:
    """sktime's format has a line for each sequence: its channels and its target, between colons."""
    sequences = []
    try:
        head, body = re.split(r"(?im)^@data\s*", text_of(path))
        target = re.search(r"(?im)^@(class|target)label\s+true", head)
        for number, line in enumerate(body.replace("?", "nan").strip().splitlines(), 1):
            fields = line.split(":")
            known = {"sequence": f"{path.parent.name}/{path.stem} {number}"}
            if target:
                known[target[1].lower()] = fields.pop()
            steps = pd.DataFrame(np.loadtxt(fields, delimiter=",", ndmin=2).T)
            sequences.append(steps.add_prefix("channel ").assign(**known))
        return pd.concat(sequences)
    except ValueError as error:
        raise InputError(f"it cannot be read as a .ts file of even steps: {error}") from None


def _rows(table: Table, roles: Roles, window: int, like: Columns | None, plainly: bool) -> Rows:
    found = {role: table.find(names) for role, names in vars(roles).items()}
    if not (like or found["targets"]):
        raise InputError(f"--target must name the columns to learn, from {table.listed()}")
    others = sorted({*found["targets"], *found["sequence"], *found["groups"]})
    axes = table.time_columns(sweeps=False, restarts=bool(roles.sequence))
    if window == 1 and not (table.format.time or plainly):
        axes = [i for i in axes if not _ROW_NUMBER.fullmatch(table.label(i))]
    notes: list[str] = []
    if not found["inputs"]:
        found["inputs"] = _default_inputs(table, others + axes, notes, plainly)
    inputs = found["inputs"]
    for position in set(inputs).intersection(others):
        raise InputError(f"{table.label(position)} is also an input; take it out of --inputs")
    positions = inputs + others
    labels = Counter(map(table.label, table.positions))  # one that recurs tells no column
    names = {i: table.label(i) if labels[table.label(i)] == 1 else str(i) for i in positions}
    is_text = {i: i not in found["targets"] or _holds_categories(table, i) for i in others}
    if like:
        names |= zip(inputs, like.names, strict=True)
    for i in inputs:
        is_text[i] = names[i] in like.categories if like else _holds_categories(table, i)
    frame = pd.DataFrame({i: (_text if is_text[i] else measured)(table, i) for i in positions})
    fillable = [i for i in inputs if not like or names[i] in like.often_missing]
    lacking = _lacking(table, frame, inputs, [] if plainly else fillable, 0 if like else _FEW_LOST)
    keys = pd.DataFrame(index=frame.index)
    for role in ("sequence", "groups"):
        for i in found[role]:
            keys[role] = keys[role] + " " + frame[i] if role in keys else frame[i]
    if roles.groups and not roles.sequence:
        axes = []  # groups decide the split, whatever the time
    kept = whole_rows(table, positions, lacking.to_numpy(), axes, even=False)
    rows, starts = kept.values, np.array(kept.starts)
    if roles.sequence:
        hashes = pd.util.hash_pandas_object(frame[inputs], index=False)
        rows, starts = _by_sequence(keys["sequence"], hashes, kept)
    elif window > 1:
        notes += kept.notes
    elif kept.times is not None and not plainly:  # it may start again, as for each firm of a panel
        rows = rows[np.argsort(kept.times, kind="stable")]
    frame = frame.iloc[rows].rename(columns=names)
    named = {role: [names[i] for i in given] for role, given in found.items()}
    return Rows(
        table.name,
        frame[named["inputs"]],
        frame[named["targets"]],
        keys.iloc[rows],
        Roles(**named),
        starts,
        kept.times is not None and not roles.sequence,
        len(keys),
        0 if table.headers else len(table.columns),
        notes + _left_out(table, lacking, rows),
    )


def _default_inputs(table: Table, taken: list[int], notes: list[str], plainly: bool) -> list[int]:
    inputs = []
    for position in table.positions:
        kind = table.kinds[position]
        if position in taken or kind in ("missing", "date"):
            continue
        if kind == "number" and not plainly and _numbers_the_rows(table, position):
            notes.append(f"{table.label(position)} only numbers the rows, so it is no input.")
        elif kind == "number" or table.varies(position):
            inputs.append(position)
    if not inputs:
        way_out = f"no column is left for the inputs; give --inputs from {table.listed()}"
        raise InputError(" ".join([*notes, way_out]))
    return inputs


def _numbers_the_rows(table: Table, position: int) -> bool:
    """Whether a column holds a different whole number in each row, densely or by its name."""
    numbers = pd.Series(table.numbers(position)).dropna()
    if (numbers % 1).any() or not numbers.is_unique or 2 * len(numbers) < len(table.columns[0]):
        return False
    return bool(
        np.ptp(numbers) < _DENSE * len(numbers) or _ROW_NUMBER.fullmatch(table.label(position))
    )


def _holds_categories(table: Table, position: int) -> bool:
    sample = [field for field in table.samples[position] if field not in table.format.marks]
    words = list(map(kind_of, sample)).count("text")
    return 2 * words > len(sample) or (words > 1 and len(set(sample)) <= _FEW_VALUES)


def _text(table: Table, position: int) -> Any:
    """A column as text, with NaN for each mark for no value."""
    column = table.columns[position].astype(str).reset_index(drop=True)
    if table.columns[position].dtype.kind == "f":
        column = column.str.removesuffix(".0")
    column = column.mask(column.isin(_NO_TEXT + table.format.marks))
    return spelt_as(column, set(spellings(column)))


def _lacking(table: Table, frame: Any, inputs: list[int], fillable: list[int], few: float) -> Any:
    """Where a gap costs its row. If more than a ``few`` would, those in ``fillable`` do not."""
    lacking = frame.isna()
    numbers = lacking[frame.select_dtypes(float).columns]
    hopeless = lacking[inputs].all(axis=1) | lacking.drop(columns=fillable).any(axis=1)
    for position, unread in numbers.items():
        fields = table.columns[position].reset_index(drop=True)[unread].dropna().astype(str)
        words = {field for field in fields.unique() if kind_of(field) == "text"}
        rows = fields.index[fields.isin(words.difference(table.format.marks))]
        hopeless[rows] = True  # a remark, or a repeated header, has no number at all
        for row in rows[~numbers.loc[rows].all(axis=1)]:
            raise not_a_number(table, row, position)
    if lacking[~hopeless].any(axis=1).mean() > few:
        lacking.loc[~hopeless, fillable] = False
    return lacking


def _by_sequence(names: Any, hashes: Any, kept: Series) -> tuple[Integers, Integers]:
    """The ``kept`` rows, sequence by sequence and each in time order, and where a stretch starts.

    The sequences follow the ``hashes`` of their rows, so their order in the file does not matter.
    """
    steps = pd.DataFrame({"hash": hashes.groupby(names).transform("sum"), "name": names})
    steps["time"] = names.groupby(names).cumcount()
    steps = steps.iloc[kept.values]
    if kept.times is not None:
        steps = steps.assign(time=kept.times)
    steps = steps.sort_values(["hash", "name", "time"])
    apart = steps.groupby("name")["time"].diff()
    uneven = uneven_steps(apart.to_numpy())
    has_usual_step = uneven[apart.notna()].sum() < IRREGULAR * len(steps)
    return steps.index.to_numpy(), np.flatnonzero(uneven if has_usual_step else apart.isna())


def _left_out(table: Table, lacking: Any, kept: Integers) -> list[str]:
    """A sentence on the rows that hold anything and were not kept, if there are any."""
    filled = np.any([table.columns[i].astype(str) != "" for i in lacking], axis=0)
    filled[kept] = False
    if not filled.any():
        return []
    causes = [
        f"{table.label(i)} is missing in {column.sum():,}, first in {table.where(column.idxmax())}"
        for i, column in lacking[filled].items()
        if column.any()
    ]
    total = filled.sum() + len(kept)
    why = listed(causes, "; ") or "they have no time"
    return [f"{filled.sum():,} of {total:,} rows were left out: {why}."]
