"""Ridge regression for many splits of one data set, each with its own penalty.

W, b minimise |Y - X W - b|^2 + penalty |W|^2 over a split's training rows. Leaving rows out is an
exact correction to one factorisation, so ten folds cost little more than one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, inv

from mesoq.reservoir.threads import side_by_side
from mesoq.simulators.compiled import in_threads, kernel
from mesoq.typing import Floats, Integers

Matrix = NDArray[Any]  # in single or double precision

_ROWS_AT_ONCE = 1024
_CACHED_VALUES = 2**16
_FEW_ROWS = 1000
_MOST_ROWS_IN_SINGLE = 50_000
_SHARES, _MOST_SHARED_COLUMNS = 4, 2000  # each share of the rows holds a matrix of its own


@dataclass(frozen=True)
class Split:
    """Rows to test on, and groups of the other rows on which the penalty is chosen."""

    test: Integers
    validations: Sequence[Integers]


@dataclass(frozen=True)
class Linear:
    """The map X W + b, from features (rows, features) to outputs (rows, outputs)."""

    weights: Floats
    intercept: Floats
    penalty: float = 0.0
    loss: float = np.nan  # the squared error of a validation row, when the penalty was chosen
    rung: int = 0  # the penalty's place on its ladder

    def __call__(self, features: Matrix) -> Floats:
        outputs = np.empty((len(features), len(self.intercept)))
        step = 1 + _CACHED_VALUES // len(self.weights)

        def fill(part: slice) -> None:
            for start in range(part.start * step, part.stop * step, step):
                rows = features[start : start + step].astype(float, copy=False)
                np.dot(rows, self.weights, out=outputs[start : start + step])

        in_threads(fill, -(-len(features) // step), 16)
        return outputs + self.intercept


def fit_ridges(
    feature_sets: Sequence[Matrix],
    targets: Floats,
    splits: Sequence[Split],
    ladder: Floats,
    least: float = 0.0,
    *,
    rows: Integers | None = None,
    known: dict[str, Matrix] | None = None,
    single: bool = False,
) -> list[list[Linear]]:
    """For each set of features, each split's model. No test row is used to fit or to choose.

    ``ladder`` holds the penalties to try, in units of a training row's mean squared distance from
    their centre, rounded to a power of two. ``least`` is added to each. Only the ``rows`` take
    part, if given. ``known`` carries sums from one call to the next, for one set that has only
    gained columns since. ``single`` keeps to the features' own precision, which is twice as fast
    and enough for a ladder from 0.01 up.
    """
    rows = np.arange(len(targets)) if rows is None else rows
    if len(splits) == 1:
        rows = rows[~np.isin(rows, splits[0].test)]
        splits = [Split(rows[:0], splits[0].validations)]
    kind = (
        feature_sets[0].dtype if single and len(rows) <= _MOST_ROWS_IN_SINGLE else np.dtype(float)
    )
    # Only the dual form heeds several validation groups, which a small data set needs.
    few = _FEW_ROWS if len(splits[0].validations) > 1 else 0

    def prepared(features: Matrix) -> tuple[_Primal | _Dual, list[Floats]]:
        solver: _Primal | _Dual
        if len(rows) > max(1.5 * features.shape[1], few):
            solver = _Primal(features, targets, rows, splits, kind, {} if known is None else known)
        else:
            solver = _Dual(features, targets, rows, splits, kind)
        return solver, [least + _unit(spread) * ladder for spread in solver.spreads()]

    def finished(job: Callable[[], Iterator[_Trial]]) -> list[_Trial]:
        return [trial._replace(model=trial.model()) for trial in _best(list(job()))]

    solvers = side_by_side(prepared, feature_sets)
    jobs = [(n, job) for n, (own, ladders) in enumerate(solvers) for job in own.jobs(ladders)]
    trials: list[list[_Trial]] = [[] for _ in solvers]
    for (n, _), found in zip(jobs, side_by_side(finished, [job for _, job in jobs]), strict=True):
        trials[n] += found
    return [
        [
            replace(model, loss=loss, rung=int(np.argmax(ladders[split] == model.penalty)))
            for split, loss, model in _best(own)
        ]
        for own, (_, ladders) in zip(trials, solvers, strict=True)
    ]


def fit_in_time(features: Matrix, targets: Floats, ladder: Floats, least: float = 0.0) -> Linear:
    """One model for rows in time order, whose last fifth chooses the penalty."""
    rows = np.arange(len(targets))
    split = Split(rows[:0], [rows[len(rows) * 4 // 5 :]])
    return fit_ridges([features], targets.reshape(len(rows), -1), [split], ladder, least)[0][0]


class _Trial(NamedTuple):
    split: int
    loss: float
    model: Any  # a function that fits it, and then the `Linear` itself


def _best(trials: Sequence[_Trial]) -> list[_Trial]:
    """For each split, the trial with the least error on its validation rows."""
    return [
        min((trial for trial in trials if trial.split == split), key=lambda trial: trial.loss)
        for split in sorted({trial.split for trial in trials})
    ]


def _unit(spread: float) -> float:
    """Rounded, so that splits mostly try the same penalties and can share the work."""
    return float(2 ** np.round(np.log2(spread))) if spread > 0 else 1.0


def _solve(matrix: Matrix, rows: Integers, right: Matrix, penalty: float = 0.0) -> Floats:
    """B^-1 right in the matrix's own precision, for the positive definite B of `_block_factor`."""
    factor = _block_factor(matrix, rows, penalty).T, False  # the transpose spares LAPACK a copy
    return np.asarray(cho_solve(factor, right, check_finite=False), float)


