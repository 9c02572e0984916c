"""Ridge regression for many splits of one data set, each with its own penalty.

W, b minimise the sum of w |y - x W - b|^2 over a split's training rows, plus penalty |W|^2, where
w is a row's weight. Leaving rows out is an exact correction to one factorisation, so ten folds
cost little more than one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from mesoq.reservoir.cholesky import Matrix as Matrix
from mesoq.reservoir.cholesky import factor, invert, solve
from mesoq.reservoir.threads import in_blocks, side_by_side
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers

_ROWS_AT_ONCE = 1024
_CACHED_VALUES = 2**16  # a block of so many stays in the processor's cache
_FEW_ROWS = 1000  # with fewer, one validation group is too small to choose a penalty
_PRIMAL_ROWS = 1.5  # for each feature; with more rows, the primal form is the quicker
_MOST_ROWS_IN_SINGLE = 50_000  # sums over more lose too many digits
_CENTRING_ROWS = 256  # any centre near the mean will do, since the intercept is fitted
_SHARES = 4  # of the rows, which are summed side by side
_MOST_SHARED_COLUMNS = 2000  # each share holds a matrix of its own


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
        def product(rows: Matrix) -> Floats:
            return np.asarray(rows.astype(float, copy=False) @ self.weights)

        rows_at_once = max(_CACHED_VALUES // len(self.weights), self.weights.shape[1])
        return np.asarray(in_blocks(product, features, rows_at_once) + self.intercept)


def fit_ridge(
    features: Matrix,
    targets: Floats,
    splits: Sequence[Split],
    ladder: Floats,
    least: float = 0.0,
    *,
    rows: Integers | None = None,
    weights: Floats | None = None,
    known: dict[str, Matrix] | None = None,
    single: bool = False,
) -> list[Linear]:
    """Each split's model. No test row is used to fit or to choose.

    ``ladder`` holds the penalties to try, in units of a training row's mean squared distance from
    their centre. ``least`` is added to each. Only the ``rows`` take part, if given. ``known``
    carries sums from one call to the next, for features that have only gained columns since.
    ``single`` keeps to the features' own precision, which is twice as fast and enough for a
    ladder from 0.01 up.
    """
    rows = np.arange(len(targets)) if rows is None else rows
    if len(splits) == 1:
        rows = rows[~np.isin(rows, splits[0].test)]
        splits = [Split(rows[:0], splits[0].validations)]
    is_dual = len(rows) <= _PRIMAL_ROWS * features.shape[1]
    # Of many rows, one validation group is enough. Further ones are kept only where they are free.
    are_free = is_dual and sum(len(split.test) for split in splits) == len(rows)
    if len(rows) > _FEW_ROWS and not are_free:
        splits = [Split(split.test, split.validations[:1]) for split in splits]
    precision = features.dtype if single and len(rows) <= _MOST_ROWS_IN_SINGLE else np.dtype(float)
    weights = np.ones(len(targets)) if weights is None else weights
    problem = _Problem(features, targets, weights, rows, splits, ladder, least, precision)
    return problem.dual() if is_dual else problem.primal({} if known is None else known)


def fit_in_time(features: Matrix, targets: Floats, ladder: Floats) -> Linear:
    """One model for rows in time order, whose last fifth chooses the penalty."""
    rows = np.arange(len(targets))
    split = Split(rows[:0], [rows[len(rows) * 4 // 5 :]])
    return fit_ridge(features, targets.reshape(len(rows), -1), [split], ladder)[0]


@dataclass(frozen=True)
class _Problem:
    """The arguments of `fit_ridge`, and the two forms of its solution."""

    features: Matrix
    targets: Floats
    weights: Floats
    rows: Integers
    splits: Sequence[Split]
    ladder: Floats
    least: float
    precision: np.dtype[Any]

    def penalties(self, spread: float) -> Floats:
        """In units of a power of two, so that splits mostly try the same and share the work."""
        unit = 2 ** np.round(np.log2(float(spread))) if spread > 0 else 1.0
        return self.least + unit * self.ladder

    def dual(self) -> list[Linear]:
        """For few rows.

        With H the inverse of X X^T + penalty / w, bordered for the intercept, and a = H Y, the
        errors on rows i of the model that is fitted without them are H_ii^-1 a_i. Rows that are
        ever left out come last, since their corner of H needs only that corner of the factor.
        """
        left_out = [group for split in self.splits for group in (split.test, *split.validations)]
        is_left_out = np.isin(self.rows, np.concatenate(left_out))
        rows = self.rows[np.argsort(is_left_out, kind="stable")]
        first, precision = np.sum(~is_left_out), self.precision
        level = self.targets[rows].mean(axis=0)  # an offset would take the digits of the solution
        targets, row_weights = self.targets[rows] - level, self.weights[rows]
        centred = self.features[rows].astype(precision, copy=False)
        centre = centred.mean(axis=0, dtype=float).astype(precision)
        centred -= centre
        products = centred @ centred.T
        trains = np.array([~np.isin(rows, split.test) for split in self.splits])
        shares = trains * row_weights
        shares /= shares.sum(axis=1, keepdims=True)
        means = (shares.astype(precision) @ centred).astype(float)
        ladders = [*map(self.penalties, shares @ products.diagonal() - (means**2).sum(axis=1))]

        def models(penalty: float) -> list[Linear]:
            matrix = products.copy()
            matrix[np.diag_indices(len(rows))] += penalty / row_weights
            root = factor(matrix)
            border = solve(root, np.ones(len(rows)))
            border /= np.sqrt(border.sum())

            def duals_of(values: Floats) -> Floats:
                return solve(root, values) - np.outer(border, border @ values)

            duals = duals_of(targets)
            corner = invert(root[first:, first:].copy())

            @cache  # two folds often swap roles
            def errors(left_out: bytes) -> Floats:
                places = np.flatnonzero(np.frombuffer(left_out, bool))
                found = np.zeros(targets.shape)
                if len(places):
                    block = _bordered_block(corner, border[first:], places - first)
                    found[places] = solve(factor(block), duals[places])
                return found

            def loss(n: int) -> float:
                groups = [np.isin(rows, group) for group in self.splits[n].validations]
                missed = np.vstack([errors(bytes(group | ~trains[n]))[group] for group in groups])
                counts = np.concatenate([row_weights[group] for group in groups])
                return float(np.average((missed**2).sum(axis=1), weights=counts))

            mended = np.hstack([targets - errors(bytes(~train)) for train in trains])
            remaining = duals_of(mended).reshape(len(rows), len(trains), -1) * trains.T[:, :, None]
            weights = np.tensordot(centred, remaining.astype(precision), (0, 0))
            return [
                Linear(w, level + shares[n] @ targets - (centre + means[n]) @ w, penalty, loss(n))
                for n, w in enumerate(weights.swapaxes(0, 1).astype(float, order="C"))
            ]

        tried = np.unique(ladders).tolist()
        by_penalty = dict(zip(tried, side_by_side(models, tried), strict=True))
        return [
            _best([by_penalty[penalty][n] for penalty in ladder])
            for n, ladder in enumerate(ladders)
        ]

    def primal(self, known: dict[str, Matrix]) -> list[Linear]:
        """For many rows.

        The moments are Z^T Z, for Z = sqrt(w) [Y, 1, X] with X and Y centred. Those of the rows
        that are left out are subtracted from those of all.
        """
        rows, first_held = self.rows, self.splits[0].validations[0]
        level = self.targets[rows].mean(axis=0)
        sample = self.features[rows[:: 1 + len(rows) // _CENTRING_ROWS]]
        centre = sample.mean(axis=0, dtype=float).astype(self.precision)
        leading = np.column_stack([self.targets - level, np.ones(len(self.targets))])
        ones = len(level)  # the column that holds them

        def moments_of(some: Integers, before: Matrix | None = None) -> Matrix:
            return _moments(leading, self.features, centre, self.weights, some, before)

        known["held"] = moments_of(first_held, known.get("held"))
        known["others"] = moments_of(rows[~np.isin(rows, first_held)], known.get("others"))
        moments = known["held"] + known["others"]

        def solved(sums: Matrix, penalty: float) -> Floats:
            """The intercept for centred features, and the weights below it."""
            matrix = sums[ones:, ones:].copy()
            penalised = np.arange(1, len(matrix))
            matrix[penalised, penalised] += penalty
            return solve(factor(matrix), sums[ones:, :ones])

        def fitted(twins: list[Split]) -> list[Linear]:
            """Splits that validate on each other's test rows share their trials."""
            groups = {bytes(g): g for split in twins for g in (split.test, *split.validations)}
            parts = {
                key: known["held"] if group is first_held else moments_of(group)
                for key, group in groups.items()
            }

            @cache
            def trial(penalty: float, *left_out: bytes) -> Floats:
                return solved(moments - sum(parts[key] for key in left_out), penalty)

            def loss(split: Split, penalty: float) -> float:
                squares = count = 0.0
                for key in map(bytes, split.validations):
                    squares += _misfit(
                        parts[key], trial(penalty, *sorted([bytes(split.test), key]))
                    )
                    count += float(parts[key][ones, ones])
                return squares / count

            found = []
            for split in twins:
                training = moments - parts[bytes(split.test)]
                mean = training[ones, ones + 1 :].astype(float) / training[ones, ones]
                squares = training.diagonal()[ones + 1 :].sum(dtype=float) / training[ones, ones]
                penalties = self.penalties(squares - mean @ mean).tolist()
                losses = [np.nan]
                if len(penalties) > 1:
                    losses = side_by_side(partial(loss, split), penalties)
                rung = int(np.argmin(losses))
                offset, weights = np.split(solved(training, penalties[rung]), [1])
                intercept = level + offset[0] - centre @ weights
                found.append(Linear(weights, intercept, penalties[rung], losses[rung], rung))
            return found

        left_out = [frozenset(map(bytes, (s.test, s.validations[0]))) for s in self.splits]
        twins: dict[frozenset[bytes], list[Split]] = {}
        for key, split in zip(left_out, self.splits, strict=True):
            twins.setdefault(key, []).append(split)
        fits = dict(zip(twins, side_by_side(fitted, list(twins.values())), strict=True))
        return [fits[key].pop(0) for key in left_out]


