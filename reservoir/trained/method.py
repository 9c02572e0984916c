"""The experiment: train masks through the table, then apply each test item to the sample."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mesoq.errors import FaultError, InputError
from mesoq.reservoir.arrays import save_arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.device.tables import MAX_READINGS, measure_table
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.task import Advance, Answers, Demand, Fit, Settings, Task, unwatched
from mesoq.reservoir.threads import side_by_side
from mesoq.reservoir.trained import MAX_READINGS_PER_ITEM, require_torch
from mesoq.reservoir.trained.applying import TOLERANCE, apply
from mesoq.reservoir.trained.budgets import budget_readouts, budgets
from mesoq.reservoir.trained.frames import frames_of
from mesoq.reservoir.trained.model import BLOCK, TrainedModel, surface_of
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats, Integers

log = logging.getLogger(__name__)

MODELS = (TrainedModel,)

_MOST_BLOCKS = 40
_MOST_SPLITS = 100
_MOST_FAILURES = 3  # new tables in a row that the sample does not follow
_FINE_TOLERANCE = 0.04  # of the height: a value suffers from a change that a class would not feel
_ITEMS_AT_ONCE = 4096


def build(task: Task, settings: Settings) -> "TrainedMasks":
    """The method with these settings."""
    return TrainedMasks(settings.readings, settings.choice.seed, settings.folder)


@dataclass(frozen=True)
class TrainedMasks:
    """The `Method` behind ``--encoding trained``.

    Trained masks are kept in ``folder``, so that a resumed run asks for the very same patterns.
    """

    readings: int
    seed: int = 0
    folder: Path | None = None

    def demand(self, task: Task) -> Demand:
        """The budget of readings, unless it is out of bounds or torch is missing."""
        if not 1 <= self.readings <= MAX_READINGS_PER_ITEM:
            limits = f"from 1 to {MAX_READINGS_PER_ITEM:,}"
            raise InputError(f"--readings must be {limits}, not {self.readings:,}")
        if (total := self.readings * len(task.tested)) > MAX_READINGS:
            raise InputError(
                f"applying the test items would take {total:,} readings, and the limit is "
                f"{MAX_READINGS:,}; give fewer --readings"
            )
        if len(task.splits) > _MOST_SPLITS:
            raise InputError(
                f"masks are trained anew for each of the {len(task.splits):,} splits, and the "
                f"limit is {_MOST_SPLITS}; choose another --split"
            )
        require_torch("--encoding trained")
        return Demand(self.readings, False, len(task.tested), BLOCK)

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Advance = unwatched
    ) -> dict[str, Fit]:
        """Train through every responder at once, and apply the test items to the device.

        Each fit's traces hold ``budgets`` and the ``budget_answers`` for each. The device's also
        hold its ``readings`` of the test items, the ``expected`` ones, and their ``noise``.
        """
        from mesoq.reservoir.trained.training import one_torch_thread, train

        def trained(split: Split, through: list[Surface]) -> list[Network]:
            return train(task, split, through, self.readings, self.seed, lambda: advance(0))

        surfaces = [surface_of(responder) for responder in responders.values()]
        jobs = [(split, surfaces) for split in task.splits]
        if task.final:  # only the first responder's model is kept
            jobs.append((task.final, surfaces[:1]))
        fits = {}
        with one_torch_thread():
            networks = side_by_side(lambda job: trained(*job), jobs)
            for n, (name, responder) in enumerate(responders.items()):
                own = [of_job[n] for of_job in networks if n < len(of_job)]
                fits[name] = _Test(self, task, responder, own, trained).run()
                advance(1)
        return fits


@dataclass
class _Test:
    """The test of one responder. A sample that changes gets a new table, and new masks."""

    method: TrainedMasks
    task: Task
    responder: Responder
    networks: list[Network]  # of each split and any final one, at first through the first table
    train: Callable[[Split, list[Surface]], list[Network]]
    changes: list[dict[str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.table = self.responder.table if self.responder.applies else None
        self.surface = self.networks[0].surface
        self.first_departure: float | None = None  # of the first block that followed this table
        self.failures = 0

    def run(self) -> Fit:
        """Test each split, and keep the final network, or else the first."""
        task = self.task
        tests = [self._tested(number, split) for number, split in enumerate(task.splits)]
        outputs, readings, expected, training = zip(*tests, strict=True)
        if task.final and len(self.networks) > len(task.splits):
            model = TrainedModel(self._network(len(task.splits), task.final))
        else:
            model = TrainedModel(self._network(0, task.splits[0]))
        answers = [task.answers(own) for own in np.concatenate(outputs, axis=1)]
        traces = {"budgets": budgets(self.method.readings), "budget_answers": answers}
        if self.table is None:
            return Fit(answers[-1], training, model, traces=traces)
        read, predicted = np.vstack(readings), np.vstack(expected)
        error = float(np.sqrt(np.sum((read - predicted) ** 2) / max(read.size, 1)))
        return Fit(
            answers[-1],
            training,
            model,
            {
                "applied_readings": read.size,
                "table_error_e2_h": error,
                "sample_changes": self.changes,
            },
            notes=self._notes(read.size, error),
            traces=traces | {"readings": read, "expected": predicted, "noise": self.surface.noise},
            table=self.table,
        )

    def _notes(self, readings: int, error: float) -> list[str]:
        """How well the readings followed the table, and whether the sample changed on the way."""
        lines = [
            f"The {readings:,} test readings differ from the table's prediction by "
            f"{error:.2g} e²/h RMS; noise explains {self.surface.noise:.2g}. "
            "Training items were not applied: their score is the table's."
        ]
        if changes := self.changes:
            times = "once" if len(changes) == 1 else f"{len(changes)} times"
            discarded = sum(change["readings_discarded"] for change in changes)
            lines.append(
                f"The sample changed {times} during the test. A new table was measured and the "
                f"masks were trained again; {discarded:,} readings "
                "were left out of the score, and their items applied again."
            )
        return lines

    def _tested(self, number: int, split: Split) -> tuple[Floats, Floats, Floats, Answers]:
        """A split's outputs for each budget, readings, expected readings and training answers."""
        task, count, rows = self.task, self.method.readings, self.task.training(split)
        # Some training items, which are enough for the readouts of the smaller budgets.
        some = np.random.default_rng(0).permutation(rows)[:_ITEMS_AT_ONCE]
        frames, wanted = frames_of(task.inputs[some]), task.wanted[some]
        outputs = np.empty((len(budgets(count)), len(split.test), wanted.shape[1]))
        readings, expected = np.empty((2, len(split.test), count))
        blocks, done = self._blocks(number, split), 0
        while True:  # once for each table
            network = self._network(number, split)
            readouts = budget_readouts(network, network.expected(frames), wanted)
            for block in blocks[done:]:
                places = network.places(frames_of(task.inputs[split.test[block]]))
                if (found := self._read(number, done, network, places)) is None:
                    break
                readings[block], expected[block] = found, network.surface.at(places)
                outputs[:, block], done = [readout(found) for readout in readouts], done + 1
            else:
                return outputs, readings, expected, _table_answers(network, task, rows)

    def _blocks(self, number: int, split: Split) -> list[Integers]:
        """The split's test items in random groups: data come sorted, and a drift would show it."""
        size = max(BLOCK // self.method.readings, len(self.task.tested) // _MOST_BLOCKS, 1)
        order = np.random.default_rng([self.method.seed, number]).permutation(len(split.test))
        return [order[start : start + size] for start in range(0, len(order), size)]

    def _network(self, number: int, split: Split) -> Network:
        """The split's network for the present table: as it was stored, or else as it is trained."""
        network = self.networks[number]
        if network.surface is not self.surface:
            network = self.networks[number] = self.train(split, [self.surface])[0]
        if self.table is None or self.method.folder is None:
            return network
        path = self.method.folder / "masks" / f"table{len(self.changes) + 1}-split{number + 1}.npz"
        if path.exists():
            with np.load(path, allow_pickle=False) as arrays:
                stored = Network.from_arrays(arrays)
            if np.allclose(stored.surface.values, self.surface.values, rtol=0, atol=1e-6):
                self.failures = 0  # they were counted before the run was resumed
                return stored
        path.parent.mkdir(exist_ok=True)
        save_arrays(path, network.arrays())
        return network

    def _read(self, number: int, block: int, network: Network, places: Floats) -> Floats | None:
        """A block's readings; or None, and a new table, if the sample has changed."""
        rng = np.random.default_rng([self.method.seed, number, block])
        if self.table is None:
            return rng.normal(network.surface.at(places), network.surface.noise)
        stage = f"test items, split {number + 1}, block {block + 1}"
        stage += f", table {len(self.changes) + 1}" if self.changes else ""
        readings, change = apply(self.responder.probe, stage, network.surface, places, rng)
        allowed = TOLERANCE * self.surface.height
        if self.first_departure is not None and not self.task.classes:
            allowed = min(allowed, _FINE_TOLERANCE * self.surface.height + 2 * self.first_departure)
        if change <= allowed:
            self.failures = 0
            self.first_departure = change if self.first_departure is None else self.first_departure
            return readings
        finding = f"test readings are off their table by {change:.3g} e^2/h beyond the noise"
        if self.failures == _MOST_FAILURES:
            raise FaultError(
                f"the sample does not hold still: after {_MOST_FAILURES} new tables in a row, "
                f"{finding}, where {allowed:.3g} may pass; let it rest, then resume"
            )
        log.warning("The sample has changed: %s. Taking a new table.", finding)
        self.changes.append({"departure_e2_h": change, "readings_discarded": readings.size})
        self._measure_table(len(self.table.passes))
        return None

    def _measure_table(self, passes: int) -> None:
        probe, volts, name = self.responder.probe, self.responder.volts, len(self.changes) + 1
        rng = np.random.default_rng([self.method.seed, name])
        self.table = measure_table(probe, volts, passes, rng, stage=f"table {name}")
        if not self.table.responds:
            raise FaultError("the sample has stopped responding to its gates, so there is no score")
        self.surface, self.first_departure = Surface.measured(volts, self.table), None
        self.failures += 1


def _table_answers(network: Network, task: Task, rows: Integers) -> Answers:
    """The answers for these items through the surface, a few at a time to spare memory."""
    parts = np.split(rows, range(_ITEMS_AT_ONCE, len(rows), _ITEMS_AT_ONCE))
    seen = (network.expected(frames_of(task.inputs[part])) for part in parts)
    return task.answers(np.vstack([network.readout(own) for own in seen]))
