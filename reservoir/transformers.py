"""The ear and the reservoir as scikit-learn transformers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mesoq.errors import InputError
from mesoq.reservoir.device.calibrated import (
    CalibratedDevice,
    every_reader,
    frozen_shift,
    table_reader,
)
from mesoq.reservoir.device.calibration import GateResponse
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import Lookup
from mesoq.reservoir.speech.audio import at_ear_rate, read_recording
from mesoq.reservoir.speech.cochleagram import FRAMES, cochleagrams
from mesoq.reservoir.speech.ear import CHANNELS, RATE_HZ
from mesoq.reservoir.speech.encodings import clip_encoding
from mesoq.reservoir.speech.features import looked_up, measured
from mesoq.reservoir.temporal.encodings import untrained_encoding
from mesoq.typing import Floats, Singles

_USUAL_WINDOW_NODES, _USUAL_VOLTAGES = 500, 40


class Cochlea(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Paths of recordings, or signals at ``rate_hz`` -> flattened cochleagrams, (n, 64 * 40)."""

    def __init__(self, rate_hz: int = RATE_HZ) -> None:
        self.rate_hz = rate_hz

    def fit(self, X: Sequence[Any], y: object = None) -> Self:
        return self

    def transform(self, X: Sequence[Any]) -> Singles:
        return cochleagrams(list(X), read=self._signal).reshape(len(X), CHANNELS * FRAMES)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _signal(self, clip: Any) -> Floats:
        if isinstance(clip, str | os.PathLike):
            return read_recording(Path(clip))
        signal = np.asarray(clip, float)
        if signal.ndim not in (1, 2) or not signal.size:
            raise InputError(f"a signal is (samples,) or (samples, channels), not {signal.shape}")
        return at_ear_rate(signal.reshape(len(signal), -1), self.rate_hz, "a signal")


@dataclass
class _Measured:
    """What a transformer and its clones know of one conductor."""

    conductor: Any = None
    responses: dict[float, list[GateResponse]] = field(default_factory=dict)  # by amplitude
    benches: dict[PatternChoice, CalibratedDevice] = field(default_factory=dict)


class Reservoir(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Cochleagrams, or windows of a series with the latest value last -> conductance features.

    Clones share the open ``conductor`` and every table measured on it, so a grid search measures
    each table once. ``fit_transform`` reads the table's training passes and ``transform`` its
    test passes, so the two differ by noise. ``control`` puts "no_device" or "digital" in the
    conductor's place. The other parameters are those of ``mesoq run digits``.
    """

    def __init__(
        self,
        conductor: Any = None,
        inputs: str = "cochleagrams",
        encoding: str = "masked",
        sampling: str = "table",
        nodes: int = 0,
        max_patterns: int = 4096,
        amplitude: float | None = None,
        control: str | None = None,
        seed: int = 0,
    ) -> None:
        self.conductor, self.inputs, self.control = conductor, inputs, control
        self.encoding, self.sampling, self.nodes = encoding, sampling, nodes
        self.max_patterns, self.amplitude, self.seed = max_patterns, amplitude, seed
        self._measured = _Measured()

    def fit(self, X: Any, y: object = None) -> Self:
        if self.inputs not in ("cochleagrams", "windows"):
            raise InputError(f"inputs must be 'cochleagrams' or 'windows', not {self.inputs!r}")
        if self.control not in (None, "no_device", "digital"):
            raise InputError(
                f"control must be None, 'no_device' or 'digital', not {self.control!r}"
            )
        if self.amplitude == 0:
            raise InputError("amplitude must be above zero, or None to leave it to the calibration")
        rows, windows = self._rows(X, reset=True), self.inputs == "windows"
        voltages = _USUAL_VOLTAGES if windows else 1
        setup = PatternChoice(
            self.encoding,
            self.sampling,
            self.max_patterns,
            0,
            0,
            voltages,
            self.amplitude or 0.0,
            self.seed,
        )
        bench = self._bench(setup)
        self.volts_, self._rng, gates = bench.volts, setup.rng("uses"), bench.probe.gates
        self.lookups_: tuple[Lookup, Lookup] | None = (
            bench.table.lookups(self.seed) if bench.table else None
        )
        if self.control:
            self.lookups_ = (bench.controls[self.control], bench.controls[self.control])
        self.encoding_: Any = (
            untrained_encoding(setup, gates, self.nodes or _USUAL_WINDOW_NODES, rows)
            if windows
            else clip_encoding(setup, gates, self.nodes)
        )
        self.shift_: Singles | float = 0.0
        if windows and self.lookups_:
            self.shift_ = frozen_shift(*self.lookups_, self.encoding_.uses(rows))
        return self

    def fit_transform(self, X: Any, y: object = None) -> Singles:
        return self.fit(X)._features(X, training=True)

    def transform(self, X: Any) -> Singles:
        check_is_fitted(self)
        return self._features(X, training=False)

    def __sklearn_clone__(self) -> Self:
        clone = type(self)(**self.get_params(deep=False))
        clone._measured = self._measured
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or another process, gets the tables but never the rack."""
        return vars(self) | {"conductor": None, "_measured": _Measured()}

    def _probe(self) -> Probe:
        if self.conductor is None:
            raise InputError(
                "this Reservoir has no conductor; a rack serves one process (n_jobs=1)"
            )
        return Probe.of(self.conductor)

    def _bench(self, setup: PatternChoice) -> CalibratedDevice:
        probe, known = self._probe(), self._measured
        if known.conductor is not self.conductor:
            known.conductor, known.responses, known.benches = self.conductor, {}, {}
        if setup not in known.benches:
            known.benches[setup] = CalibratedDevice.prepare(
                probe, setup, known.responses.get(setup.amplitude)
            )
            known.responses[setup.amplitude] = known.benches[setup].responses
        return known.benches[setup]

    def _rows(self, X: Any, reset: bool) -> Any:
        rows = validate_data(self, X, reset=reset)
        if self.inputs == "windows":
            return np.asarray(rows, float)[:, ::-1]
        if rows.shape[1] != CHANNELS * FRAMES or rows.min() < 0:
            raise InputError(f"expected a Cochlea's output, (n, 2560) rates, not {rows.shape}")
        return np.asarray(rows, np.float32).reshape(-1, CHANNELS, FRAMES)

    def _features(self, X: Any, training: bool) -> Singles:
        rows = self._rows(X, reset=False)
        lookup = self.lookups_ and self.lookups_[not training]
        if self.inputs == "windows":
            read = (
                table_reader(lookup, lookup)
                if lookup
                else every_reader(self._probe(), self.volts_, self._rng)
            )
            return read(0, self.encoding_.uses(rows), 0) - (0 if training else self.shift_)
        if lookup:
            return looked_up(rows, self.encoding_, [lookup])[0]
        return measured(rows, self.encoding_, self._probe(), self.volts_, self._rng)
