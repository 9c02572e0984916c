"""The controls ``linear`` and ``software``: ordinary models, tuned on a split's training items.

Every candidate is tried on the split's validation items. ``linear`` is the best of the linear
ones. ``software`` blends the best of each family, in the shares that validate best: on few items
that is safer than picking one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import softmax
from sklearn import ensemble
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC
from threadpoolctl import ThreadpoolController

from mesoq.reservoir.readout.ridge import Linear, Matrix, Split
from mesoq.reservoir.task import Predictor, Task, input_scales, no_rows, spread_out, spreads
from mesoq.reservoir.temporal.model import Fitter
from mesoq.reservoir.threads import in_blocks, side_by_side
from mesoq.typing import Floats, Integers

Map = Callable[[Matrix], Matrix]
# (training rows, whether the fit is the final one) -> the maps from rows to a model's features
Terms = Callable[[Floats, bool], list[Map]]

_COMPONENTS = 64  # principal ones, of clips
_WIDTHS = [0.03, 0.1, 0.3, 1.0, 3.0]  # gamma, for inputs whose variances add up to one
_COSTS = [1.0, 10.0, 100.0]  # of a support-vector machine
_LOGISTIC_COSTS = (1.0, 30.0, 1000.0)
_PENALTIES = np.logspace(-9, 3, 7, dtype=np.float64)
# A degree, and how many of the inputs that matter most may be multiplied.
_POLYNOMIALS = ((2, "quadratic", (8, 24, 42)), (3, "cubic", (5, 12)))
_TRIAL_CENTRES, _CENTRES = 250, 1000  # of a Gaussian kernel
_JITTER = 1e-9  # keeps a kernel positive definite where rows repeat
# Each pair is for a trial, and for the final fit.
_TREES = (25, 100)
_BOOSTS = (25, 100)
_BOOSTED_STEPS = 10  # boosts times the learning rate
_MOST_BOOSTED = 1000  # columns times outputs: each output takes trees of its own
_TUNING_ITEMS = {"classes": 700, "values": 2000}  # on which every candidate is tried
_BLENDING_ITEMS = 5000  # on which the contenders are tried again
_CONTENDING = 3  # times the best loss
_VALIDATED = {
    "classes": 300,
    "values": 120,
}  # items; further validation groups are not worth their time
_MOST_TRIALS = 20  # of a candidate, over all splits
_LOG_ODDS = 3  # at a support-vector machine's margin, so that it can be blended
_MORE_ITEMS = 1.5  # times the tuning items, for another trial to be worth its time
_LEAST_SHARE = 0.1  # of a blend
_MOST_ROWS = 200_000
_MOST_FOR_TREES = 20_000
_MOST_LEAF_VALUES = 200_000  # rows times outputs, which every tree of a forest keeps
_MOST_BRANCHED = 24  # columns that one branching looks at
_MOST_FOR_MACHINE = 8000  # its time grows with the square of the items
_ROWS_AT_ONCE = 4096
_OPENMP = ThreadpoolController().select(user_api="openmp")  # boosting's own threads


@dataclass(frozen=True, eq=False)
class _Candidate:
    """Features of the inputs, and a model of them: ridge regression, or one from scikit-learn."""

    family: str
    scaling: Map
    terms: Terms | None = None
    estimator: Callable[[bool], Any] | None = None  # for a trial, or for the final fit
    most_rows: int = _MOST_ROWS

    def fitted(self, task: Task, split: Split, final: bool = False) -> Predictor:
        """The model of a split's training items."""
        task = task.thinned(split, self.most_rows)
        maps = [self.scaling]
        if self.terms:
            maps += self.terms(self.scaling(task.inputs), final)
        features = in_blocks(partial(_chained, maps), task.inputs, _ROWS_AT_ONCE)
        if self.estimator is None or len(np.unique(task.targets)) < 2:
            # One validation group is enough for a trial, and far quicker.
            split = task.splits[0] if final else Split(no_rows(), task.splits[0].validations[:1])
            readout = Fitter(task, split).ridge(features, _PENALTIES)
            if isinstance(last := maps[-1], Linear):  # one product then serves for both
                maps.pop()
                readout = Linear(last.weights @ readout.weights, readout(last.intercept[None])[0])
            return partial(_chained, [*maps, readout])
        targets = task.targets[:, 0] if task.wanted.shape[1] == 1 else task.targets
        with _OPENMP.limit(limits=1):
            estimator = self.estimator(final).fit(features, targets, sample_weight=task.weights)
        return partial(_chained, [*maps, partial(_outputs, estimator, task.wanted.shape[1])])


