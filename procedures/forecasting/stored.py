"""A trained programmer on disk, and its use on new data in the data's own units."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError, InputError
from mesoq.procedures.folder import write_json
from mesoq.procedures.forecasting.scaling import Scale
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import load_arrays, save_arrays
from mesoq.reservoir.qfwp.runners import runner_for
from mesoq.simulators.compiled import Floats
from mesoq.simulators.engine import Engine

FORMAT = 1
MAX_STEPS = 1_000_000


@dataclass(frozen=True, eq=False)
class Forecaster:
    architecture: Architecture
    weights: Floats  # flat; ``architecture.split`` names the parts
    window: int
    scale: Scale

    def continued(self, values: ArrayLike, steps: int = 1, engine: Engine | None = None) -> Floats:
        """The next values of a series. From the second on, forecasts feed on forecasts."""
        known = np.asarray(values, np.float64)
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"the number of steps must be from 1 to {MAX_STEPS:,}, not {steps}")
        if known.ndim != 1 or len(known) < self.window:
            raise InputError(f"the model needs a series of {self.window} values, not {known.shape}")
        series = np.append(self.scale.apply(known[-self.window :]), np.zeros(steps))
        if not np.isfinite(series).all():
            raise InputError(f"the last {self.window} values are not all finite")
        runner = runner_for(self.architecture, self.window, 1, engine)
        for target in range(self.window, len(series)):
            (series[target],) = runner.predict(self.weights, series, np.array([target]))
            if not np.isfinite(series[target]):
                raise FaultError(f"the model's angles overflow at step {target - self.window + 1}")
        return self.scale.undo(series[self.window :])

    def save(self, folder: Path) -> None:
        save_arrays(folder / "model.npz", self.architecture.split(self.weights))
        description = {"architecture": asdict(self.architecture), "scale": asdict(self.scale)}
        write_json(
            folder / "model.json",
            {"format": FORMAT, "kind": "qfwp", "window": self.window} | description,
        )

    @classmethod
    def load(cls, folder: str | Path) -> "Forecaster":
        path = Path(folder, "model.json")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"it has format {stored['format']}, from a newer mesoq")
            if stored["kind"] != "qfwp":
                raise InputError(f"it holds a model of kind {stored['kind']!r}, not a QFWP")
            architecture, scale = Architecture(**stored["architecture"]), Scale(**stored["scale"])
            window, sizes = stored["window"], (stored["window"], *architecture.shape)
            if not (all(type(n) is int and n > 0 for n in sizes) and 0 < scale.half_range < np.inf):
                raise ValueError("its sizes or its scale make no sense")
        except (InputError, FileNotFoundError) as error:
            raise InputError(f"cannot use {path}: {getattr(error, 'strerror', error)}") from None
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None
        arrays = load_arrays(path.with_suffix(".npz"), architecture.layout)
        weights = np.concatenate([array.ravel() for array in arrays.values()], dtype=np.float64)
        if not np.isfinite(weights).all():
            raise InputError(f"{path.with_suffix('.npz')} is damaged: a weight is not finite")
        return cls(architecture, weights, window, scale)
