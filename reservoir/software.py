"""The ``software`` control: an ordinary model from scikit-learn, tuned on the same inputs.

Classes get a support-vector machine with a Gaussian kernel, for speech on the principal components
of the cochleagrams. Values get the best of a linear, a quadratic and a cubic regression (on
windows: a nonlinear vector autoregression) and a Gaussian kernel. Each split chooses on its own
validation items.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC

from mesoq.reservoir.readout.ridge import Linear, Matrix, Split, fit_ridge
from mesoq.reservoir.task import Task, input_scales, spreads
from mesoq.reservoir.threads import in_blocks, side_by_side
from mesoq.typing import Floats, Integers

Map = Callable[[Matrix], Matrix]

_COMPONENTS = 64
_WIDTHS = (0.03, 0.1, 0.3, 1.0, 3.0)  # gamma, for inputs whose variances add up to one
_COSTS = (1.0, 10.0, 100.0)
_PENALTIES = np.logspace(-6, 3, 10, dtype=np.float64)
_TUNING_ITEMS, _TUNING_ROWS, _TUNING_CENTRES = 500, 2500, 250
_MOST_FOR_MACHINE = 8000  # its time grows with the square of the items
_CENTRES, _MOST_ROWS = 1000, 200_000
# A degree, and how many of the inputs that matter most may be multiplied.
_POLYNOMIALS = ((2, "quadratic", (8, 24, 42)), (3, "cubic", (5, 12)))
_ROWS_AT_ONCE = 4096


class _Candidate(NamedTuple):
    name: str
    scaling: Map
    terms: Callable[[Floats, int], Map]  # from scaled training rows, and a kernel's size


def best_model(task: Task, split: Split, kind: str) -> tuple[str, Map]:
    """The model for one split, in words and as a function from rows to outputs."""
    is_small = task.classes and len(task.training(split)) <= _MOST_FOR_MACHINE
    return (_machine if is_small else _regression)(task, split, kind == "clips")


def _scalings(seen: Floats, speech: bool) -> list[Map]:
    """Ways to bring inputs to a mean of zero and to variances that add up to one."""
    centre = seen.mean(axis=0)
    if speech:
        components = PCA(min(_COMPONENTS, len(seen) - 1), svd_solver="covariance_eigh").fit(seen)
        mixing = components.components_.T / (components.explained_variance_.sum() ** 0.5 or 1.0)
        return [lambda rows: (rows - centre) @ mixing]

    def by(scales: Floats) -> Map:
        scales = scales / (np.sqrt(seen.var(axis=0) @ scales**2) or 1.0)
        return lambda rows: (rows - centre) * scales

    return list(map(by, input_scales(seen)))


def _gaussian(rows: Floats, centres: Floats, width: float) -> Matrix:
    """exp(-width |row - centre|^2) as (rows, centres), with the exponent from a single product."""
    left = np.column_stack([rows, (rows**2).sum(axis=1), np.ones(len(rows))])
    right = np.column_stack([2 * centres, -np.ones(len(centres)), -(centres**2).sum(axis=1)])
    return np.asarray(np.exp(width * left @ right.T, dtype=np.float32))


def _machine(task: Task, split: Split, speech: bool) -> tuple[str, Map]:
    training = task.training(split)
    seen, labels = task.inputs[training], task.targets
    if len(np.unique(labels[training])) < 2:
        return _regression(task, split, speech)
    small = task.thinned(split, _TUNING_ITEMS)
    groups, wanted = small.splits[0].validations, small.targets
    scalings = _scalings(seen, speech)
    scaled = [scaling(small.inputs) for scaling in scalings]
    # Speech has many splits, which leave less time for each.
    widths, costs = (_WIDTHS[1:3], _COSTS[1:2]) if speech else (_WIDTHS, _COSTS)

    def mistakes(setting: tuple[int, float, float]) -> tuple[int, float]:
        scaling, width, cost = setting
        kernel, wrong = _gaussian(scaled[scaling], scaled[scaling], width), 0
        for group in groups:
            others = np.setdiff1d(range(len(wanted)), group)
            if len(np.unique(wanted[others])) > 1:
                machine = SVC(C=cost, kernel="precomputed")
                machine.fit(kernel[np.ix_(others, others)], wanted[others])
                guesses = machine.predict(kernel[np.ix_(group, others)])
                wrong += int(np.sum(guesses != wanted[group]))
        return wrong, abs(np.log(width / 0.5)) + abs(np.log(cost / 10))  # a tie: the usual values

    number, width, cost = min(product(range(len(scalings)), widths, costs), key=mistakes)
    centres = scalings[number](seen)

    def kernel(inputs: Matrix) -> Matrix:
        return _gaussian(scalings[number](inputs), centres, width)

    machine = SVC(C=cost, kernel="precomputed").fit(kernel(seen), labels[training])
    name = "a support-vector machine" + " on principal components" * speech
    return name, lambda inputs: np.eye(task.classes)[machine.predict(kernel(inputs))]


def _regression(task: Task, split: Split, speech: bool) -> tuple[str, Map]:
    training, small = task.training(split), task.thinned(split, _TUNING_ROWS)
    scalings = _scalings(task.inputs[training], speech)
    scales = 1.0 if task.classes else np.nan_to_num(spreads(task.targets[training]), posinf=1.0)

    def fitted(candidate: _Candidate, on: Task, centres: int) -> tuple[Linear, Map]:
        seen = candidate.scaling(on.inputs)
        terms = candidate.terms(seen, min(centres, len(seen)))
        wanted = np.eye(task.classes)[on.targets] if task.classes else on.targets / scales
        return fit_ridge(in_blocks(terms, seen, _ROWS_AT_ONCE), wanted, on.splits, _PENALTIES)[
            0
        ], terms

    linear = _Candidate("a linear ridge regression", scalings[0], lambda seen, centres: np.asarray)
    ranked = np.argsort(-np.linalg.norm(fitted(linear, small, 0)[0].weights, axis=1), kind="stable")
    candidates = [linear]
    for degree, name, most in _POLYNOMIALS:
        for count in sorted({min(own, len(ranked)) for own in most}):
            terms = partial(_products, ranked[:count], degree)
            candidates.append(_Candidate(f"a {name} ridge regression", scalings[0], terms))
    candidates += [
        _Candidate("a ridge regression with a Gaussian kernel", scaling, partial(_bells, width))
        for scaling, width in product(scalings, _WIDTHS)
    ]
    losses = side_by_side(lambda own: fitted(own, small, _TUNING_CENTRES)[0].loss, candidates)
    best, whole = candidates[int(np.argmin(losses))], task.thinned(split, _MOST_ROWS)
    finalists = [best]
    if len(training) > 2 * _TUNING_ROWS:
        # More rows can carry more terms than the few that were tried.
        widest = [own for own in candidates if own.name == best.name][-1]
        finalists += [widest] * (widest is not best and "kernel" not in best.name)
    fits = [fitted(own, whole, _CENTRES) for own in finalists]
    readout, kept = min(fits, key=lambda fit: fit[0].loss)
    return best.name, lambda inputs: readout(kept(best.scaling(inputs))) * scales


def _products(columns: Integers, degree: int, seen: Floats, centres: int) -> Map:
    """All inputs, and the products of those in ``columns``."""
    products = PolynomialFeatures((2, degree), include_bias=False).fit(seen[:1, columns])
    return lambda rows: np.hstack([rows, products.transform(rows[:, columns])])


def _bells(width: float, seen: Floats, centres: int) -> Map:
    """The Gaussian kernel, through so many of the rows as centres."""
    transform: Map = Nystroem(gamma=width, n_components=centres, random_state=0).fit(seen).transform
    return transform
