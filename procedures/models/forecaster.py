"""A forecaster trained through a conductor, on disk, and its use on new series."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mesoq.procedures.models.conductor import Predictor, StoredModel
from mesoq.procedures.models.files import open_model
from mesoq.reservoir.arrays import prefixed, section
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.task import Task
from mesoq.reservoir.temporal.backtests import Forecast, Intervals, with_intervals
from mesoq.reservoir.temporal.framing import Framing, Stepper, closed_loop, windows_before
from mesoq.typing import Floats, Integers

KIND = "conductor-forecaster"


@dataclass(frozen=True, eq=False)
class Windows:
    """A scaled series, the places that follow a whole window, and what is wanted at each place."""

    series: Floats
    rows: Integers
    targets: Floats

    def task(self, window: int, split: int) -> Task:
        """One row of inputs for each window. Those before ``split`` train."""
        inputs = _latest_first(windows_before(self.series, self.rows, window))
        targets = self.targets[self.rows].reshape(len(self.rows), -1)
        return Task.in_time(inputs, targets, int(np.searchsorted(self.rows, split)))

    def before(self, end: int) -> "Windows":
        """Without the places from ``end`` on."""
        return Windows(self.series[:end], self.rows[self.rows < end], self.targets[:end])


def conductor_stepper(framing: Framing, predict: Predictor) -> Stepper:
    """One step from each of many windows, by a model of the rows of ``Windows.task``."""
    return framing.stepper(lambda inputs: predict(_latest_first(inputs)))


def _latest_first(windows: Floats) -> Floats:
    return np.ascontiguousarray(windows[:, ::-1]).reshape(len(windows), -1)


@dataclass(frozen=True)
class ConductorForecaster:
    """A model that continues a series through the sample that it was trained on."""

    stored: StoredModel
    framing: Framing
    intervals: Intervals | None
    examples: Windows  # the training part, kept so that the readout can be fitted again

    @property
    def count_examples(self) -> int:
        """How many rows a new fit takes."""
        return len(self.examples.rows)

    def continued(self, values: ArrayLike, steps: int, probe: Probe) -> Floats:
        """The next values of a series. From the second on, forecasts feed on forecasts."""
        step = conductor_stepper(self.framing, self.stored.predictor(probe))
        ahead = closed_loop(step, self.framing.last_window(values, steps), steps)
        return ahead.reshape(steps, *np.shape(self.framing.scale.low))

    def forecast(self, values: ArrayLike, steps: int, probe: Probe) -> Forecast:
        """The same, with the ends of each value's 90% interval."""
        return with_intervals(self.intervals, values, self.continued(values, steps, probe))

    def refitted(self, probe: Probe) -> "ConductorForecaster":
        """Fitted to the sample as it answers now. The intervals stay those of the first fit."""
        task = self.examples.task(self.framing.input_window, len(self.examples.series))
        return replace(self, stored=self.stored.refitted(task, probe))

    def save(self, folder: Path) -> None:
        """Write ``model.json`` and ``model.npz``."""
        arrays = prefixed("examples", vars(self.examples))
        arrays |= self.intervals.arrays() if self.intervals else {}
        self.stored.save(folder, KIND, self.framing.stored(), arrays)

    @classmethod
    def load(cls, folder: str | Path) -> "ConductorForecaster":
        """The model in a run folder."""
        with open_model(Path(folder), KIND) as (description, arrays):
            if description["format"] == 1:
                series, window = arrays["examples"], len(arrays["first.weights"])
                description["window"] = window
                examples = Windows(series, np.arange(window, len(series)), series)
            else:
                examples = Windows(**section("examples", arrays))
            framing = Framing.from_stored(description)
            intervals = Intervals.from_arrays(arrays, framing.columns)
            return cls(StoredModel.read(description, arrays), framing, intervals, examples)
