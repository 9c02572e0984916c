"""A trained QFWP on disk, and its use on new data in the data's own units."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mesoq.procedures.models.files import open_model, save_model
from mesoq.procedures.models.forecaster import SeriesAdapter, ValuesAhead
from mesoq.reservoir.arrays import checked_arrays
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.runners import runner_for
from mesoq.reservoir.windows import OneStepModel
from mesoq.simulators.engine import Engine
from mesoq.typing import Floats

KIND = "qfwp"


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A QFWP that continues a series: (points,), or (points, columns) if it learnt several."""

    architecture: Architecture
    weights: Floats  # flat; ``architecture.split`` names the parts
    adapter: SeriesAdapter

    def predictor(self, engine: Engine | None = None) -> OneStepModel:
        """The model on this engine, or on the built-in one."""
        runner = runner_for(self.architecture, self.adapter.framing.input_window, 1, engine)
        return partial(runner.one_step, self.weights)

    def forecast(
        self, values: ArrayLike, steps: int = 1, engine: Engine | None = None
    ) -> ValuesAhead:
        """The next values of a series, with the ends of their 90% intervals."""
        return self.adapter.forecast(self.predictor(engine), values, steps)

    def continued(self, values: ArrayLike, steps: int = 1, engine: Engine | None = None) -> Floats:
        """The next values alone."""
        return self.forecast(values, steps, engine).values

    def save(self, folder: Path) -> None:
        """Write ``model.json`` and ``model.npz``."""
        description, arrays = self.adapter.stored()
        description["architecture"] = asdict(self.architecture)
        save_model(folder, KIND, description, arrays | self.architecture.split(self.weights))

    @classmethod
    def load(cls, folder: str | Path) -> "Forecaster":
        """The model in a run folder."""
        with open_model(Path(folder), [KIND]) as (description, arrays):
            model = Architecture(**description["architecture"])
            adapter = SeriesAdapter.from_stored(description, arrays)
            if set(map(type, model.shape)) != {int} or model.features != adapter.framing.columns:
                raise ValueError("its sizes make no sense")
            parts = list(checked_arrays(arrays, model.layout).values())
            return cls(model, np.concatenate(parts, axis=None, dtype=np.float64), adapter)
