"""Gradient descent on masks and readout, through the device's surface and those of its controls.

All the surfaces train side by side, on the same batches and with the same noise. Drives count in a
surface's widths and readings in its heights, so that the settings suit any sample.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mesoq.reservoir.readout.ridge import Linear, Split
from mesoq.reservoir.task import Task, spreads
from mesoq.reservoir.trained.items import Items, clip_items, row_items, tensor
from mesoq.reservoir.trained.lookup import look_up
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import EDGE, Surface
from mesoq.typing import Floats, Integers

_EDGE_PENALTY = 100
_ROW_PENALTIES = (0.03, 1.0, 30.0)  # on the weights, of which validation rows choose one
_TRIAL = 1 / 3  # of the usual steps
_CENTRE_RATE = 0.01
_WARMING = 0.15  # of the steps, in which the rates rise
_NOISE_POOL = 16  # batches of noise, from which each step cuts its own


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """A block in which torch keeps to the calling thread: these steps are too small to share."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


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
        task, wanted = self.task, self.task.wanted[rows]
        offset, scale = np.zeros(task.classes), np.ones(task.classes)
        if not task.classes:
            offset, scale = wanted.mean(axis=0), _spread(wanted)
        # An item's weight goes along as the last column of its labels.
        weights = np.ones(len(rows)) if task.weights is None else task.weights[rows]
        labels = tensor(np.c_[(wanted - offset) / scale, weights])
        rng = np.random.default_rng([self.seed, *b"trained"])
        kind = clip_items if task.kind == "clips" else row_items
        items = kind(task.inputs[rows], labels, self.patterns, rng)
        learner = _Learner(items, surfaces, self.patterns, len(scale), int(rng.integers(2**31)))
        learner.descend(tensor(penalties) / len(rows), effort, bool(task.classes), self.poll)
        return [learner.network(n, offset, scale) for n in range(len(surfaces))]

    def _loss(self, network: Network, rows: Integers) -> float:
        """What these items would lose, with the noise that the readout lets through."""
        wanted, weights = self.task.wanted[rows], self.task.weights_of(rows)
        outputs = network.outputs(network.expected(self.task.inputs[rows]))
        if self.task.classes:
            losses = functional.cross_entropy(tensor(outputs), tensor(wanted), reduction="none")
            return float(np.average(losses, weights=weights))
        noise = np.tile(network.surface.noise**2, self.patterns) @ network.readout.weights**2
        squares = np.average((outputs - wanted) ** 2, axis=0, weights=weights)
        return float(np.sum((squares + noise) / _spread(wanted) ** 2))


