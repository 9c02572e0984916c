"""Between a series and a stored model that gives its next step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError, InputError
from mesoq.procedures.folder import PathLike
from mesoq.procedures.models.stored import Questions, Request
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.task import Predictor, Task
from mesoq.reservoir.temporal.backtests import Forecast, Intervals, with_intervals
from mesoq.reservoir.temporal.framing import Framing, Stepper, closed_loop, windows_before
from mesoq.typing import Floats, Integers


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


def row_stepper(framing: Framing, predict: Predictor) -> Stepper:
    """One step from each of many windows, by a model of the rows of ``Windows.task``."""
    return framing.stepper(lambda inputs: predict(_latest_first(inputs)))


def _latest_first(windows: Floats) -> Floats:
    return np.ascontiguousarray(windows[:, ::-1]).reshape(len(windows), -1)


@dataclass(frozen=True)
class Forecaster:
    """The `Adapter` that continues a series, by any model of one step."""

    kind: ClassVar[str] = "conductor-forecaster"

    framing: Framing
    intervals: Intervals | None
    examples: Windows | None = None  # the training part, where the model may be fitted again

    def forecast(self, values: ArrayLike, steps: int, predict: Predictor) -> Forecast:
        """The next values of a series, with their 90% intervals. Forecasts feed on forecasts."""
        step = row_stepper(self.framing, predict)
        ahead = closed_loop(step, self.framing.last_window(values, steps), steps)[0]
        if len(lost := np.flatnonzero(~np.isfinite(ahead).all(axis=1))):
            raise FaultError(f"the model's angles overflow at step {lost[0] + 1}")
        ahead = ahead.reshape(steps, *np.shape(self.framing.scale.low))
        return with_intervals(self.intervals, values, ahead)

    def task(self, seed: int) -> Task:
        """The training windows."""
        assert self.examples is not None
        return self.examples.task(self.framing.input_window, len(self.examples.series))

    def questions(self, files: Sequence[PathLike], request: Request) -> Questions:
        """Read each series. Its answer is its next values, or a `Forecast` of them."""
        from mesoq.procedures.models.continuing import values_to_continue  # slow to import

        series = []
        for file in files:
            values = values_to_continue(
                str(file),
                request.origin,
                self.framing,
                request.column,
                request.cell,
                request.monitor.say,
            )
            try:
                self.framing.last_window(values, request.steps)
            except InputError as error:
                raise InputError(f"cannot continue {file}: {error}") from None
            series.append(values)

        def answer(predict: Predictor) -> Sequence[Any]:
            forecasts = [self.forecast(values, request.steps, predict) for values in series]
            return forecasts if request.intervals else [found.values for found in forecasts]

        return Questions(len(files) * request.steps, answer)

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The framing as a description, and the intervals and examples as arrays."""
        arrays = self.intervals.arrays() if self.intervals else {}
        if self.examples:
            arrays |= prefixed("examples", vars(self.examples))
        return self.framing.stored(), arrays

    @classmethod
    def from_stored(cls, description: Mapping[str, Any], arrays: Arrays) -> "Forecaster":
        """The inverse of `stored`."""
        framing, examples = Framing.from_stored(description), section("examples", arrays)
        intervals = Intervals.from_arrays(arrays, framing.columns)
        return cls(framing, intervals, Windows(**examples) if examples else None)