@kernel
def _block_factor(matrix: Matrix, rows: Integers, penalty: float) -> Matrix:
    """The Cholesky factor of B = matrix[rows][:, rows] + diag(0, penalty, penalty, ...)."""
    block = np.empty((len(rows), len(rows)), matrix.dtype)
    for n in range(len(rows)):
        source = matrix[rows[n]]
        for m in range(len(rows)):
            block[n, m] = source[rows[m]]
        block[n, n] += penalty if n else 0.0
    return np.linalg.cholesky(block)


class _Dual:
    """For few rows. With H the inverse of X X^T + penalty, bordered for the intercept, and
    a = H Y, the errors on rows i of the model fitted without them are H_ii^-1 a_i.
    """

    def __init__(
        self,
        features: Matrix,
        targets: Floats,
        rows: Integers,
        splits: Sequence[Split],
        kind: np.dtype[Any],
    ) -> None:
        self.rows, self.targets = features[rows].astype(kind, copy=False), targets[rows]
        self.centre = self.rows.mean(axis=0, dtype=float).astype(kind)
        self.rows -= self.centre
        self.kernel = self.rows @ self.rows.T

        def place(some: Integers) -> Integers:
            return np.searchsorted(rows, some)

        self.splits = [Split(place(own.test), list(map(place, own.validations))) for own in splits]
        self.kept = np.ones((len(splits), len(rows)), kind)
        for kept, split in zip(self.kept, self.splits, strict=True):
            kept[split.test] = 0
        self.shares = self.kept / self.kept.sum(axis=1, keepdims=True)
        self.means = (self.shares @ self.rows).astype(float)

    def spreads(self) -> Floats:
        return np.asarray(self.shares @ self.kernel.diagonal() - (self.means**2).sum(axis=1))

    def jobs(self, ladders: Sequence[Floats]) -> list[Callable[[], Iterator[_Trial]]]:
        """One for each penalty, since one inverse serves all the splits that try it."""
        return [
            partial(self._trials, penalty, [n for n, own in enumerate(ladders) if penalty in own])
            for penalty in np.unique(ladders).tolist()
        ]

    def _trials(self, penalty: float, numbers: list[int]) -> Iterator[_Trial]:
        scale = float(self.kernel.diagonal().mean()) + penalty
        h = self.kernel / self.kernel.dtype.type(scale)
        h[np.diag_indices(len(h))] += penalty / scale
        h = inv(h.T, overwrite_a=True, check_finite=False, assume_a="pos")
        h = h.T if h.flags.f_contiguous else h
        border = h.sum(axis=1, dtype=float)
        border = (border / np.sqrt(border.sum())).astype(h.dtype)
        for start in range(0, len(h), 64):
            h[start : start + 64] -= border[start : start + 64, None] * border
        duals = h @ self.targets.astype(h.dtype)
        splits = [self.splits[n] for n in numbers]
        solved: dict[bytes, Floats] = {}

        def errors(rows: Integers, also: Integers) -> Floats:
            """On ``rows``, without those and without ``also``. Two folds often swap roles."""
            both = np.union1d(rows, also)
            if len(both) and both.tobytes() not in solved:
                solved[both.tobytes()] = _solve(h, both, duals[both])
            return solved.get(both.tobytes(), duals)[np.searchsorted(both, rows)]

        own = np.stack(
            [duals - h[s.test].T @ errors(s.test, s.test).astype(h.dtype) for s in splits], axis=1
        )
        own *= self.kept[numbers].T[:, :, None]
        weights = np.tensordot(self.rows, own, (0, 0)).astype(float) / scale

        def model(n: int, weights: Floats) -> Linear:
            level = self.targets[self.kept[n] > 0].mean(axis=0)
            return Linear(weights.copy(), level - (self.centre + self.means[n]) @ weights, penalty)

        for column, (n, split) in enumerate(zip(numbers, splits, strict=True)):
            missed = np.vstack([errors(rows, split.test) for rows in split.validations])
            loss = float(np.sum(missed**2) / len(missed))
            yield _Trial(n, loss, partial(model, n, weights[:, column]))


