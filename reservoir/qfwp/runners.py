"""Run the programmer with a circuit engine, or with the digital control in its place.

Every engine shares the kernels before and after the circuit, and so takes the same steps.
"""

import math
from typing import Final, Literal, TypeAlias

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.programmer import programmer_for
from mesoq.reservoir.qfwp.step import (
    Adam,
    Batch,
    Compiled,
    batch_for,
    fill,
    learn,
    run_readings,
    run_steps,
)
from mesoq.simulators.circuit import ExactEngine, prepare
from mesoq.simulators.compiled import Floats, Integers
from mesoq.simulators.engine import Engine, Shape

DIGITAL: Final = "digital"
Circuit: TypeAlias = Engine | Literal["digital"] | None  # None is the built-in engine


class Runner:
    """A target is a position in the series; its window is the values just before it."""

    steps_at_once: int

    def __init__(self, architecture: Architecture, window: int, batch: int) -> None:
        if architecture.features != 1:
            raise InputError("several input features need the torch module, QFWP")
        self.architecture, self.window = architecture, window
        self.programmer = programmer_for(architecture)
        self.batch = batch_for(self.programmer, batch, architecture.readout)
        self.wide_batch = batch_for(self.programmer, 64, architecture.readout)

    def predict(self, weights: Floats, series: Floats, targets: Integers) -> Floats:
        """NaN where the angles overflow."""
        if len(targets) and not self.window <= targets.min() <= targets.max() <= len(series):
            raise InputError(f"each prediction needs the {self.window} values before it")
        output = weights[-1 - self.architecture.readout :]
        return self._readings(weights, series, targets) @ output[:-1] + float(output[-1])

    def train(
        self, adam: Adam, state: Floats, done: int, rates: Floats, series: Floats, targets: Integers
    ) -> float:
        """One step for each rate. Returns the summed squared error, or NaN on divergence."""
        raise NotImplementedError

    def _readings(self, weights: Floats, series: Floats, targets: Integers) -> Floats:
        raise NotImplementedError


class _CompiledRunner(Runner):
    def __init__(self, architecture: Architecture, window: int, batch: int, digital: bool) -> None:
        super().__init__(architecture, window, batch)
        widths = np.array(architecture.shape.cone_widths())
        plan, work, _ = prepare(Shape(1, 1, 1) if digital else architecture.shape)
        self.circuit = Compiled(digital, widths, plan, work, np.arange(widths.sum()))
        # Some tenths of a second between two looks at the stop button.
        work_per_step = batch * (len(plan.sources) + window * int(widths.sum()))
        self.steps_at_once = max(1, 200_000_000 // work_per_step)

    def train(
        self, adam: Adam, state: Floats, done: int, rates: Floats, series: Floats, targets: Integers
    ) -> float:
        data = (series, targets, self.window, self.batch)
        return run_steps(self.programmer, self.circuit, adam, state, done, rates, *data)

    def _readings(self, weights: Floats, series: Floats, targets: Integers) -> Floats:
        data = (series, targets, self.window, self.wide_batch)
        return run_readings(self.programmer, self.circuit, weights, *data)


class _EngineRunner(Runner):
    steps_at_once = 1

    def __init__(self, architecture: Architecture, window: int, batch: int, engine: Engine) -> None:
        super().__init__(architecture, window, batch)
        self.engine, self.cone = engine, architecture.shape.cone()

    def train(
        self, adam: Adam, state: Floats, done: int, rates: Floats, series: Floats, targets: Integers
    ) -> float:
        batch, rows, (rate,) = self.batch, len(targets), rates
        x, theta = self._inputs(state[0], series, targets, batch)
        if not np.isfinite(theta).all():
            return math.nan
        batch.readings[:rows] = self.engine.expectations(x, theta, self.architecture.readout)
        _, by_theta = self.engine.gradients(x, theta, batch.output_weights[:rows])
        batch.by_theta[:rows, : self.cone.sum()] = by_theta[:, self.cone]
        return learn(self.programmer, adam, state, done + 1, rate, series[targets], batch)

    def _readings(self, weights: Floats, series: Floats, targets: Integers) -> Floats:
        readout, size = self.architecture.readout, len(self.wide_batch.x)
        readings = np.full((len(targets), readout), np.nan)
        for first in range(0, len(targets), size):
            x, theta = self._inputs(weights, series, targets[first : first + size], self.wide_batch)
            good = np.flatnonzero(np.isfinite(theta).all(axis=(1, 2)))
            if good.size:
                readings[first + good] = self.engine.expectations(x[good], theta[good], readout)
        return readings

    def _inputs(
        self, weights: Floats, series: Floats, targets: Integers, batch: Batch
    ) -> tuple[Floats, Floats]:
        fill(self.programmer, weights, series, targets, self.window, batch)
        theta = np.zeros((len(targets), *self.cone.shape))
        theta[:, self.cone] = batch.theta[: len(targets), : self.cone.sum()]
        return series[targets - 1], theta


def is_compiled(circuit: Circuit) -> bool:
    return circuit is None or circuit == DIGITAL or type(circuit) is ExactEngine


def runner_for(architecture: Architecture, window: int, batch: int, circuit: Circuit) -> Runner:
    if circuit is None or isinstance(circuit, str) or is_compiled(circuit):
        return _CompiledRunner(architecture, window, batch, digital=circuit == DIGITAL)
    return _EngineRunner(architecture, window, batch, circuit)
