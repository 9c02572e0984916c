"""A forecaster trained through a conductor, on disk, and its use on new series."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mesoq.procedures.models.conductor import StoredModel
from mesoq.procedures.models.files import open_model
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.task import Task
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.temporal.scaling import Scale
from mesoq.typing import Floats

KIND = "conductor-forecaster"


def forecast_task(values: Floats, window: int, split: int) -> Task:
    """Each value from ``window`` on, from the values before it; those before ``split`` train."""
    inputs = delayed(values[:-1], window)[window - 1 :]
    return Task.in_time(inputs, values[window:, None], split - window)


@dataclass(frozen=True)
class ConductorForecaster:
    stored: StoredModel
    window: int
    scale: Scale
    examples: Floats  # the scaled training part, kept so that the readout can be fitted again

    @property
    def count_examples(self) -> int:
        return len(self.examples)

    def continued(self, values: ArrayLike, steps: int, probe: Probe) -> Floats:
        """The next values of a series. From the second on, forecasts feed on forecasts."""
        series = self.scale.with_room(values, self.window, steps)
        predict = self.stored.predictor(probe)
        for step in range(steps):
            recent = series[None, step : step + self.window][:, ::-1]
            series[step + self.window] = predict(recent).item()
        return self.scale.continuation(values, series[self.window :])

    def refitted(self, probe: Probe) -> "ConductorForecaster":
        task = forecast_task(self.examples, self.window, len(self.examples))
        return replace(self, stored=self.stored.refitted(task, probe))

    def save(self, folder: Path) -> None:
        description = {"window": self.window, "scale": asdict(self.scale)}
        self.stored.save(folder, KIND, description, {"examples": self.examples})

    @classmethod
    def load(cls, folder: str | Path) -> "ConductorForecaster":
        with open_model(Path(folder), KIND) as (description, arrays):
            window = description.get("window") or len(arrays["first.weights"])  # format 1
            scale, examples = Scale(**description["scale"]), np.asarray(arrays["examples"])
            return cls(StoredModel.read(description, arrays), window, scale, examples)
