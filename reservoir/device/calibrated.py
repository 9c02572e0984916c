"""A calibrated device, ready to answer for an encoding's patterns, with its controls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mesoq.reservoir.device.calibration import GateResponse, calibrate, correlation_volts
from mesoq.reservoir.device.controls import control_tables
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import (
    Lookup,
    MeasuredTable,
    measure_every,
    measure_once,
    measure_table,
)
from mesoq.typing import Floats, Integers, Singles

_ZEROING_STEPS = 1000
_CONTROL_DRAWS = 16

# (round, pattern indices (steps, nodes), the first test step) -> readings (steps, nodes)
SeriesReader = Callable[[int, Integers, int], Singles]


@dataclass(frozen=True)
class CalibratedDevice:
    setup: PatternChoice
    probe: Probe
    responses: list[GateResponse]
    volts: Floats  # (patterns, gates)
    table: MeasuredTable | None  # None where every use is measured
    controls: dict[str, Lookup]

    @classmethod
    def prepare(
        cls, probe: Probe, setup: PatternChoice, responses: list[GateResponse] | None = None
    ) -> "CalibratedDevice":
        """Calibrate, unless ``responses`` are known, then choose the patterns and tabulate them."""
        setup.check(probe)
        probe = probe.within(setup.amplitude)
        responses = responses or calibrate(probe)
        correlation_V = correlation_volts(responses, probe.swing)
        strength = np.array([response.fluctuation for response in responses])
        offsets = setup.offsets(correlation_V, probe.swing, strength)
        if setup.tries_amplitudes:
            words, trials = len(offsets), setup.trial_offsets(correlation_V, probe.swing)
            readings = measure_once(
                probe, "calibration, amplitude", probe.volts(trials), setup.rng("trials")
            )
            offsets = trials[most_orderly(readings, words)]
            # Among many draws, or an unlucky one would flatter the device.
            rng = setup.rng("controls")
            draws = [control_tables(trials, correlation_V, rng) for _ in range(_CONTROL_DRAWS)]
            tables = {name: np.concatenate([own[name] for own in draws]) for name in draws[0]}
            tables = {name: own[most_orderly(own, words)] for name, own in tables.items()}
        else:
            tables = control_tables(offsets, correlation_V, setup.rng("controls"))
        volts, table = probe.volts(offsets), None
        if setup.sampling == "table":
            table = measure_table(probe, volts, setup.pass_count(probe.gates), setup.rng("paths"))
        controls = {name: Lookup(own - own.mean()) for name, own in tables.items()}
        return cls(setup, probe, responses, volts, table, controls)

    @property
    def responds(self) -> bool:
        """By the table's tests, or without a table by the calibration's."""
        if self.table is None:
            return any(response.correlation_V for response in self.responses)
        return self.table.responds

    def series_readers(self) -> dict[str, SeriesReader]:
        """The device first, then each control."""
        if self.table is None:
            device = every_reader(self.probe, self.volts, self.setup.rng("uses"))
        else:
            device = table_reader(*self.table.lookups(self.setup.seed))
        return {"device": device} | {n: table_reader(c, c) for n, c in self.controls.items()}


def most_orderly(readings: Floats, words: int) -> slice:
    """Of a ladder of amplitudes, the one whose readings best follow the number of set bits.

    A readout has one weight for each run of pixels, so similar runs must read alike.
    No label is used.
    """
    tables = readings.reshape(-1, words) - readings.reshape(-1, words).mean(axis=1, keepdims=True)
    following = np.abs(tables @ np.bitwise_count(np.arange(words)))
    sizes = np.linalg.norm(tables, axis=1)
    # A correlation, but one that a table too faint to stand out of the noise cannot win.
    best = int(np.argmax(following / np.hypot(sizes, 0.2 * np.median(sizes) + 1e-30)))
    return slice(best * words, (best + 1) * words)


def frozen_shift(training: Lookup, test: Lookup, uses: Integers) -> Singles:
    """For each node, over training steps: by how much the test half of a table reads higher.

    The halves differ by frozen noise, whose mean over a node's few patterns would shift every
    test step alike.
    """
    sample = uses[:: 1 + len(uses) // _ZEROING_STEPS]
    return np.asarray((test.values - training.values)[sample].mean(axis=0), np.float32)


def table_reader(training: Lookup, test: Lookup) -> SeriesReader:
    def read(number: int, uses: Integers, first_test: int) -> Singles:
        # By the step, not by its patterns: a few bits repeat, and their noise must not.
        keys = np.arange(len(uses), dtype=np.uint64) + np.uint64(number << 40)
        early, late = slice(first_test), slice(first_test, None)
        unseen = test.read(uses[late], keys[late])
        if first_test:
            unseen -= frozen_shift(training, test, uses[early])
        return np.vstack([training.read(uses[early], keys[early]), unseen])

    return read


def every_reader(probe: Probe, volts: Floats, rng: np.random.Generator) -> SeriesReader:
    def read(number: int, uses: Integers, first_test: int) -> Singles:
        stage = f"every use, round {number + 1}"
        return measure_every(probe, stage, volts, uses, rng).astype(np.float32)

    return read
