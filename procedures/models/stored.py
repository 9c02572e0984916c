"""A model that was trained through a conductor, as a run folder holds it.

It remembers its sample, and has an `Adapter` between users' files and its own inputs and outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from mesoq.errors import FaultError, InputError
from mesoq.files import Json
from mesoq.procedures.folder import PathLike, Result
from mesoq.procedures.models.files import open_model, save_model
from mesoq.procedures.monitor import Monitor
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import CalibratedDevice, Responder
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Measure, Probe
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.reservoir.device.tables import MeasuredTable
from mesoq.reservoir.methods import choose_method, predictor, read_model
from mesoq.reservoir.task import Demand, Model, Predictor, Settings, Task
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

_REFERENCES = 32
_ROUNDING_V = 1e-9
# By their ``kind``. Each is imported only for the models that have it.
ADAPTERS = {
    "recogniser": "mesoq.procedures.models.recogniser:Recogniser",
    "conductor-forecaster": "mesoq.procedures.models.forecaster:SeriesAdapter",
    "table": "mesoq.procedures.models.table:TableAdapter",
}


@dataclass(frozen=True)
class Request:
    """What ``mesoq predict`` was asked, beyond the files."""

    origin: Json  # see `origin_of`
    monitor: Monitor
    steps: int = 1
    column: str | None = None
    cell: str | None = None
    intervals: bool = False
    named: bool = False

    def refuse_series_options(self) -> None:
        """For a model that continues no series."""
        if self.steps != 1 or self.column or self.cell:
            raise InputError(
                "--steps, --column and --cell are for models of a series; leave them out"
            )


class Questions(NamedTuple):
    """New files that have been read and checked."""

    items: int  # that the model will be given
    answer: Callable[[Predictor], Sequence[Any]]  # one answer for each file


class Adapter(Protocol):
    """Between one kind of data and a model. It keeps the examples that the model was fitted to."""

    kind: ClassVar[str]

    def task(self, seed: int) -> Task:
        """The examples as a task that tests nothing, to fit the model again."""

    def questions(self, files: Sequence[PathLike], request: Request) -> Questions:
        """Read new files as the examples were read."""

    def stored(self) -> tuple[Json, Arrays]:
        """A description for JSON, and named arrays."""

    @classmethod
    def from_stored(cls, description: Json, arrays: Arrays) -> Self:
        """The inverse of `stored`. Raises ``ValueError`` for what makes no sense."""


@dataclass(frozen=True)
class StoredSample:
    """An encoding's patterns, and how the sample answered them. Volts are of the driven gates."""

    gates: Sequence[str]  # none: all that are not fixed
    table: MeasuredTable | None  # None where every use is measured
    volts: Floats
    responds: bool
    reference_volts: Floats  # patterns, and what they read, to tell whether the sample has changed
    reference_e2_h: Floats

    @classmethod
    def of(cls, device: CalibratedDevice) -> "StoredSample":
        """What to keep of a device. The references come from its table, or else from its sweeps."""
        table = device.table
        volts, read = (device.volts, table.passes.mean(axis=0)) if table else device.sweeps()
        kept = np.random.default_rng(0).permutation(len(volts))[:_REFERENCES]
        return cls(
            device.probe.names, table, device.volts, device.responds, volts[kept], read[kept]
        )

    def probe(self, conductor: "ConductorBackend", measure: Measure | None = None) -> Probe:
        """The gates that the model drives, unless its patterns would leave their swing."""
        probe = Probe.of(conductor, measure, self.gates)
        if self.volts.shape[1] != probe.gates:
            counts = f"{self.volts.shape[1]} gates, and the station has {probe.gates} to drive"
            raise InputError(f"the model drives {counts}")
        every = np.vstack([self.volts, self.reference_volts])
        conductor.rehearse(probe.widened(every))
        beyond = abs(every - probe.operating_point).max(axis=0) > probe.swing + _ROUNDING_V
        if beyond.any():
            gate = probe.names[beyond.argmax()]
            raise InputError(f"the model's patterns leave the swing that the station gives {gate}")
        return probe

    def remeasured(self, probe: Probe, choice: PatternChoice) -> "StoredSample":
        """The same patterns, as the sample answers now."""
        table = self.table
        if table is not None:
            rng = np.random.default_rng(choice.seed)
            table = replace(choice, passes=len(table.passes)).measure_table(probe, self.volts, rng)
        read = probe.measure("references", np.tile(self.reference_volts, (2, 1))).reshape(2, -1)
        if not (table.responds if table else differ_beyond_noise(read)):
            raise FaultError("the sample does not respond to its gates now; no model was stored")
        return replace(self, table=table, responds=True, reference_e2_h=read.mean(axis=0))


@dataclass(frozen=True)
class StoredModel:
    """All that is needed to answer for new files, or to fit the model again."""

    sample: StoredSample
    settings: Settings
    model: Model
    adapter: Adapter

    def demand(self, probe: Probe) -> Demand:
        """What new items ask of the sample."""
        return self.model.demand(self._responder(probe))

    def predictor(self, probe: Probe) -> Predictor:
        """A function from inputs to outputs, which reads the sample through ``probe``."""
        return predictor(self.model, self._responder(probe))

    def refitted(self, task: Task, probe: Probe) -> "StoredModel":
        """Measure the patterns again, and fit the adapter's ``task`` through them."""
        now = replace(self, sample=self.sample.remeasured(probe, self.settings.choice))
        method = choose_method(task, self.settings)
        fits = method.fit(task.balanced(), {"device": now._responder(probe)})
        return replace(now, model=fits["device"].model)

    def save(self, folder: Path) -> None:
        """Write ``model.json`` and ``model.npz``."""
        description, arrays = self.adapter.stored()
        sample = asdict(self.sample)
        settings = asdict(self.settings)
        del settings["folder"], settings["gates"]
        description |= {
            "method": self.model.kind,
            "patterns": settings.pop("choice"),
            "gates": sample.pop("gates"),
            "settings": settings,
        }
        arrays |= prefixed("table", sample.pop("table") or {})
        arrays |= prefixed("sample", sample) | self.model.arrays()
        save_model(folder, self.adapter.kind, description, arrays)

    @classmethod
    def load(cls, folder: PathLike) -> "StoredModel":
        """The model in a run folder."""
        with open_model(Path(folder), ADAPTERS) as (description, arrays):
            passes = section("table", arrays)
            table = MeasuredTable(**passes) if passes else None
            sample = StoredSample(description["gates"], table, **section("sample", arrays))
            choice = PatternChoice(**description["patterns"])
            return cls(
                sample,
                Settings(choice, sample.volts.shape[1], **description["settings"]),
                read_model(choice.encoding, description["method"], arrays),
                resolve_name(ADAPTERS[description["kind"]]).from_stored(description, arrays),
            )

    def _responder(self, probe: Probe) -> Responder:
        return Responder(self.settings.choice, probe, self.sample.volts, self.sample.table)


def origin_of(result: Result) -> Json:
    """The result of the run that trained a model, in part. A recalibration hands it on.

    Its parameters and details tell how to read new files as that run read its own.
    """
    details = result.get("details", {})
    if result["procedure"] != "recalibrate":
        return {"parameters": result["parameters"], "details": details}
    return details.get("origin") or {"parameters": details, "details": {}}
