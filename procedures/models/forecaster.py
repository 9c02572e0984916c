"""A forecaster trained through a conductor, on disk, and its use on new series."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mesoq.procedures.models.files import open_model, prefixed, save_model, section
from mesoq.procedures.models.sample import StoredSample
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.readout.ridge import Linear
from mesoq.reservoir.temporal.encodings import Bits, Pairs, delayed
from mesoq.reservoir.temporal.model import SeriesModel, SeriesTask, fit_series
from mesoq.reservoir.temporal.scaling import Scale
from mesoq.typing import Floats

KIND = "conductor-forecaster"
_ENCODINGS = {"masked": Pairs, "pixels": Bits}


def forecast_task(values: Floats, window: int, split: int) -> SeriesTask:
    """Each value from ``window`` on, from the values before it; those before ``split`` train."""
    inputs = delayed(values[:-1], window)[window - 1 :]
    return SeriesTask(inputs, values[window:], slice(0, split - window), in_time=False)


@dataclass(frozen=True)
class ConductorForecaster:
    sample: StoredSample
    setup: PatternChoice
    model: SeriesModel
    scale: Scale
    examples: Floats  # the scaled training part, kept so that the readout can be fitted again

    @property
    def window(self) -> int:
        return len(self.model.first.weights)

    @property
    def nodes(self) -> int:
        return len(self.model.rounds[-1][1].weights)

    def continued(self, values: ArrayLike, steps: int, probe: Probe) -> Floats:
        """The next values of a series. From the second on, forecasts feed on forecasts."""
        series = self.scale.with_room(values, self.window, steps)
        read = self.sample.series_reader(probe)
        for step in range(steps):
            recent = series[None, step : step + self.window][:, ::-1]
            (series[step + self.window],) = self.model.predict(recent, read, step)
        return self.scale.continuation(values, series[self.window :])

    def refitted(self, probe: Probe) -> "ConductorForecaster":
        sample = self.sample.remeasured(probe)
        task = forecast_task(self.examples, self.window, len(self.examples))
        noise = sample.table.noise if sample.table else 0.0
        read = sample.series_reader(probe)
        model, _ = fit_series(task, self.setup, probe.gates, self.nodes, read, noise)
        return replace(self, sample=sample, model=model)

    def count_uses(self, steps: int | None = None) -> int:
        """For so many new steps, or else for the training part."""
        return self.nodes * (steps or len(self.examples))

    def save(self, folder: Path) -> None:
        arrays = self.sample.arrays() | prefixed("first", vars(self.model.first))
        for number, (encoding, readout) in enumerate(self.model.rounds):
            arrays |= prefixed(f"encoding{number}", vars(encoding))
            arrays |= prefixed(f"readout{number}", vars(readout))
        parts = {"setup": asdict(self.setup), "scale": asdict(self.scale)}
        rounds = {"rounds": len(self.model.rounds)}
        save_model(folder, KIND, parts | rounds, arrays | {"examples": self.examples})

    @classmethod
    def load(cls, folder: str | Path) -> "ConductorForecaster":
        with open_model(Path(folder), KIND) as (stored, arrays):
            setup = PatternChoice(**stored["setup"])
            rounds = [
                (
                    _ENCODINGS[setup.encoding](**section(f"encoding{number}", arrays)),
                    Linear(**section(f"readout{number}", arrays)),
                )
                for number in range(stored["rounds"])
            ]
            return cls(
                StoredSample.from_arrays(arrays),
                setup,
                SeriesModel(Linear(**section("first", arrays)), rounds, in_time=False),
                Scale(**stored["scale"]),
                np.asarray(arrays["examples"]),
            )
