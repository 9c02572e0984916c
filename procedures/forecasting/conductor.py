"""``mesoq run forecast --model conductor``"""

from typing import TYPE_CHECKING

from mesoq.errors import InputError
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.procedures.models.forecaster import ConductorForecaster, forecast_task
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.options import UsesConductor
from mesoq.procedures.transport.task import ConductorTask
from mesoq.reservoir.temporal.scaling import Scaled

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run

MAX_WINDOW = 1000


class ThroughConductor:
    def __init__(self, conductor: "ConductorBackend", data: Scaled, options: UsesConductor) -> None:
        if data.window > MAX_WINDOW:
            raise InputError(f"--window must be at most {MAX_WINDOW:,} for the conductor")
        task = forecast_task(data.task.series, data.task.window, data.task.split)
        self._data, self._job = data, ConductorTask(options, conductor, task)

    def plan(self) -> Plan:
        return self._job.plan([self._data.describe()], self._data.digest)

    def outcome(self, run: "Run") -> Outcome:
        data, learnt = self._data, self._job.learn(run)
        examples = data.task.series[: data.task.split]
        ConductorForecaster(learnt.stored, data.task.window, data.inputs, examples).save(run.folder)
        tests = {name: data.forecasts(fit.test[:, 0]) for name, fit in learnt.fits.items()}
        return learnt.completed(forecast_outcome(data, "conductor", tests.pop("device"), tests))
