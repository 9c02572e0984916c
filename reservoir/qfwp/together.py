"""Many trainings side by side on the torch engine, each taking the steps that it would take alone.

Cells share a batch when their data have one shape. A narrow model is padded with zeros to the
widest: its extra qubits then stay in |+>, where no CNOT can see them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.module import fast_weights
from mesoq.reservoir.qfwp.step import DIVERGED
from mesoq.reservoir.qfwp.training import Training
from mesoq.simulators.compiled import Integers
from mesoq.simulators.engines.torch_engine import TorchEngine


def advance_together(
    trainings: Sequence[Training], engine: TorchEngine, tick: Callable[[], object] = lambda: None
) -> None:
    """One epoch of each unfinished training. ``tick`` is called at every step, and may raise."""
    groups = defaultdict(list)
    for training in trainings:
        if training.finished:
            continue
        if training.adam_epoch() is None or training.progress.step:
            epoch = training.progress.epoch
            while training.progress.epoch == epoch:
                training.advance()
                tick()
            continue
        model, task, recipe = training.architecture, training.task, training.recipe
        data = (task.window, len(task.series), task.split, len(training.fitted), recipe.batch)
        groups[model.layers, model.readout, recipe.adam, data].append(training)
    for group in groups.values():
        group.sort(key=lambda training: training.architecture.variant)
        size = max(1, _rows_at_once(group, engine) // group[0].recipe.batch)
        for first in range(0, len(group), size):
            _Cells(group[first : first + size], engine).train_one_epoch(tick)


def _rows_at_once(group: Sequence[Training], engine: TorchEngine) -> int:
    shape = max(training.architecture.shape for training in group)
    programming = 2 * shape.layers * shape.qubits * group[0].task.window
    return min(engine.rows_at_once(shape), engine.numbers_at_once // programming)


def _places(own: Architecture, wide: Architecture) -> Integers:
    """Where each weight of a model lies among those of a wider one."""
    parts = []
    numbered: Integers = np.arange(wide.size)
    for name, part in wide.split(numbered).items():
        if name.startswith("heads"):
            part = part.reshape(len(own.rule.heads), wide.layers + wide.qubits, -1)
            part = part[:, : own.layers + own.qubits, : own.qubits]
        elif name.startswith("encoder"):
            part = part[: own.qubits]
        parts.append(part.ravel())
    return np.concatenate(parts)


class _Cells:
    def __init__(self, trainings: Sequence[Training], engine: TorchEngine) -> None:
        self.trainings, self.engine = trainings, engine
        qubits = max(training.architecture.qubits for training in trainings)
        self.models = [replace(training.architecture, qubits=qubits) for training in trainings]
        self.runs = [(model, len(list(same))) for model, same in groupby(self.models)]
        self.places = [
            _places(training.architecture, model)
            for training, model in zip(trainings, self.models, strict=True)
        ]
        # The weights, Adam's two moments, and which entries are no padding.
        state = np.zeros((4, len(trainings), max(model.size for model in self.models)))
        for n, training in enumerate(trainings):
            state[:3, n, self.places[n]], state[3, n, self.places[n]] = training.progress.state, 1
        self.state = engine.tensor(state)
        self.series = engine.tensor([training.task.series for training in trainings])
        self.lags = torch.arange(-trainings[0].task.window, 1, device=engine.device)

    def train_one_epoch(self, tick: Callable[[], object]) -> None:
        first, device = self.trainings[0], self.engine.device
        epochs = [epoch for training in self.trainings if (epoch := training.adam_epoch())]
        orders, done, rates = map(np.array, zip(*epochs, strict=True))
        beta1, beta2, epsilon, clip = first.recipe.adam
        counted = done[:, None] + np.arange(1.0, first.steps_per_epoch + 1)
        strides = self.engine.tensor(rates / (1 - beta1**counted))
        unbias = self.engine.tensor(1 / np.sqrt(1 - beta2**counted))
        weights, mean, square, real = self.state
        loss = self.series.new_zeros(len(weights))
        # Nothing in this loop waits for the device. A diverged cell turns to NaN and stays there.
        for step, targets in enumerate(
            torch.tensor(orders, device=device).split(first.recipe.batch, 1)
        ):
            with torch.enable_grad():
                tracked = weights.detach().requires_grad_()
                errors = self._errors(tracked, targets).square().sum(1)
                (slope,) = torch.autograd.grad(errors.sum() / targets.shape[1], tracked)
            slope, errors = slope * real, errors.detach()
            norm = slope.square().sum(1)
            loss += torch.where(norm + errors < DIVERGED, errors, torch.nan)
            slope *= (clip / (norm.sqrt() + 1e-6)).clamp(max=1)[:, None]
            mean.lerp_(slope, 1 - beta1)
            square.mul_(beta2).addcmul_(slope, slope, value=1 - beta2)
            weights -= (
                strides[:, step, None] * mean / (square.sqrt() * unbias[:, step, None] + epsilon)
            )
            tick()

        test = torch.tensor(first.test, device=device).expand(len(weights), -1)
        size = max(1, _rows_at_once(self.trainings, self.engine) // len(weights))
        tested = torch.cat([self._errors(weights, part) for part in test.split(size, 1)], 1)
        tested *= self.engine.tensor([own.task.units_at(own.test) for own in self.trainings])
        scores = zip(loss.tolist(), tested.double().square().mean(1).tolist(), strict=True)
        state = self.state[:3].double().numpy(force=True)
        for n, (summed, test_mse) in enumerate(scores):
            self.trainings[n].close_epoch(state[:, n, self.places[n]].copy(), summed, test_mse)

    def _errors(self, weights: Tensor, targets: Tensor) -> Tensor:
        """(cells, weights), (cells, batch) -> (cells, batch)."""
        places = targets[..., None] + self.lags
        values = self.series.gather(1, places.flatten(1)).view(places.shape)
        x, wanted = values[..., :-1, None], values[..., -1]
        thetas, gains, offsets = zip(*self._programmed(weights, x), strict=True)
        theta, readout = torch.cat(thetas).flatten(0, 1), self.models[0].readout
        readings = self.engine.forward_torch(x[..., -1, :].flatten(0, 1), theta, readout)
        weighted = readings.view(*targets.shape, readout) * torch.cat(gains)
        return weighted.sum(-1) + torch.cat(offsets) - wanted

    def _programmed(self, weights: Tensor, x: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each variant's cells, the angles and the output layer."""
        counts = [count for _, count in self.runs]
        for (model, _), flat, own in zip(
            self.runs, weights.split(counts), x.split(counts), strict=True
        ):
            named = model.split(flat)
            yield fast_weights(model, named, own), named["output_weight"], named["output_bias"]
