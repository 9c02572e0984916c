"""Many models as one on the torch engine, with a leading axis for the cells.

A small model is padded with zeros to the largest. Its extra qubits then stay in |+>, where no CNOT
can see them, and its extra heads are not read.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.recurrence import cone_angles, head_lines
from mesoq.reservoir.qfwp.training import Training
from mesoq.simulators.engines.torch_engine import TorchEngine
from mesoq.typing import Floats, Integers

Tick = Callable[[], object]  # called often, and may raise


def widest(trainings: Sequence[Training]) -> Architecture:
    models = {training.architecture for training in trainings}
    most_heads = max(models, key=lambda model: len(model.rule.heads))
    return replace(most_heads, qubits=max(model.qubits for model in models))


def rows_at_once(trainings: Sequence[Training], engine: TorchEngine) -> int:
    wide = widest(trainings)
    heads = 3 * sum(wide.shape.cone_widths()) * (trainings[0].task.window + 4)
    return engine.rows_at_once(wide.shape, heads + _columns(wide))


def _columns(model: Architecture) -> int:
    """Of [J e]: each head row's offset and slope, the output's weights and bias, and the error."""
    return 2 * model.layout["heads_bias"][0] + model.readout + 2


class _Places(NamedTuple):
    """Where a model's own numbers lie among a wider one's."""

    weights: Integers
    columns: Integers


@lru_cache(maxsize=1024)
def _places(own: Architecture, wide: Architecture) -> _Places:
    numbered: Integers = np.arange(wide.size)
    heads = np.arange(wide.layout["heads_bias"][0]).reshape(len(wide.rule.heads), -1)
    rows, parts = heads[: len(own.rule.heads), : own.layers + own.qubits].ravel(), []
    for name, part in wide.split(numbered).items():
        if name.startswith("heads"):
            part = part.reshape(heads.size, -1)[rows, : own.qubits]
        elif name.startswith("encoder"):
            part = part[: own.qubits]
        parts.append(part.ravel())
    rest = np.arange(2 * heads.size, _columns(wide))
    return _Places(np.concatenate(parts), np.concatenate([rows, heads.size + rows, rest]))


class Cells:
    """The trainings share their layers, readout, window, length of series and split."""

    def __init__(self, trainings: Sequence[Training], engine: TorchEngine, tick: Tick) -> None:
        self.trainings, self.engine, self.tick = trainings, engine, tick
        self.wide = widest(trainings)
        self._places = [_places(training.architecture, self.wide) for training in trainings]
        rules = groupby(training.architecture.rule for training in trainings)
        self._runs = [(rule, len(list(same))) for rule, same in rules]
        tasks = {task: n for n, task in enumerate(dict.fromkeys(own.task for own in trainings))}
        rows = torch.tensor([tasks[training.task] for training in trainings], device=engine.device)
        self._series = engine.tensor([task.series for task in tasks])[rows]
        self._lags = torch.arange(trainings[0].task.window + 1, device=engine.device)[:, None]

    def only(self, trainings: Sequence[Training]) -> "Cells":
        return self if trainings == self.trainings else Cells(trainings, self.engine, self.tick)

    def for_products(self) -> Iterator["Cells"]:
        """Parts whose ``products`` fit the memory, with their copies."""
        size = max(1, self.engine.numbers_at_once // (2 * _columns(self.wide) ** 2))
        for first in range(0, len(self.trainings), size):
            yield self.only(self.trainings[first : first + size])

    def padded(self, arrays: Sequence[Floats]) -> Tensor:
        """Each cell's (..., weights), as (..., cells, the widest's weights)."""
        whole = np.zeros((*arrays[0].shape[:-1], len(arrays), self.wide.size))
        for n, (array, (places, _)) in enumerate(zip(arrays, self._places, strict=True)):
            whole[..., n, places] = array
        return self.engine.tensor(whole)

    def unpadded(self, tensor: Tensor) -> list[Floats]:
        whole = tensor.double().numpy(force=True)
        return [whole[..., n, :].take(places, -1) for n, (places, _) in enumerate(self._places)]

    def batch_errors(self, weights: Mapping[str, Tensor], targets: Tensor) -> Tensor:
        """(cells, batch), like the targets."""
        output = weights["output_weight"], weights["output_bias"]
        return self._errors(head_lines(weights), *output, targets)

    def errors(self, weights: Sequence[Floats], targets: Sequence[Integers]) -> Floats:
        named = self.wide.split(self.padded(weights))
        parts = [self.batch_errors(named, part) for part in self._parts(targets)]
        return torch.cat(parts, 1).double().numpy(force=True)

    @np.errstate(over="ignore", invalid="ignore")
    def test_mses(self, weights: Sequence[Floats]) -> list[float]:
        errors = self.errors(weights, [training.test for training in self.trainings])
        return [own.mse_of(row, own.test) for own, row in zip(self.trainings, errors, strict=True)]

    def products(self, weights: Sequence[Floats], targets: Sequence[Integers]) -> list[Floats]:
        """For each cell [J e]^T [J e], with J the derivatives of its errors e by its lines."""
        named = self.wide.split(self.padded(weights))
        shared = head_lines(named), named["output_weight"], named["output_bias"]
        total = torch.zeros((), dtype=torch.float64, device=self.engine.device)
        for part in self._parts(targets):
            with torch.enable_grad():  # each window gets a model of its own, and so a gradient
                own = [
                    t[:, None].expand(*part.shape, *t.shape[1:]).requires_grad_() for t in shared
                ]
                errors = self._errors(own[0], own[1], own[2], part[..., None])
                by_lines, *by_output = torch.autograd.grad(errors.sum(), own)
            columns = [column.flatten(2) for column in (by_lines.mT, *by_output, errors.detach())]
            jacobian = torch.cat(columns, 2).double()
            total = total + jacobian.mT @ jacobian
        whole = total.numpy(force=True)
        return [whole[n][kept][:, kept] for n, (_, kept) in enumerate(self._places)]

    def _parts(self, targets: Sequence[Integers]) -> Iterator[Tensor]:
        size = max(1, rows_at_once(self.trainings, self.engine) // len(targets))
        for part in torch.tensor(np.array(targets), device=self.engine.device).split(size, 1):
            self.tick()
            yield part

    def _errors(self, lines: Tensor, gains: Tensor, offsets: Tensor, targets: Tensor) -> Tensor:
        places, shape = targets.unsqueeze(-2) - self._lags, self.wide.shape
        values = self._series.gather(1, places.flatten(1)).view(places.shape)
        past, counts = values[..., 1:, :, None], [count for _, count in self._runs]
        runs = zip(self._runs, lines.split(counts), past.split(counts), strict=True)
        angles = torch.cat([cone_angles(rule, shape, *own) for (rule, _), *own in runs])
        readings = self.engine.forward_torch(past[..., 0, :, :], angles, shape)
        return (readings * gains).sum(-1) + offsets - values[..., 0, :]
