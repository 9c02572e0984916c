"""One answer for each whole sequence, of any length, from a sample that sees every step.

Node n reads G(w_n . r_t + b_n) at each step t, and its feature is the mean over the steps. The row
r_t holds the channels now and at a few earlier steps, and how far along the sequence t lies. The
masks w are random: each looks back its own distance, so together they see fast and slow structure.
A channel enters by its rank among the training values, so that a few large ones hide nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import Responder, row_keys, value_keys
from mesoq.reservoir.device.patterns import Grid
from mesoq.reservoir.readout.ridge import Linear, fit_ridge
from mesoq.reservoir.task import (
    Advance,
    Demand,
    Fit,
    Settings,
    Task,
    spreads,
    unwatched,
)
from mesoq.reservoir.temporal.encodings import Mixes
from mesoq.reservoir.threads import one_blas_thread, side_by_side
from mesoq.typing import Floats, Integers, Singles

Sequences = NDArray[np.object_]  # (sequences,) of (steps, channels)

MAX_CHANNELS = 500
MAX_READINGS = 20_000_000_000  # steps times nodes: minutes of looking up, for each control
_USUAL_NODES = {"table": 1200, "every": 50}
_PENALTIES = np.logspace(-4, 2, 7, dtype=np.float64)
_LEAST_GAIN = 0.15  # a drive spreads by this much to one correlation voltage
_TAPS = 4  # earlier steps that a node looks at, beside the present one
_SWEEP = 3.5  # correlation voltages by which a typical node that heeds the place moves on the way
_SHARES = np.linspace(0, 1, 65)  # between whose quantiles a rank is interpolated
_SCALING_STEPS = 4000  # that set the gains
_STEPS_AT_ONCE = 512
_PARTS, _BANDS = 64, 32  # of a sequence and of its spectrum, for the controls that need rows


@dataclass(frozen=True)
class SequenceModel:
    """Masks and a readout, from sequences to outputs (sequences, outputs)."""

    kind: ClassVar[str] = "sequences"

    masks: Mixes
    readout: Linear
    quantiles: Floats  # (quantiles, channels), of the training steps
    lags: Integers  # how far back each part of a row lies
    shift: Singles  # see `Responder.shift`
    usual_steps: int

    def demand(self, responder: Responder) -> Demand:
        """One reading for each node and step."""
        return Demand(len(self.shift) * self.usual_steps, not responder.measures)

    def predict(self, inputs: Sequences, responder: Responder, call: int = 0) -> Floats:
        """Outputs for new sequences."""
        readers = [(responder.on(self.masks.grid), True)]
        ranks = _ranks(inputs, self.quantiles)
        features = _mean_readings(f"prediction {call + 1}", ranks, self.lags, self.masks, readers)
        return self.readout(features[0] - self.shift)

    def arrays(self) -> dict[str, Any]:
        """The model as named arrays."""
        fields = dict(vars(self))
        arrays = prefixed("masks", vars(fields.pop("masks")))
        arrays |= prefixed("readout", vars(fields.pop("readout")))
        return arrays | prefixed("sequences", fields)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "SequenceModel":
        """The inverse of `arrays`."""
        masks = Mixes(**section("masks", arrays))
        return cls(masks, Linear(**section("readout", arrays)), **section("sequences", arrays))


@dataclass(frozen=True)
class SequenceMethod:
    """Masks that know nothing of the targets, and a ridge readout for each split."""

    settings: Settings

    def demand(self, task: Task) -> Demand:
        """Each step is read once, whatever the splits. Refuses too large a task."""
        choice = self.settings.choice
        if choice.encoding != "masked":
            raise InputError("whole sequences are learnt with --encoding masked")
        readings = self._nodes * _usual_steps(task.inputs)
        if readings * len(task.inputs) > MAX_READINGS or task.inputs[0].shape[1] > MAX_CHANNELS:
            raise InputError(
                f"sequences may have {MAX_CHANNELS} channels, and all their steps times --nodes "
                f"must be at most {MAX_READINGS:,}"
            )
        return Demand(readings, choice.sampling == "table", len(task.inputs))

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Advance = unwatched
    ) -> dict[str, Fit]:
        """Every sequence's features through each responder, then the readouts."""
        choice, steps = self.settings.choice, _usual_steps(task.inputs)
        trained_on = task.training(task.splits[0])
        quantiles = np.quantile(np.vstack(list(task.inputs[trained_on])), _SHARES, axis=0)
        ranks = _ranks(task.inputs, quantiles)
        # From one step to half the usual length, each lag about 1.4 times the last.
        lags = np.unique(np.round(np.sqrt(2) ** np.arange(-3, 2 * np.log2(steps) - 1)).astype(int))
        stride = 1 + steps * len(trained_on) // _SCALING_STEPS
        samples = (
            (s, np.arange(n % stride, len(s), stride)) for n, s in enumerate(ranks[trained_on])
        )
        seen = np.vstack([_rows(sequence, lags, some) for sequence, some in samples])
        grid = choice.grid(self.settings.gates).finer()
        masks = _drawn_masks(grid, seen, len(lags), self._nodes, choice.rng("nodes"))
        fine = {name: responder.on(grid) for name, responder in responders.items()}
        # Only a measured table has a half for the test. Otherwise training and test read the same.
        passes = [(name, False) for name in fine] + [(n, True) for n in fine if fine[n].table]
        readers = [(fine[name], test) for name, test in passes]
        found = _mean_readings("every use", ranks, lags, masks, readers, advance)
        features = dict(zip(passes, found, strict=True))
        fits = {}
        for name, responder in fine.items():
            shift = responder.shift(masks.uses(seen), np.arange(len(seen)))
            trained = features[name, False]
            tested = features.get((name, True), trained) - shift
            readouts = fit_ridge(
                trained, task.wanted, task.all_splits, _PENALTIES, weights=task.weights
            )
            test, _ = task.parted([readout(tested) for readout in readouts])
            _, in_training = task.parted([readout(trained) for readout in readouts])
            model = SequenceModel(masks, readouts[task.kept_split], quantiles, lags, shift, steps)
            nodes = {"nodes": self._nodes}
            fits[name] = Fit(test, in_training, model, details=nodes, chosen=nodes)
            advance(1)
        return fits

    @property
    def _nodes(self) -> int:
        return self.settings.nodes or _USUAL_NODES[self.settings.choice.sampling]


