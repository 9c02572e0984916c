"""A trained programmer on disk, and its use on new data in the data's own units."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError
from mesoq.procedures.models.files import open_model, save_model
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.runners import runner_for
from mesoq.reservoir.temporal.scaling import Scale
from mesoq.simulators.engine import Engine
from mesoq.typing import Floats

KIND = "qfwp"


@dataclass(frozen=True, eq=False)
class Forecaster:
    architecture: Architecture
    weights: Floats  # flat; ``architecture.split`` names the parts
    window: int  # of inputs; changes take one value more
    scale: Scale

    def continued(self, values: ArrayLike, steps: int = 1, engine: Engine | None = None) -> Floats:
        """The next values of a series. From the second on, forecasts feed on forecasts."""
        series = self.scale.with_room(values, self.window, steps)
        runner = runner_for(self.architecture, self.window, 1, engine)
        for target in range(self.window, len(series)):
            (series[target],) = runner.predict(self.weights, series, np.array([target]))
            if not np.isfinite(series[target]):
                raise FaultError(f"the model's angles overflow at step {target - self.window + 1}")
        return self.scale.continuation(values, series[self.window :])

    def save(self, folder: Path) -> None:
        parts = {"architecture": asdict(self.architecture), "scale": asdict(self.scale)}
        arrays = self.architecture.split(self.weights)
        save_model(folder, KIND, {"window": self.window} | parts, arrays)

    @classmethod
    def load(cls, folder: str | Path) -> "Forecaster":
        with open_model(Path(folder), KIND) as (stored, arrays):
            architecture, scale = Architecture(**stored["architecture"]), Scale(**stored["scale"])
            sizes = (stored["window"], *architecture.shape)
            if not (all(type(n) is int and n > 0 for n in sizes) and 0 < scale.half_range < np.inf):
                raise ValueError("its sizes or its scale make no sense")
            if type(scale.changes) is not bool or not 0 <= scale.floor < np.inf:
                raise ValueError("its scale is of neither values nor changes")
            for name, shape in architecture.layout.items():
                if arrays[name].shape != shape:
                    raise ValueError(f"{name} is {arrays[name].shape}, not {shape}")
            weights = np.concatenate([arrays[name].ravel() for name in architecture.layout])
            return cls(architecture, weights.astype(np.float64), stored["window"], scale)
