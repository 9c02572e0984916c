"""Learning from rows of numbers: a table, or windows of a series.

The readout is grown in rounds. Each round adds nodes where the last readout still errs, and they
may be driven by that readout's output as well as by the inputs. The readout itself sees nothing
but readings. No true output is ever fed back, and nothing is chosen on the test rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, product, takewhile
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import Responder, row_keys, value_keys
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.readout.ridge import Linear, Matrix, Split, fit_ridges
from mesoq.reservoir.task import Fit, Task, input_scales, no_rows, spreads
from mesoq.reservoir.temporal.encodings import (
    Bits,
    Mixes,
    Pairs,
    RowEncoding,
    delayed,
    pooled,
    untrained_encoding,
)
from mesoq.reservoir.threads import one_blas_thread, side_by_side
from mesoq.typing import Floats, Integers, Singles

ROUNDS = 3
MAX_FEATURES = 600_000_000  # rows times nodes
MAX_COLUMNS = 10_000
PILOT_ROWS, PILOT_NODES = 2000, 150
_USUAL_NODES = {"table": 1200, "every": 150}
_PENALTIES = np.logspace(-5, 5, 11, dtype=np.float64)
_USUAL_RUNG = 5
_SCREENED_ROWS = 8000
_NODES_WITH_MEMORY = 600  # tuned; running means average the noise down, so fewer will do
_MOST_FED_BACK = 4  # of several outputs, so many combinations may drive gates
_GAINS = (0.0625, 0.125, 0.25, 0.5, 1.0, 2.0)  # of mixes, in correlation voltages
_MOST_PAIRED_COLUMNS, _FEWEST_PAIRED_ROWS = 300, 500

Found = TypeVar("Found")


class Round(NamedTuple):
    """The nodes that one round adds, and the readout of all nodes so far."""

    encoding: RowEncoding
    readout: Linear
    shift: Singles | None  # see `Responder.shift`; None in format 1, which reads the training half


@dataclass(frozen=True)
class RowModel:
    """Rounds of nodes and readouts, from rows (rows, columns) to outputs (rows, outputs)."""

    kind: ClassVar[str] = "rows"
    applied: ClassVar[bool] = False

    rounds: list[Round]
    first: Linear | None  # of the inputs alone; it only drives gates
    fed_back: Floats  # (outputs, signals): the combinations of outputs that drive gates
    memory: bool = False
    tuned: bool = False

    @property
    def readings_per_item(self) -> int:
        """One for each node."""
        return len(self.rounds[-1].readout.weights)

    def predict(self, inputs: Floats, responder: Responder, call: int = 0) -> Floats:
        """Outputs for new rows, which with ``memory`` are one unbroken stretch of time."""
        features = np.empty((len(inputs), self.readings_per_item), np.float32)
        outputs, start = self.first(inputs) if self.first else None, 0
        keys = row_keys(len(inputs), 0)
        if not self.memory and self.rounds[0].shift is not None:
            keys = value_keys(inputs)
        for number, (encoding, readout, shift) in enumerate(self.rounds):
            with one_blas_thread():
                signals = _signals(inputs, outputs, self.fed_back, self.memory, no_rows())
                uses = encoding.uses(signals)
            stage = f"prediction {call + 1}, round {number + 1}"
            own = keys + np.uint64((call * ROUNDS + number) << 40)
            readings = responder.on(encoding.grid).read(stage, uses, own, test=shift is not None)
            if shift is not None:
                readings -= shift
            features[:, start : len(readout.weights)] = pooled(encoding, readings, no_rows())
            start = len(readout.weights)
            outputs = readout(features[:, :start])
        assert outputs is not None
        return outputs

    def refitted(self, task: Task, responder: Responder) -> "RowModel":
        """As many nodes, chosen and fitted again."""
        method = RowMethod(
            responder.choice, responder.probe.gates, self.readings_per_item, self.tuned
        )
        return method.fit_split(task, task.final or task.splits[0], responder)[0]

    def arrays(self) -> dict[str, Any]:
        """The model as named arrays."""
        arrays = {"fed_back": self.fed_back, "memory": self.memory, "tuned": self.tuned}
        arrays = prefixed("rows", arrays) | prefixed(
            "first", vars(self.first) if self.first else {}
        )
        for number, (encoding, readout, shift) in enumerate(self.rounds):
            arrays |= prefixed(f"encoding{number}", vars(encoding))
            arrays |= prefixed(f"readout{number}", vars(readout))
            arrays |= prefixed(f"round{number}", {"shift": shift})
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "RowModel":
        """The inverse of `arrays`."""
        rounds = []
        for number in takewhile(lambda n: not n or f"readout{n}.weights" in arrays, count()):
            stored = section(f"encoding{number}", arrays)
            kind = Bits if "bits" in stored else Mixes if "masks" in stored else Pairs
            readout = Linear(**section(f"readout{number}", arrays))
            rounds.append(Round(kind(**stored), readout, arrays.get(f"round{number}.shift")))
        first = section("first", arrays)
        others: dict[str, Any] = {"fed_back": np.ones((1, 1))} | section("rows", arrays)
        return cls(rounds, Linear(**first) if first else None, **others)


@dataclass(frozen=True)
class RowMethod:
    """Pairs of signals in three rounds, or the paper's bits in one.

    ``tuned`` also tries random mixes of all inputs at several gains, keeps whichever does best on
    validation rows, and reads between the grid's points.
    """

    applied: ClassVar[bool] = False

    choice: PatternChoice
    gates: int
    nodes: int = 0  # 0: to suit the task and the sampling
    tuned: bool = False
    interpolated: bool = False  # read between the grid's points, even if not tuned

    def readings_per_item(self, task: Task) -> int:
        """The number of nodes. Refuses a task that is too large."""
        nodes = self.nodes or _USUAL_NODES[self.choice.sampling]
        if self.choice.encoding == "pixels":
            bits = self.choice.bit_count(self.gates)
            if bits > task.inputs.shape[1]:
                raise InputError(f"{bits} bits need a --window of at least {bits}")
            nodes = self.choice.pattern_count(self.gates) >> bits
        elif not self.nodes and not self.tuned:
            nodes = min(nodes, max(30, len(task.training(task.splits[0])) // 3))
        elif not self.nodes and task.memory:
            nodes = min(nodes, _NODES_WITH_MEMORY)
        if task.inputs.shape[1] > MAX_COLUMNS:
            raise InputError(f"a row's inputs, times the window, must be at most {MAX_COLUMNS:,}")
        if nodes * len(task.targets) > MAX_FEATURES:
            raise InputError(f"steps times --nodes must be at most {MAX_FEATURES:,}")
        return nodes

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Callable[[int], None]
    ) -> dict[str, Fit]:
        """Each responder chooses its own nodes and penalty for each split, by the same rules."""
        splits = task.all_splits

        def one(job: tuple[str, int]) -> tuple[RowModel, Floats]:
            name, number = job
            found = self.fit_split(task, splits[number], responders[name], number * ROUNDS)
            advance(number == len(splits) - 1)
            return found

        # A device that is measured as it goes stays on the caller's thread.
        jobs = list(product(responders, range(len(splits))))
        found = {job: one(job) for job in jobs if responders[job[0]].measures}
        rest = [job for job in jobs if job not in found]
        found |= dict(zip(rest, side_by_side(one, rest), strict=True))
        fits = {}
        for name in responders:
            pairs = [(split, found[name, n][1]) for n, split in enumerate(task.splits)]
            test = np.vstack([outputs[split.test] for split, outputs in pairs])
            training = [task.answers(outputs[task.training(split)]) for split, outputs in pairs]
            details = {"test_loss": task.loss(test, task.tested)} if len(test) else {}
            model = found[name, len(splits) - 1 if task.final else 0][0]
            fits[name] = Fit(model, task.answers(test), training, details)
        return fits

    def fit_split(
        self, task: Task, split: Split, responder: Responder, first_round: int = 0
    ) -> tuple[RowModel, Floats]:
        """One split's model, and its outputs for every row."""
        with one_blas_thread():
            nodes, mixing = self.readings_per_item(task), None
            if self.tuned and self.choice.encoding != "pixels":
                mixing = self._best_mixing(task, split, responder.stand_in())
            return self._grown(task, split, responder, nodes, mixing, first_round)

    def _best_mixing(self, task: Task, split: Split, responder: Responder) -> "_Mixing | None":
        """The best scaling and gain of mixes, or None where pairs do better."""
        nodes = min(PILOT_NODES * (1 if task.memory else 2), self.readings_per_item(task))
        training, small = task.training(split), task.thinned(split, PILOT_ROWS)

        @cache
        def loss(mixing: _Mixing) -> float:
            model = self._grown(small, small.splits[0], responder, nodes, mixing)[0]
            return model.rounds[0].readout.loss

        def best_gain(scaling: int) -> _Mixing:
            def best_of(places: range) -> tuple[int, float, _Mixing]:
                tried = [_Mixing(scaling, _GAINS[place]) for place in places]
                best = int(np.argmin(side_by_side(loss, tried)))
                return best, loss(tried[best]), tried[best]

            return _descended(best_of, len(_GAINS), _GAINS.index(0.5))[1]

        best = min(map(best_gain, range(len(input_scales(small.inputs)))), key=loss)
        if len(training) < _FEWEST_PAIRED_ROWS or task.inputs.shape[1] > _MOST_PAIRED_COLUMNS:
            return best
        # Pairs are fitted to the targets, so only rows that they never saw can judge them.
        pilot = task.pilot(split, PILOT_ROWS)

        def unseen_loss(mixing: _Mixing | None) -> float:
            outputs = self._grown(pilot, pilot.splits[0], responder, nodes, mixing)[1]
            return pilot.loss(outputs[pilot.tested], pilot.tested)

        mixed, paired = side_by_side(unseen_loss, [best, None])
        return best if mixed <= paired else None

    def _grown(
        self,
        task: Task,
        split: Split,
        responder: Responder,
        nodes: int,
        mixing: "_Mixing | None",
        first_round: int = 0,
    ) -> tuple[RowModel, Floats]:
        fitter, rng = _Fitter(task, split, self.tuned), self.choice.rng("nodes")
        rows, grid = fitter.rows, self.choice.grid(self.gates)
        if self.tuned and task.memory:  # nodes are chosen on these, and fitted on all
            rows = rows[-_SCREENED_ROWS:]
        paired = mixing is None and self.choice.encoding != "pixels"
        first = (
            (fitter.standardised if self.tuned else fitter.ridge)(task.inputs) if paired else None
        )
        outputs, rounds = first(task.inputs) if first else None, []
        fed_back = _main_directions(fitter.wanted[rows], fitter.scales)
        features: Singles = np.empty((len(task.inputs), nodes), np.float32)
        total = min(ROUNDS, nodes) if paired else 1
        for number in range(total):
            start, stop = nodes * number // total, nodes * (number + 1) // total
            signals = _signals(task.inputs, outputs, fed_back, task.memory, task.starts)
            seen = signals[rows]
            encoding: RowEncoding
            if first and outputs is not None:
                errors = (fitter.wanted - outputs)[rows]
                encoding = Pairs.chosen(
                    grid.finer() if self.tuned or self.interpolated else grid,
                    seen,
                    errors @ _main_directions(errors, fitter.scales),
                    fitter.importance(signals, first, fed_back.shape[1]),
                    stop - start,
                    task.memory,
                    rng,
                )
            elif mixing:
                scales = input_scales(seen)[-mixing.scaling]
                encoding = Mixes.draw(
                    grid.finer(), seen, scales, mixing.gain, nodes, self.choice.seed
                )
            else:
                encoding = untrained_encoding(self.choice, self.gates, nodes, seen)
            readings, shift = responder.on(encoding.grid).read_rows(
                first_round + number, encoding.uses(signals), split.test
            )
            features[:, start:stop] = pooled(encoding, readings, task.starts)
            readout = fitter.readout(features[:, :stop], responder.noise)
            outputs = readout(features[:, :stop])
            rounds.append(Round(encoding, readout, shift))
        assert outputs is not None
        return RowModel(rounds, first, fed_back, task.memory, self.tuned), outputs


