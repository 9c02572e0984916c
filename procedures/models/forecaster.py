"""Between a series and a stored one-step model, whether that is a conductor's or a QFWP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError, InputError
from mesoq.files import Json
from mesoq.procedures.folder import PathLike
from mesoq.procedures.models.stored import Questions, Request
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.task import Predictor, Task
from mesoq.reservoir.temporal.framing import Framing, closed_loop
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.windows import Windows, as_columns, rows_of, windows_before
from mesoq.typing import Floats

_SAME_STEP = 1.25  # the factor between two time steps that calendars and clocks can explain


class ValuesAhead(NamedTuple):
    """Forecasts and the ends of their 90% intervals, each (steps,) or (steps, columns).

    A model without intervals has NaN for the ends.
    """

    values: Floats
    low: Floats
    high: Floats


def row_task(examples: Windows) -> Task:
    """A task in time order, with a row for each window."""
    rows = examples.all_rows
    inputs = rows_of(windows_before(examples.inputs, rows, examples.window))
    return Task.in_time(inputs, examples.wanted[rows], len(examples.training))


@dataclass(frozen=True, eq=False)
class SeriesAdapter:
    """Continues a series by a model of its windows. A conductor's keeps its ``examples``."""

    kind: ClassVar[str] = "conductor-forecaster"

    framing: Framing
    intervals: Intervals | None = None
    examples: Windows | None = None

    def forecast(self, predict: Predictor, values: ArrayLike, steps: int) -> ValuesAhead:
        """The next values of a series. From the second on, forecasts feed on forecasts."""
        window = self.framing.last_window(values, steps)
        (ahead,) = closed_loop(self.framing, predict, window, steps)
        for step, _ in np.argwhere(~np.isfinite(ahead)):
            raise FaultError(f"the forecast overflows at step {step + 1}")
        reach = np.nan
        if self.intervals:
            recent = as_columns(values)[-self.intervals.memory - 2 :]
            reach = self.intervals.reach(recent, np.array([len(recent)]), steps)[0]
            # Relative errors grow with the level, which the widths hold only as far as they go.
            levels = self.framing.scale.base(ahead)
            measured = min(len(self.intervals.widths), steps)
            reach[measured:] *= levels[measured:] / levels[measured - 1]
        shape = (3, steps, *np.shape(self.framing.scale.low))
        return ValuesAhead(*np.reshape([ahead, ahead - reach, ahead + reach], shape))

    def task(self, seed: int) -> Task:
        """The examples, to fit the model again. The intervals stay those of the first fit."""
        assert self.examples is not None
        return row_task(self.examples)

    def questions(self, files: Sequence[PathLike], request: Request) -> Questions:
        """Read the end of each file as the training run read its series."""
        every = [self._last_stretch(str(file), request) for file in files]

        def answer(predict: Predictor) -> list[Any]:
            found = [self.forecast(predict, values, request.steps) for values in every]
            return found if request.intervals else [ahead.values for ahead in found]

        return Questions(len(files) * request.steps, answer)

    def stored(self) -> tuple[Json, Arrays]:
        """A description for JSON, and named arrays."""
        arrays = prefixed("intervals", vars(self.intervals) if self.intervals else {})
        if examples := self.examples:
            series = examples.inputs[: examples.split]
            targets = examples.wanted[: examples.split]
            kept = {"series": series, "targets": targets, "rows": examples.training}
            arrays |= prefixed("examples", kept)
        return self.framing.stored(), arrays

    @classmethod
    def from_stored(cls, description: Json, arrays: Arrays) -> "SeriesAdapter":
        """The inverse of `stored`."""
        framing = Framing.from_stored(description)
        widths = section("intervals", arrays)
        kept = section("examples", arrays)
        intervals = Intervals(**widths) if widths else None
        if not kept:
            return cls(framing, intervals)
        examples = Windows(window=framing.input_window, split=len(kept["series"]), **kept)
        return cls(framing, intervals, examples)

    def _last_stretch(self, file: str, request: Request) -> Floats:
        from mesoq.reservoir.series import TableFormat, load_series

        settings = request.origin["parameters"]
        details = request.origin["details"]
        column = request.column
        learnt = details.get("quantity")
        if column is None:  # names, since a new file may hold its columns in another order
            column = details.get("columns") or settings.get("column")
        try:
            series = load_series(
                file, column, request.cell, TableFormat.for_new_file(file, settings)
            )
        except InputError as error:
            if "no column" not in str(error):
                raise
            raise InputError(
                f"{error}; --column names the columns that stand for the model's"
            ) from None
        then = details.get("step_seconds")
        now = series.step_seconds
        if then and now and max(now / then, then / now) >= _SAME_STEP:
            raise InputError(f"{file} has a step of {now:.4g} s, and the model learnt {then:.4g} s")
        if series.values[0].size != self.framing.columns:
            raise InputError(
                f"{file}: the model learnt {learnt or 'one column'}, and this gives "
                f"{series.quantity}; name as many with --column"
            )
        if not request.column and learnt not in (None, series.quantity):
            request.monitor.say(
                f"{file}: continuing {series.quantity}, and the model learnt {learnt}."
            )
        for note in series.notes:
            request.monitor.say(f"{file}: {note}")
        if series.gaps:
            when = "" if series.times is None else f", at {series.times[-1]}"
            request.monitor.say(f"{file}: the first forecast follows its last whole row{when}.")
        values = series.values[series.starts[-1] :]
        if len(values) < self.framing.window and len(series.starts) > 1:
            raise InputError(
                f"{file}: only {len(values):,} values follow its last gap, and the model needs "
                f"{self.framing.window:,}; wait for more, or cut the file at the gap"
            )
        try:
            self.framing.last_window(values, request.steps)
        except InputError as error:
            raise InputError(f"cannot continue {file}: {error}") from None
        return values