def best_linear(task: Task, split: Split, kind: str) -> tuple[str, Predictor]:
    """The linear model that makes the fewest mistakes, or has the least error."""
    scalings = _scalings(task.inputs[task.training(split)], kind)
    candidates = _linear(task, scalings)
    if kind == "clips":
        candidates.append(_Candidate("a ridge regression", np.asarray))
    trials = _Trials.of(task, split, _TUNING_ITEMS["values"])

    def badness(candidate: _Candidate) -> tuple[float, float]:
        return trials.mistakes(candidate), trials.loss(candidate)

    best = min(candidates, key=badness)
    return best.family, best.fitted(task, split, final=True)


def best_model(task: Task, split: Split, kind: str) -> tuple[str, Predictor]:
    """The blend of ordinary models, in words and as a function from rows to outputs."""
    candidates = _candidates(task, split, kind)
    most = _TUNING_ITEMS[_targets(task)]
    trials = _Trials.of(task, split, most)
    losses = dict(zip(candidates, side_by_side(trials.loss, candidates), strict=True))
    ranked = sorted(candidates, key=losses.__getitem__)
    # Polynomials keep every size in the running, since more rows can carry more terms.
    best_of = {c if c.family.endswith("polynomial") else c.family: c for c in reversed(ranked)}
    finalists = [c for c in best_of.values() if losses[c] <= _CONTENDING * losses[ranked[0]]]
    if len(task.training(split)) > _MORE_ITEMS * most and kind != "clips":
        trials = _Trials.of(task, split, _BLENDING_ITEMS)
    shares = _blend(np.column_stack(side_by_side(trials.errors, finalists)))
    kept = sorted(np.flatnonzero(shares), key=lambda n: -shares[n])
    models = side_by_side(lambda n: finalists[n].fitted(task, split, final=True), kept)
    *others, last = dict.fromkeys(finalists[n].family for n in kept)
    name = f"a blend of {', '.join(others)} and {last}" if others else last
    return name, partial(_blended, models, shares[kept])


