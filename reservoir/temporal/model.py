"""Learning from rows of numbers: a table, or windows of a series.

Nodes are random mixes of all inputs, or pairs of signals, whichever does better on validation
rows. Mixes that fit nearly exactly are then bred. Pairs are grown in rounds. Each round adds nodes
where the last readout still errs, and they may be driven by that readout's output as well as by the
inputs. The readout itself sees nothing but readings.
No true output is ever fed back, and nothing is chosen on the test rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import Responder, row_keys, value_keys
from mesoq.reservoir.readout.ridge import Linear, Matrix, Split, fit_ridge
from mesoq.reservoir.task import (
    Advance,
    Demand,
    Fit,
    Settings,
    Task,
    input_scales,
    no_rows,
    spreads,
    unwatched,
)
from mesoq.reservoir.temporal.breeding import bred
from mesoq.reservoir.temporal.encodings import (
    Bits,
    Mixes,
    Pairs,
    RowEncoding,
    delayed,
    untrained_encoding,
)
from mesoq.reservoir.threads import one_blas_thread, side_by_side
from mesoq.typing import Floats, Integers, Singles

ROUNDS = 3
MAX_FEATURES = 600_000_000  # rows times nodes
MAX_COLUMNS = 10_000
_USUAL_NODES = {"table": 1200, "every": 150}
_NODES_WITH_MEMORY = 900  # running means average the noise down, so fewer will do
_PILOT_ROWS = 2000  # a pilot is a small fit, on which a setting is tried
_PILOT_NODES = 300
_PILOT_NODES_WITH_MEMORY = 150
_PENALTIES = np.logspace(-5, 5, 11, dtype=np.float64)
_USUAL_RUNG = 5  # where the search for a penalty starts
_GAINS = (0.0625, 0.125, 0.25, 0.5, 1.0, 2.0)  # of mixes, in correlation voltages
_USUAL_GAIN = 3  # its place among them
_NEARLY_EXACT = 0.05**2  # of the variance: an error that the readings' noise can well explain
_SCREENED_ROWS = 8000  # of a long series, the latest so many choose the nodes
_MOST_FED_BACK = 4  # of several outputs, so many combinations may drive gates
_RECENT_STEPS = (1, 3, 10)  # the outputs' means over so many past steps may drive gates too
_MOST_PAIRED_COLUMNS = 300  # every product of two columns is screened
_FEWEST_PAIRED_ROWS = 500  # on a smaller table, pairs are chosen by chance
_FEWEST_PAIRED_STEPS = 100  # with memory, mixes lack the running means, so pairs pay sooner


class Round(NamedTuple):
    """The nodes that one round adds, and the readout of all nodes so far."""

    encoding: RowEncoding
    readout: Linear
    shift: Singles  # see `Responder.shift`


class Mixing(NamedTuple):
    """How random mixes scale the inputs, and whether they are bred."""

    scaling: int  # of `input_scales`
    gain: float
    breeding_penalty: float = 0.0  # for one row; 0: they stay as they were drawn


@dataclass(frozen=True)
class RowModel:
    """Rounds of nodes and readouts, from rows (rows, columns) to outputs (rows, outputs)."""

    kind: ClassVar[str] = "rows"

    rounds: list[Round]
    first: Linear | None  # of the inputs alone; it only drives gates
    fed_back: Floats  # (outputs, signals): the combinations of outputs that drive gates
    memory: bool = False
    reads_test_passes: bool = True  # of a table, and not those that it was trained on

    def demand(self, responder: Responder) -> Demand:
        """One reading for each node."""
        return Demand(len(self.rounds[-1].readout.weights), not responder.measures)

    def predict(self, inputs: Floats, responder: Responder, call: int = 0) -> Floats:
        """Outputs for new rows, which with ``memory`` are one unbroken stretch of time."""
        stand_alone = self.reads_test_passes and not self.memory
        keys = value_keys(inputs) if stand_alone else row_keys(len(inputs), 0)
        features = np.empty((len(inputs), self.demand(responder).readings_per_item), np.float32)
        outputs = self.first(inputs) if self.first else None
        for number, (encoding, readout, shift) in enumerate(self.rounds):
            with one_blas_thread():
                signals = _signals(inputs, outputs, self.fed_back, self.memory, no_rows())
                uses = encoding.uses(signals)
            stage = f"prediction {call + 1}, round {number + 1}"
            round_keys = keys + row_keys(1, call * ROUNDS + number)
            readings = responder.on(encoding.grid).read(
                stage, uses, round_keys, self.reads_test_passes
            )
            readings -= shift
            known = features[:, : len(readout.weights)]
            known[:, -readings.shape[1] :] = encoding.pool(readings, no_rows())
            outputs = readout(known)
        assert outputs is not None
        return outputs

    def arrays(self) -> dict[str, Any]:
        """The model as named arrays."""
        arrays = prefixed("rows", vars(self) | {"rounds": len(self.rounds), "first": None})
        if self.first:
            arrays |= prefixed("first", vars(self.first))
        for number, (encoding, readout, shift) in enumerate(self.rounds):
            arrays |= prefixed(f"encoding{number}", vars(encoding))
            arrays |= prefixed(f"readout{number}", vars(readout))
            arrays[f"round{number}.shift"] = shift
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "RowModel":
        """The inverse of `arrays`."""
        fields, first = section("rows", arrays), section("first", arrays)
        rounds = []
        for number in range(fields.pop("rounds")):
            stored = section(f"encoding{number}", arrays)
            kind = Bits if "bits" in stored else Mixes if "masks" in stored else Pairs
            readout = Linear(**section(f"readout{number}", arrays))
            rounds.append(Round(kind(**stored), readout, arrays[f"round{number}.shift"]))
        return cls(rounds, Linear(**first) if first else None, **fields)


@dataclass(frozen=True)
class RowMethod:
    """Mixes in one round, pairs of signals in three, or with ``pixels`` the paper's bits in one."""

    settings: Settings

    def demand(self, task: Task) -> Demand:
        """Each split has nodes of its own, and reads every row. Refuses too large a task."""
        choice = self.settings.choice
        nodes = _USUAL_NODES[choice.sampling]
        if task.memory:
            nodes = min(nodes, _NODES_WITH_MEMORY)
        nodes = self.settings.nodes or nodes
        if choice.encoding == "pixels":
            bits = choice.bit_count(self.settings.gates)
            if bits > task.inputs.shape[1]:
                raise InputError(f"{bits} bits need a --window of at least {bits}")
            nodes = choice.pattern_count(self.settings.gates) >> bits
        if task.inputs.shape[1] > MAX_COLUMNS:
            raise InputError(f"a row's inputs, times the window, must be at most {MAX_COLUMNS:,}")
        if nodes * len(task.targets) > MAX_FEATURES:
            raise InputError(f"steps times --nodes must be at most {MAX_FEATURES:,}")
        return Demand(nodes, choice.sampling == "table", len(task.targets) * len(task.all_splits))

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Advance = unwatched
    ) -> dict[str, Fit]:
        """Each responder chooses its own nodes and penalty for each split, by the same rules."""
        splits, nodes = task.all_splits, self.demand(task).readings_per_item
        is_masked = self.settings.choice.encoding == "masked"

        def fitted(job: tuple[str, int]) -> tuple[RowModel, Floats]:
            name, number = job
            split, responder = splits[number], responders[name]
            with one_blas_thread():
                mixing = self._best_mixing(task, split, responder, nodes) if is_masked else None
                found = self.grown(task, split, responder, nodes, mixing, number * ROUNDS)
            advance(0 if number else 1)
            return found

        # A device that is measured as it goes stays on the caller's thread.
        jobs = list(product(responders, range(len(splits))))
        found = {job: fitted(job) for job in jobs if responders[job[0]].measures}
        rest = [job for job in jobs if job not in found]
        found |= dict(zip(rest, side_by_side(fitted, rest), strict=True))
        return {
            name: Fit(
                *task.parted([found[name, number][1] for number in range(len(splits))]),
                found[name, task.kept_split][0],
                details={"nodes": nodes},
                chosen={"nodes": nodes} if is_masked else {},
            )
            for name in responders
        }

    def _best_mixing(
        self, task: Task, split: Split, responder: Responder, nodes: int
    ) -> Mixing | None:
        """The best scaling and gain of mixes, or None where pairs do better. It reads nothing."""
        nodes = min(nodes, _PILOT_NODES_WITH_MEMORY if task.memory else _PILOT_NODES)
        can_breed = not (responder.measures or task.memory or task.classes)
        responder, small = responder.stand_in(), task.thinned(split, _PILOT_ROWS)

        @cache
        def readout(mixing: Mixing) -> Linear:
            return self.grown(small, small.splits[0], responder, nodes, mixing)[0].rounds[0].readout

        def loss(mixing: Mixing) -> float:
            return readout(mixing).loss

        def best_of(scaling: int, places: range) -> tuple[int, float]:
            losses = side_by_side(loss, [Mixing(scaling, _GAINS[place]) for place in places])
            return places[np.argmin(losses)], min(losses)

        tried = [
            Mixing(scaling, _GAINS[_descend(partial(best_of, scaling), len(_GAINS), _USUAL_GAIN)])
            for scaling in range(len(input_scales(small.inputs)))
        ]
        best = min(tried, key=loss)
        variance = np.var(small.wanted / Fitter(small, small.splits[0]).scales, axis=0).sum()
        if can_breed and len(small.inputs) >= _PILOT_ROWS and loss(best) < _NEARLY_EXACT * variance:
            best = best._replace(breeding_penalty=readout(best).penalty / _PILOT_ROWS)
        fewest = _FEWEST_PAIRED_STEPS if task.memory else _FEWEST_PAIRED_ROWS
        if len(task.training(split)) < fewest or task.inputs.shape[1] > _MOST_PAIRED_COLUMNS:
            return best
        # Pairs are fitted to the targets, so only rows that they never saw can judge them.
        pilot = task.pilot(split, _PILOT_ROWS)

        def unseen_loss(mixing: Mixing | None) -> float:
            return pilot.test_loss(self.grown(pilot, pilot.splits[0], responder, nodes, mixing)[1])

        mixed, paired = side_by_side(unseen_loss, [best, None])
        return best if mixed <= paired else None

    def grown(
        self,
        task: Task,
        split: Split,
        responder: Responder,
        nodes: int,
        mixing: Mixing | None,
        first_round: int = 0,
    ) -> tuple[RowModel, Floats]:
        """One split's model with these mixes, or else with pairs, and its outputs for every row."""
        choice, gates = self.settings.choice, self.settings.gates
        fitter, grid, rng = Fitter(task, split), choice.grid(gates).finer(), choice.rng("nodes")
        rows = fitter.rows[-_SCREENED_ROWS:] if task.memory else fitter.rows
        is_paired = mixing is None and choice.encoding == "masked"
        first = fitter.linear(task.inputs) if is_paired else None
        outputs = first(task.inputs) if first else None
        fed_back = _main_directions(task.wanted[rows], fitter.scales)
        features: Singles = np.empty((len(task.inputs), nodes), np.float32)
        total = min(ROUNDS, nodes) if is_paired else 1
        rounds = []
        for number in range(total):
            start, stop = nodes * number // total, nodes * (number + 1) // total
            signals = _signals(task.inputs, outputs, fed_back, task.memory, task.starts)
            seen = signals[rows]
            encoding: RowEncoding
            if first and outputs is not None:
                errors = (task.wanted - outputs)[rows]
                errors = errors @ _main_directions(errors, fitter.scales)
                importance = fitter.importance(signals, first, fed_back.shape[1])
                encoding = Pairs.chosen(
                    grid, seen, errors, importance, stop - start, task.memory, rng
                )
            elif mixing:
                scales = input_scales(seen)[-mixing.scaling]
                draw = partial(Mixes.draw, grid, seen, scales, mixing.gain)
                encoding = draw(nodes, choice.seed)
                if penalty := mixing.breeding_penalty:
                    lookup, targets = (
                        responder.on(grid).lookups[0],
                        task.wanted[rows] / fitter.scales,
                    )
                    encoding = bred(encoding, draw, lookup, seen, targets, penalty, rng)
            else:
                encoding = untrained_encoding(choice, gates, nodes, seen)
            readings, shift = responder.on(encoding.grid).read_rows(
                first_round + number, encoding.uses(signals), split.test
            )
            features[:, start:stop] = encoding.pool(readings, task.starts)
            readout = fitter.readout(features[:, :stop], responder.noise)
            outputs = readout(features[:, :stop])
            rounds.append(Round(encoding, readout, shift))
        assert outputs is not None
        return RowModel(rounds, first, fed_back, task.memory), outputs


