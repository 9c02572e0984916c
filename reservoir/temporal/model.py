"""A readout for a time series, grown in rounds.

Each round adds nodes where the last readout still errs, and they may be driven by that readout's
output as well as by past inputs. The readout itself sees nothing but readings. No true output is
ever fed back, and nothing is chosen on the test rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.device.calibrated import CalibratedDevice, SeriesReader
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.readout.cholesky import one_blas_thread, side_by_side
from mesoq.reservoir.readout.ridge import Linear, fit_in_time
from mesoq.reservoir.temporal.encodings import Pairs, SeriesEncoding, delayed, untrained_encoding
from mesoq.reservoir.temporal.screening import choose_nodes
from mesoq.typing import Floats, Singles

ROUNDS = 3
MAX_FEATURES = 600_000_000  # steps times nodes
_USUAL_NODES = {"table": 1200, "every": 150}
_PENALTIES = np.logspace(-5, 5, 11, dtype=np.float64)


@dataclass(frozen=True)
class SeriesTask:
    """Row t of ``inputs`` is what is known at step t, the latest value first."""

    inputs: Floats
    targets: Floats
    training: slice  # what follows is the test
    in_time: bool  # whether a row may draw on the rows before it

    def node_count(self, setup: PatternChoice, gates: int, wanted: int = 0) -> int:
        if setup.encoding == "pixels":
            bits = setup.bit_count(gates)
            if bits > self.inputs.shape[1]:
                raise InputError(f"{bits} bits need a --window of at least {bits}")
            nodes = setup.pattern_count(gates) >> bits
        else:
            rows = len(self.targets[self.training])
            nodes = wanted or min(_USUAL_NODES[setup.sampling], max(30, rows // 3))
        if nodes * len(self.targets) > MAX_FEATURES:
            raise InputError(f"steps times --nodes must be at most {MAX_FEATURES:,}")
        return nodes


@dataclass(frozen=True)
class SeriesModel:
    first: Linear  # of the inputs alone; it only drives gates
    rounds: list[tuple[SeriesEncoding, Linear]]
    in_time: bool

    def predict(self, inputs: Floats, read: SeriesReader, call: int = 0) -> Floats:
        """Each ``call`` gets noise of its own."""
        predicted, features = self.first(inputs)[:, 0], np.zeros((len(inputs), 0), np.float32)
        for number, (encoding, readout) in enumerate(self.rounds):
            uses = encoding.uses(_signals(inputs, predicted, self.in_time))
            features = np.hstack([features, encoding.pool(read(call * ROUNDS + number, uses, 0))])
            predicted = readout(features)[:, 0]
        return predicted


def fit_series(
    task: SeriesTask,
    setup: PatternChoice,
    gates: int,
    nodes: int,
    read: SeriesReader,
    noise: float = 0.0,
) -> tuple[SeriesModel, Floats]:
    """The model, and its output at every step. ``noise`` is that of a table's readings."""
    rows, rng = task.training, setup.rng("nodes")
    wanted = task.targets[rows]
    first = fit_in_time(task.inputs[rows], wanted, _PENALTIES)
    predicted, rounds = first(task.inputs)[:, 0], []
    features: Singles = np.empty((len(predicted), nodes), np.float32)
    count = 1 if setup.encoding == "pixels" else min(ROUNDS, nodes)
    for number in range(count):
        start, stop = nodes * number // count, nodes * (number + 1) // count
        signals = _signals(task.inputs, predicted, task.in_time)
        encoding: SeriesEncoding
        if setup.encoding == "pixels":
            encoding = untrained_encoding(setup, gates, nodes, task.inputs[rows])
        else:
            importance = _importance(signals[rows], wanted, first)
            with one_blas_thread():
                pairs, leaks = choose_nodes(
                    signals[rows],
                    wanted - predicted[rows],
                    importance,
                    stop - start,
                    task.in_time,
                    rng,
                )
            encoding = Pairs.draw(setup.grid(gates), pairs, signals[rows], rng).leaking(leaks)
        features[:, start:stop] = encoding.pool(read(number, encoding.uses(signals), rows.stop))
        readout = fit_readout(features[rows, :stop], wanted, noise)
        predicted = readout(features[:, :stop])[:, 0]
        rounds.append((encoding, readout))
    return SeriesModel(first, rounds, task.in_time), predicted


def fit_readout(features: Singles, wanted: Floats, noise: float) -> Linear:
    # A table's own error differs between training and test, which validation cannot show.
    return fit_in_time(features, wanted, _PENALTIES, least=0.5 * len(wanted) * noise**2)


def fit_with_controls(
    task: SeriesTask,
    bench: CalibratedDevice,
    nodes: int,
    advance: Callable[[int], None] = lambda count: None,
) -> dict[str, tuple[SeriesModel, Floats]]:
    """The device first. Each control chooses its own nodes and penalty, by the same rules."""
    readers = bench.series_readers()

    def fit(name: str) -> tuple[SeriesModel, Floats]:
        noise = bench.table.noise if name == "device" and bench.table else 0.0
        found = fit_series(task, bench.setup, bench.probe.gates, nodes, readers[name], noise)
        advance(1)
        return found

    # A device that is measured as it goes stays on the caller's thread.
    found = {"device": fit("device")} if bench.table is None else {}
    names = [name for name in readers if name not in found]
    return found | dict(zip(names, side_by_side(fit, names), strict=True))


def _signals(inputs: Floats, predicted: Floats, in_time: bool) -> Floats:
    if not in_time:
        return np.column_stack([inputs, predicted])
    past = delayed(predicted, 11)[:, 1:]
    return np.column_stack([inputs, predicted, *(past[:, :n].mean(axis=1) for n in (1, 3, 10))])


def _importance(signals: Floats, wanted: Floats, first: Linear) -> Floats:
    """Weights in linear fits. The present prediction would take all, so it has none."""
    inputs, spread = len(first.weights), signals.std(axis=0)
    scaled = signals / np.where(spread > 0, spread, np.inf)
    scaled[:, inputs] = 0
    importance = abs(fit_in_time(scaled, wanted, _PENALTIES).weights[:, 0])
    importance[:inputs] += abs(first.weights[:, 0]) * spread[:inputs]
    return np.asarray(importance)
