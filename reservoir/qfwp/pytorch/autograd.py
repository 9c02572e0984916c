"""Where torch hands over to NumPy: the circuit alone, or the whole model when it is compiled."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.compiled.batch import batch_for, predictions, pull_back
from mesoq.reservoir.qfwp.compiled.programmer import fold
from mesoq.reservoir.qfwp.runners import Runner, runner_for
from mesoq.reservoir.windows import as_columns
from mesoq.simulators.engine import Engine
from mesoq.simulators.engines.torch_support import first_order


class _OnEngine(torch.autograd.Function):
    """A row that is not finite gives NaN, as in any module, and never reaches the engine."""

    @staticmethod
    def forward(context: Any, x: Tensor, theta: Tensor, readout: int, engine: Engine) -> Tensor:
        inputs = _doubles(x)
        angles = _doubles(theta)
        good = np.isfinite(inputs).all(axis=1) & np.isfinite(angles).all(axis=(1, 2))
        context.call = engine, inputs[good], angles[good], good
        return _scattered(engine.expectations(inputs[good], angles[good], readout), good, theta)

    @staticmethod
    @first_order
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, Tensor, None, None]:
        engine, inputs, angles, good = context.call
        by_x, by_theta = engine.gradients(inputs, angles, _doubles(pull)[good])
        return _scattered(by_x, good, pull), _scattered(by_theta, good, pull), None, None


class _WholeModel(torch.autograd.Function):
    """The trainer's kernels as one operation, where torch would spend its time on fifty."""

    @staticmethod
    def forward(context: Any, architecture: Architecture, x: Tensor, weights: Tensor) -> Tensor:
        rows, window, features = x.shape
        runner = _runner(architecture, window, threading.get_ident())
        flat = _doubles(weights).copy()
        batch = batch_for(architecture, runner.programmer, rows)
        inputs = as_columns(_doubles(x).reshape(-1, features))
        runner.run(flat, inputs, window * np.arange(1, rows + 1), batch, slopes=True)
        context.call = architecture, window, flat, batch
        return torch.from_numpy(predictions(flat, batch, rows)).to(x.dtype)

    @staticmethod
    @first_order
    def backward(context: Any, pull: Tensor) -> tuple[None, None, Tensor]:
        architecture, window, flat, batch = context.call
        programmer = _runner(architecture, window, threading.get_ident()).programmer
        fold(programmer, flat)
        gradient = pull_back(programmer, flat, _doubles(pull).copy(), batch)
        return None, None, torch.from_numpy(gradient)


on_engine: Callable[..., Tensor] = _OnEngine.apply
whole_model: Callable[..., Tensor] = _WholeModel.apply


@lru_cache(maxsize=16)
def _runner(architecture: Architecture, window: int, thread: int) -> Runner:
    return runner_for(architecture, window, 1, None)


def _doubles(tensor: Tensor) -> Any:
    return tensor.detach().to("cpu", torch.float64).numpy()


def _scattered(rows: Any, good: Any, like: Tensor) -> Tensor:
    full = np.full((len(good), *rows.shape[1:]), np.nan)
    full[good] = rows
    return torch.from_numpy(full).to(like)
