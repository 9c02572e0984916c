"""The ear and the reservoir as scikit-learn transformers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mesoq.errors import InputError
from mesoq.reservoir.device.access import UsesDevice
from mesoq.reservoir.device.calibrated import row_keys, value_keys
from mesoq.reservoir.speech.audio import at_ear_rate, read_recording
from mesoq.reservoir.speech.cochleagram import FRAMES, cochleagrams
from mesoq.reservoir.speech.ear import CHANNELS, RATE_HZ
from mesoq.reservoir.speech.encodings import clip_encoding
from mesoq.reservoir.speech.recognition import clip_features
from mesoq.reservoir.temporal.encodings import untrained_encoding
from mesoq.typing import Floats, Singles

_RATES = CHANNELS * FRAMES  # in one cochleagram
_USUAL_WINDOW_NODES = 500
_USUAL_VOLTAGES = 40  # at which pixels applies each word of a series
_INPUTS = ("auto", "cochleagrams", "windows")
# For ``check_estimator(Reservoir(...), expected_failed_checks=FORBIDDEN_CHECKS)``.
FORBIDDEN_CHECKS = dict.fromkeys(
    ("check_transformer_general", "check_transformer_data_not_an_array"),
    "fit_transform and transform must read separate passes of the table, or a readout could learn "
    "through the frozen noise of a dead device; so they differ by noise",
)


@dataclass(repr=False, eq=False)
class Cochlea(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Paths of recordings, or signals at ``rate_hz`` -> flattened cochleagrams, (n, 64 * 40)."""

    rate_hz: float = RATE_HZ
    _n_features_out = _RATES

    def fit(self, X: Sequence[Any], y: object = None) -> Self:
        """Nothing is fitted."""
        return self

    def transform(self, X: Any) -> Singles:
        """One row for each path or signal. A table gives its rows, or its one column of paths."""
        if isinstance(X, str | os.PathLike):
            raise InputError("Cochlea takes a list of paths or signals; put this path in a list")
        return cochleagrams(list(getattr(X, "values", X)), read=self._signal).reshape(-1, _RATES)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags

    def _signal(self, clip: Any) -> Floats:
        if np.size(clip) == 1 and isinstance(path := np.ravel(clip)[0], str | os.PathLike):
            return read_recording(Path(path))
        signal = np.asarray(clip, float)
        if signal.ndim not in (1, 2) or not signal.size:
            raise InputError(f"a signal is (samples,) or (samples, channels), not {signal.shape}")
        return at_ear_rate(signal.reshape(len(signal), -1), round(self.rate_hz), "a signal")


@dataclass(repr=False, eq=False)
class Reservoir(ClassNamePrefixFeaturesOutMixin, TransformerMixin, UsesDevice):  # type: ignore[misc]
    """Cochleagrams, or windows of a series with the latest value last -> conductance features.

    ``inputs="auto"`` takes rows of 2,560 values for a `Cochlea`'s, and all others for windows.
    ``fit_transform`` reads the table's training passes and ``transform`` its test passes, so the
    two differ by noise. ``control`` puts "no_device" or "digital" in the conductor's place. The
    other parameters are those of ``mesoq run digits``, and `UsesDevice` explains ``conductor``.

    Its masks know nothing of the target. `ConductorRegressor` fits them, and does far better on
    series.
    """

    conductor: Any = None
    inputs: str = "auto"
    encoding: str = "masked"
    sampling: str = "table"
    nodes: int = 0
    max_patterns: int = 4096
    amplitude: float | None = None
    control: str | None = None
    seed: int = 0
    gates: Sequence[str] | str | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def fit(self, X: Any, y: object = None) -> Self:
        """Calibrate the conductor, measure its table, and draw the masks."""
        if self.inputs not in _INPUTS:
            raise InputError(f"inputs must be one of {_INPUTS}, not {self.inputs!r}")
        if self.encoding == "trained":
            raise InputError("trained masks need targets: use ConductorClassifier or its regressor")
        rows = self._rows(X, reset=True)
        choice = self._pattern_choice(self.encoding, _USUAL_VOLTAGES if rows.ndim == 2 else 1)
        device = self._device(choice)
        gates = device.probe.gates
        self.responder_ = device.responder(self.control or "device")
        if rows.ndim == 2:
            nodes = self.nodes or _USUAL_WINDOW_NODES
            self.encoding_: Any = untrained_encoding(choice, gates, nodes, rows)
            self.shift_ = self.responder_.shift(self.encoding_.uses(rows), np.arange(len(rows)))
            self._n_features_out = len(self.shift_)
        else:
            self.encoding_ = clip_encoding(choice, gates, self.nodes)
            self._n_features_out = len(self.encoding_.uses(rows[0]))
        return self

    def fit_transform(self, X: Any, y: object = None) -> Singles:
        """Fit, and give the features that a readout should be trained on."""
        return self.fit(X)._features(X, test=False)

    def transform(self, X: Any) -> Singles:
        """The features of test items, (n, nodes)."""
        check_is_fitted(self)
        return self._features(X, test=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.non_deterministic = self.sampling == "every"
        return tags

    def _rows(self, X: Any, reset: bool) -> Any:
        rows = validate_data(self, X, reset=reset)
        heard = rows.shape[1] == _RATES
        if self.inputs == "windows" or (self.inputs == "auto" and not heard):
            return np.asarray(rows, float)[:, ::-1]
        if not heard or rows.min() < 0:
            raise InputError(f"expected a Cochlea's output, (n, 2560) rates, not {rows.shape}")
        return np.asarray(rows, np.float32).reshape(-1, CHANNELS, FRAMES)

    def _features(self, X: Any, test: bool) -> Singles:
        rows = self._rows(X, reset=False)
        with self._reading(self.responder_) as responder:
            if rows.ndim == 3:
                return clip_features(rows, self.encoding_, responder, test)
            # Noise that repeats with a row would be all that a dead device's features held.
            by_value = test and responder.table is not None and responder.table.responds
            keys = value_keys(rows) if by_value else row_keys(len(rows), 0)
            readings = responder.read("every use", self.encoding_.uses(rows), keys, test)
            return readings - self.shift_ if test else readings
