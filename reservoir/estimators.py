"""The commands' own method as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    check_X_y,
    validate_data,
)

from mesoq.errors import InputError
from mesoq.reservoir.device.access import CONTROLS, UsesDevice
from mesoq.reservoir.device.calibrated import Responder, value_keys
from mesoq.reservoir.device.patterns import SAMPLINGS
from mesoq.reservoir.methods import choose_method, predictor
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.rivals import RIVALS, fit_rival
from mesoq.reservoir.series.record import listed
from mesoq.reservoir.tabular.columns import Columns
from mesoq.reservoir.tabular.examples import Examples
from mesoq.reservoir.task import Answers, Predictor, Settings, Task
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.temporal.model import MAX_COLUMNS
from mesoq.reservoir.temporal.sequences import as_sequences, stretched
from mesoq.typing import Floats, Integers

_USUAL_VOLTAGES = 40  # at which pixels applies each word
_SETTLING = 64  # steps after which the running means have forgotten their start
_MOST_COPIES = 5  # a table whose rows recur more often lists its cases, and is tested on them
_CALIBRATING_ITEMS = 300  # held out, they fix the temperature well enough
_LOG_SHARPNESS = (-3, 6)  # the bounds of the search for 1 / temperature


@dataclass(frozen=True)
class _Learner:
    """A task, and what fits it: the method through a responder, or else a rival."""

    task: Task
    rival: str | None = None
    settings: Settings | None = None
    responder: Responder | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A rival's model holds functions, so a copy fits it again."""
        return {name: value for name, value in vars(self).items() if name != "rehearsed"}

    @cached_property
    def rehearsed(self) -> Predictor:
        """The model, as fitted without a reading."""
        if self.rival:
            return fit_rival(self.rival, self.task).predict
        assert self.settings and self.responder
        stand_in = self.responder.stand_in()
        model = choose_method(self.task, self.settings).fit(self.task, {"": stand_in})[""].model
        return predictor(model, stand_in)

    @cached_property
    def sharpness(self) -> float:
        """The factor for which the softmax of held-out outputs is likeliest."""
        task = self.task
        folds = self.task.splits[0].validations
        held = folds[: 1 + _CALIBRATING_ITEMS // len(folds[0])]

        def outputs(fold: Integers) -> Floats:
            rest = task.training(Split(fold, []))
            others = [other for other in folds if other is not fold] or [rest[-len(fold) :]]
            predict = replace(self, task=replace(task, splits=[Split(fold, others)])).rehearsed
            return predict(task.inputs)[fold] if task.memory else predict(task.inputs[fold])

        items = np.concatenate(held)
        scores = np.vstack(list(map(outputs, held)))
        # As in Platt's scaling, no label counts as certain, or a clean test would give infinity.
        wanted = (len(items) * task.wanted[items] + 1) / (len(items) + task.classes)

        def loss(log_sharpness: float) -> float:
            likelihoods = wanted * log_softmax(np.exp(log_sharpness) * scores, axis=1)
            return -float(np.average(likelihoods.sum(axis=1), weights=task.weights_of(items)))

        return float(np.exp(minimize_scalar(loss, bounds=_LOG_SHARPNESS).x))


@dataclass(repr=False, eq=False)
class _ConductorEstimator(UsesDevice):
    """Learns targets from inputs through a conductor, as ``mesoq run learn`` does.

    With ``window=1``, ``X`` is a table (rows, columns), or several sequences (steps, channels) of
    any lengths with one target each. A DataFrame may hold categories and gaps. With a longer
    ``window``, ``X`` is a series (steps, channels) or several, with a target for each step, which
    is given from the last ``window`` steps. One series to predict is taken to follow the one that
    was fitted.

    ``conductor`` is an open conductor, a station file's path, or None for the simulated wire that
    comes with mesoq. ``control`` puts one of the controls, such as "no_device" or "software", in
    its place. The other parameters are the command's flags. Predictions are resampled from a
    measured table, unless ``encoding="trained"`` or ``sampling="every"`` applies each item.

    Once fitted, ``readings_per_item_`` and ``resampled_`` say how a prediction is read.
    """

    conductor: Any = None
    _: KW_ONLY
    window: int = 1
    encoding: str = "masked"
    readings: int = 64
    sampling: str = "table"
    nodes: int = 0
    max_patterns: int = 4096
    amplitude: float | None = None
    gates: Sequence[str] | str | None = None
    active_gates: int = 2
    channels: Sequence[str] | str | None = None
    control: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__init__()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Calibrate the conductor, measure its table, and fit the masks and the readout."""
        for name, least in {"window": 1, "readings": 1, "nodes": 0, "seed": 0}.items():
            if not isinstance(value := getattr(self, name), int | np.integer) or value < least:
                raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}")
        for name, known in {"control": (*CONTROLS, *RIVALS), "sampling": SAMPLINGS}.items():
            if (value := getattr(self, name)) not in known:
                raise InputError(f"{name} must be one of {known}, not {value!r}")
        examples = self._examples(X, y, sample_weight)
        self._whole = examples.whole
        task = examples.task(self.seed)
        if examples.whole and self.encoding != "masked":  # the others take rows of one length
            longest = MAX_COLUMNS // examples.inputs.shape[1]
            self._steps = min(len(examples.inputs) // len(task.inputs), longest)
            task = replace(task, inputs=stretched(task.inputs, self._steps))
        self._history = examples.inputs[-self.window - _SETTLING :].copy()
        if self.control in RIVALS:  # it needs no conductor
            self._learner = _Learner(task, self.control)
            self._learner.rehearsed(task.inputs[:1])
            self.readings_per_item_ = 0
            self.resampled_ = False
            return self
        choice = self._pattern_choice(self.encoding, _USUAL_VOLTAGES)
        settings = Settings(choice, 0, self.nodes, self.readings)
        device = self._device(
            choice, lambda gates: choose_method(task, replace(settings, gates=gates)).demand(task)
        )
        settings = replace(settings, gates=device.probe.gates)
        method = choose_method(task, settings)
        self.responder_ = device.responder(self.control or "device")
        self._learner = _Learner(task, None, settings, self.responder_)
        with self._reading(self.responder_) as responder:
            self.model_ = method.fit(task, {"": responder})[""].model
        demand = method.demand(task)
        self.readings_per_item_ = demand.readings_per_item
        self.resampled_ = demand.resampled
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R^2 of a regressor, over all rows or steps."""
        predicted = self.predict(X)
        if isinstance(predicted, list):
            y, sample_weight = _step_by_step(list(map(len, predicted)), y, sample_weight)
            predicted = np.concatenate(predicted)
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, predicted, sample_weight=sample_weight))

    def predict(self, X: Any) -> Any:
        """The targets of new inputs, shaped as ``y`` was. Several series give a list."""
        outputs = self._outputs(X)
        if isinstance(outputs, list):
            return list(map(self._answers, outputs))
        return self._answers(outputs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.sampling == "every" or self.encoding == "trained"
        return tags

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        """Separate rows or sequences are sorted by their values, so their order does not matter."""
        inputs, lengths = self._rows(X, reset=True)
        whole = bool(lengths) and self.window == 1
        if lengths and not whole:
            y, sample_weight = _step_by_step(lengths, y, sample_weight)
        items = np.zeros((len(lengths) if whole else len(inputs), 1))
        numeric = not is_classifier(self)
        _, y = check_X_y(
            items, y, multi_output=numeric, y_numeric=numeric, ensure_min_samples=2, estimator=self
        )
        weights = _check_sample_weight(sample_weight, items, ensure_non_negative=True)
        if not weights.any():
            raise InputError("every sample_weight is zero")
        # A stretch is a sequence, the one series, or else a row.
        sizes = np.array(lengths or ([len(y)] if self.window > 1 else [1] * len(y)))
        firsts = sizes.cumsum() - sizes
        steps = np.arange(len(inputs)) - firsts.repeat(sizes)
        keys = np.add.reduceat(value_keys(np.column_stack([inputs, steps])), firsts)
        order: Integers = np.argsort(keys)
        if self.window == 1:
            order, weights = _without_copies(keys, y, weights)
        starts = sizes[order].cumsum() - sizes[order]
        rows = np.arange(sizes[order].sum()) + np.repeat(firsts[order] - starts, sizes[order])
        groups = None
        if self.window > 1:
            groups = np.repeat(range(len(order)), sizes[order]) if len(order) > 1 else None
            order = rows
            weights = weights[rows]
        return Examples(
            inputs[rows],
            self._targets(y[order]),
            starts if lengths else starts[:1],
            self.window,
            self.window > 1 and groups is None,
            whole,
            groups,
            weights / weights.mean() if np.ptp(weights) else None,
        )

    def _rows(self, X: Any, reset: bool) -> tuple[Floats, list[int]]:
        """All rows or steps as numbers, and the lengths of the sequences if there are several."""
        lengths = []
        if isinstance(X, list | tuple | np.ndarray) and len(X) and np.ndim(X[0]) == 2:
            lengths = list(map(len, X))
            if len(channels := {np.shape(steps)[1] for steps in X}) > 1:
                raise InputError(f"the sequences differ in their number of channels: {channels}")
            if all(isinstance(steps, pd.DataFrame) for steps in X):
                X = pd.concat(X)  # by the columns' names
                if channels != {X.shape[1]}:
                    raise InputError(f"the sequences differ in their columns: {listed(X)}")
            else:
                X = np.vstack([check_array(steps, dtype=float) for steps in X])
        elif self.window > 1 and np.ndim(X) == 1:
            X = np.asarray(X)[:, None]
        if reset:
            is_frame = isinstance(X, pd.DataFrame)
            frame = X.rename(columns=str).infer_objects() if is_frame else None
            self._columns = Columns.of(frame, "drop it") if is_frame else None
        if self._columns is None:
            return validate_data(self, X, dtype=float, reset=reset), lengths
        validate_data(self, X, reset=reset, skip_check_array=True)
        way_out = "to allow it, give the column a pandas dtype that lists all its categories"
        frame = pd.DataFrame(X).set_axis(self._columns.names, axis=1)
        return check_array(self._columns.encoded(frame, way_out)), lengths

    def _outputs(self, X: Any) -> Floats | list[Floats]:
        check_is_fitted(self)
        inputs, lengths = self._rows(X, reset=False)
        task = self._learner.task
        sequences = np.split(inputs, np.cumsum(lengths)[:-1])
        if lengths and self.window > 1:
            return [self._predicted(delayed(s, self.window), n) for n, s in enumerate(sequences)]
        if self._whole and not lengths:
            raise InputError("the model was fitted to sequences, so X must be a list of them")
        if lengths and not self._whole:
            raise InputError("the model was fitted to rows, so X must be one table")
        if lengths:
            items = as_sequences(sequences)
            return self._predicted(stretched(items, self._steps) if task.kind == "rows" else items)
        if not task.memory:
            return self._predicted(inputs)
        windows = delayed(np.vstack([self._history, inputs]), self.window)
        if self.encoding == "trained":  # it has no running means, and each row costs rack time
            windows = windows[-len(inputs) :]
        return self._predicted(windows)[-len(inputs) :]

    def _predicted(self, items: Any, call: int = 0) -> Floats:
        if self._learner.rival:
            return self._learner.rehearsed(items)
        with self._reading(self.responder_, not self.resampled_) as responder:
            return self.model_.predict(items, responder, call)


class ConductorRegressor(MultiOutputMixin, RegressorMixin, _ConductorEstimator):  # type: ignore[misc]
    """Learns one or several numbers for each row, sequence or step, through a conductor.

    ``ConductorRegressor("station.yaml", window=40).fit(u, y).predict(u_new)``
    """

    __doc__ += f"\n    {_ConductorEstimator.__doc__}"
    score = _ConductorEstimator.score

    def _targets(self, y: Any) -> Answers:
        self._one_target = np.ndim(y) == 1
        return np.asarray(y, float).reshape(len(y), -1)

    def _answers(self, outputs: Floats) -> Answers:
        return outputs[:, 0] if self._one_target else outputs


class ConductorClassifier(ClassifierMixin, _ConductorEstimator):  # type: ignore[misc]
    """Learns a class for each row, sequence or step, through a conductor.

    ``ConductorClassifier("station.yaml").fit(X, labels).predict(X_new)``
    """

    __doc__ += f"\n    {_ConductorEstimator.__doc__}"
    score = _ConductorEstimator.score

    def decision_function(self, X: Any) -> Floats:
        """Each class's score (rows, classes); of two classes, the second's lead (rows,)."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability (rows, classes): the softmax of the scores.

        The first call finds its temperature, by fitting parts of the training items again. That
        takes no reading.
        """
        return np.asarray(softmax(self._scores(X) * self._learner.sharpness, axis=1))

    def _scores(self, X: Any) -> Floats:
        outputs = self._outputs(X)
        return np.vstack(outputs) if isinstance(outputs, list) else outputs

    def _targets(self, y: Any) -> Answers:
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        return numbers

    def _answers(self, outputs: Floats) -> Answers:
        return np.asarray(self.classes_[outputs.argmax(axis=1)])


def _step_by_step(lengths: list[int], y: Any, weights: Any) -> tuple[Any, Any]:
    """Several series' targets and weights, end to end. A weight may stand for a whole series."""
    if lengths != [len(np.atleast_1d(targets)) for targets in y]:
        raise InputError("with a window, y holds a target for each step of each sequence")
    if weights is not None and len(weights) == len(lengths):
        weights = np.concatenate(list(map(np.full, lengths, weights)))
    return np.concatenate(list(y)), weights


def _without_copies(keys: Any, y: Any, weights: Floats) -> tuple[Integers, Floats]:
    """The items that have a weight, by their ``keys``, and with their copies' weights added.

    A copy in another fold would flatter a setting that merely remembers it.
    """
    kept = np.flatnonzero(weights)
    _, answers = np.unique(y[kept], return_inverse=True)
    keys = keys[kept] + value_keys(answers.reshape(len(kept), -1).astype(float))
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    if len(kept) > _MOST_COPIES * len(firsts):
        kept = kept[np.argsort(keys)]
        return kept, weights[kept]
    return kept[firsts], np.bincount(numbers, weights[kept]).astype(float)