class Fitter:
    """Linear fits to one split's training rows, in which each target counts alike."""

    def __init__(self, task: Task, split: Split) -> None:
        self.rows = task.training(split)
        self.scales = np.ones(task.wanted.shape[1])
        if not task.classes and len(self.scales) > 1:
            self.scales = np.nan_to_num(spreads(task.wanted[self.rows]), posinf=1.0)
        self._task, self._split = task, split
        self._rung = _USUAL_RUNG
        self._known: dict[str, Matrix] = {}

    def ridge(self, features: Matrix, ladder: Floats = _PENALTIES, **options: Any) -> Linear:
        """The fit with the best of the penalties. ``options`` are those of `fit_ridge`."""
        wanted, weights = self._task.wanted / self.scales, self._task.weights
        (fit,) = fit_ridge(
            features, wanted, [self._split], ladder, rows=self.rows, weights=weights, **options
        )
        return replace(
            fit, weights=fit.weights * self.scales, intercept=fit.intercept * self.scales
        )

    def linear(self, inputs: Floats) -> Linear:
        """The fit to inputs in any units: each is penalised as if it had a spread of one."""
        spread = spreads(inputs[self.rows])
        fit = self.ridge(inputs / spread)
        return replace(fit, weights=fit.weights / spread[:, None])

    def readout(self, features: Singles, noise: float) -> Linear:
        """For readings with this noise, which have only gained columns since the last call."""
        # A table's own error differs between training and test, which validation cannot show.
        least = 0.5 * len(self.rows) * noise**2
        fits = {}

        def best_of(rungs: range) -> tuple[int, float]:
            fit = self.ridge(features, _PENALTIES[rungs], least=least, known=self._known)
            fits[rungs[fit.rung]] = fit
            return rungs[fit.rung], fit.loss

        self._rung = _descend(best_of, len(_PENALTIES), self._rung)
        return fits[self._rung]

    def importance(self, signals: Floats, first: Linear, fed_back: int) -> Floats:
        """Each signal's weight in linear fits. The present outputs would take all, and get none."""
        inputs, spread = len(first.weights), spreads(signals[self.rows])
        scaled = signals / spread
        scaled[:, inputs : inputs + fed_back] = 0
        importance = np.linalg.norm(self.ridge(scaled).weights / self.scales, axis=1)
        of_inputs = np.linalg.norm(first.weights / self.scales, axis=1)
        importance[:inputs] += of_inputs * np.nan_to_num(spread[:inputs], posinf=0.0)
        return np.asarray(importance)