def _best(models: list[Linear]) -> Linear:
    """Of the models for a ladder of penalties, the one with the least validation error."""
    rung = int(np.argmin([model.loss for model in models]))
    return replace(models[rung], rung=rung)


def _misfit(moments: Matrix, solution: Floats) -> float:
    """The sum of the squared errors of a solution, on the rows that have these moments."""
    ones = solution.shape[1]
    residual = np.vstack([-np.eye(ones), solution]).astype(moments.dtype)
    return float(np.sum(residual * (moments @ residual), dtype=float))


def _moments(
    leading: Floats,
    features: Matrix,
    centre: Matrix,
    weights: Floats,
    rows: Integers,
    before: Matrix | None,
) -> Matrix:
    """Z^T Z over the rows, for Z = sqrt(w) [leading, features - centre].

    Its top left corner is copied from ``before``, if given.
    """
    size = leading.shape[1] + len(centre)
    old = 0 if before is None else len(before)
    if before is not None and old == size:
        return before

    def summed(share: Integers) -> Matrix:
        moments = np.zeros((size, size - old), centre.dtype)
        for start in range(0, len(share), _ROWS_AT_ONCE):
            block = _gathered(
                leading, features, centre, weights, share[start : start + _ROWS_AT_ONCE]
            )
            moments[:old] += block[:, :old].T @ block[:, old:]
            moments[old:] += block[:, old:].T @ block[:, old:]
        return moments

    shares = min(1 + len(rows) // _ROWS_AT_ONCE, _SHARES if size < _MOST_SHARED_COLUMNS else 1)
    new, *others = side_by_side(summed, np.array_split(rows, shares))
    for other in others:
        new += other
    return new if before is None else np.hstack([np.vstack([before, new[:old].T]), new])


@kernel
def _bordered_block(matrix: Matrix, border: Floats, rows: Integers) -> Matrix:
    """The upper triangle of matrix - border border^T, for these rows and columns."""
    block = np.zeros((len(rows), len(rows)), matrix.dtype)
    for n, row in enumerate(rows):
        for m in range(n, len(rows)):
            block[n, m] = matrix[row, rows[m]] - border[row] * border[rows[m]]
    return block


@kernel
def _gathered(
    leading: Floats, features: Matrix, centre: Matrix, weights: Floats, rows: Integers
) -> Matrix:
    """These rows of sqrt(weights) [leading, features - centre], in the centre's precision."""
    lead = leading.shape[1]
    block = np.empty((len(rows), lead + len(centre)), centre.dtype)
    for n, row in enumerate(rows):
        root = np.sqrt(weights[row])
        block[n, :lead] = root * leading[row]
        source, target = features[row], block[n, lead:]
        for column in range(len(centre)):
            target[column] = root * (source[column] - centre[column])
    return block
