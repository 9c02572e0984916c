"""Inputs and targets as a task: their windows, their order and their splits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.splits import group_folds, in_turn
from mesoq.reservoir.task import Answers, Task, no_rows
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.temporal.model import MAX_COLUMNS
from mesoq.reservoir.temporal.sequences import as_sequences
from mesoq.typing import Floats, Integers

FOLDS = 5


@dataclass(frozen=True)
class Examples:
    """Rows (rows, inputs), in stretches that begin at ``starts``, and each item's targets.

    An item is a row with the ``window - 1`` before it, or else a ``whole`` stretch.
    """

    inputs: Floats
    targets: Answers
    starts: Integers
    window: int = 1
    ordered: bool = False  # in time, so the rows are cut into blocks and never shuffled
    whole: bool = False
    groups: Integers | None = None  # of each item
    weights: Floats | None = None
    cases: Integers | None = None  # of each item, where some are copies: one number for them all

    @property
    def items(self) -> NDArray[Any]:
        """What a model is given."""
        if self.whole:
            return as_sequences(np.split(self.inputs, self.starts[1:]))
        if self.inputs.shape[1] * self.window > MAX_COLUMNS:
            raise InputError(f"a row's inputs, times the window, must be at most {MAX_COLUMNS:,}")
        return delayed(self.inputs, self.window, self.starts if self.window > 1 else None)

    @property
    def usable(self) -> Integers:
        """The items that have a whole window within their stretch, and a weight."""
        if self.whole:
            return np.arange(len(self.starts))
        lengths = np.diff(self.starts, append=len(self.inputs))
        if lengths.max() < self.window:
            raise InputError(
                f"no stretch is as long as the window of {self.window:,} rows: the longest has "
                f"{lengths.max():,}"
            )
        usable = np.arange(len(self.inputs)) - self.starts.repeat(lengths) >= self.window - 1
        return np.flatnonzero(usable if self.weights is None else usable * self.weights)

    @property
    def independent(self) -> Integers | None:
        """A number for each item, where only items with different numbers are independent."""
        return self.groups if self.cases is None or self.ordered else self.cases

    def task(self, seed: int, split: str | None = None) -> Task:
        """``split`` is "holdout" to test on a fifth, "folds" for each in turn, None for no test."""
        items, least = self.usable, 2 * FOLDS if split else 2
        if len(items) < least:
            raise InputError(f"{len(items)} examples are too few; it takes {least} or more")
        if self.targets.ndim == 1 and not np.ptp(self.targets[items]):
            raise InputError("the target has only one class, so there is nothing to tell apart")
        folds = self._folds(items, seed)
        final = Split(no_rows(), folds[:1] if self.ordered else folds)
        task = Task(
            self.items,
            self.targets,
            [final],
            unused=np.delete(np.arange(len(self.targets)), items),
            groups=self.independent,
            ordered=self.ordered,
            memory=self.window > 1,
            window=self.window,
            starts=no_rows() if self.whole else self.starts,
            weights=self.weights,
        )
        if split is None:
            return task
        splits = in_turn(folds, lambda test: self._folds(np.setdiff1d(items, test), seed))
        if split == "holdout":
            splits = [Split(folds[0], folds[1:2]) if self.ordered else splits[0]]
        return replace(task, splits=splits, final=final)

    def tested_on(self, test: "Examples", seed: int) -> Task:
        """The task that trains on these examples alone, and tests on those."""
        task = self.task(seed)
        count = len(self.targets)
        groups = test.independent
        return replace(
            task,
            inputs=np.concatenate([task.inputs, test.items]),
            targets=np.concatenate([self.targets, test.targets]),
            splits=[replace(task.splits[0], test=count + test.usable)],
            unused=np.append(task.unused, count + np.delete(range(len(test.targets)), test.usable)),
            groups=None if groups is None else np.pad(count + groups, (count, 0)),
            starts=np.append(task.starts, count + test.starts),
        )

    def _folds(self, items: Integers, seed: int) -> list[Integers]:
        """Five parts of the items. In time order they are blocks, the latest first."""
        targets = self.targets[items]
        has_classes = targets.ndim == 1
        if self.groups is not None and np.ptp(self.groups[items]):
            return [items[fold] for fold in group_folds(targets, self.groups[items], FOLDS, seed)]
        if self.ordered or self.window > 1:
            runs = np.split(items, np.flatnonzero(np.diff(targets)) + 1) if has_classes else []
            # Where each class was recorded in one go, each gives its own blocks.
            if len(runs) != len(np.unique(targets)):
                runs = [items]
            blocks = zip(*(np.array_split(run[::-1], FOLDS) for run in runs), strict=True)
            folds = list(map(np.concatenate, blocks))
        else:
            cases = items if self.cases is None else self.cases[items]
            _, firsts, cases = np.unique(cases, return_index=True, return_inverse=True)
            order = np.random.default_rng(seed).permutation(len(firsts))
            if has_classes:  # dealt out class by class, so a class may have fewer rows than folds
                order = order[np.argsort(targets[firsts[order]], kind="stable")]
            folds = [items[np.isin(cases, order[n::FOLDS])] for n in range(FOLDS)]
        return [np.sort(fold) for fold in folds if len(fold)]
