"""A user's files as examples, with their classes and their test."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.record import TableFormat, listed
from mesoq.reservoir.tabular.columns import Columns, spelt_as
from mesoq.reservoir.tabular.examples import Examples
from mesoq.reservoir.tabular.rows import Roles, Rows, read_rows
from mesoq.reservoir.task import Task, outliers, spreads
from mesoq.typing import Integers

MAX_CLASSES = 1000
MAX_TARGETS = 100
_MOST_GUESSED_CLASSES = 30
_ROWS_A_CLASS = 5  # whole numbers that repeat so often are taken for classes
_MOST_ITEMS_FOR_FOLDS = 1000  # beyond it, a fifth is test enough
_ALIKE = 0.3  # the correlation of neighbouring rows above which they count as a series
_FEW_CASES = 10  # so few distinct rows cannot be split, and are a lookup table
_USUAL_WINDOW = 10  # for the steps of a sequence
_LIKE_A_GROUP = re.compile(r"(?i)(subject|patient|speaker|participant|person|session)[\W_]?(id)?")


@dataclass(frozen=True)
class DataSet:
    """The training file's rows, and the examples that they give."""

    rows: Rows
    columns: Columns
    classes: list[str]  # empty where the targets are values
    examples: Examples

    @classmethod
    def read(
        cls,
        data: Any,
        format: TableFormat,
        roles: Roles,
        kind: str,
        window: int,
        plainly: bool = False,
    ) -> "DataSet":
        """``kind`` is classes, values or auto. A ``window`` of 0 leaves that to the data."""
        if window > 1:  # no window may reach from one group into another
            roles = replace(roles, sequence=roles.sequence or roles.groups)
        rows = read_rows(data, format, roles, window or 1, plainly=plainly)
        columns = Columns.of(rows.inputs, "name the others with --inputs")
        whole = False
        if rows.roles.sequence and window <= 1:
            whole = not _first_that_varies(rows, rows.targets)
            if not (whole or window):
                window = min(_USUAL_WINDOW, int(rows.keys["sequence"].value_counts().median()) // 2)
        classes = _classes(rows.targets.iloc[rows.firsts] if whole else rows.targets, kind)
        examples = _examples(rows, columns, classes, window or 1, whole)
        return cls(rows, columns, classes, replace(examples, cases=None) if plainly else examples)

    def describe(self) -> str:
        """The plan's line about the data."""
        rows = self.rows
        size = f"{len(rows.inputs):,} rows"
        if rows.roles.sequence:
            size += f" in {len(rows.firsts):,} sequences"
        counts = {
            name: f" ({len(known)} categories)" for name, known in self.columns.categories.items()
        }
        inputs = [name + counts.get(name, "") for name in self.columns.names]
        what = f"{len(self.classes)} classes" if self.classes else "values"
        unit = "sequence" if self.examples.whole else "row"
        view = f", from the last {self.examples.window}" if self.examples.window > 1 else ""
        return (
            f"Data: {rows.name}, {size}. Inputs: {listed(inputs)}. "
            f"Targets: {listed(rows.targets)}, as {what}, for each {unit}{view}."
        )

    def notes(self) -> list[str]:
        """What was left out or filled in, and what might flatter the score."""
        rows, notes = self.rows, list(self.rows.notes)
        if often := self.columns.often_missing:
            gaps = rows.inputs[often].isna().sum().items()
            notes.append(
                f"{listed((f'{name} is missing in {count:,}' for name, count in gaps), '; ')} of "
                f"{len(rows.inputs):,} rows. They are kept: a gap is an input of its own, beside "
                "the column's median. --inputs can leave a column out."
            )
        numbers = rows.inputs[list(self.columns.medians)].astype(float).fillna(self.columns.medians)
        if far := outliers(numbers.to_numpy()):
            named = (f"{numbers.iat[row, n]:g} in {numbers.columns[n]}" for row, n in far)
            notes.append(
                f"Rare values such as {listed(named)} set the scale, and leave the others too "
                "close to tell apart. Name any glitch with --missing, or take the logarithm."
            )
        if (cases := self.examples.cases) is not None:
            notes.append(
                f"{len(cases) - cases.max() - 1:,} of {len(cases):,} rows are copies of another's "
                "inputs. A random split keeps them together; one in time order may test on them."
            )
        if not rows.roles.groups:
            for name in filter(_LIKE_A_GROUP.fullmatch, self.columns.names):
                notes.append(f"To test on a {name} that is new to the model, give --groups {name}.")
        return notes

    def split(self, split: str, is_cheap: bool, seed: int) -> tuple[Task, str]:
        """The task that tests on a part of the rows, and that part in words."""
        examples, roles = self.examples, self.rows.roles
        why = ""
        if split == "shuffled" and examples.ordered:
            raise InputError(
                "rows with a time column or a --window are never shuffled; try --split folds, "
                "or --time none if that column is no time"
            )
        keys = listed(roles.groups or roles.sequence)
        if not (keys or examples.ordered or split == "shuffled") and _resemble_neighbours(examples):
            examples = replace(examples, ordered=True)
            why = ", since neighbouring rows are alike; if merely sorted, give --split shuffled"
        if examples.groups is not None and not examples.groups.any():
            raise InputError(
                f"{keys} has one value only, so no group is "
                "left to test on; leave the flag out, or give --test"
            )
        if split == "auto":
            is_small = len(examples.targets) <= _MOST_ITEMS_FOR_FOLDS or roles.groups
            split = "folds" if is_cheap and is_small and not examples.ordered else "holdout"
        task = examples.task(seed, split)
        self._require_something_to_learn(task)
        folds = len(task.splits) > 1
        if examples.groups is not None:
            part = f"each of {len(task.splits)} folds in turn" if folds else "one fold"
            return task, f"{part}, with each {keys} whole"
        if not task.ordered:
            return task, "five random folds" if folds else "a random fifth"
        if folds:
            return task, f"five blocks in time order, each in turn{why}"
        latest = task.tested[0] > task.training(task.splits[0])[-1]
        return task, f"the latest fifth{'' if latest else ' of each class'}{why}"

    def tested_on(self, file: str | Path, format: TableFormat, seed: int) -> tuple[Task, Rows]:
        """The task that tests on another file, and that file's rows."""
        examples, roles = self.examples, self.rows.roles
        way_out = "the --test file needs the columns of --data"
        try:
            test = read_rows(file, format, roles, examples.window, self.columns)
        except InputError as error:
            raise InputError(f"{error}; {way_out}") from None
        if test.unnamed not in (0, self.rows.unnamed):
            raise InputError(f"{file} has no header, and {test.unnamed} columns; {way_out}")
        ours, theirs = (
            pd.util.hash_pandas_object(rows.inputs.join(rows.targets), index=False)
            for rows in (self.rows, test)
        )
        copies = theirs.isin(ours)
        note = f"{copies.sum():,} of its {len(copies):,} rows also stand in --data"
        # A table of few cases repeats them, and then so does its test.
        if copies.mean() > (1 + ours.duplicated(keep=False).mean()) / 2:
            raise InputError(f"{file}: {note}; test on others, or leave out --test")
        if copies.any() and not roles.sequence:
            test.notes.append(f"{note}.")
        if examples.whole and (name := _first_that_varies(test, test.targets)):
            raise InputError(
                f"{file}: the target changes within the sequence {name}, unlike in --data"
            )
        for role, keys in test.keys.items():
            for key in keys[keys.isin(self.rows.keys[role])]:
                if role == "sequence" and examples.whole and self._is_numbered_anew(test):
                    break
                raise InputError(
                    f"{listed(vars(roles)[role])} {key} is in both {self.rows.name} and {file}; "
                    "keep it in one of them, or rename it if they are not the same"
                )
        tested = _examples(test, self.columns, self.classes, examples.window, examples.whole)
        task = examples.tested_on(tested, seed)
        self._require_something_to_learn(task)
        return task, test

    def _is_numbered_anew(self, test: Rows) -> bool:
        """Whether some name has another target in the test, so that it means another sequence."""
        labelled = [rows.targets.join(rows.keys["sequence"]) for rows in (self.rows, test)]
        return bool(pd.concat(labelled).drop_duplicates().iloc[:, -1].duplicated().any())

    def _require_something_to_learn(self, task: Task) -> None:
        for split in task.splits if self.classes else ():
            for unseen in np.setdiff1d(
                task.targets[split.test], task.targets[task.training(split)]
            ):
                raise InputError(
                    f"the class {self.classes[unseen]!r} lies only among the test rows, so it "
                    "cannot be learnt; --kind values learns numbers as values. Else leave it out, "
                    "bring it in more rows and groups, or if it has several try --split folds"
                )
        for items in () if self.classes else (task.training(task.splits[0]), task.tested):
            for name in self.rows.targets.columns[np.ptp(task.targets[items], axis=0) == 0]:
                raise InputError(
                    f"the target {name} has one value in all training rows or all test rows, so "
                    "nothing can be scored; name another --target, or bring more rows"
                )


def _resemble_neighbours(examples: Examples) -> bool:
    """Whether a target, or the inputs on average, are clearly correlated from row to row."""

    def correlation(values: Any) -> float:
        scaled = (values - values.mean(axis=0)) / spreads(values)
        return float(np.sum(scaled[1:] * scaled[:-1]) / max(np.sum(scaled**2), 1))

    inputs, targets = examples.inputs, examples.targets
    if targets.ndim == 1:  # a table may merely be sorted by class
        columns = [inputs - pd.DataFrame(inputs).groupby(targets).transform("mean").to_numpy()]
    else:
        columns = [inputs, *targets.T[:, :, None]]
    by_chance = 3 / len(inputs) ** 0.5
    return bool(max(map(correlation, columns)) > max(_ALIKE, by_chance))


def _first_that_varies(rows: Rows, columns: Any) -> str | None:
    """The name of a sequence within which one of these columns changes."""
    counts = columns.groupby(rows.keys["sequence"]).nunique().max(axis=1)
    return next(iter(counts.index[counts > 1]), None)


def _classes(targets: Any, kind: str) -> list[str]:
    """The names of the classes, or none where the targets are values."""
    name, *others = targets
    texts = targets.select_dtypes(exclude=float).columns
    if len(texts) and (others or kind == "values"):
        raise InputError(f"the target {texts[0]} is text, so it cannot be learnt as values")
    if len(others) >= (1 if kind == "classes" else MAX_TARGETS):
        raise InputError(f"a run learns one target as classes, or {MAX_TARGETS} as values")
    found = np.unique(targets[name])
    if kind == "auto" and not len(texts):
        few = len(found) <= min(_MOST_GUESSED_CLASSES, len(targets) // _ROWS_A_CLASS)
        is_label = (few or name.lower() in ("class", "label")) and not (found % 1).any()
        kind = "classes" if is_label and not others else "values"
    if kind == "values":
        return []
    if len(found) > min(MAX_CLASSES, len(targets) // 2):
        raise InputError(
            f"the target {name} has {len(found):,} classes in {len(targets):,} rows; it may have "
            f"{MAX_CLASSES:,}, of two rows or more on average"
        )
    return list(map(_class_name, found))


def _class_name(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def _examples(
    rows: Rows, columns: Columns, classes: list[str], window: int, whole: bool
) -> Examples:
    roles = rows.roles
    if roles.sequence and (name := _first_that_varies(rows, rows.keys)):
        raise InputError(
            f"the sequence {name} has several values of {listed(roles.groups)}, and would lie on "
            "both sides of a split; if its name recurs, give --sequence "
            + ",".join(roles.groups + roles.sequence)
        )
    targets = rows.targets.iloc[rows.firsts] if whole else rows.targets
    answers = _class_numbers(rows, targets, classes) if classes else targets.to_numpy(float)
    examples = rows.examples(columns, answers, window, whole)
    if roles.groups or roles.sequence or window > 1:
        return examples
    return replace(examples, cases=_cases(rows.inputs))


def _cases(inputs: Any) -> Integers | None:
    """A number for each row, which its copies share. A model could learn those by heart.

    Rows of few values repeat by chance, and so will new ones. Those are no copies.
    """
    hashes = pd.util.hash_pandas_object(inputs, index=False)
    distinct = inputs[~hashes.duplicated()]
    if not _FEW_CASES < len(distinct) < len(inputs):
        return None
    shares = (column.value_counts(normalize=True, dropna=False) for _, column in distinct.items())
    pairs_by_chance = math.comb(len(distinct), 2) * math.prod(each @ each for each in shares)
    return hashes.factorize()[0] if pairs_by_chance < 1 else None


def _class_numbers(rows: Rows, targets: Any, classes: list[str]) -> Integers:
    labels = spelt_as(targets.iloc[:, 0].map(_class_name), classes)
    for label in labels[~labels.isin(classes)]:
        raise InputError(
            f"{rows.name}: {labels.name} has the class {label!r}, which --data lacks; leave it out"
        )
    return np.asarray(pd.Index(classes).get_indexer(labels))
