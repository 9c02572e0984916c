"""Adam's epochs for a batch of cells, as a step that a GPU can record once and replay."""

import numpy as np
import torch

from mesoq.reservoir.qfwp.cells import Cells
from mesoq.reservoir.qfwp.step import DIVERGED


class AdamTogether:
    """An epoch is ``begin``, so many runs of ``step``, and ``close``."""

    def __init__(self, cells: Cells) -> None:
        self.cells, first, engine = cells, cells.trainings[0], cells.engine
        self.steps, size = first.steps_per_epoch, first.recipe.batch
        # A short last batch is filled with repeats that count for nothing.
        places = np.arange(self.steps * size).reshape(self.steps, size)
        self._places, used = np.minimum(places, len(first.fitted) - 1), places < len(first.fitted)
        pulls = 2 * used / used.sum(1)[:, None]  # d(mean squared error)/d(error), over the error
        self._used_and_pulls = engine.tensor(np.stack([used, pulls], 1))
        # A recorded step keeps to these very tensors, so each epoch writes into them.
        self._real = cells.padded([np.ones(own.architecture.size) for own in cells.trainings])
        self._state = self._real.new_zeros(3, *self._real.shape)  # the weights and two moments
        self._loss = self._real.new_zeros(len(self._real))
        self._rates = self._real.new_ones(self.steps, 2)
        self._done = torch.zeros(1, dtype=torch.int64, device=engine.device)
        self._targets = self._done.new_full((self.steps, len(self._real), size), first.task.window)
        self.step = engine.record(self._step)

    def begin(self) -> None:
        trainings = self.cells.trainings
        epochs = [epoch for training in trainings if (epoch := training.adam_epoch())]
        orders = np.array([order for order, _, _ in epochs])
        (_, done, rates), (beta1, beta2, _, _) = epochs[0], trainings[0].recipe.adam
        counted = done + np.arange(1.0, self.steps + 1)
        corrected = [rates / (1 - beta1**counted), 1 / np.sqrt(1 - beta2**counted)]
        self._rates.copy_(torch.from_numpy(np.stack(corrected, 1)))
        self._targets.transpose(0, 1).copy_(torch.from_numpy(orders.take(self._places, 1)))
        self._state.copy_(self.cells.padded([training.progress.state for training in trainings]))
        self._loss.zero_()
        self._done.zero_()

    def close(self) -> None:
        states = self.cells.unpadded(self._state)
        scores = self._loss.tolist(), self.cells.test_mses([state[0] for state in states])
        for own, state, loss, test_mse in zip(self.cells.trainings, states, *scores, strict=True):
            own.close_epoch(state, loss, test_mse)

    def _step(self) -> None:
        """Nothing here waits for the device. A diverged cell's loss turns to NaN and stays so."""
        beta1, beta2, epsilon, clip = self.cells.trainings[0].recipe.adam
        weights, mean, square = self._state
        tables = self._targets, self._used_and_pulls, self._rates
        targets, (used, pulls), (stride, unbias) = (
            table.index_select(0, self._done)[0] for table in tables
        )
        with torch.enable_grad():
            parts = self.cells.wide.split(weights.detach())
            errors = self.cells.batch_errors(
                {name: part.requires_grad_() for name, part in parts.items()}, targets
            )
        slopes = torch.autograd.grad(errors, list(parts.values()), errors.detach() * pulls)
        slope = torch.cat([part.flatten(1) for part in slopes], 1).mul_(self._real)
        loss, norm = errors.detach().square() @ used, torch.linalg.vector_norm(slope, dim=1)
        self._loss += loss.masked_fill_(~(torch.addcmul(loss, norm, norm) < DIVERGED), torch.nan)
        slope /= ((norm + 1e-6) / clip).clamp_(min=1)[:, None]
        mean.lerp_(slope, 1 - beta1)
        square.mul_(beta2).addcmul_(slope, slope, value=1 - beta2)
        weights.addcdiv_(mean * stride, square.sqrt().mul_(unbias).add_(epsilon), value=-1)
        self._done += 1