class _Primal:
    """For many rows, of which the first validation group is enough.

    The moments are Z^T Z, for Z = [Y, 1, X] with X centred. Those of the rows that are left out
    are subtracted from those of all.
    """

    def __init__(
        self,
        features: Matrix,
        targets: Floats,
        rows: Integers,
        splits: Sequence[Split],
        kind: np.dtype[Any],
        known: dict[str, Matrix],
    ) -> None:
        self.features, self.splits, self.kind = features, splits, kind
        self.level = targets[rows].mean(axis=0)
        self.targets, self.ones = targets - self.level, targets.shape[1]
        # Any centre near the mean will do, since the intercept is fitted.
        self.centre = features[rows[:: 1 + len(rows) // 256]].mean(axis=0, dtype=float).astype(kind)
        held = splits[0].validations[0]
        known["held"] = self._moments(held, known.get("held"))
        known["others"] = self._moments(rows[~np.isin(rows, held)], known.get("others"))
        self.held, self.moments = known["held"], known["held"] + known["others"]

    def spreads(self) -> Floats:
        count, found = self.moments[self.ones, self.ones], []
        sums = self.moments[self.ones, self.ones + 1 :].astype(float)
        squares = self.moments.diagonal()[self.ones + 1 :].sum(dtype=float)
        for split in self.splits:
            test, rows = self.features[split.test] - self.centre, count - len(split.test)
            mean = (sums - test.sum(axis=0, dtype=float)) / rows
            found.append(
                (squares - np.einsum("nd,nd->", test, test, dtype=float)) / rows - mean @ mean
            )
        return np.array(found)

    def jobs(self, ladders: Sequence[Floats]) -> list[Callable[[], Iterator[_Trial]]]:
        """One for each split, or for two that validate on each other's test rows."""
        twins: dict[frozenset[int], dict[int, Floats]] = {}
        for n, split in enumerate(self.splits):
            left_out = frozenset((id(split.test), id(split.validations[0])))
            twins.setdefault(left_out, {})[n] = ladders[n]
        return [partial(self._trials, own) for own in twins.values()]

    def _trials(self, ladders: dict[int, Floats]) -> Iterator[_Trial]:
        first = self.splits[next(iter(ladders))]
        parts = {
            id(rows): self.held if rows is self.splits[0].validations[0] else self._moments(rows)
            for rows in (first.test, first.validations[0])
        }
        inner = self.moments - sum(parts.values())
        tried = sorted({penalty for own in ladders.values() if len(own) > 1 for penalty in own})
        fits = dict(zip(tried, side_by_side(partial(self._solved, inner), tried), strict=True))
        for n, penalties in ladders.items():
            test, held = parts[id(self.splits[n].test)], parts[id(self.splits[n].validations[0])]
            for penalty in penalties:
                loss = np.nan
                if fits:
                    misfit = np.vstack([-np.eye(self.ones), fits[penalty]]).astype(self.kind)
                    loss = (
                        np.sum(misfit * (held @ misfit), dtype=float) / held[self.ones, self.ones]
                    )
                yield _Trial(n, float(loss), partial(self._model, test, penalty))

    def _moments(self, rows: Integers, before: Matrix | None = None) -> Matrix:
        """Those of ``rows``. The leading block is copied from ``before``, if given."""
        size, old = self.ones + 1 + len(self.centre), 0 if before is None else len(before)

        if before is not None and old == size:
            return before

        def summed(share: Integers) -> Matrix:
            moments = np.zeros((size, size - old), self.kind)
            for start in range(0, len(share), _ROWS_AT_ONCE):
                some = share[start : start + _ROWS_AT_ONCE]
                block = np.empty((len(some), size), self.kind)
                block[:, : self.ones], block[:, self.ones] = self.targets[some], 1
                _centre_rows(self.features, some, self.centre, block)
                moments[:old] += block[:, :old].T @ block[:, old:]
                moments[old:] += block[:, old:].T @ block[:, old:]
            return moments

        shares = min(1 + len(rows) // _ROWS_AT_ONCE, _SHARES if size < _MOST_SHARED_COLUMNS else 1)
        new, *others = side_by_side(summed, np.array_split(rows, shares))
        for other in others:
            new += other
        return new if before is None else np.hstack([np.vstack([before, new[:old].T]), new])

    def _solved(self, moments: Matrix, penalty: float) -> Floats:
        """The intercept for centred features, and the weights below it."""
        rows = np.arange(self.ones, len(moments))
        return _solve(moments, rows, moments[self.ones :, : self.ones], penalty)

    def _model(self, test: Matrix, penalty: float) -> Linear:
        solution = self._solved(self.moments - test, penalty)
        return Linear(solution[1:], self.level + solution[0] - self.centre @ solution[1:], penalty)


@kernel
def _centre_rows(features: Matrix, rows: Integers, centre: Matrix, block: Matrix) -> None:
    """Fill the block's last columns with features[rows] - centre."""
    for n in range(len(rows)):
        source, target = features[rows[n]], block[n, block.shape[1] - len(centre) :]
        for column in range(len(centre)):
            target[column] = source[column] - centre[column]
