"""The test of trained masks on one responder. A sample that changes gets a new model and masks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.errors import FaultError
from mesoq.noise import Change
from mesoq.reservoir.arrays import Arrays, save_arrays, stored_arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.device.lines import zigzag
from mesoq.reservoir.device.tables import FLOWN
from mesoq.reservoir.task import Fit, spread_out
from mesoq.reservoir.threads import side_by_side
from mesoq.reservoir.trained.applying import FLUCTUATOR, TOLERANCE, Applier
from mesoq.reservoir.trained.budgets import budget_readouts, budgets
from mesoq.reservoir.trained.findings import findings, unlearnt
from mesoq.reservoir.trained.model import BLOCK, TrainedModel, surface_of
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import Surface
from mesoq.reservoir.trained.training import Trainer
from mesoq.typing import Floats, Integers

log = logging.getLogger(__name__)

_MOST_BLOCKS = 40
_MOST_FAILURES = 3  # new models in a row that the sample does not follow
_FINE_TOLERANCE = 0.04  # of the height: a value suffers from a change that a class would not feel
_PATIENCE = 1000  # readings, within which a fluctuator has nearly always hopped back
_PILOT_ERROR = 0.3  # widths, by which the final masks may stray from a pilot's
_SLACK = 8  # readings, by which the moment of a change is uncertain
_ITEMS_AT_ONCE = 4096


class Examination:
    """Tests each split in turn. A control, or a stand-in, is read from its surface.

    What training decides is kept in ``folder``, so that a resumed run asks for the same patterns.
    """

    def __init__(self, trainer: Trainer, responder: Responder, folder: Path | None) -> None:
        self._trainer = trainer
        self._task = trainer.task
        self._responder = responder
        self._folder = folder if responder.applies else None
        self._surface = surface_of(responder)
        self._changes: list[dict[str, float]] = []
        self._failures = 0

    def surfaces(self, splits: Sequence[int]) -> list[Surface]:
        """The sample's model for each of these splits.

        Where it rests on lines, more are flown where a pilot's masks go. Each split has its own,
        so that no test item has a say in them.
        """
        responder = self._responder
        task = self._task
        broad = self._surface
        count = responder.choice.closer_lines(len(task.splits))
        if not (count and responder.applies and responder.table and responder.table.responds):
            return [broad] * len(splits)

        def lines(number: int) -> Floats:
            split = task.splits[number]
            rows = spread_out(task.training(split), _ITEMS_AT_ONCE)
            places = self._trainer.pilot(split, broad).places(task.inputs[rows])
            rng = self._rng(number)
            targets = rng.normal(np.concatenate(places), _PILOT_ERROR * broad.widths)
            return zigzag(targets.clip(-1, 1), count, rng)

        def closer(volts: Floats, readings: Floats) -> Surface:
            assert responder.table is not None
            both = np.vstack([responder.volts, volts]), responder.table.extended(readings)
            return Surface.measured(*both, judged=len(responder.volts))

        flown = []
        for number, places in zip(splits, side_by_side(lines, splits), strict=True):
            volts = self._kept(f"split{number + 1}-lines", {"volts": broad.volts(places)})["volts"]
            stage = self._stage(f"lines where the masks go, split {number + 1}")
            flown.append((volts, responder.probe.read(stage, volts, FLOWN, self._channels)))
        surfaces = side_by_side(lambda pair: closer(*pair), flown)
        for warning in unlearnt(surfaces[0]):
            log.warning(warning)
        self._surface = surfaces[-1]
        return surfaces

    def run(self, networks: Sequence[Network]) -> Fit:
        """Test each split through its network, and keep the final one, or else the first."""
        task = self._task
        self._networks = dict(enumerate(networks))
        tests = [self._tested(number) for number in range(len(task.splits))]
        outputs, readings, expected, training = zip(*tests, strict=True)
        kept = self._network(task.kept_split if len(networks) > task.kept_split else 0)
        answers = [task.answers(budget) for budget in np.concatenate(outputs, axis=1)]
        traces = {"budgets": budgets(kept.patterns), "budget_answers": answers}
        fit = Fit(answers[-1], training, TrainedModel(kept), traces=traces)
        if not self._responder.applies:
            return fit
        traces |= {"readings": np.vstack(readings), "expected": np.vstack(expected)}
        traces |= {"noise": kept.surface.noise, "channels": self._channels}
        details, notes = findings(kept.surface, traces, self._changes)
        table = self._responder.table
        if table and table.responds:
            notes += unlearnt(kept.surface)
        return replace(fit, details=details, notes=notes, table=table)

    @property
    def _channels(self) -> Sequence[str]:
        return self._responder.choice.channels

    def _rng(self, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self._trainer.seed, *numbers])

    def _stage(self, name: str) -> str:
        return f"{name}, table {len(self._changes) + 1}" if self._changes else name

    def _tested(self, number: int) -> tuple[Floats, Floats, Floats, Any]:
        """A split's outputs for each budget, readings, expected readings and training answers."""
        task = self._task
        patterns = self._trainer.patterns
        split = task.splits[number]
        rows = task.training(split)
        items = task.inputs[split.test]
        some = spread_out(rows, _ITEMS_AT_ONCE)  # enough for the readouts of smaller budgets
        outputs = np.empty((len(budgets(patterns)), len(items), task.wanted.shape[1]))
        readings, expected = np.empty((2, len(items), patterns, len(self._surface.noise)))
        # Blocks are drawn at random: data come sorted, and a drift would show it.
        size = max(BLOCK // patterns, len(task.tested) // _MOST_BLOCKS, 1)
        order = self._rng(number).permutation(len(items))
        blocks = dict(enumerate(order[n : n + size] for n in range(0, len(order), size)))
        while True:  # once for each model of the sample
            network = self._network(number)
            seen = network.expected(task.inputs[some])
            readouts = budget_readouts(network, seen, task.wanted[some])
            for block, found in self._applied(number, network, items, blocks).items():
                done = blocks.pop(block)
                readings[done] = found
                expected[done] = network.expected(items[done])
                if self._responder.applies and (witness := self._responder.probe.witness):
                    places = network.places(items[done])
                    volts = network.surface.volts(places.reshape(-1, places.shape[2]))
                    witness(split.test[done], volts.reshape(*found.shape[:2], -1), found)
                outputs[:, done] = [readout(found.reshape(len(done), -1)) for readout in readouts]
            if not blocks:
                parts = np.array_split(rows, 1 + len(rows) // _ITEMS_AT_ONCE)
                fitted = [network.outputs(network.expected(task.inputs[part])) for part in parts]
                return outputs, readings, expected, task.answers(np.vstack(fitted))
            self._measure_again()

    def _applied(
        self, number: int, network: Network, items: Any, blocks: Mapping[int, Integers]
    ) -> dict[int, Floats]:
        """The readings of each block, up to the one in which the sample changed."""
        if not self._responder.applies:
            noisy = self._rng(number).normal
            noise = network.surface.noise
            return {n: noisy(network.expected(items[block]), noise) for n, block in blocks.items()}
        applier = Applier(self._responder.probe, self._channels, network.surface)
        found = {}
        ends = {}
        smallest = TOLERANCE
        for n, block in blocks.items():
            stage = self._stage(f"test items, split {number + 1}, block {n + 1}")
            rng = self._rng(number, n)
            found[n] = applier.read(stage, network.places(items[block]), rng)
            ends[n] = applier.taken
            change = applier.change(smallest)
            if change is None:
                self._failures = 0
                if len(found) == 1 and not self._task.classes:
                    applier.accept_misses()
                    smallest = _FINE_TOLERANCE
                continue
            may_hop_back = change.size < FLUCTUATOR and ends[n] < change.at + _PATIENCE
            if (n == max(blocks) or not may_hop_back) and applier.confirms(stage, change, rng):
                since = ends[n] - 1 if change.gradual else min(change.at + _SLACK, ends[n] - 1)
                spoiled = [found.pop(earlier) for earlier, end in ends.items() if end > since]
                self._record(change, sum(map(len, spoiled)))
                break
        return found

    def _record(self, change: Change, items: int) -> None:
        finding = f"test readings are off its model by {change.size:.0%} of its fluctuations"
        if self._failures == _MOST_FAILURES:
            raise FaultError(
                f"the sample does not hold still: after {_MOST_FAILURES} new models in a row, "
                f"{finding}; let it rest, then resume. If it has steps that are too sharp for the "
                "model, start again with a larger --max-patterns"
            )
        log.warning("The sample has changed: %s. Measuring it again.", finding)
        self._changes.append(
            {
                "departure_e2_h": change.size * self._surface.height[0],
                "items_applied_again": items,
                "readings_discarded": items * self._trainer.patterns,
            }
        )

    def _measure_again(self) -> None:
        responder = self._responder
        number = len(self._changes) + 1
        table = responder.choice.measure_table(
            responder.probe, responder.volts, self._rng(number), f"table {number}"
        )
        if not table.responds:
            raise FaultError("the sample has stopped responding to its gates, so there is no score")
        self._responder = replace(responder, table=table)
        self._surface = surface_of(self._responder)
        self._networks.clear()
        self._failures += 1

    def _network(self, number: int) -> Network:
        """A split's network for the sample as it is now: as stored, or else as it is trained."""
        task = self._task
        if number not in self._networks:
            surfaces = self.surfaces([number]) if number < len(task.splits) else [self._surface]
            (self._networks[number],) = self._trainer.networks(task.all_splits[number], surfaces)
        network = self._networks[number]
        stored = self._kept(f"split{number + 1}", network.arrays())
        return Network.from_arrays(network.surface, stored)

    def _kept(self, name: str, arrays: Arrays) -> Arrays:
        """The arrays that an earlier attempt at this run stored by the name, or else these."""
        if self._folder is None:
            return arrays
        path = self._folder / "masks" / f"table{len(self._changes) + 1}-{name}.npz"
        if path.exists():
            self._failures = 0  # they were counted before the run was resumed
        else:
            path.parent.mkdir(exist_ok=True)
            save_arrays(path, arrays)
        with stored_arrays(path) as stored:
            return {key: stored[key] for key in arrays}
