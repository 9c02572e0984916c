"""``mesoq run recalibrate``, which ``mesoq predict --recalibrate`` calls."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.folder import read_result
from mesoq.procedures.models.stored import StoredModel, origin_of
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.planning import Batch, applied_batch, conductor_plan, table_batches
from mesoq.reservoir.methods import choose_method

if TYPE_CHECKING:
    from mesoq.procedures.context import Run


class Recalibrate(Experiment):
    """Measure a stored model's patterns again, and fit it to them, in a new run folder."""

    name = "recalibrate"

    model = Parameter("Run folder", default="", description="The run that holds the model.")

    def prepare(self, run: "Run") -> Plan:
        """Load the model, and check that its patterns fit the station."""
        if not self.model:
            raise InputError("--model must name the run folder of the model")
        self._stored = stored = StoredModel.load(self.model)
        self._origin = origin_of(read_result(Path(self.model)))
        self._task = task = stored.adapter.task(stored.settings.choice.seed)
        demand = choose_method(task, stored.settings).demand(task)
        sample = stored.sample
        widened = sample.probe(run.conductor).widened
        volts = widened(sample.volts)
        batches = [Batch(widened(sample.reference_volts), 2)]
        if sample.table:
            choice = stored.settings.choice
            passes = len(sample.table.passes)
            run.conductor.require_channels(choice.channels)
            batches += table_batches(run.conductor, choice, volts, passes, demand.lines)
        else:
            batches.append(applied_batch(run.conductor, volts, demand.applied_readings(), 0))
        return conductor_plan(run.conductor, batches, [f"Model: {self.model}"], over=self.over)

    def compute(self, run: "Run") -> Outcome:
        """Measure the patterns, fit the model again, and store it."""
        old = self._stored.sample
        fresh = self._stored.refitted(self._task, old.probe(run.conductor, run.measure))
        run.last_reading_taken()
        fresh.save(run.folder)
        change = float(np.sqrt(np.mean((fresh.sample.reference_e2_h - old.reference_e2_h) ** 2)))
        summary = [
            f"The model is fitted again; the sample had changed by {change:.3g} e²/h RMS. "
            "Nothing was scored: the first run's scores describe the sample as it was.",
            f"From now on, predict with {run.folder}",
        ]
        return Outcome(summary, {"change_e2_h": change}, details={"origin": self._origin})