class _Mixing(NamedTuple):
    scaling: int  # of `input_scales`
    gain: float


class _Fitter:
    """Linear fits to one split's training rows, in which each target counts alike."""

    def __init__(self, task: Task, split: Split, quick: bool = False) -> None:
        self.rows, self.split, self.wanted = task.training(split), split, task.wanted
        self.scales = np.ones(self.wanted.shape[1])
        if not task.classes and len(self.scales) > 1:
            self.scales = np.nan_to_num(spreads(self.wanted[self.rows]), posinf=1.0)
        self.quick, self.rung, self.known = quick, _USUAL_RUNG, dict[str, Matrix]()

    def ridge(self, features: Matrix) -> Linear:
        return self._tried(features, _PENALTIES, 0.0, {})

    def readout(self, features: Singles, noise: float) -> Linear:
        """For features that have only gained columns since the last call."""
        # A table's own error differs between training and test, which validation cannot show.
        least = 0.5 * len(self.rows) * noise**2
        if not self.quick:
            return self._tried(features, _PENALTIES, least, self.known)

        def best_of(rungs: range) -> tuple[int, float, Linear]:
            fit = self._tried(features, _PENALTIES[rungs], least, self.known)
            return fit.rung, fit.loss, fit

        self.rung, fit = _descended(best_of, len(_PENALTIES), self.rung)
        return fit

    def _tried(
        self, features: Matrix, ladder: Floats, least: float, known: dict[str, Matrix]
    ) -> Linear:
        wanted = self.wanted / self.scales
        ((fit,),) = fit_ridges(
            [features], wanted, [self.split], ladder, least, rows=self.rows, known=known
        )
        return replace(
            fit, weights=fit.weights * self.scales, intercept=fit.intercept * self.scales
        )

    def standardised(self, features: Floats) -> Linear:
        spread = spreads(features[self.rows])
        fit = self.ridge(features / spread)
        return replace(fit, weights=fit.weights / spread[:, None])

    def importance(self, signals: Floats, first: Linear, fed_back: int) -> Floats:
        """Each signal's weight in linear fits. The present outputs would take all, and get none."""
        inputs, spread = len(first.weights), spreads(signals[self.rows])
        scaled = signals / spread
        scaled[:, inputs : inputs + fed_back] = 0
        importance = np.linalg.norm(self.ridge(scaled).weights / self.scales, axis=1)
        own = np.linalg.norm(first.weights / self.scales, axis=1)
        importance[:inputs] += own * np.nan_to_num(spread[:inputs], posinf=0.0)
        return np.asarray(importance)


def fit_readout(task: Task, features: Singles, noise: float) -> Linear:
    """The first split's readout for fixed features, read from a table with this ``noise``."""
    return _Fitter(task, task.splits[0]).readout(features, noise)


def _descended(
    best_of: Callable[[range], tuple[int, float, Found]], count: int, start: int
) -> tuple[int, Found]:
    """The place among ``count`` where a loss with one minimum is least, and what was found there.

    ``best_of`` tries some places, and gives the best one's index among them, its loss and result.
    """
    best: tuple[int, float, Found] | None = None
    while True:
        places = range(max(start - 1, 0), min(start + 2, count))
        index, loss, found = best_of(places)
        if best and not loss < best[1]:
            return best[0], best[2]
        best = places[index], loss, found
        if places[index] in (start, 0, count - 1):
            return best[0], found
        start = 2 * places[index] - start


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
    past = delayed(now, 11, starts).reshape(len(now), 11, -1)[:, 1:]
    return np.hstack([inputs, now, *(past[:, :steps].mean(axis=1) for steps in (1, 3, 10))])
