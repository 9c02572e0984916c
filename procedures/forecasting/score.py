"""``mesoq run score``"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pymeasure.experiment import IntegerParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.folder import read_result
from mesoq.procedures.outcome import Outcome, Plan

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_AT_ONCE = 8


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
        from mesoq.procedures.forecasting.grid.jobs import circuits_and_shots, engine_lines
        from mesoq.procedures.forecasting.stored import Forecaster

        if not self.model:
            raise InputError("--model needs the folder of a finished forecast")
        self._trained = read_result(Path(self.model))
        self._model, self._engine = Forecaster.load(self.model), open_engine(run.station)
        by_whole_series = self._trained["parameters"].get("recipe") == "paper"
        data = self._model.prepared(self._series(), by_whole_series)
        if data.digest != self._trained.get("inputs_digest"):
            raise InputError(f"{data.source.name} is not the series that {self.model} learnt")
        self._whole = not 0 < self.targets < len(data.test)
        self._data = data if self._whole else data.up_to(data.test[self.targets - 1] + 1)

        about = self._engine.describe()
        each = self._engine.circuits(self._model.architecture.shape)[0]
        count = circuits_and_shots(each * len(self._data.test), about)
        lines = [data.describe(), engine_lines(self._engine, [])[0], count]
        return Plan(lines, about.processor, data.digest)

    def compute(self, run: "Run") -> Outcome:
        """Predict the test part on the station's engine, and on the exact one."""
        import numpy as np

        from mesoq.procedures.forecasting.grid.jobs import keep_to_engine
        from mesoq.procedures.forecasting.verdict import forecast_outcome
        from mesoq.reservoir.qfwp.runners import runner_for

        keep_to_engine(run.folder, self._engine)
        model, data, path = self._model, self._data, run.folder / "predicted.f64"
        series = data.task.series
        targets = data.task.test
        runner = runner_for(model.architecture, model.window, 1, self._engine)
        size = 1 if self._engine.describe().processor else _AT_ONCE
        row_bytes = 8 * model.architecture.outputs
        # A processor's circuits are paid for, so each answer is kept as it comes.
        with path.open("ab", buffering=0) as file, run.progress("Scoring", len(targets)) as advance:
            done = min(file.tell() // row_bytes, len(targets))
            file.truncate(row_bytes * done)
            advance(done)
            for first in range(done, len(targets), size):
                if reseed := getattr(self._engine, "reseed", None):
                    reseed([self.seed, first])
                predicted = runner.predict(model.weights, series, targets[first : first + size])
                file.write(predicted.astype("<f8").tobytes())
                advance(len(predicted))

        found = forecast_outcome(data, "QFWP", data.forecasts(np.fromfile(path, "<f8")), {})
        built_in = runner_for(model.architecture, model.window, 1, None)
        exact = data.scores(data.forecasts(built_in.predict(model.weights, series, targets)))
        controls = {"exact": exact, **found.controls}
        if self._whole and "digital" in self._trained.get("controls", {}):
            controls["digital"] = self._trained["controls"]["digital"]
        cost = (
            f"The same weights score {exact['test_mse']:.3g} on the exact engine, and "
            f"{found.metrics['test_mse']:.3g} on {self._engine.describe().target}."
        )
        return replace(
            found,
            summary=[cost, *found.summary],
            controls=controls,
            details={**found.details, "trained_on": self._trained.get("engine")},
            engine=asdict(self._engine.describe()),
        )

    def _series(self) -> Any:
        from mesoq.reservoir.series import TableFormat, is_generated, load_series

        stored = self._trained["parameters"]
        data = self.data or str(stored.get("data", ""))
        if not self.data and not is_generated(data):
            data = Path(self._trained.get("working_directory", "."), Path(data).expanduser())
        table = TableFormat.of(stored)
        if self._trained.get("format") == 1:  # which took -999 for a value
            table = replace(table, missing="none")
        return load_series(data, stored.get("column"), stored.get("cell"), table)
