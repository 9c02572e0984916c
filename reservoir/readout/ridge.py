"""Ridge regression for many splits of one data set, each with its own penalty.

W, b minimise |Y - X W - b|^2 + penalty |W|^2 over a split's training rows. Leaving rows out is an
exact correction to one factorisation, so ten folds cost little more than one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np

from mesoq.reservoir.readout.cholesky import Matrix, Result, invert, side_by_side, solve
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers

_ROWS_AT_ONCE = 2048
_FEW_ROWS = 1000
_MOST_ROWS_IN_SINGLE = 50_000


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
    # Single precision is twice as fast, and its rounding stays far below a penalty of this size.
    coarse = ladder.min() >= 0.01 and len(targets) <= _MOST_ROWS_IN_SINGLE
    kind = feature_sets[0].dtype if coarse else np.dtype(float)
    # Only the dual form heeds several validation groups, which a small data set needs.
    few = _FEW_ROWS if len(splits[0].validations) > 1 else 0
    if len(targets) > max(1.5 * feature_sets[0].shape[1], few):
        primals = side_by_side(lambda features: _Primal(features, targets, kind), feature_sets)
        fitted = _each_pair(
            lambda primal, twins: primal.tuned(twins, least + primal.unit * ladder),
            primals,
            _in_twins(splits),
        )
        return [list(chain(*models)) for models in fitted]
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


def _in_twins(splits: Sequence[Split]) -> list[list[Split]]:
    """Two neighbours that each validate on the other's test rows can share their trial fits."""
    groups: list[list[Split]] = []
    for split in splits:
        last = groups[-1][0] if groups and len(groups[-1]) == 1 else None
        if last and last.test is split.validations[0] and split.test is last.validations[0]:
            groups[-1].append(split)
        else:
            groups.append([split])
    return groups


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

    def __init__(self, features: Matrix, targets: Floats, kind: np.dtype[Any]) -> None:
        self.features, self.targets, self.kind = features, targets, kind
        self.centre = features.mean(axis=0, dtype=float).astype(kind)
        self.moments = self._moments(np.arange(len(features)))
        self.unit = _unit(np.trace(self.moments[:-1], dtype=float), len(features))

    def tuned(self, twins: Sequence[Split], penalties: Floats) -> list[Linear]:
        """With this many rows, the first validation group is enough."""
        tests = [self._moments(split.test) for split in twins]
        chosen = [penalties[0]] * len(twins)
        if len(penalties) > 1:
            inner = self.moments - tests[0]
            inner -= tests[1] if len(twins) > 1 else self._moments(twins[0].validations[0])
            trials = [self._solved(inner, penalty) for penalty in penalties]
            chosen = [self._best(trials, split.validations[0]).penalty for split in twins]
        pairs = zip(tests, chosen, strict=True)
        return [self._solved(self.moments - test, penalty) for test, penalty in pairs]

    def _moments(self, rows: Integers) -> Matrix:
        """[X^T X, X^T Y], where X is centred and has a last column of ones."""
        size = self.features.shape[1] + 1
        moments = np.zeros((size, size + self.targets.shape[1]), self.kind)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            block = np.ones((len(some), size), self.kind)
            np.subtract(self.features[some], self.centre, out=block[:, :-1])
            moments[:, :size] += block.T @ block
            moments[:, size:] += block.T @ self.targets[some].astype(self.kind, copy=False)
        return moments

    def _solved(self, moments: Matrix, penalty: float) -> Linear:
        gram = moments[:, : len(moments)].copy()
        gram[np.diag_indices(len(gram) - 1)] += penalty
        solution = solve(gram, moments[:, len(moments) :]).astype(float, copy=False)
        return Linear(solution[:-1], solution[-1] - self.centre @ solution[:-1], penalty)

    def _best(self, models: Sequence[Linear], rows: Integers) -> Linear:
        weights = np.stack([model.weights for model in models], axis=1).astype(self.kind)
        outputs = np.tensordot(self.features[rows].astype(self.kind, copy=False), weights, 1)
        errors = outputs + [model.intercept for model in models] - self.targets[rows, None]
        return models[int(np.einsum("nmk,nmk->m", errors, errors).argmin())]
