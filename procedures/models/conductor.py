"""A model that was trained through a conductor, with what it remembers of that sample."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError, InputError
from mesoq.procedures.models.files import save_model
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import CalibratedDevice, Responder
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Measure, Probe
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.reservoir.device.tables import MeasuredTable, measure_table
from mesoq.reservoir.task import Model, Task
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

Predictor = Callable[[NDArray[Any]], Floats]  # inputs -> outputs (items, outputs)

_REFERENCES = 32
# A model's kind -> its module under mesoq.reservoir, and its class.
_MODELS = {
    "clips": ("speech.recognition", "ClipModel"),
    "rows": ("temporal.model", "RowModel"),
    "trained": ("trained.model", "TrainedModel"),
}


@dataclass(frozen=True)
class StoredSample:
    """An encoding's patterns, and how the sample answered them. Volts are of the driven gates."""

    choice: PatternChoice
    gates: tuple[str, ...]  # empty in format 1, which drives all
    volts: Floats
    table: MeasuredTable | None  # None where every use is measured
    responds: bool
    reference_volts: Floats  # patterns, and what they read, to tell whether the sample has changed
    reference_e2_h: Floats

    @classmethod
    def of(cls, device: CalibratedDevice) -> "StoredSample":
        """What to keep of a device. The references come from its table, or else from its sweeps."""
        if device.table is not None:
            volts, expected = device.volts, device.table.passes.mean(axis=0)
        else:
            volts, expected = device.sweeps()
        kept = np.random.default_rng(0).permutation(len(volts))[:_REFERENCES]
        known = device.choice, device.probe.names, device.volts, device.table, device.responds
        return cls(*known, volts[kept], expected[kept])

    def probe(self, conductor: "ConductorBackend", measure: Measure | None = None) -> Probe:
        """The gates that the model drives, unless its patterns would leave their swing."""
        probe = Probe.of(conductor, measure, self.gates)
        if self.volts.shape[1] != probe.gates:
            counts = f"{self.volts.shape[1]} gates, and the station has {probe.gates} to drive"
            raise InputError(f"the model drives {counts}")
        every = np.vstack([self.volts, self.reference_volts])
        conductor.rehearse(probe.widened(every))
        beyond = abs(every - probe.operating_point).max(axis=0) > probe.swing + 1e-9
        if beyond.any():
            gate = probe.names[beyond.argmax()]
            raise InputError(f"the model's patterns leave the swing that the station gives {gate}")
        return probe

    def responder(self, probe: Probe) -> Responder:
        """The sample as a model reads it."""
        return Responder(self.choice, probe, self.volts, self.table)

    def remeasured(self, probe: Probe) -> "StoredSample":
        """The same patterns, as the sample answers now."""
        table, rng = self.table, np.random.default_rng(self.choice.seed)
        if table is not None:
            table = measure_table(probe, self.volts, len(table.passes), rng)
        expected = probe.measure("references", np.tile(self.reference_volts, (2, 1))).reshape(2, -1)
        if not (table.responds if table else differ_beyond_noise(expected)):
            raise FaultError("the sample does not respond to its gates now; no model was stored")
        return replace(self, table=table, responds=True, reference_e2_h=expected.mean(axis=0))


@dataclass(frozen=True)
class StoredModel:
    """A model with its sample: all that is needed to answer for new items."""

    sample: StoredSample
    model: Model

    @property
    def readings_per_item(self) -> int:
        """How many readings one answer takes, applied or resampled."""
        return self.model.readings_per_item

    @property
    def applied(self) -> bool:
        """Whether each new item is really applied to the sample."""
        return self.model.applied or self.sample.table is None

    def predictor(self, probe: Probe) -> Predictor:
        """A function from inputs to outputs, which reads the sample through ``probe``."""
        return predictor(self.model, self.sample.responder(probe))

    def refitted(self, task: Task, probe: Probe) -> "StoredModel":
        """Measure the patterns again, and fit the model to the ``task`` through them."""
        sample = self.sample.remeasured(probe)
        return StoredModel(sample, self.model.refitted(task, sample.responder(probe)))

    def save(self, folder: Path, kind: str, description: Mapping[str, Any], arrays: Arrays) -> None:
        """Store the model in a run folder, with the description and the arrays of its ``kind``."""
        own = dict(vars(self.sample))
        choice, gates, table = own.pop("choice"), own.pop("gates"), own.pop("table")
        measured = {one.name: getattr(table, one.name) for one in fields(table)} if table else {}
        save_model(
            folder,
            kind,
            {"method": self.model.kind, "patterns": asdict(choice), "gates": gates, **description},
            prefixed("sample", own)
            | prefixed("table", measured)
            | self.model.arrays()
            | {**arrays},
        )

    @classmethod
    def read(cls, description: Mapping[str, Any], arrays: Arrays) -> "StoredModel":
        """The inverse of `save`, from what `open_model` gives."""
        own, table = section("sample", arrays), section("table", arrays)
        if description["format"] == 1:
            choice = PatternChoice(**{"seed": own.pop("seed")} | description.get("setup", {}))
            method, gates = "rows" if "setup" in description else "clips", ()
        else:
            choice = PatternChoice(**description["patterns"])
            method, gates = description["method"], tuple(description["gates"])
        module, name = _MODELS[method]
        model = getattr(import_module(f"mesoq.reservoir.{module}"), name).from_arrays(arrays)
        return cls(
            StoredSample(choice, gates, table=MeasuredTable(**table) if table else None, **own),
            model,
        )


def predictor(model: Model, responder: Responder) -> Predictor:
    """A function from inputs to the model's outputs, with fresh noise on each call."""
    calls = count()
    return lambda inputs: model.predict(inputs, responder, next(calls))