def as_sequences(arrays: list[Floats]) -> Sequences:
    """A list of sequences as the inputs of a `Task`."""
    return np.fromiter(arrays, object)


def stretched(sequences: Sequences, parts: int = _PARTS) -> Floats:
    """Each sequence as one row: its channels' means over so many equal parts of its length."""

    def means(channel: Floats) -> Floats:
        totals = np.append(0, channel.cumsum())
        edges = np.linspace(0, len(channel), parts + 1)
        return np.asarray(np.diff(np.interp(edges, range(len(totals)), totals)) / edges[1])

    return np.array([np.apply_along_axis(means, 0, sequence).ravel() for sequence in sequences])


def summarised(sequences: Sequences) -> Floats:
    """Rows for an ordinary model: each sequence's course, and its spectrum for what that misses."""
    powers = [abs(np.fft.rfft(s - s.mean(axis=0), axis=0)) ** 2 / len(s) for s in sequences]
    return np.hstack([stretched(sequences), np.sqrt(stretched(as_sequences(powers), _BANDS))])


def _ranks(sequences: Sequences, quantiles: Floats) -> Sequences:
    def ranked(sequence: Floats) -> Floats:
        channels = zip(sequence.T, quantiles.T, strict=True)
        return np.column_stack([np.interp(values, known, _SHARES) for values, known in channels])

    return as_sequences(list(map(ranked, sequences)))


def _usual_steps(sequences: Sequences) -> int:
    return round(sum(map(len, sequences)) / len(sequences))


def _rows(sequence: Floats, lags: Integers, steps: Integers) -> Floats:
    """What drives the gates at these steps. Before its start, a sequence holds its first value."""
    past = np.hstack([sequence[(steps - lag).clip(0)] for lag in lags])
    return np.column_stack([past, (steps + 0.5) / len(sequence)])


def _drawn_masks(
    grid: Grid, seen: Floats, lags: int, nodes: int, rng: np.random.Generator
) -> Mixes:
    """Half the nodes see only differences between steps, and half heed the place."""
    past = seen[:, :-1] - seen[:, :-1].mean(axis=0)
    channels = past.shape[1] // lags
    reach = rng.integers(lags, size=nodes)
    behind = reach - np.arange(lags)[:, None, None]
    taps = (behind >= 0) & (behind < _TAPS)
    taps[0] = True
    weights = rng.standard_normal((2, lags, channels, nodes)) * taps
    differences = taps & (rng.random(nodes) < 0.5) & (reach > 0)
    weights -= differences * weights.sum(axis=1, keepdims=True) / taps.sum(axis=0)
    weights = (weights / spreads(past[:, :channels])[:, None]).reshape(2, -1, nodes)
    gains = _LEAST_GAIN ** rng.random(nodes)
    weights *= gains / np.array([spreads(past @ of_gate) for of_gate in weights])[:, None]
    places = _SWEEP * rng.standard_normal((2, 1, nodes)) * (rng.random(nodes) < 0.5)
    masks = np.concatenate([weights, places], axis=1)
    shifts = grid.centres(nodes, rng) - seen.mean(axis=0) @ masks
    return Mixes(**vars(grid), shifts=shifts, masks=masks)


def _mean_readings(
    stage: str,
    sequences: Sequences,
    lags: Integers,
    masks: Mixes,
    readers: list[tuple[Responder, bool]],
    advance: Advance = unwatched,
) -> Singles:
    """(readers, sequences, nodes). A reader is a responder, and whether it reads as a test."""

    def means(number: int) -> Singles:
        steps = np.arange(len(sequences[number]))
        sums = []
        for block in np.array_split(steps, 1 + len(steps) // _STEPS_AT_ONCE):
            advance(0)
            rows = _rows(sequences[number], lags, block)
            uses = masks.uses(rows)
            name = f"{stage}, sequence {number + 1}, from step {block[0] + 1}"
            # Noise that repeats with a row in training would be something to learn from.
            keys = {False: row_keys(1, number) + block.astype(np.uint64), True: value_keys(rows)}
            sums.append([r.read(name, uses, keys[test], test).sum(axis=0) for r, test in readers])
        return np.asarray(np.sum(sums, axis=0) / len(steps))

    numbers = range(len(sequences))
    with one_blas_thread():
        if any(responder.measures for responder, _ in readers):  # on the caller's thread
            return np.stack(list(map(means, numbers)), axis=1)
        return np.stack(side_by_side(means, numbers), axis=1)
