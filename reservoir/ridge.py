"""Ridge regression for many splits of one data set, each with its own penalty.

W, b minimise |Y - X W - b|^2 + penalty |W|^2 over a split's training rows. Leaving rows out is an
exact correction to one factorisation, so ten folds cost little more than one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from mesoq.reservoir.cholesky import Matrix, Result, invert, side_by_side, solve
from mesoq.simulators.compiled import Floats, Integers, kernel

_ROWS_AT_ONCE = 2048
_FEW_ROWS = 1000


@dataclass(frozen=True)
class Split:
    """Rows to test on, and groups of the other rows on which the penalty is chosen."""

    test: Integers
    validations: Sequence[Integers]


@dataclass(frozen=True)
class Linear:
    weights: Floats
    intercept: Floats
    penalty: float = 0.0

    def __call__(self, features: Matrix) -> Floats:
        # Not BLAS, whose rounding depends on its threads and on a row's neighbours.
        return np.asarray(np.einsum("nd,kd->nk", features, self.weights.T.copy()) + self.intercept)


def fit_ridges(
    feature_sets: Sequence[Matrix],
    targets: Floats,
    splits: Sequence[Split],
    ladder: Floats,
    least: float = 0.0,
) -> list[list[Linear]]:
    """For each set of features, each split's model. No test row is used to fit or to choose.

    ``ladder`` holds the penalties to try, in units of a row's mean squared distance from the
    centre. That unit is rounded to a power of two, so it carries nothing of any particular row.
    ``least`` is added to every penalty.
    """
    # Only the dual form heeds several validation groups, which a small data set needs.
    few = _FEW_ROWS if len(splits[0].validations) > 1 else 0
    if len(targets) > max(2 * feature_sets[0].shape[1], few):
        primals = side_by_side(lambda features: _Primal(features, targets), feature_sets)
        return _each_pair(
            lambda primal, split: primal.tuned(split, least + primal.unit * ladder), primals, splits
        )
    # Single precision is twice as fast, and its rounding stays far below a penalty of this size.
    kind = feature_sets[0].dtype if ladder.min() >= 0.01 else np.float64
    duals = side_by_side(lambda own: _Dual(np.asarray(own, kind), targets), feature_sets)
    tried = _each_pair(
        lambda dual, rung: dual.trials(least + dual.unit * rung, splits), duals, list(ladder)
    )
    return [
        [min(trials, key=lambda trial: trial[0])[1] for trials in zip(*rungs, strict=True)]
        for rungs in tried
    ]


def fit_in_time(features: Matrix, targets: Floats, ladder: Floats, least: float = 0.0) -> Linear:
    """One model for rows in time order, whose last fifth chooses the penalty."""
    rows = np.arange(len(targets))
    split = Split(rows[:0], [rows[len(rows) * 4 // 5 :]])
    return fit_ridges([features], targets.reshape(len(rows), -1), [split], ladder, least)[0][0]


def _each_pair(
    work: Callable[[Any, Any], Result], problems: Sequence[Any], cases: Sequence[Any]
) -> list[list[Result]]:
    results = side_by_side(lambda pair: work(*pair), list(product(problems, cases)))
    return [results[n : n + len(cases)] for n in range(0, len(results), len(cases))]


def _unit(squared_norms: float, rows: int) -> float:
    return float(2 ** np.round(np.log2(squared_norms / rows))) if squared_norms > 0 else 1.0


@kernel
def _block(matrix: Matrix, rows: Integers) -> Matrix:
    """The lower triangle of matrix[rows][:, rows], several times faster than NumPy gives it."""
    block = np.empty((len(rows), len(rows)), matrix.dtype)
    for n in range(len(rows)):
        source = matrix[rows[n]]
        for m in range(n + 1):
            block[n, m] = source[rows[m]]
    return block


class _Dual:
    """For few rows. With H the inverse of X X^T + penalty, bordered for the intercept, and
    a = H Y, the errors on rows i of the model fitted without them are H_ii^-1 a_i.
    """

    def __init__(self, features: Matrix, targets: Floats) -> None:
        self.centre = features.mean(axis=0, dtype=float).astype(features.dtype)
        self.rows, self.targets = features - self.centre, targets
        self.kernel = self.rows @ self.rows.T
        self.unit = _unit(np.trace(self.kernel, dtype=float), len(features))

    def trials(self, penalty: float, splits: Sequence[Split]) -> list[tuple[float, Linear]]:
        h = self.kernel / self.kernel.dtype.type(self.unit)
        h[np.diag_indices(len(h))] += penalty / self.unit
        invert(h)
        border = h.sum(axis=1, dtype=float)
        border = (border / np.sqrt(border.sum())).astype(h.dtype)
        for row, share in zip(h, border, strict=True):
            row -= share * border
        duals = h @ self.targets.astype(h.dtype)

        def errors(rows: Integers) -> Matrix:
            return solve(_block(h, rows), duals[rows]) if len(rows) else duals[:0]

        losses = [
            sum(
                np.sum(errors(np.concatenate([rows, split.test]))[: len(rows)] ** 2, dtype=float)
                for rows in split.validations
            )
            for split in splits
        ]
        own = np.stack([duals - h[split.test].T @ errors(split.test) for split in splits], axis=1)
        for n, split in enumerate(splits):
            own[split.test, n] = 0
        weights = np.tensordot(self.rows, own, (0, 0)).astype(float) / self.unit
        models = []
        for n, split in enumerate(splits):
            kept = np.ones(len(h), h.dtype)
            kept[split.test] = 0
            centre = self.centre + (kept @ self.rows).astype(float) / kept.sum()
            intercept = self.targets[kept > 0].mean(axis=0) - centre @ weights[:, n]
            models.append(Linear(weights[:, n].copy(), intercept, penalty))
        return list(zip(losses, models, strict=True))


class _Primal:
    """For many rows. The moments of the rows left out are subtracted from those of all."""

    def __init__(self, features: Matrix, targets: Floats) -> None:
        self.features, self.targets = features, targets
        self.centre = features.mean(axis=0, dtype=float)
        self.moments = self._moments(np.arange(len(features)))
        self.unit = _unit(np.trace(self.moments[0][:-1, :-1]), len(features))

    def _moments(self, rows: Integers) -> tuple[Floats, Floats]:
        size = self.features.shape[1] + 1
        gram, cross = np.zeros((size, size)), np.zeros((size, self.targets.shape[1]))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            block = np.ones((len(some), size))
            np.subtract(self.features[some], self.centre, out=block[:, :-1])
            gram += block.T @ block
            cross += block.T @ self.targets[some]
        return gram, cross

    def _without(self, moments: tuple[Floats, Floats], rows: Integers) -> tuple[Floats, Floats]:
        gram, cross = self._moments(rows)
        return np.subtract(moments[0], gram, out=gram), moments[1] - cross

    def _solved(self, moments: tuple[Floats, Floats], penalty: float) -> Linear:
        gram = moments[0].copy()
        gram[np.diag_indices(len(gram) - 1)] += penalty
        solution = solve(gram, moments[1])
        return Linear(solution[:-1], solution[-1] - self.centre @ solution[:-1], penalty)

    def tuned(self, split: Split, penalties: Floats) -> Linear:
        """With this many rows, the first validation group is enough."""
        training, rows = self._without(self.moments, split.test), split.validations[0]
        if len(penalties) == 1:
            return self._solved(training, penalties[0])
        inner, features = self._without(training, rows), self.features[rows].astype(float)
        models = [self._solved(inner, penalty) for penalty in penalties]
        losses = [
            np.sum((features @ model.weights + model.intercept - self.targets[rows]) ** 2)
            for model in models
        ]
        return self._solved(training, models[int(np.argmin(losses))].penalty)
