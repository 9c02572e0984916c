"""The commands' own method as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy.interpolate import make_interp_spline
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mesoq.errors import InputError
from mesoq.reservoir.device.access import UsesDevice
from mesoq.reservoir.methods import choose_method
from mesoq.reservoir.task import Answers, Method, Settings
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.temporal.examples import table_task
from mesoq.typing import Floats

_USUAL_VOLTAGES = 40
_LONGEST_SEQUENCE = 128  # steps, where a whole sequence is one item
_SETTLING = 64  # steps after which the running means have forgotten their start


@dataclass(repr=False, eq=False)
class _ConductorEstimator(UsesDevice):
    """Learns targets from inputs through a conductor, as ``mesoq run learn`` does.

    With ``window=1``, ``X`` is a table (rows, columns), or several sequences (steps, channels) of
    any lengths with one target each. With a longer ``window``, ``X`` is a series (steps, channels)
    or several, with a target for each step, which is given from the last ``window`` steps. One
    series to predict is taken to follow the one that was fitted.

    ``conductor`` is an open conductor, a station file's path, or None for the simulated wire that
    comes with mesoq. ``control`` puts "no_device" or "digital" in its place. The other parameters
    are the command's flags. Predictions are resampled from a measured table, unless
    ``encoding="trained"`` or ``sampling="every"`` applies each item to the sample.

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
    control: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__init__()

    def fit(self, X: Any, y: Any) -> Self:
        """Calibrate the conductor, measure its table, and fit the masks and the readout."""
        for name, least in {"window": 1, "readings": 1, "nodes": 0, "seed": 0}.items():
            if not isinstance(value := getattr(self, name), int | np.integer) or value < least:
                raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}")
        sequences = _sequences(X)
        lengths = list(map(len, sequences))
        starts = None
        if sequences and self.window == 1:
            self._steps = min(int(np.median(lengths)), _LONGEST_SEQUENCE)
        elif sequences:
            if lengths != [len(np.atleast_1d(targets)) for targets in y]:
                raise InputError("with a window, y holds a target for each step of each sequence")
            y = np.concatenate(list(y))
            starts = np.cumsum(lengths) - lengths
        numeric = not is_classifier(self)
        inputs, y = validate_data(
            self,
            self._table(X, sequences),
            y,
            dtype=float,
            multi_output=numeric,
            y_numeric=numeric,
            ensure_min_samples=2,
        )
        task = table_task(inputs, self._targets(y), self.window, starts, seed=self.seed)
        choice = self._pattern_choice(self.encoding, _USUAL_VOLTAGES)

        def method_for(gates: int) -> Method:
            return choose_method(task, Settings(choice, gates, self.nodes, self.readings))

        device = self._device(choice, lambda gates: method_for(gates).demand(task))
        method = method_for(device.probe.gates)
        self.responder_ = device.responder(self.control or "device")
        with self._reading(self.responder_) as responder:
            self.model_ = method.fit(task, {"": responder})[""].model
        demand = method.demand(task)
        self.readings_per_item_ = demand.readings_per_item
        self.resampled_ = demand.resampled
        self._history = (inputs[-self.window - _SETTLING :] if task.memory else inputs[:0]).copy()
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R^2 of a regressor, over all rows or steps."""
        predicted = self.predict(X)
        if isinstance(predicted, list):
            y, predicted = np.concatenate(list(y)), np.concatenate(predicted)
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

    def _table(self, X: Any, sequences: list[Floats]) -> Any:
        """One row for each step, or for each whole sequence."""
        if sequences and self.window > 1:
            return np.vstack(sequences)
        if sequences and hasattr(self, "_steps"):
            return np.array([_resampled(steps, self._steps).ravel() for steps in sequences])
        return np.asarray(X)[:, None] if self.window > 1 and np.ndim(X) == 1 else X

    def _outputs(self, X: Any) -> Floats | list[Floats]:
        check_is_fitted(self)
        sequences = _sequences(X)
        inputs = validate_data(self, self._table(X, sequences), dtype=float, reset=False)
        with self._reading(self.responder_, not self.resampled_) as responder:
            if sequences and self.window > 1:
                each = (delayed(steps, self.window) for steps in sequences)
                return [self.model_.predict(steps, responder, n) for n, steps in enumerate(each)]
            windows = delayed(np.vstack([self._history, inputs]), self.window)
            skipped = len(self._history)
            if self.encoding == "trained":  # it has no running means, and each row costs rack time
                windows, skipped = windows[skipped:], 0
            return np.asarray(self.model_.predict(windows, responder)[skipped:])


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
        outputs = self._outputs(X)
        scores = np.vstack(outputs) if isinstance(outputs, list) else outputs
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _targets(self, y: Any) -> Answers:
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        return np.asarray(numbers)

    def _answers(self, outputs: Floats) -> Answers:
        return np.asarray(self.classes_[outputs.argmax(axis=1)])


def _sequences(X: Any) -> list[Floats]:
    """The sequences (steps, channels) in ``X``, or none if it is one table."""
    if not (isinstance(X, list | tuple | np.ndarray) and len(X) and np.ndim(X[0]) == 2):
        return []
    sequences = [check_array(steps, dtype=float) for steps in X]
    if len(channels := {steps.shape[1] for steps in sequences}) > 1:
        raise InputError(f"the sequences differ in their number of channels: {sorted(channels)}")
    return sequences


def _resampled(sequence: Floats, steps: int) -> Floats:
    """The sequence's means over so many equal parts of its length."""
    totals = np.insert(sequence, 0, 0, axis=0).cumsum(axis=0)
    until = make_interp_spline(np.linspace(0, steps, len(totals)), totals, k=1)
    return np.asarray(np.diff(until(range(steps + 1)), axis=0) * steps / len(sequence))