def _descend(best_of: Callable[[range], tuple[int, float]], count: int, start: int) -> int:
    """The place among ``count`` where a loss with one minimum is least.

    ``best_of`` tries a few places at once, and gives the best of them with its loss.
    """
    best, least = start, np.inf
    while True:
        place, loss = best_of(range(max(start - 1, 0), min(start + 2, count)))
        if loss >= least:
            return best
        if place in (start, 0, count - 1):
            return place
        best, least, start = place, loss, 2 * place - start


def _main_directions(values: Floats, scales: Floats) -> Floats:
    """(outputs, few): the outputs themselves, or of many the combinations that vary most."""
    if len(scales) <= _MOST_FED_BACK:
        return np.diag(1 / scales)
    vectors = np.linalg.eigh(np.cov(values / scales, rowvar=False, ddof=0))[1]
    return np.asarray(vectors[:, : -_MOST_FED_BACK - 1 : -1] / scales[:, None])


def _signals(
    inputs: Floats, outputs: Floats | None, fed_back: Floats, memory: bool, starts: Integers
) -> Floats:
    """What may drive a gate: the inputs, the outputs so far, and with memory their recent means."""
    if outputs is None:
        return inputs
    now = outputs @ fed_back
    if not memory:
        return np.hstack([inputs, now])
    past = delayed(now, 1 + max(_RECENT_STEPS), starts).reshape(len(now), -1, now.shape[1])[:, 1:]
    return np.hstack([inputs, now, *(past[:, :steps].mean(axis=1) for steps in _RECENT_STEPS)])
