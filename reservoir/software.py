"""The ``software`` control: an ordinary model from scikit-learn, tuned on the same inputs.

Classes get a support-vector machine with a Gaussian kernel, for speech on the principal components
of the cochleagrams. Values get the best of a linear, a quadratic and a cubic regression (on
windows: a nonlinear vector autoregression) and a Gaussian kernel. Each split chooses on its own
validation items.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC

from mesoq.reservoir.readout.ridge import Matrix, Split, fit_ridges
from mesoq.reservoir.speech.encodings import banded
from mesoq.reservoir.task import Answers, Task, no_rows, spread_out, spreads
from mesoq.reservoir.threads import one_blas_thread, side_by_side
from mesoq.typing import Floats, Integers

Map = Callable[[Matrix], Matrix]

_COMPONENTS = 48
_WIDTHS = (0.03, 0.1, 0.3, 1.0, 3.0)  # gamma, for inputs whose variances add up to one
_COSTS = (1.0, 10.0, 100.0)
_PENALTIES = np.logspace(-7, 3, 6, dtype=np.float64)
_TUNING_ITEMS, _TUNING_ROWS, _TUNING_CENTRES = 500, 2500, 250
_MOST_FOR_MACHINE = 8000  # its time grows with the square of the items
_CENTRES, _MOST_TERMS = 1000, 1000
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class SoftwareFit:
    """The software's answers, as in a `Fit`, with the kept model and its name."""

    predict: Callable[[NDArray[Any]], Answers]
    test: Answers
    training: Sequence[Answers]
    name: str


def fit_software(task: Task, poll: Callable[[], None] = lambda: None) -> SoftwareFit:
    """Tune and fit a model for each split. The first split's is kept."""
    rows = _as_rows(task.inputs)
    flat = Task(rows, task.targets, task.splits, unused=task.unused)

    def fitted(split: Split) -> tuple[str, Map, Answers]:
        poll()
        few = task.classes and len(task.training(split)) <= _MOST_FOR_MACHINE
        name, model = (_machine if few else _regression)(flat, split, task.inputs.ndim == 3)
        return name, model, _in_blocks(model, rows)

    with one_blas_thread():
        names, models, answers = zip(*side_by_side(fitted, task.splits), strict=True)
    pairs = list(zip(answers, task.splits, strict=True))
    return SoftwareFit(
        lambda inputs: _in_blocks(models[0], _as_rows(inputs)),
        np.concatenate([own[split.test] for own, split in pairs]),
        [own[task.training(split)] for own, split in pairs],
        names[0],
    )


def _as_rows(inputs: NDArray[Any]) -> Floats:
    """A cochleagram is conditioned as for the masks, so that both start from the same picture."""
    return np.array([banded(image).ravel() for image in inputs]) if inputs.ndim == 3 else inputs


def _in_blocks(work: Map, rows: Matrix) -> Matrix:
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    return np.concatenate(side_by_side(lambda n: work(rows[n : n + _ROWS_AT_ONCE]), starts))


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

    by_spread = 1 / spreads(seen)
    by_range = (by_spread > 0) / (np.ptp(seen, axis=0) + (by_spread == 0))
    alike = np.allclose(by_range * by_spread.max(), by_spread * by_range.max(), 0.2)
    return [by(by_spread)] + [by(by_range)] * (not alike)


def _small(task: Task, split: Split, most: int) -> tuple[Integers, list[Integers]]:
    """Some training items, and the places among them of each validation group."""
    rows = spread_out(task.training(split), most)
    groups = [np.flatnonzero(np.isin(rows, group)) for group in split.validations]
    return rows, [group for group in groups if len(group)] or [np.array([len(rows) - 1])]


def _distances(rows: Floats, others: Floats) -> Floats:
    squares = (rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1)
    return np.asarray(squares - 2 * rows @ others.T)


def _machine(task: Task, split: Split, speech: bool) -> tuple[str, Map]:
    training = task.training(split)
    seen, labels = task.inputs[training], task.targets
    if len(np.unique(labels[training])) < 2:
        return _regression(task, split, speech)
    rows, groups = _small(task, split, _TUNING_ITEMS)
    scalings = _scalings(seen, speech)
    distances = [_distances(*[scaling(task.inputs[rows])] * 2) for scaling in scalings]
    # Many splits leave less time for each.
    groups, costs = (groups[:1], _COSTS[1:2]) if speech else (groups, _COSTS)

    def mistakes(setting: tuple[int, float, float]) -> tuple[int, float]:
        scaling, width, cost = setting
        kernel, wrong = np.exp(-width * distances[scaling]), 0
        for group in groups:
            others = np.setdiff1d(range(len(rows)), group)
            if len(np.unique(labels[rows[others]])) > 1:
                machine = SVC(C=cost, kernel="precomputed")
                machine.fit(kernel[np.ix_(others, others)], labels[rows[others]])
                guesses = machine.predict(kernel[np.ix_(group, others)])
                wrong += int(np.sum(guesses != labels[rows[group]]))
        return wrong, abs(np.log(width / 0.5)) + abs(np.log(cost / 10))  # a tie: the usual values

    number, width, cost = min(product(range(len(scalings)), _WIDTHS, costs), key=mistakes)
    centres = scalings[number](seen)

    def kernel(inputs: Matrix) -> Matrix:
        return np.exp(-width * _distances(scalings[number](inputs), centres), dtype=np.float32)

    machine = SVC(C=cost, kernel="precomputed").fit(kernel(seen), labels[training])
    name = "a support-vector machine" + " on principal components" * speech
    return name, lambda inputs: machine.predict(kernel(inputs))


def _regression(task: Task, split: Split, speech: bool) -> tuple[str, Map]:
    training = task.training(split)
    rows, groups = _small(task, split, _TUNING_ROWS)
    scalings, wanted = _scalings(task.inputs[training], speech), task.wanted
    scales = 1.0 if task.classes else np.nan_to_num(spreads(wanted[training]), posinf=1.0)
    columns = scalings[0](task.inputs[:1]).shape[1]
    candidates: list[tuple[str, Map, Any]] = [
        (f"a {name} ridge regression", scalings[0], PolynomialFeatures(degree, include_bias=False))
        for degree, name in enumerate(("linear", "quadratic", "cubic"), 1)
        if degree == 1 or comb(columns + degree, degree) <= _MOST_TERMS
    ]
    candidates += [
        (
            "a ridge regression with a Gaussian kernel",
            scaling,
            Nystroem(gamma=width, random_state=0),
        )
        for scaling, width in product(scalings, _WIDTHS)
    ]

    def fitted(scaling: Map, terms: Any, on: Integers, own: Split, centres: int) -> Any:
        if isinstance(terms, Nystroem):
            terms.set_params(n_components=min(centres, len(on)))
        features = _in_blocks(terms.fit(seen := scaling(task.inputs[on])).transform, seen)
        return fit_ridges([features], wanted[on] / scales, [own], _PENALTIES)[0][0]

    tuning = Split(no_rows(), groups)
    losses = side_by_side(
        lambda own: fitted(*own[1:], rows, tuning, _TUNING_CENTRES).loss, candidates
    )
    name, scaling, terms = candidates[int(np.argmin(losses))]
    rows, groups = _small(task, split, 200_000)  # which bounds the memory
    readout = fitted(scaling, terms, rows, Split(no_rows(), groups), _CENTRES)
    return name, lambda inputs: task.answers(readout(terms.transform(scaling(inputs))) * scales)
