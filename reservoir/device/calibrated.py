"""A calibrated device and its controls, ready to answer for an encoding's patterns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from mesoq.errors import InputError
from mesoq.reservoir.device.calibration import POINTS, GateResponse, calibrate, correlation_volts
from mesoq.reservoir.device.controls import STAND_INS, Survey, cosines, most_orderly
from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import (
    Lookup,
    MeasuredTable,
    content_keys,
    measure_every,
    measure_once,
)
from mesoq.simulators.compiled import in_threads
from mesoq.typing import Floats, Integers, Singles

Keys = NDArray[np.uint64]  # one for each item: it seeds the item's noise

_ZEROING_ROWS = 1000  # enough to show by how much the halves of a table differ
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Responder:
    """What answers when an encoding uses a pattern: the device, or a control in its place.

    The device answers from its ``table``, and without one by a measurement for each use.
    """

    choice: PatternChoice
    probe: Probe
    volts: Floats  # (patterns, gates)
    table: MeasuredTable | None = None
    control: Lookup | None = None
    _finer: dict[Grid, "Responder"] = field(default_factory=dict, init=False, repr=False)
    grid: Grid | None = None  # set where the patterns between the measured ones are read too
    rehearses: bool = False  # only the table may be read, and never the sample

    @property
    def measures(self) -> bool:
        """Whether each use is a measurement."""
        return self.table is None and self.control is None

    @property
    def applies(self) -> bool:
        """Whether it is the sample itself, to which a method may apply patterns of its own."""
        return self.control is None and not self.rehearses

    @property
    def noise(self) -> float:
        """The standard deviation of a reading from the table, in e^2/h; else zero."""
        return self.table.noise if self.table else 0.0

    @cached_property
    def lookups(self) -> tuple[Lookup, ...]:
        """The values that training reads, and those that a test reads."""
        if self.control is not None:
            return (self._interpolated(self.control),) * 2
        assert self.table is not None
        return tuple(map(self._interpolated, self.table.lookups(self.choice.seed)))

    def __getstate__(self) -> dict[str, Any]:
        """Without the interpolated tables, which are large and quick to make again."""
        return vars(self) | {"_finer": {}}

    def on(self, grid: Grid | None) -> "Responder":
        """The same responder for the pattern indices of a grid that may have been cut finer."""
        if grid is None or grid.parts == 1:
            return self
        return self._finer.setdefault(grid, replace(self, grid=grid))

    def stand_in(self) -> "Responder":
        """A responder to try settings on, which costs no measurement."""
        if self.measures:
            return replace(self, control=cosines(Survey(self.choice, self.volts), 0, most_waves=1))
        rehearsing = replace(self, rehearses=True)
        if not self.is_witnessed:  # a witness must be able to tell the two apart
            vars(rehearsing)["_finer"] = self._finer  # the interpolated tables are the same
        return rehearsing

    def read(self, stage: str, uses: Integers, keys: Keys, test: bool) -> Singles:
        """Readings (items, ...) for pattern indices (items, ...), as training or as a test."""
        if self.measures:
            return measure_every(self.probe, stage, self._volts, uses, self._rng).astype(np.float32)
        readings, lookup = np.empty(uses.shape, np.float32), self.lookups[test]

        def fill(part: slice) -> None:
            for start in range(part.start, part.stop, _ROWS_AT_ONCE):
                some = slice(start, min(start + _ROWS_AT_ONCE, part.stop))
                readings[some] = lookup.read(uses[some], keys[some])

        in_threads(fill, len(uses), _ROWS_AT_ONCE)
        return readings

    @property
    def is_witnessed(self) -> bool:
        """Whether somebody wants to hear what the sample itself gave for each item."""
        return self.applies and self.probe.witness is not None

    def tell(self, items: Integers, uses: Integers, readings: Singles) -> None:
        """Pass the items' readings, (items, ...) like their pattern indices, to any witness."""
        if self.applies and self.probe.witness:
            flat = uses.reshape(len(items), np.prod(uses.shape[1:]))
            self.probe.witness(items, self._volts[flat], readings.reshape(*flat.shape, 1))

    def read_rows(self, number: int, uses: Integers, test: Integers) -> tuple[Singles, Singles]:
        """Readings (rows, nodes) of round ``number``, and the `shift` taken off the test rows."""
        # By the row, not by its patterns: a few bits repeat, and their noise must not.
        stage, keys = f"every use, round {number + 1}", row_keys(len(uses), number)
        training = np.ones(len(uses), bool)
        training[test] = False
        shift = self.shift(uses, np.flatnonzero(training))
        if self.table is None or not len(test):
            readings = self.read(stage, uses, keys, test=False)
        else:
            readings = np.empty(uses.shape, np.float32)
            readings[training] = self.read(stage, uses[training], keys[training], test=False)
            readings[test] = self.read(stage, uses[test], keys[test], test=True) - shift
        if self.is_witnessed:
            for rows in np.array_split(test, 1 + len(test) // _ROWS_AT_ONCE):
                self.tell(rows, uses[rows], readings[rows])
        return readings, shift

    def shift(self, uses: Integers, training: Integers) -> Singles:
        """For each node, over these rows: by how much the test half of a table reads higher.

        The halves differ by frozen noise, whose mean over a node's few patterns would shift every
        test row alike.
        """
        if self.table is None:
            return np.zeros(uses.shape[1], np.float32)
        sample = uses[training[:: 1 + len(training) // _ZEROING_ROWS]].astype(np.intp)
        first, second = (lookup.values.take(sample) for lookup in self.lookups)
        return np.asarray((second - first).mean(axis=0), np.float32)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return self.choice.rng("uses")

    @cached_property
    def _volts(self) -> Floats:
        if self.grid is None:
            return self.volts
        return self.grid.interpolated(self.volts).clip(self.volts.min(0), self.volts.max(0))

    def _interpolated(self, lookup: Lookup) -> Lookup:
        return (
            replace(lookup, values=self.grid.interpolated(lookup.values)) if self.grid else lookup
        )


def row_keys(rows: int, number: int) -> Keys:
    """Keys that give each of so many rows noise of its own, and other noise for each ``number``."""
    return np.arange(rows, dtype=np.uint64) + np.uint64(number << 40)


def value_keys(rows: Floats) -> Keys:
    """Keys by the rows' own values, so that a row's noise does not depend on its neighbours."""
    return content_keys(np.array(rows, float, order="C").view(np.uint16))


@dataclass(frozen=True)
class CalibratedDevice:
    """A device whose gates have been swept, whose patterns are chosen, and perhaps measured."""

    choice: PatternChoice
    probe: Probe
    responses: list[GateResponse]
    volts: Floats  # (patterns, gates)
    table: MeasuredTable | None  # None where every use is measured
    applied: tuple[Floats, Floats] | None = None  # then: volts and readings of some of the uses

    @classmethod
    def prepare(
        cls, probe: Probe, choice: PatternChoice, responses: list[GateResponse] | None = None
    ) -> "CalibratedDevice":
        """Calibrate, unless ``responses`` are known, then choose the patterns and tabulate them."""
        choice.check(probe)
        probe = probe.within(choice.amplitude)
        responses = responses or calibrate(probe)
        correlation_V = correlation_volts(responses, probe.swing)
        strength = np.array([response.fluctuation for response in responses])
        live = list(compress(probe.names, strength))
        if live and max(len(live), 2) < choice.active_gates:
            raise InputError(
                f"--active-gates {choice.active_gates} needs {choice.active_gates} gates that "
                f"respond, and the calibration found {len(live)}: {', '.join(live)}"
            )
        offsets = choice.offsets(correlation_V, probe.swing, strength)
        if choice.tries_amplitudes:
            trials = choice.trial_offsets(correlation_V, probe.swing, strength)
            readings = measure_once(
                probe, "calibration, amplitude", probe.volts(trials), choice.rng("trials")
            )
            offsets = trials[most_orderly(readings, len(offsets))]
        volts, table = probe.volts(offsets), None
        if choice.sampling == "table":
            table = choice.measure_table(probe, volts, choice.rng("paths"))
        return cls(choice, probe, responses, volts, table)

    @property
    def responds(self) -> bool:
        """Whether the gates change the conductance, by the table's tests or the calibration's."""
        if self.table is None:
            return any(response.correlation_V for response in self.responses)
        return self.table.responds

    @property
    def driven(self) -> list[str]:
        """The names of the gates that the patterns move."""
        return list(compress(self.probe.names, np.ptp(self.volts, axis=0)))

    def sweeps(self) -> tuple[Floats, Floats]:
        """The calibration's patterns (points, gates), gate after gate, and their conductances."""
        offsets = block_diag(*(response.offsets_V for response in self.responses)).T
        conductance = np.hstack([response.conductance.mean(axis=0) for response in self.responses])
        return self.probe.volts(offsets), conductance

    @cached_property
    def survey(self) -> Survey:
        """What the stand-ins may know."""
        is_driven = np.repeat(np.ptp(self.volts, axis=0) > 0, POINTS)
        swept = np.hstack([response.conductance for response in self.responses])[:, is_driven]
        swept_V = self.sweeps()[0][is_driven]
        return Survey(self.choice, self.volts, self.table, swept_V, swept, self.applied)

    def responder(self, name: str = "device", draw: int = 0) -> Responder:
        """The device, or one of the `STAND_INS`."""
        device = Responder(self.choice, self.probe, self.volts, self.table)
        if name == "device":
            return device
        values = resolve_name(STAND_INS[name].function)(self.survey, draw)
        if isinstance(values, Lookup):
            return replace(device, table=None, control=values)
        return replace(device, table=values, rehearses=True)

    def responders(self) -> dict[str, Responder]:
        """The device, and each of its stand-ins."""
        return {name: self.responder(name) for name in ("device", *STAND_INS)}