@dataclass(frozen=True)
class _Trials:
    """Some of a split's training items, of which each of a few groups is left out in turn."""

    task: Task
    outputs: Callable[[_Candidate], Floats]  # for the task's test items

    @classmethod
    def of(cls, task: Task, split: Split, most: int) -> "_Trials":
        small, splits = task.thinned(split, most), list[Split]()
        for group in small.splits[0].validations[: max(_MOST_TRIALS // len(task.splits), 1)]:
            others = np.setdiff1d(np.arange(len(small.targets)), group)
            held = spread_out(others, len(others) // 5 + 1)
            if task.ordered and not task.classes:
                held = others[-len(held) :]
            if sum(len(earlier.test) for earlier in splits) < _VALIDATED[_targets(task)]:
                splits.append(Split(group, [held]))
        small = replace(small, splits=splits)

        @cache
        def outputs(candidate: _Candidate) -> Floats:
            return np.vstack([candidate.fitted(small, s)(small.inputs[s.test]) for s in splits])

        return cls(small, outputs)

    def errors(self, candidate: _Candidate) -> Floats:
        """One for each test item and output, so scaled that their squares add up to the loss."""
        task = self.task
        errors = self.outputs(candidate) - task.wanted[task.tested]
        if not task.classes:
            errors /= spreads(task.targets)
        if task.weights is not None:
            errors *= np.sqrt(task.weights[task.tested, None])
        return np.asarray(errors.ravel())

    def loss(self, candidate: _Candidate) -> float:
        return float(np.sum(self.errors(candidate) ** 2))

    def mistakes(self, candidate: _Candidate) -> float:
        losses = self.task.losses(self.task.answers(self.outputs(candidate)))
        return float(np.average(losses, weights=self.task.weights_of(self.task.tested)))


def _targets(task: Task) -> str:
    return "classes" if task.classes else "values"


def _blend(errors: Floats) -> Floats:
    """The shares, which add up to one, in which models with these errors (n, models) err least."""
    scaled = errors / (np.linalg.norm(errors, axis=0).min() or 1.0)
    shares = nnls(np.vstack([scaled, np.ones(scaled.shape[1])]), np.append(0 * errors[:, 0], 1))[0]
    shares[shares < _LEAST_SHARE * shares.max()] = 0
    return np.asarray(shares / shares.sum())


def _linear(task: Task, scalings: list[Map]) -> list[_Candidate]:
    candidates = [_Candidate("a ridge regression", scalings[0])]
    if task.classes:
        for cost in _LOGISTIC_COSTS:
            logistic = _fixed(LogisticRegression(C=cost, tol=1e-3, max_iter=1000))
            candidates.append(_Candidate("a logistic regression", scalings[0], None, logistic))
    return candidates


def _candidates(task: Task, split: Split, kind: str) -> list[_Candidate]:
    training = task.training(split)
    scalings = _scalings(task.inputs[training], kind)
    candidates = _trees(task, scalings[0]) + _linear(task, scalings)
    widths, costs = _WIDTHS, _COSTS
    if kind == "clips":  # their many splits leave less time for each
        candidates, widths, costs = candidates[:1], widths[1:3], costs[1:2]
    if task.classes and len(training) <= _MOST_FOR_MACHINE:
        for scaling, width, cost in product(scalings, widths, costs):
            machine = _fixed(SVC(C=cost, kernel="precomputed"))
            terms = partial(_whole_kernel, width)
            candidates.append(_Candidate("a support-vector machine", scaling, terms, machine))
        return candidates
    for scaling, width in product(scalings, widths):
        candidates.append(_Candidate("a Gaussian kernel", scaling, partial(_some_bells, width)))
    small = task.thinned(split, _TUNING_ITEMS["values"])
    slopes = Fitter(small, small.splits[0]).ridge(scalings[0](small.inputs)).weights
    ranked = np.argsort(-np.linalg.norm(slopes / spreads(small.wanted), axis=1), kind="stable")
    for degree, name, sizes in _POLYNOMIALS:
        for count in sorted({min(size, len(ranked)) for size in sizes}):
            terms = partial(_products, ranked[:count], degree)
            candidates.append(_Candidate(f"a {name} polynomial", scalings[0], terms))
    return candidates


def _trees(task: Task, scaling: Map) -> list[_Candidate]:
    kind, outputs = "Classifier" if task.classes else "Regressor", task.wanted.shape[1]
    columns = "sqrt" if task.classes else min(task.inputs.shape[1] // 3 + 1, _MOST_BRANCHED)
    most = min(_MOST_FOR_TREES, _MOST_LEAF_VALUES // outputs)

    def forest(name: str, final: bool) -> Any:
        return getattr(ensemble, name + kind)(_TREES[final], max_features=columns, random_state=0)

    def boosting(final: bool) -> Any:
        estimator = getattr(ensemble, f"HistGradientBoosting{kind}")(
            learning_rate=_BOOSTED_STEPS / _BOOSTS[final],
            max_iter=_BOOSTS[final],
            early_stopping=False,
            random_state=0,
        )
        return estimator if task.classes or outputs == 1 else MultiOutputRegressor(estimator)

    makers: dict[str, Callable[[bool], Any]] = {
        "extra trees": partial(forest, "ExtraTrees"),
        "a random forest": partial(forest, "RandomForest"),
    }
    if task.inputs.shape[1] * outputs <= _MOST_BOOSTED:
        makers["gradient boosting"] = boosting
    return [_Candidate(name, scaling, None, make, most) for name, make in makers.items()]


def _fixed(estimator: Any) -> Callable[[bool], Any]:
    """The same model for a trial and for the final fit."""
    return lambda final: clone(estimator)


def _scalings(seen: Floats, kind: str) -> list[Map]:
    """Ways to bring inputs to a mean of zero and to variances that add up to one."""
    centre = seen.mean(axis=0)
    if kind == "clips":
        components = PCA(min(_COMPONENTS, len(seen) - 1), svd_solver="covariance_eigh").fit(seen)
        mixing = components.components_.T / (components.explained_variance_.sum() ** 0.5 or 1.0)
        return [Linear(mixing, -centre @ mixing)]
    factors = [
        scale / (np.sqrt(seen.var(axis=0) @ scale**2) or 1.0) for scale in input_scales(seen)
    ]
    return [partial(_scaled, centre, factor) for factor in factors]


# The parts of a fitted model are functions of this module, so that an estimator can be copied.


def _scaled(centre: Floats, factors: Floats, rows: Matrix) -> Matrix:
    return np.asarray((rows - centre) * factors)


def _chained(maps: Sequence[Map], rows: Matrix) -> Matrix:
    for step in maps:
        rows = step(rows)
    return rows


def _blended(models: Sequence[Predictor], shares: Floats, rows: Matrix) -> Floats:
    return np.tensordot(shares, [model(rows) for model in models], 1)


def _outputs(estimator: Any, width: int, features: Matrix) -> Floats:
    """Values, or the probability of each class, which is zero for one that was never seen."""
    with _OPENMP.limit(limits=1):
        if not hasattr(estimator, "classes_"):
            return np.asarray(estimator.predict(features).reshape(-1, width))
        outputs = np.zeros((len(features), width))
        if hasattr(estimator, "predict_proba"):
            outputs[:, estimator.classes_] = estimator.predict_proba(features)
            return outputs
    margins = estimator.decision_function(features)
    margins = np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins
    outputs[:, estimator.classes_] = softmax(_LOG_ODDS * margins, axis=1)
    return outputs


def _whole_kernel(width: float, seen: Floats, final: bool) -> list[Map]:
    return [partial(_gaussian, width, seen)]


def _gaussian(width: float, centres: Floats, rows: Floats) -> Matrix:
    """exp(-width |row - centre|^2) as (rows, centres), with the exponent from a single product."""
    left = np.column_stack([rows, (rows**2).sum(axis=1), np.ones(len(rows))])
    right = np.column_stack([2 * centres, -np.ones(len(centres)), -(centres**2).sum(axis=1)])
    return np.asarray(np.exp(width * left @ right.T))


def _some_bells(width: float, seen: Floats, final: bool) -> list[Map]:
    """The Gaussian kernel through some of the rows as centres, by Nystroem's method."""
    most = _CENTRES if final else min(_TRIAL_CENTRES, len(seen) // 2 + 1)
    bells = partial(_gaussian, width, seen[spread_out(np.arange(len(seen)), most)])
    among = bells(bells.args[1])
    root = np.linalg.cholesky(among + _JITTER * np.eye(len(among)))
    whitening = solve_triangular(root, np.eye(len(root)), lower=True).T
    return [bells, Linear(whitening, np.zeros(len(root)))]


def _products(columns: Integers, degree: int, seen: Floats, final: bool) -> list[Map]:
    """All inputs, and the products of those in ``columns``."""
    factors = seen[:, columns]
    products = PolynomialFeatures((2, degree), include_bias=False).fit(factors[:1])
    largest = np.abs(factors).max(axis=0)
    return [partial(_with_products, products, columns, np.where(largest, largest, np.inf))]


def _with_products(products: Any, columns: Integers, largest: Floats, rows: Matrix) -> Matrix:
    """A row's factors shrink to their ``largest`` in training, past which a polynomial runs away.

    They shrink together: factors that nearly repeat each other have huge weights, which cancel.
    """
    factors = rows[:, columns]
    excess = np.abs(factors / largest).max(axis=1, initial=1.0, keepdims=True)
    return np.hstack([rows, products.transform(factors / excess)])
