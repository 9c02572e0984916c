"""A task's score with the paper's encoding, against V and against the number of voltages.

One table of every word at every amplitude serves them all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mesoq.reservoir.device.calibrated import CalibratedDevice, most_orderly, table_reader
from mesoq.reservoir.device.tables import Lookup
from mesoq.reservoir.speech.encodings import Pixels
from mesoq.reservoir.speech.features import Features, looked_up
from mesoq.reservoir.temporal.encodings import Bits, delayed
from mesoq.reservoir.temporal.model import fit_readout
from mesoq.reservoir.temporal.narma import Narma
from mesoq.typing import Floats, Integers, Singles

Lookups = Mapping[str, tuple[Lookup, Lookup]]  # the device and each control: training, test
Scorer = Callable[[Lookups, int], Mapping[str, Mapping[str, float]]]  # (lookups, bits) -> scores


@dataclass(frozen=True)
class Ladder:
    """A bench whose table holds each word at each of several amplitudes."""

    bench: CalibratedDevice

    @property
    def bits(self) -> int:
        return self.bench.setup.bit_count(self.bench.probe.gates)

    @property
    def amplitudes_V(self) -> Floats:
        """Of the gate that moves furthest."""
        offsets = self.bench.volts - self.bench.probe.operating_point
        return np.asarray(offsets.reshape(-1, self.bench.probe.gates << self.bits).max(axis=1))

    def spread(self, count: int) -> Integers:
        """So many rungs, evenly spaced up to the highest."""
        return np.arange(1, count + 1) * len(self.amplitudes_V) // count - 1

    def lookups(self, rungs: Sequence[int] | Integers) -> Lookups:
        patterns = ((np.array(rungs)[:, None] << self.bits) + np.arange(1 << self.bits)).ravel()
        assert self.bench.table is not None
        controls = {name: Lookup(own.values[patterns]) for name, own in self.bench.controls.items()}
        device = self.bench.table.part(patterns).lookups(self.bench.setup.seed)
        return {"device": device} | {name: (own, own) for name, own in controls.items()}

    def most_orderly(self) -> tuple[int, Lookups]:
        """The device's rung by that rule, and lookups in which each control has its own rung."""
        assert self.bench.table is not None
        tables = {"device": self.bench.table.passes[0]}
        tables |= {name: own.values for name, own in self.bench.controls.items()}
        rungs = {
            n: most_orderly(own, 1 << self.bits).start >> self.bits for n, own in tables.items()
        }
        return rungs["device"], {name: self.lookups([rung])[name] for name, rung in rungs.items()}

    def scores(self, scorer: Scorer, rungs: Sequence[int] | Integers) -> dict[str, float]:
        """Flat, with keys such as ``device_test_accuracy``."""
        found = scorer(self.lookups(rungs), self.bits)
        return {f"{name}_{key}": value for name, own in found.items() for key, value in own.items()}


def pixel_features(images: Singles, lookups: Lookups, bits: int) -> dict[str, Features]:
    encoding = Pixels(bits, len(lookups["device"][0].values) >> bits)
    distinct = {id(lookup): lookup for pair in lookups.values() for lookup in pair}
    found = dict(zip(distinct, looked_up(images, encoding, list(distinct.values())), strict=True))
    return {name: Features(found[id(a)], found[id(b)]) for name, (a, b) in lookups.items()}


def narma_outputs(series: Narma, lookups: Lookups, bits: int) -> dict[str, Floats]:
    rows, inputs = series.training, delayed(series.inputs, bits)
    uses = Bits.fitted(bits, len(lookups["device"][0].values) >> bits, inputs[rows]).uses(inputs)
    outputs = {}
    for name, pair in lookups.items():
        features = table_reader(*pair)(0, uses, rows.stop)
        noise = float(pair[0].residuals.std()) if len(pair[0].residuals) else 0.0
        outputs[name] = fit_readout(features[rows], series.targets[rows], noise)(features)[:, 0]
    return outputs


def narma_scorer(series: Narma) -> Scorer:
    return lambda lookups, bits: {
        name: series.scores(output) for name, output in narma_outputs(series, lookups, bits).items()
    }
