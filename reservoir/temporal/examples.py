"""A user's table of inputs and targets as a task: its windows, its order and its splits."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.task import Answers, Task, no_rows, spreads
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.temporal.model import MAX_COLUMNS
from mesoq.typing import Floats, Integers

FOLDS = 5
_ALIKE = 0.3  # the correlation of neighbouring rows above which they count as a series


def table_task(
    inputs: Floats,
    targets: Answers,
    window: int = 1,
    starts: Integers | None = None,
    *,
    ordered: bool | None = False,
    split: str | None = None,
    seed: int = 0,
) -> Task:
    """The task of giving each row's targets from that row's inputs and the ``window - 1`` before.

    No window spans one of the ``starts``. ``split`` is "holdout" for a test on a fifth of the
    rows, "folds" for a test on each fifth in turn, and None for no test. Rows that have a window
    or are ``ordered`` in time are cut into blocks, and never shuffled. With ``ordered=None``, so
    are rows that resemble their neighbours.
    """
    starts = np.union1d(no_rows() if starts is None else starts, [0])
    if inputs.shape[1] * window > MAX_COLUMNS:
        raise InputError(f"a row's inputs, times the window, must be at most {MAX_COLUMNS:,}")
    usable = has_window(len(inputs), window, starts)
    if not usable.any():
        longest = np.diff(starts, append=len(inputs)).max()
        raise InputError(
            f"no stretch is as long as the window of {window:,} rows: the longest has "
            f"{longest:,}; take a shorter window"
        )
    rows, least = np.flatnonzero(usable), 2 * FOLDS if split else 2
    if len(rows) < least:
        raise InputError(f"{len(rows)} rows are too few to learn from; it takes {least} or more")
    if targets.ndim == 1 and len(np.unique(targets[rows])) < 2:
        raise InputError("the target has only one class, so there is nothing to tell apart")
    ordered = window > 1 or (_resemble_neighbours(inputs, targets) if ordered is None else ordered)
    folds = [rows[own] for own in _folds(targets[rows], ordered, seed)]
    final = Split(no_rows(), folds[:1] if ordered else folds)
    task = Task(
        delayed(inputs, window, starts),
        targets,
        [final],
        unused=np.flatnonzero(~usable),
        ordered=ordered,
        memory=window > 1,
        starts=starts,
    )
    if split is None:
        return task
    splits = [Split(test, [own for own in folds if own is not test]) for test in folds]
    if split == "holdout":
        splits = [Split(folds[0], folds[1:2] if ordered else folds[1:])]
    return replace(task, splits=splits, final=final)


def has_window(rows: int, window: int, starts: Integers) -> NDArray[np.bool_]:
    """For each row, whether its stretch holds the ``window - 1`` rows before it."""
    numbers = np.arange(rows)
    return np.asarray(numbers - starts[np.searchsorted(starts, numbers, "right") - 1] >= window - 1)


def _folds(targets: Answers, ordered: bool, seed: int) -> list[Integers]:
    """Five groups of rows. In time order they are blocks, the latest first."""
    count, rows = min(FOLDS, len(targets)), np.arange(len(targets))
    if not ordered:
        rows = np.random.default_rng(seed).permutation(rows)
        if targets.ndim == 1:
            rows = rows[np.argsort(targets[rows], kind="stable")]
        return [np.sort(rows[n::count]) for n in range(count)]
    runs = np.split(rows, np.flatnonzero(np.diff(targets)) + 1) if targets.ndim == 1 else [rows]
    # Where each class was recorded in one go, each gives its own blocks.
    runs = runs if len(runs) == len(np.unique(targets)) and targets.ndim == 1 else [rows]
    blocks = zip(*(np.array_split(run[::-1], count) for run in runs), strict=True)
    return [fold for parts in blocks if len(fold := np.sort(np.concatenate(parts)))]


def _resemble_neighbours(inputs: Floats, targets: Answers) -> bool:
    """Whether a target, or the inputs on average, are clearly correlated from row to row."""
    if targets.ndim == 1:  # a table may merely be sorted by class
        sums = np.zeros((targets.max() + 1, inputs.shape[1]))
        np.add.at(sums, targets, inputs)
        columns = [inputs - (sums / np.bincount(targets).clip(1)[:, None])[targets]]
    else:
        columns = [inputs, *targets.T[:, :, None]]

    def correlation(values: Floats) -> float:
        spread = spreads(values)
        scaled = (values - values.mean(axis=0)) / spread
        return float(np.sum(scaled[1:] * scaled[:-1]) / max(np.sum(scaled**2), 1))

    return max(map(correlation, columns)) > max(_ALIKE, 3 / np.sqrt(len(inputs)))
