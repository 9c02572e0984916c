"""Many trainings side by side on the torch engine, each taking the steps it would take alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from mesoq.reservoir.qfwp.cells import Cells, Tick, rows_at_once
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.step import DIVERGED
from mesoq.reservoir.qfwp.training import Training
from mesoq.simulators.compiled import Floats
from mesoq.simulators.engines.torch_engine import TorchEngine


def train_together(
    trainings: Sequence[Training], engine: TorchEngine, tick: Tick = lambda: None
) -> Iterator[tuple[int, Trained]]:
    """Each training's place and result, one batch of cells after the other.

    If ``tick`` raises, each training stands at its last whole epoch.
    """
    groups = defaultdict(list)
    for index, training in enumerate(trainings):
        model, task = training.architecture, training.task
        data = task.window, len(task.series), task.split
        groups[model.layers, model.readout, training.recipe, data].append(index)
    for (_, _, recipe, _), group in groups.items():
        group.sort(key=lambda index: trainings[index].architecture.variant)
        rows = rows_at_once([trainings[index] for index in group], engine)
        size = max(1, rows // recipe.batch)
        for first in range(0, len(group), size):
            batch = group[first : first + size]
            cells = Cells([trainings[index] for index in batch], engine, tick)
            _finish(cells)
            yield from zip(batch, _results(cells), strict=True)


def _finish(cells: Cells) -> None:
    """A cell that diverges skips the rest of its stage, and waits there for the others."""
    for training in cells.trainings:
        while training.progress.step:  # another trainer's checkpoint
            training.advance()
            cells.tick()
    adam, due = None, cells
    while unfinished := [training for training in cells.trainings if not training.finished]:
        epoch = min(training.progress.epoch for training in unfinished)
        trainings = [training for training in unfinished if training.progress.epoch == epoch]
        if trainings != due.trainings:
            adam, due = None, Cells(trainings, cells.engine, cells.tick)
        if trainings[0].adam_epoch() is None:
            _newton_epoch(due)
        else:
            adam = adam or _Adam(due)
            adam.epoch()


def _results(cells: Cells) -> list[Trained]:
    trainings, errors = cells.trainings, {}
    if len(trainings[0].held_out):
        targets = [training.held_out for training in trainings]
        for stage in trainings[0].recipe.finalists:
            errors[stage] = cells.errors([own.progress.ends[stage] for own in trainings], targets)
    return [
        training.result({stage: found[n] for stage, found in errors.items()})
        for n, training in enumerate(trainings)
    ]


@np.errstate(over="ignore", invalid="ignore")
def _test_mses(cells: Cells, weights: Sequence[Floats]) -> list[float]:
    errors = cells.errors(weights, [training.test for training in cells.trainings])
    return [own.mse_of(found, own.test) for own, found in zip(cells.trainings, errors, strict=True)]


def _newton_epoch(cells: Cells) -> None:
    trainings = cells.trainings
    weights = [training.progress.state[0] for training in trainings]
    products = cells.products(weights, [training.fitted for training in trainings])
    steps = {own: own.newton_step(found) for own, found in zip(trainings, products, strict=True)}
    while trials := {own: step.trial for own, step in steps.items() if step.trial is not None}:
        trying = Cells(list(trials), cells.engine, cells.tick)
        errors = trying.errors(list(trials.values()), [own.fitted for own in trials])
        for own, found in zip(trials, errors, strict=True):
            steps[own].judge(found)
    test_mses = _test_mses(cells, [step.weights for step in steps.values()])
    for (own, step), test_mse in zip(steps.items(), test_mses, strict=True):
        own.close_newton(step, test_mse)


class _Adam:
    """A step reads and writes only these tensors, so that a GPU can replay it."""

    def __init__(self, cells: Cells) -> None:
        self.cells, first, engine = cells, cells.trainings[0], cells.engine
        self.real = cells.padded([np.ones(own.architecture.size) for own in cells.trainings])
        self.state = self.real.new_zeros(3, *self.real.shape)  # the weights and two moments
        self.loss = self.real.new_zeros(len(self.real))
        steps, size = first.steps_per_epoch, first.recipe.batch
        # A short last batch is filled with repeats that count for nothing.
        places = np.arange(steps * size).reshape(steps, size)
        self.places, counts = np.minimum(places, len(first.fitted) - 1), places < len(first.fitted)
        self.shares = engine.tensor(np.stack([counts, 2 * counts / counts.sum(1)[:, None]], 1))
        self.targets = torch.tensor(first.fitted[self.places], device=engine.device)[:, None]
        self.targets = self.targets.repeat(1, len(self.real), 1)
        self.rates = self.real.new_ones(steps, 2)  # with the corrections of both moments
        self.done = self.targets.new_zeros(1)
        self.step = engine.repeatable(self._step)

    def epoch(self) -> None:
        cells, trainings = self.cells, self.cells.trainings
        epochs = [epoch for training in trainings if (epoch := training.adam_epoch())]
        orders = np.array([order for order, _, _ in epochs])
        (_, done, rates), (beta1, beta2, _, _) = epochs[0], trainings[0].recipe.adam
        counted = done + np.arange(1.0, len(rates) + 1)
        corrected = [rates / (1 - beta1**counted), 1 / np.sqrt(1 - beta2**counted)]
        self.rates.copy_(torch.from_numpy(np.stack(corrected, 1)))
        self.targets.copy_(torch.from_numpy(orders.take(self.places, 1)).transpose(0, 1))
        self.state.copy_(cells.padded([training.progress.state for training in trainings]))
        self.loss.zero_()
        self.done.zero_()
        for _ in rates:
            self.step()
            cells.tick()
        states = cells.unpadded(self.state)
        scores = self.loss.tolist(), _test_mses(cells, [state[0] for state in states])
        for training, state, loss, test_mse in zip(trainings, states, *scores, strict=True):
            training.close_epoch(state, loss, test_mse)

    def _step(self) -> None:
        """Nothing here waits for the device. A diverged cell's loss turns to NaN and stays so."""
        beta1, beta2, epsilon, clip = self.cells.trainings[0].recipe.adam
        weights, mean, square = self.state
        targets, (counts, pulls), (stride, unbias) = (
            table.index_select(0, self.done)[0] for table in (self.targets, self.shares, self.rates)
        )
        with torch.enable_grad():
            parts = self.cells.wide.split(weights.detach())
            errors = self.cells.batch_errors(
                {name: part.requires_grad_() for name, part in parts.items()}, targets
            )
        slopes = torch.autograd.grad(errors, list(parts.values()), errors.detach() * pulls)
        slope = torch.cat([part.flatten(1) for part in slopes], 1).mul_(self.real)
        loss, norm = errors.detach().square() @ counts, torch.linalg.vector_norm(slope, dim=1)
        self.loss += loss.masked_fill_(~(torch.addcmul(loss, norm, norm) < DIVERGED), torch.nan)
        slope /= ((norm + 1e-6) / clip).clamp_(min=1)[:, None]
        mean.lerp_(slope, 1 - beta1)
        square.mul_(beta2).addcmul_(slope, slope, value=1 - beta2)
        weights.addcdiv_(mean * stride, square.sqrt().mul_(unbias).add_(epsilon), value=-1)
        self.done += 1
