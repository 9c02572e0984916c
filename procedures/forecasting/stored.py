"""A trained programmer on disk, and its use on new data in the data's own units."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mesoq.procedures.models import forecaster
from mesoq.procedures.models.files import open_model, save_model
from mesoq.reservoir.arrays import checked_arrays
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.runners import Circuit, runner_for
from mesoq.reservoir.series import Series
from mesoq.reservoir.task import Predictor
from mesoq.reservoir.temporal.backtests import Forecast, Intervals
from mesoq.reservoir.temporal.framing import Framing, Scale, Stepper
from mesoq.reservoir.temporal.scaling import Scaled, scaled
from mesoq.simulators.engine import Engine
from mesoq.typing import Floats

KIND = "qfwp"


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A QFWP that continues a series: (points,), or (points, columns) if it learnt several."""

    architecture: Architecture
    weights: Floats  # flat; ``architecture.split`` names the parts
    framing: Framing
    intervals: Intervals | None = None

    @property
    def scale(self) -> Scale:
        """Of the model's inputs."""
        return self.framing.scale

    @property
    def window(self) -> int:
        """How many inputs the model sees; changes take one value more."""
        return self.framing.input_window

    @property
    def adapter(self) -> forecaster.Forecaster:
        """What continues a series with its `predictor`."""
        return forecaster.Forecaster(self.framing, self.intervals)

    def continued(self, values: ArrayLike, steps: int = 1, engine: Engine | None = None) -> Floats:
        """The next values of a series. From the second on, forecasts feed on forecasts."""
        return self.forecast(values, steps, engine).values

    def forecast(self, values: ArrayLike, steps: int = 1, engine: Engine | None = None) -> Forecast:
        """The same, with the ends of each value's 90% interval."""
        return self.adapter.forecast(values, steps, self.predictor(engine))

    def predictor(self, circuit: Circuit = None) -> Predictor:
        """From rows that hold a window, latest first. The circuit reads them all in one call."""
        runner, window = runner_for(self.architecture, self.window, 1, circuit), self.window

        def outputs(rows: Floats) -> Floats:
            windows = np.ascontiguousarray(rows.reshape(len(rows), window, -1)[:, ::-1])
            end_to_end = windows.reshape(-1, *np.shape(self.scale.low))
            ends = window * np.arange(1, len(rows) + 1)
            return runner.predict(self.weights, end_to_end, ends).reshape(len(rows), -1)

        return outputs

    def stepper(self, circuit: Circuit = None) -> Stepper:
        """One step from each of many windows."""
        return forecaster.row_stepper(self.framing, self.predictor(circuit))

    def prepared(self, series: Series, by_whole_series: bool = False) -> Scaled:
        """The series that the model learnt, made ready as it was for the training."""
        own, linear = self.framing, self.framing.linear
        data = scaled(series, own.window, by_whole_series, self.scale.learnt)
        return replace(data, linear_order=linear.autoregression.order if linear else 0)

    def save(self, folder: Path) -> None:
        """Write ``model.json`` and ``model.npz``."""
        description = {"architecture": asdict(self.architecture)} | self.framing.stored()
        arrays = self.architecture.split(self.weights)
        save_model(
            folder, KIND, description, arrays | (self.intervals.arrays() if self.intervals else {})
        )

    @classmethod
    def load(cls, folder: str | Path) -> "Forecaster":
        """The model in a run folder."""
        with open_model(Path(folder), [KIND]) as (stored, arrays):
            architecture, framing = (
                Architecture(**stored["architecture"]),
                Framing.from_stored(stored),
            )
            sizes = architecture.shape
            if not all(type(n) is int for n in sizes) or architecture.features != framing.columns:
                raise ValueError("its sizes make no sense")
            parts = checked_arrays(arrays, architecture.layout).values()
            weights = np.concatenate([part.ravel() for part in parts], dtype=np.float64)
            return cls(
                architecture, weights, framing, Intervals.from_arrays(arrays, framing.columns)
            )
