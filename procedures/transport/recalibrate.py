"""``mesoq run recalibrate``, which ``mesoq predict --recalibrate`` calls."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.folder import read_result
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.prediction import conductor_model, stored_column
from mesoq.procedures.transport.planning import Batch, conductor_plan, sampling_batch
from mesoq.reservoir.device.probe import Probe

if TYPE_CHECKING:
    from mesoq.procedures.context import Run


class Recalibrate(Experiment):
    """Measure a stored model's patterns again, and fit its readout to them, in a new run folder."""

    name = "recalibrate"

    model = Parameter("Run folder", default="", description="The run that holds the model.")

    def prepare(self, run: "Run") -> Plan:
        if not self.model:
            raise InputError("--model must name the run folder of the model")
        self._stored = stored = conductor_model(Path(self.model))
        sample, self._column = stored.sample, stored_column(read_result(Path(self.model)))
        sample.require_fit(run.conductor)
        passes = len(sample.table.passes) if sample.table else 0
        batches = [
            Batch(sample.reference_volts, 2),
            sampling_batch(run.conductor, sample.volts, passes, stored.count_uses()),
        ]
        return conductor_plan(run.conductor, batches, [f"Model: {self.model}"])

    def compute(self, run: "Run") -> Outcome:
        fresh = self._stored.refitted(Probe.of(run.conductor, run.measure))
        fresh.save(run.folder)
        old, new = self._stored.sample, fresh.sample
        change = float(np.sqrt(np.mean((new.reference_e2_h - old.reference_e2_h) ** 2)))
        summary = [
            f"The readout is fitted again; the sample had changed by {change:.3g} e²/h RMS. "
            "Nothing was scored: the first run's scores describe the sample as it was.",
            f"From now on, predict with {run.folder}",
        ]
        return Outcome(summary, {"change_e2_h": change}, details={"column": self._column})
