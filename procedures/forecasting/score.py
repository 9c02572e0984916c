"""``mesoq run score``"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import IntegerParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.folder import read_result
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.outcome import Outcome, Plan

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_AT_ONCE = 8
_ROUNDING = 1e-6  # of the range, by which machines may differ


class Score(Experiment):
    """Score a stored QFWP on the station's circuit engine, beside its exact score.

    Train quickly on the built-in engine, and then ask what shots and noise cost.
    """

    name = "score"
    over = None  # it sets no axis of a rack

    model = Parameter("Model", default="", description="The folder of a finished forecast.")
    data = Parameter("Series", default="", description="Where its series is now, if it has moved.")
    targets = IntegerParameter(
        "Targets",
        default=0,
        minimum=0,
        maximum=10_000_000,
        description="Score only so many of the test targets, from the first; 0 is all.",
    )

    def prepare(self, run: "Run") -> Plan:
        """Load the model and its series, and count the circuits."""
        from mesoq.instruments.station.circuit import open_engine
        from mesoq.procedures.forecasting.stored import Forecaster
        from mesoq.procedures.forecasting.trainings import circuits_and_shots, engine_lines
        from mesoq.procedures.migrations import migrated_parameters
        from mesoq.reservoir.series import is_generated

        if not self.model:
            raise InputError("--model needs the folder of a finished forecast")
        self._trained = trained = read_result(Path(self.model))
        self._model = Forecaster.load(self.model)
        self._engine = open_engine(run.station)
        first = Forecast(**migrated_parameters(trained, Forecast.declared()))
        first.format = trained["format"]
        if not is_generated(first.data):
            first.data = Path(trained.get("working_directory", "."), Path(first.data).expanduser())
        first.data = self.data or first.data
        data, view = first.windowed()
        # The digest is of scaled values, and so is blind to another unit.
        highest = trained["details"].get("scale", vars(data.scale))["high"]
        is_same_unit = np.allclose(highest, data.scale.high, atol=_ROUNDING * data.scale.half_range)
        if data.digest(view) != trained.get("inputs_digest") or not is_same_unit:
            raise InputError(f"{data.source.name} is not the series that {self.model} learnt")
        self._data = data
        self._view = view
        if 0 < self.targets < len(data.test):
            rows = data.all_rows[: len(data.training) + self.targets]
            self._data = replace(data, rows=rows, end=int(rows[-1]) + 1)

        each = self._engine.circuits(self._model.architecture.shape)[0]
        count = circuits_and_shots(each * len(self._data.test), self._engine)
        lines = [data.describe(view), engine_lines(self._engine, [])[0], count]
        return Plan(lines, self._engine.describe().processor, trained["inputs_digest"])

    def compute(self, run: "Run") -> Outcome:
        """Predict the test part on the station's engine, and on the exact one."""
        from mesoq.procedures.forecasting.trainings import keep_to_engine
        from mesoq.procedures.forecasting.verdict import forecast_outcome
        from mesoq.reservoir.qfwp.runners import reseed
        from mesoq.reservoir.temporal.forecaster import Forecasts, Stepper, baselines
        from mesoq.reservoir.windows import windows_before

        keep_to_engine(run.folder, self._engine)
        data = self._data
        framing = self._model.adapter.framing
        about = self._engine.describe()
        model = self._model.predictor(self._engine)
        path = run.folder / "predicted.f64"
        size = 1 if about.processor else _AT_ONCE
        row_bytes = data.values[0].nbytes
        # A processor's circuits are paid for, so each answer is kept as it comes.
        with path.open("ab", 0) as file, run.progress("Scoring", len(data.test)) as advance:
            done = min(file.tell() // row_bytes, len(data.test))
            file.truncate(row_bytes * done)
            advance(done)
            for first in range(done, len(data.test), size):
                reseed(self._engine, self.seed, first)
                windows = windows_before(data.values, data.test[first:][:size], framing.window)
                file.write(model(framing.inputs(windows)).astype("<f8").tobytes())
                advance(len(windows))

        steppers = {
            "QFWP": Stepper(framing, model, np.fromfile(path, "<f8")),
            "exact": Stepper(framing, self._model.predictor()),
        }
        found = forecast_outcome(
            Forecasts.of(data, steppers | baselines(data, self._view)), framing
        )
        controls = found.controls
        if data.end == len(data.values):  # the first run's controls hold for the whole test only
            controls = self._trained["controls"] | controls
        cost = (
            f"The same weights score {controls['exact']['test_mse']:.3g} on the exact engine, and "
            f"{found.metrics['test_mse']:.3g} on {about.target}."
        )
        return replace(
            found.extended(details={"trained_on": self._trained.get("engine")}),
            summary=[cost, *found.summary],
            controls=controls,
            engine=asdict(about),
        )
