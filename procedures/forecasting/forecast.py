"""``mesoq run forecast``"""

from typing import TYPE_CHECKING

from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.procedures.forecasting.options import (
    MAX_LAYERS,
    MAX_QUBITS,
    MAX_WINDOW,
    TrainsProgrammers,
)
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.reservoir.qfwp import VARIANTS

if TYPE_CHECKING:
    from mesoq.procedures.context import Run


class Forecast(TrainsProgrammers, ReadsSeries):
    """Learn to forecast a series one step ahead, and score that beside its controls."""

    name = "forecast"

    data = Parameter(
        "Series",
        default="jaynes-cummings",
        description="jaynes-cummings, transmon, or a CSV, NumPy or Milan file.",
    )
    cell = Parameter("Cell", default="", description="One cell of Milan's files.")
    model = ListParameter(
        "Model", choices=["qfwp", "conductor"], default="qfwp", description="What forecasts."
    )
    window = IntegerParameter(
        "Window", default=16, minimum=1, maximum=MAX_WINDOW, description="Past values in view."
    )
    variant = ListParameter(
        "Variant", choices=list(VARIANTS), default="bounded-old", description="The update rule."
    )
    qubits = IntegerParameter("Qubits", default=8, minimum=1, maximum=MAX_QUBITS)
    layers = IntegerParameter("Layers", default=5, minimum=1, maximum=MAX_LAYERS)

    def prepare(self, run: "Run") -> Plan:
        from mesoq.instruments.station.circuit import open_engine
        from mesoq.procedures.forecasting.conductor import ThroughConductor
        from mesoq.procedures.forecasting.single import SingleProgrammer
        from mesoq.reservoir.series import load_series
        from mesoq.reservoir.temporal.scaling import scaled

        series = load_series(self.data, self.column, self.cell)
        self._forecaster: SingleProgrammer | ThroughConductor
        if self.model == "conductor":
            data = scaled(series, self.window, learn=self.learn)
            self._forecaster = ThroughConductor(run.conductor, data, self)
            return self._forecaster.plan()
        data = self.prepared(series, self.window)
        architecture = self.architecture(self.variant, self.qubits, self.layers)
        self._forecaster = SingleProgrammer(
            data, architecture, self.chosen_recipe(), self.seed, open_engine(run.station)
        )
        return self._forecaster.plan()

    def compute(self, run: "Run") -> Outcome:
        return self._forecaster.outcome(run)
