"""How a scikit-learn estimator reaches its conductor, and what its clones share of it."""

import hashlib
import os
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn, Self, cast

from sklearn.base import BaseEstimator

from mesoq.errors import InputError
from mesoq.reservoir.device.calibrated import CalibratedDevice, Responder
from mesoq.reservoir.device.controls import STAND_INS
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe, listed_gates
from mesoq.typing import Floats

CONTROLS = (None, *STAND_INS)


@dataclass(frozen=True)
class LeftBehind:
    """What a pickled estimator holds in place of an open rack. The token tells racks apart."""

    token: str


_tokens: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


class UsesDevice(BaseEstimator):  # type: ignore[misc]
    """An estimator with a ``conductor``: an open one, a station file's path, or None.

    None is the simulated wire that comes with mesoq. A station file is opened for each
    measurement and closed after it. Clones share each table, so a search measures it once.
    """

    conductor: Any
    gates: Sequence[str] | str | None
    control: str | None
    sampling: str
    max_patterns: int
    amplitude: float | None
    seed: int
    active_gates: int = 2
    channels: Sequence[str] | str | None = None

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}  # calibrations and devices, with no hold on the conductor

    def __sklearn_clone__(self) -> Self:
        clone = type(self)(**self.get_params(deep=False))
        clone._known = self._known
        if hasattr(self, "_sklearn_output_config"):
            clone._sklearn_output_config = dict(self._sklearn_output_config)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps its model and its simulator, but never a rack or a closed conductor.

        The conductor's identity goes along, so that a cache of results tells conductors apart.
        """
        state: dict[str, Any] = dict(super().__getstate__()) | {"_known": {}}
        if hasattr(self.conductor, "moves_hardware") and (
            self.conductor.moves_hardware or not _is_open(self.conductor)
        ):
            state["conductor"] = LeftBehind(self._identity())
        elif isinstance(self.conductor, str | os.PathLike) and Path(self.conductor).is_file():
            state["_station"] = self._identity()
        return state

    def _pattern_choice(self, encoding: str, voltages: int) -> PatternChoice:
        if self.control not in CONTROLS:
            known = f"{CONTROLS}, or for an estimator 'linear' or 'software'"
            raise InputError(f"control must be one of {known}, not {self.control!r}")
        if self.amplitude == 0:
            raise InputError("amplitude must be above zero, or None to leave it to the calibration")
        return PatternChoice(
            encoding,
            self.sampling,
            self.max_patterns,
            voltages=voltages,
            amplitude=self.amplitude or 0.0,
            seed=self.seed,
            active_gates=self.active_gates,
            channels=listed_gates(self.channels),
        )

    def _device(
        self, choice: PatternChoice, check: Callable[[int], object] = int
    ) -> CalibratedDevice:
        """The calibrated device, measured unless a clone has done so. Its probe cannot measure.

        ``check`` gets the number of gates to drive, and may refuse before anything moves.
        """
        gates = tuple(listed_gates(self.gates))
        sample = self._identity(), gates
        if (sample, choice) not in self._known:
            with self._opened() as conductor:
                probe = _seeded(Probe.of(conductor, gates=gates), conductor, self.seed)
                check(probe.gates)
                responses = self._known.get((sample, choice.amplitude))
                device = CalibratedDevice.prepare(probe, choice, responses)
            self._known[sample, choice.amplitude] = device.responses
            self._known[sample, choice] = replace(device, probe=_detached(device.probe))
        return cast(CalibratedDevice, self._known[sample, choice])

    @contextmanager
    def _reading(self, responder: Responder, applied: bool = False) -> Iterator[Responder]:
        """The responder, joined to the conductor for as long as it has to measure."""
        on_lines = responder.choice.on_lines  # a fit flies more of them
        if not (responder.measures or (responder.applies and (applied or on_lines))):
            yield responder
            return
        with self._opened() as conductor:
            probe = Probe.of(conductor, gates=responder.probe.names)
            if on_lines and not applied:
                probe = _seeded(probe, conductor, self.seed)
            yield replace(responder, probe=probe)

    def _identity(self) -> str:
        conductor = self.conductor
        if conductor is None or isinstance(conductor, LeftBehind):
            return repr(conductor)
        if isinstance(conductor, str | os.PathLike):
            path = Path(conductor).resolve()
            text = path.read_bytes() if path.is_file() else b""
            return f"{path} {hashlib.sha256(text).hexdigest()}"
        if not hasattr(conductor, "short_path"):
            raise InputError(
                f"conductor must be an open conductor or a station file's path, not {conductor!r}"
            )
        # At another field, temperature or tuning it is another sample.
        return f"{_tokens.setdefault(conductor, uuid.uuid4().hex)} {_conditions(conductor)}"

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if isinstance(self.conductor, LeftBehind):
            raise InputError(
                "this copy has no conductor: it was closed, or is a rack, which needs n_jobs=1"
            )
        opening: Any = nullcontext(self.conductor)
        if isinstance(self.conductor, str | os.PathLike | None):
            from mesoq import instruments  # the one place where learning opens a station

            shipped = str(files("mesoq.stations") / "simulator.yaml")
            opening = instruments.open_conductor(self.conductor or shipped)
        elif not _is_open(self.conductor):
            raise InputError("the conductor is closed")
        with opening as conductor, conductor.as_tuned():
            yield conductor


def _is_open(conductor: Any) -> bool:
    return bool(conductor.is_valid(conductor))


def _conditions(conductor: Any) -> list[str]:
    if not _is_open(conductor):
        return []
    with conductor.as_tuned():
        values = [*conductor.axis_position().values(), *conductor.operating_point]
    return [f"{value:.4g}" for value in values]


def _seeded(probe: Probe, conductor: Any, seed: int) -> Probe:
    """A simulator's noise restarts with each batch, or a score would depend on earlier fits."""

    def measure(stage: str, /, *batch: Any, **options: Any) -> Floats:
        conductor.reseed([seed, *stage.encode()])
        return probe.measure(stage, *batch, **options)

    return replace(probe, measure=measure)


def _detached(probe: Probe) -> Probe:
    """The gates' names and ranges alone, which can be pickled."""
    return Probe(
        _closed, _closed, probe.operating_point, probe.swing, names=probe.names, flight=_closed
    )


def _closed(*arguments: Any, **options: Any) -> NoReturn:
    raise InputError("the conductor is not open")
