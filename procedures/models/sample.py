"""What a stored model remembers of the sample that it was trained through."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.errors import FaultError, InputError
from mesoq.procedures.models.files import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import (
    CalibratedDevice,
    SeriesReader,
    every_reader,
    table_reader,
)
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.reservoir.device.tables import MeasuredTable, measure_table
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

_REFERENCES = 32


@dataclass(frozen=True)
class StoredSample:
    volts: Floats  # the encoding's patterns
    table: MeasuredTable | None  # None where every use is measured
    responds: bool
    seed: int
    reference_volts: Floats  # patterns, and what they read, to tell whether the sample has changed
    reference_e2_h: Floats

    @classmethod
    def of(cls, bench: CalibratedDevice) -> "StoredSample":
        if bench.table is not None:
            volts, expected = bench.volts, bench.table.passes.mean(axis=0)
        else:
            directions = np.eye(bench.probe.gates)
            offsets = [np.outer(r.offsets_V, directions[n]) for n, r in enumerate(bench.responses)]
            volts = bench.probe.volts(np.vstack(offsets))
            expected = np.concatenate([r.conductance.mean(axis=0) for r in bench.responses])
        kept = np.random.default_rng(0).permutation(len(volts))[:_REFERENCES]
        return cls(
            bench.volts, bench.table, bench.responds, bench.setup.seed, volts[kept], expected[kept]
        )

    def require_fit(self, conductor: "ConductorBackend") -> None:
        """Refuse a station on which the patterns would leave the swing. Nothing moves."""
        if self.volts.shape[1] != len(conductor.gates):
            counts = f"{self.volts.shape[1]} gates, and the station has {len(conductor.gates)}"
            raise InputError(f"the model drives {counts}")
        every = np.vstack([self.volts, self.reference_volts])
        conductor.rehearse(every)
        beyond = abs(every - conductor.operating_point).max(axis=0) > conductor.swing + 1e-9
        if beyond.any():
            gate = conductor.limits.names[beyond.argmax()]
            raise InputError(f"the model's patterns leave the swing that the station gives {gate}")

    def remeasured(self, probe: Probe) -> "StoredSample":
        """The same patterns, as the sample answers now."""
        table, rng = self.table, np.random.default_rng(self.seed)
        if table is not None:
            table = measure_table(probe, self.volts, len(table.passes), rng)
        expected = probe.measure("references", np.tile(self.reference_volts, (2, 1))).reshape(2, -1)
        if not (table.responds if table else differ_beyond_noise(expected)):
            raise FaultError("the sample does not respond to its gates now; no model was stored")
        return replace(self, table=table, responds=True, reference_e2_h=expected.mean(axis=0))

    def series_reader(self, probe: Probe) -> SeriesReader:
        if self.table is None:
            return every_reader(probe, self.volts, np.random.default_rng(self.seed))
        training = self.table.lookups(self.seed)[0]  # the half that the weights were fitted to
        return table_reader(training, training)

    def arrays(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "table"}
        table = self.table and {"passes": self.table.passes, "responds": self.table.responds}
        return prefixed("sample", own) | prefixed("table", table or {})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "StoredSample":
        table = section("table", arrays)
        return cls(table=MeasuredTable(**table) if table else None, **section("sample", arrays))