class _Learner:
    """The parameters of one network for each surface, stacked along a first axis."""

    def __init__(
        self, items: Items, surfaces: Sequence[Surface], patterns: int, outputs: int, seed: int
    ) -> None:
        self.items, self.surfaces, self.patterns = items, surfaces, patterns
        self.rng = np.random.default_rng(seed)
        self.axes = len(surfaces[0].moving)
        count, masks = len(surfaces), items.support.shape[1]
        # A drive is as long on any number of gates as on two.
        support = items.support / np.linalg.norm(items.support, axis=0) * np.sqrt(2 / self.axes)
        self.widths = tensor([np.tile(one.widths, (1, masks)) for one in surfaces])
        self.support = tensor(np.repeat(support, self.axes, axis=1)) * self.widths
        self.heights = tensor([one.height for one in surfaces])[:, None, None]
        bends = [one.bends(masks, np.random.default_rng(seed)) for one in surfaces]
        self.bends = tensor(bends).reshape(count, 1, -1)
        self.rest = self._read(self._by_pattern(self.bends.repeat(1, len(items.windows), 1)))
        first = tensor(self.rng.normal(0, items.recipe.start, self.support.shape[1:]))
        self.masks = first.repeat(count, 1, 1).requires_grad_()
        self.shifts = torch.zeros_like(self.bends, requires_grad=True)
        self.weights = tensor(np.zeros((count, self.rest.shape[2], outputs))).requires_grad_()
        self.intercept = tensor(np.zeros((count, 1, outputs))).requires_grad_()

    def _by_pattern(self, places: Tensor) -> Tensor:
        """(surfaces, items * windows, masks * axes) -> (surfaces, items, patterns, axes)."""
        items = places.shape[1] // len(self.items.windows)
        return places.reshape(len(places), items, -1, self.axes)[:, :, : self.patterns]

    def _read(self, places: Tensor) -> Tensor:
        """The readings (surfaces, items, patterns * channels) at places by pattern, in heights."""
        pairs = zip(self.surfaces, places.clamp(-1, 1), strict=True)
        readings = torch.stack([look_up(surface.waves, where) for surface, where in pairs])
        return (readings / self.heights).flatten(2)

    def _noises(self) -> tuple[Tensor, Tensor]:
        """The spread of each reading in heights, and of each gate in places.

        As in `Noise`, half of the slow noise moves the active gates, and half is of the others.
        """
        added, wander = [], []
        for surface in self.surfaces:
            variance = (surface.white**2 + surface.error**2 / 2) / surface.height**2
            added.append(np.tile(variance + self.items.recipe.extra_noise**2, self.patterns))
            wander.append(surface.wander_V / surface.reach_V / np.sqrt(2))
        return tensor(added).sqrt()[:, None], tensor(wander)[:, None, None]

    @torch.enable_grad()
    def descend(self, penalties: Tensor, effort: float, classes: bool, poll: Any) -> None:
        """AdamW for ``effort`` times the usual steps, at a rate that rises and falls."""
        recipe, windows = self.items.recipe, torch.from_numpy(self.items.windows.ravel())
        groups: list[dict[str, Any]] = [
            {"params": [self.masks], "peak": recipe.mask_rate},
            {"params": [self.weights], "peak": recipe.readout_rate},
            {"params": [self.shifts, self.intercept], "peak": _CENTRE_RATE, "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, 1, (0.9, 0.99), 1e-8, recipe.decay, fused=True)
        steps, pool = int(effort * recipe.steps), _NOISE_POOL * recipe.batch
        noise, wander = self._noises()
        noises = tensor(self.rng.normal(size=(pool, noise.shape[2])))
        wanders = tensor(self.rng.normal(size=(pool, self.patterns, self.axes)))
        for step in range(steps):
            if not step % 50:
                poll()
            pace = min((step + 1) / (_WARMING * steps), np.cos(np.pi / 2 * step / steps) ** 2)
            for group in optimiser.param_groups:
                group["lr"] = float(group["peak"] * pace)
            frames, labels = self.items.draw(recipe.batch)
            wanted, weights = labels[:, :-1], labels[:, -1:]
            first = self.rng.integers(pool - recipe.batch)
            drawn = slice(first, first + recipe.batch)
            seen = frames.index_select(1, windows).reshape(-1, self.masks.shape[1])
            places = self._by_pattern(seen @ (self.masks * self.support) + self._centres)
            read = self._read(places + wander * wanders[drawn]) - self.rest
            if classes:
                scores = torch.baddbmm(self.intercept, read + noise * noises[drawn], self.weights)
                wanted = wanted * (1 - recipe.smoothing) + recipe.smoothing / wanted.shape[1]
                loss = -(scores.log_softmax(dim=2) * (wanted * weights)).sum() / recipe.batch
            else:
                # The likelihood of errors whose size is not known. Noise adds its variance.
                errors = torch.baddbmm(self.intercept, read, self.weights) - wanted
                added = (noise.mT * self.weights).square().sum(dim=1)
                loss = ((errors.square() * weights).mean(dim=1) + added + 1e-9).log().sum() / 2
            if penalties.any():
                sizes = self.masks.square().sum(dim=(1, 2)) / self.masks.shape[1]
                loss = loss + (penalties * (sizes + self.weights.square().sum(dim=(1, 2)))).sum()
            beyond = functional.softshrink(places, EDGE).square().mean() * len(places)
            optimiser.zero_grad()
            (loss + _EDGE_PENALTY * beyond).backward()
            optimiser.step()

    @property
    def _centres(self) -> Tensor:
        return self.bends + self.shifts * self.widths

    def network(self, number: int, offset: Floats, scale: Floats) -> Network:
        """One surface's, in plain units, for targets that were trained as (y - offset) / scale."""
        items, surface = self.items, self.surfaces[number]
        parts = (self.masks * self.support, self._centres, self.weights, self.intercept, self.rest)
        masks, centres, weights, intercept, rest = (
            part[number].detach().double().numpy() for part in parts
        )
        length = items.windows.shape[1]
        masks = masks / np.tile(items.spread, length)[:, None]
        centres = centres[0] - np.tile(items.mean, length) @ masks
        resting = surface.waves.offset + surface.height * rest.reshape(self.patterns, -1)
        weights = weights * np.outer(np.tile(surface.live / surface.height, self.patterns), scale)
        readout = Linear(weights, offset + scale * intercept[0] - resting.ravel() @ weights)
        return Network(surface, items.windows, masks, centres, readout)


def _spread(targets: Floats) -> Floats:
    """Each target's standard deviation, or one where it is constant."""
    return np.nan_to_num(spreads(targets), posinf=1.0)
