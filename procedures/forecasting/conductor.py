"""``mesoq run forecast --model conductor``"""

from dataclasses import replace
from typing import TYPE_CHECKING

from mesoq.errors import InputError
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.procedures.models.forecaster import ConductorForecaster, forecast_task
from mesoq.procedures.models.sample import StoredSample
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.device_report import bench_details, bench_notes, conductance_figure
from mesoq.procedures.transport.planning import task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.temporal.model import fit_with_controls
from mesoq.reservoir.temporal.scaling import Scaled

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run

MAX_WINDOW = 1000


class ThroughConductor:
    def __init__(
        self, conductor: "ConductorBackend", data: Scaled, setup: PatternChoice, nodes: int
    ) -> None:
        if data.window > MAX_WINDOW:
            raise InputError(f"--window must be at most {MAX_WINDOW:,} for the conductor")
        self._conductor, self._data, self._setup = conductor, data, setup
        self._task = forecast_task(data.task.series, data.task.window, data.task.split)
        self._nodes = self._task.node_count(setup, len(conductor.gates), nodes)

    def plan(self) -> Plan:
        uses, lines = self._nodes * len(self._task.targets), [self._data.describe()]
        return task_plan(self._conductor, self._setup, uses, lines, self._data.digest)

    def outcome(self, run: "Run") -> Outcome:
        data, gates = self._data, self._conductor.limits.names
        bench = CalibratedDevice.prepare(Probe.of(self._conductor, run.measure), self._setup)
        with run.progress("readouts", 3) as advance:
            fitted = fit_with_controls(self._task, bench, self._nodes, advance)
        model, examples = fitted["device"][0], data.task.series[: data.task.split]
        stored = ConductorForecaster(
            StoredSample.of(bench), self._setup, model, data.inputs, examples
        )
        stored.save(run.folder)
        test = slice(self._task.training.stop, None)
        tests = {name: data.forecasts(own[test]) for name, (_, own) in fitted.items()}
        found = forecast_outcome(data, "conductor", tests.pop("device"), tests)
        return replace(
            found,
            summary=[*found.summary, *bench_notes(bench)],
            details={**found.details, "nodes": self._nodes} | bench_details(bench, gates),
            figures=[*found.figures, conductance_figure(bench, gates)],
        )
