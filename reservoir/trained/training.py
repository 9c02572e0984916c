"""Networks for one split of a task, each with the penalty that its validation items choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.task import Task, spreads
from mesoq.reservoir.trained.descent import Learner
from mesoq.reservoir.trained.items import clip_items, row_items, singles
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats, Integers

_ROW_PENALTIES = (0.03, 1.0, 30.0)  # on the weights, of which validation rows choose one
_TRIAL = 1 / 3  # of the usual steps


@dataclass(frozen=True)
class Trainer:
    """Trains networks of so many ``patterns`` an item, from a split's training items alone."""

    task: Task
    patterns: int
    seed: int
    poll: Callable[[], object]  # called often; it raises to stop the training

    def networks(self, split: Split, surfaces: Sequence[Surface]) -> list[Network]:
        """One for each surface. For rows, validation items first choose each one's penalty."""
        rows = self.task.training(split)
        if self.task.kind == "clips":
            return self._fit(rows, surfaces, [0.0], 1.0)
        held = split.validations[0]
        tried = [surface for surface in surfaces for _ in _ROW_PENALTIES]
        trials = self._fit(np.setdiff1d(rows, held), tried, _ROW_PENALTIES * len(surfaces), _TRIAL)
        losses = [self._loss(network, held) for network in trials]
        best = np.reshape(losses, (len(surfaces), -1)).argmin(axis=1)
        return self._fit(rows, surfaces, np.take(_ROW_PENALTIES, best), 1.0)

    def pilot(self, split: Split, surface: Surface) -> Network:
        """A hasty network from the same start, which shows where the masks will go."""
        penalty, effort = (0.0, _TRIAL) if self.task.kind == "clips" else (_ROW_PENALTIES[1], 1.0)
        return self._fit(self.task.training(split), [surface], [penalty], effort)[0]

    def _fit(
        self, rows: Integers, surfaces: Sequence[Surface], penalties: Any, effort: float
    ) -> list[Network]:
        task = self.task
        wanted = self.task.wanted[rows]
        offset = np.zeros(task.classes)
        scale = np.ones(task.classes)
        if not task.classes:
            offset = wanted.mean(axis=0)
            scale = _spread(wanted)
        # An item's weight goes along as the last column of its labels.
        weights = np.ones(len(rows)) if task.weights is None else task.weights[rows]
        labels = singles(np.c_[(wanted - offset) / scale, weights])
        rng = np.random.default_rng([self.seed, *b"trained"])
        kind = clip_items if task.kind == "clips" else row_items
        items = kind(task.inputs[rows], labels, self.patterns, rng)
        learner = Learner(items, surfaces, self.patterns, len(scale), int(rng.integers(2**31)))
        learner.descend(np.divide(penalties, len(rows)), effort, bool(task.classes), self.poll)
        return [learner.network(n, offset, scale) for n in range(len(surfaces))]

    def _loss(self, network: Network, rows: Integers) -> float:
        """What these items would lose, with the noise that the readout lets through."""
        wanted = self.task.wanted[rows]
        weights = self.task.weights_of(rows)
        outputs = network.outputs(network.expected(self.task.inputs[rows]))
        if self.task.classes:
            losses = -(wanted * log_softmax(outputs, axis=1)).sum(axis=1)
            return float(np.average(losses, weights=weights))
        noise = np.tile(network.surface.noise**2, self.patterns) @ network.readout.weights**2
        squares = np.average((outputs - wanted) ** 2, axis=0, weights=weights)
        return float(np.sum((squares + noise) / _spread(wanted) ** 2))


def _spread(targets: Floats) -> Floats:
    """Each target's standard deviation, or one where it is constant."""
    return np.nan_to_num(spreads(targets), posinf=1.0)
