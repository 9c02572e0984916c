"""``mesoq run forecast``"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.procedures.base import Experiment, RepeatsSeeds
from mesoq.procedures.forecasting.options import (
    MAX_LAYERS,
    MAX_QUBITS,
    MAX_WINDOW,
    TrainsProgrammers,
)
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.reservoir.qfwp import VARIANTS
from mesoq.reservoir.threads import one_blas_thread

if TYPE_CHECKING:
    from mesoq.procedures.context import Run
    from mesoq.procedures.forecasting.learner import Learner
    from mesoq.reservoir.temporal.windowed import View, WindowedSeries

MAX_HORIZON = 10_000
_USUAL_WINDOW, _LONG_WINDOW = 16, 32  # a far horizon needs the longer one on a single column
_OF_THE_QFWP = ("variant", "qubits", "layers", "recipe", "epochs", "batch", "readout", "lstm")


class Forecast(TrainsProgrammers, ReadsSeries):
    """Learn to forecast a series, with 90% intervals, and score that beside its controls."""

    name = "forecast"

    data = Parameter(
        "Series",
        default="jaynes-cummings",
        description="A file, or jaynes-cummings, transmon, mackey-glass or lorenz.",
    )
    cell = Parameter("Cell", default="", description="One cell of Milan's files.")
    model = ListParameter(
        "Model", choices=["qfwp", "conductor"], default="qfwp", description="What forecasts."
    )
    window = IntegerParameter(
        "Window",
        default=0,
        minimum=0,
        maximum=MAX_WINDOW,
        description="Past values in view. 0: closed loops choose up to 32, with what is learnt.",
    )
    horizon = IntegerParameter(
        "Horizon",
        default=1,
        minimum=1,
        maximum=MAX_HORIZON,
        description="Score so many steps ahead, with each forecast fed back as an input.",
    )
    variant = ListParameter(
        "Variant", choices=list(VARIANTS), default="bounded-old", description="The update rule."
    )
    qubits = IntegerParameter("Qubits", default=8, minimum=1, maximum=MAX_QUBITS)
    layers = IntegerParameter("Layers", default=5, minimum=1, maximum=MAX_LAYERS)

    def checked_settings(self) -> dict[str, Any]:
        """Only a QFWP has epochs and a batch to record."""
        if self.model == "conductor":
            return Experiment.checked_settings(self)
        return super().checked_settings()

    def idle_options(self) -> Mapping[str, str]:
        """Each model has options that the other lacks."""
        if self.model == "conductor":
            return {
                **super().idle_options(),
                **dict.fromkeys(_OF_THE_QFWP, "with --model conductor"),
            }
        of_the_conductor = ReadsSeries.declared().keys() - RepeatsSeeds.declared().keys() | {"over"}
        idle = dict.fromkeys(sorted(of_the_conductor), "without --model conductor")
        return {**RepeatsSeeds.idle_options(self), **idle}

    def windowed(self) -> tuple["WindowedSeries", "View"]:
        """The series that these options name, and how a model is to see it."""
        from mesoq.reservoir.series import load_series

        series = load_series(self.data, self.column, self.cell, self.table_format())
        longest = min(max(self.horizon, _USUAL_WINDOW), _LONG_WINDOW)
        return self.prepared(series, self.window or longest)

    def prepare(self, run: "Run") -> Plan:
        """Read the series, and set up the model that was asked for."""
        from mesoq.reservoir.temporal.choosing import candidate_views

        self.format = run.format
        data, view = self.windowed()
        is_fixed = self.window or self.recipe == "paper" or self.encoding == "pixels"
        candidates = [] if is_fixed else candidate_views(data, view, self.learn)
        setting = data, view, candidates, self.horizon
        if self.model == "conductor":
            from mesoq.procedures.forecasting.conductor import ConductorLearner

            self._learner: Learner = ConductorLearner(*setting, run.conductor, self)
        else:
            from mesoq.instruments.station.circuit import open_engine
            from mesoq.procedures.forecasting.programmer import ProgrammerLearner

            engine = open_engine(run.station)
            trainings = self.trainings(
                self.variant, self.qubits, self.layers, data, self.seed, engine
            )
            self._learner = ProgrammerLearner(*setting, engine, trainings)
        return self._learner.plan()

    def compute(self, run: "Run") -> Outcome:
        """Train, score and store the model."""
        with one_blas_thread():
            return self._learner.outcome(run)
