"""A task's score with the paper's encoding, against V and against the number of voltages.

One table of every word at every amplitude serves them all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mesoq.reservoir.device.calibrated import CalibratedDevice, Responder
from mesoq.reservoir.device.controls import most_orderly
from mesoq.reservoir.device.tables import Lookup
from mesoq.reservoir.speech.encodings import Pixels
from mesoq.reservoir.speech.recognition import Features, all_features
from mesoq.reservoir.task import Advance
from mesoq.reservoir.temporal.encodings import Bits
from mesoq.reservoir.temporal.model import Fitter
from mesoq.reservoir.temporal.narma import NarmaSeries
from mesoq.typing import Floats, Integers, Singles

FITS = ("device", "no_device", "digital")
_COUNTS = 14  # points of a scan over the number of voltages
Rungs = Sequence[int] | Integers
Rows = list[dict[str, Any]]
Responders = Mapping[str, Responder]  # the device and each control
Scorer = Callable[[Responders, int], Mapping[str, Mapping[str, float]]]  # with the number of bits


@dataclass(frozen=True)
class Ladder:
    """A device whose table holds each word at each of several amplitudes, called rungs."""

    device: CalibratedDevice

    @property
    def bits(self) -> int:
        """The length of a word."""
        return self.device.choice.bit_count(self.device.probe.gates)

    @property
    def amplitudes_V(self) -> Floats:
        """Each rung's amplitude, on the gate that moves furthest."""
        offsets = self.device.volts - self.device.probe.operating_point
        return np.asarray(offsets.reshape(-1, self.device.probe.gates << self.bits).max(axis=1))

    @cached_property
    def _wholes(self) -> Responders:
        return {name: self.device.responder(name) for name in FITS}

    def spread(self, count: int) -> Integers:
        """So many rungs, evenly spaced up to the highest."""
        return np.arange(1, count + 1) * len(self.amplitudes_V) // count - 1

    def responders(self, rungs: Rungs) -> Responders:
        """The device and the controls, with the patterns of these rungs alone."""
        patterns = ((np.array(rungs)[:, None] << self.bits) + np.arange(1 << self.bits)).ravel()
        return {
            name: replace(
                whole,
                volts=whole.volts[patterns],
                table=whole.table and whole.table.part(patterns),
                control=whole.control and Lookup(whole.control.values[patterns]),
            )
            for name, whole in self._wholes.items()
        }

    def most_orderly(self) -> tuple[int, Responders]:
        """The device's rung by `most_orderly`, and responders that each have their own."""
        rungs = {}
        for name, whole in self._wholes.items():
            values = whole.table.passes[0] if whole.table else whole.lookups[0].values
            rungs[name] = most_orderly(values, 1 << self.bits).start >> self.bits
        return rungs["device"], {name: self.responders([n])[name] for name, n in rungs.items()}

    def against_amplitude(self, scorer: Scorer, advance: Advance) -> Rows:
        """The scores with each rung alone."""
        return [
            {"V": volts} | self._scores(scorer, [rung], advance)
            for rung, volts in enumerate(self.amplitudes_V)
        ]

    def against_count(self, scorer: Scorer, counts: Sequence[int], advance: Advance) -> Rows:
        """The scores with so many rungs at once."""
        return [
            {"voltages": count} | self._scores(scorer, self.spread(count), advance)
            for count in counts
        ]

    def _scores(self, scorer: Scorer, rungs: Rungs, advance: Advance) -> dict[str, float]:
        """Under keys such as ``device_test_accuracy``."""
        found = scorer(self.responders(rungs), self.bits)
        advance(1)
        return {f"{name}_{key}": value for name in found for key, value in found[name].items()}


def counts_up_to(most: int) -> list[int]:
    """Some whole numbers from 1 to ``most``, evenly spaced on a logarithmic scale."""
    return sorted({*np.geomspace(1, most, _COUNTS).round().astype(int).tolist()})


def pixel_features(images: Singles, responders: Responders, bits: int) -> dict[str, Features]:
    """The clips' features, with each run of pixels applied at each of the responders' rungs."""
    return all_features(images, Pixels(bits, len(responders["device"].volts) >> bits), responders)


def narma_outputs(series: NarmaSeries, responders: Responders, bits: int) -> dict[str, Floats]:
    """Each responder's output at every step, with the last inputs applied as bits."""
    task = series.task(bits)
    voltages = len(responders["device"].volts) >> bits
    uses = Bits.fitted(bits, voltages, task.inputs[series.training]).uses(task.inputs)
    outputs = {}
    for name, responder in responders.items():
        features, _ = responder.read_rows(0, uses, task.tested)
        readout = Fitter(task, task.splits[0]).readout(features, responder.noise)
        outputs[name] = readout(features)[:, 0]
    return outputs


def narma_scorer(series: NarmaSeries) -> Scorer:
    """A function that scores responders on this series."""
    return lambda responders, bits: {
        name: series.scores(output)
        for name, output in narma_outputs(series, responders, bits).items()
    }
