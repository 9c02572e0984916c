"""Run the programmer with a circuit engine, or with the digital control in its place.

Every engine shares the kernels before and after the circuit, and so takes the same steps.
"""

from collections.abc import Callable, Iterator
from typing import Final, Literal, TypeAlias

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.batch import (
    Batch,
    Compiled,
    batch_for,
    fill,
    line_jacobian,
    predictions,
    read,
)
from mesoq.reservoir.qfwp.programmer import programmer_for
from mesoq.reservoir.qfwp.step import Adam, learn, run_steps
from mesoq.simulators.circuit import ExactEngine, prepare
from mesoq.simulators.engine import Engine, Shape
from mesoq.typing import Floats, Integers

DIGITAL: Final = "digital"
Circuit: TypeAlias = Engine | Literal["digital"] | None  # None is the built-in engine


class Runner:
    """A target is a position in the series; its window is the values just before it."""

    steps_at_once = 1

    def __init__(self, architecture: Architecture, window: int, batch: int) -> None:
        if architecture.features != 1:
            raise InputError("several input features need the torch module, QFWP")
        self.architecture, self.window = architecture, window
        self.programmer = programmer_for(architecture)
        self.batch = batch_for(self.programmer, batch, architecture.readout)
        self.wide_batch = batch_for(self.programmer, 64, architecture.readout)
        self.poll: Callable[[], object] = lambda: None  # called now and then in a long pass

    def predict(self, weights: Floats, series: Floats, targets: Integers) -> Floats:
        """NaN where the angles overflow."""
        if len(targets) and not self.window <= targets.min() <= targets.max() <= len(series):
            raise InputError(f"each prediction needs the {self.window} values before it")
        parts = [np.zeros(0)]
        for chosen in self._chunks(targets):
            self.read(weights, series, chosen, self.wide_batch, slopes=False)
            parts.append(predictions(weights, self.wide_batch, len(chosen)))
        return np.concatenate(parts)

    def jacobians(
        self, weights: Floats, series: Floats, targets: Integers
    ) -> Iterator[tuple[Integers, Floats]]:
        """Some targets at a time, with the derivatives of their predictions by the lines."""
        for chosen in self._chunks(targets):
            self.read(weights, series, chosen, self.wide_batch, slopes=True)
            rows = np.empty(
                (len(chosen), self.programmer.lines.size + self.architecture.readout + 1)
            )
            line_jacobian(self.programmer, self.wide_batch, rows)
            yield chosen, rows

    def train(
        self, adam: Adam, state: Floats, done: int, rates: Floats, series: Floats, targets: Integers
    ) -> float:
        """One step for each rate. Returns the summed squared error, or NaN on divergence."""
        (rate,) = rates
        self.read(state[0], series, targets, self.batch, slopes=True)
        return learn(self.programmer, adam, state, done + 1, rate, series[targets], self.batch)

    def read(
        self, weights: Floats, series: Floats, targets: Integers, batch: Batch, slopes: bool
    ) -> None:
        """Fill the batch, with its readings and, if asked, their derivatives by the angles."""
        raise NotImplementedError

    def _chunks(self, targets: Integers) -> Iterator[Integers]:
        size = len(self.wide_batch.x)
        for first in range(0, len(targets), size):
            if first % (size * self.steps_at_once) == 0:
                self.poll()
            yield targets[first : first + size]


class _CompiledRunner(Runner):
    def __init__(self, architecture: Architecture, window: int, batch: int, digital: bool) -> None:
        super().__init__(architecture, window, batch)
        widths = np.array(architecture.shape.cone_widths())
        plan, work, _ = prepare(Shape(1, 1, 1) if digital else architecture.shape)
        self.circuit = Compiled(digital, widths, plan, work, np.arange(widths.sum()))
        # Some hundredths of a second between two looks at the stop button.
        work_per_step = max(batch, 8) * (len(plan.sources) + window * int(widths.sum()))
        self.steps_at_once = max(1, 50_000_000 // work_per_step)

    def train(
        self, adam: Adam, state: Floats, done: int, rates: Floats, series: Floats, targets: Integers
    ) -> float:
        data = (series, targets, self.window, self.batch)
        return run_steps(self.programmer, self.circuit, adam, state, done, rates, *data)

    def read(
        self, weights: Floats, series: Floats, targets: Integers, batch: Batch, slopes: bool
    ) -> None:
        fill(self.programmer, weights, series, targets, self.window, batch)
        read(self.circuit, batch, len(targets))


class _EngineRunner(Runner):
    def __init__(self, architecture: Architecture, window: int, batch: int, engine: Engine) -> None:
        super().__init__(architecture, window, batch)
        self.engine, self.cone = engine, architecture.shape.cone()

    def read(
        self, weights: Floats, series: Floats, targets: Integers, batch: Batch, slopes: bool
    ) -> None:
        fill(self.programmer, weights, series, targets, self.window, batch)
        batch.readings[:] = np.nan  # and stays so where an angle has overflowed
        good, inside = (
            np.flatnonzero(np.isfinite(batch.theta[: len(targets)]).all(1)),
            self.cone.sum(),
        )
        if good.size:
            x, theta = batch.x[good, 0], np.zeros((len(good), *self.cone.shape))
            theta[:, self.cone] = batch.theta[good, :inside]
            batch.readings[good] = self.engine.expectations(x, theta, self.architecture.readout)
            if slopes:
                _, by_theta = self.engine.gradients(x, theta, batch.output_weights[good])
                batch.by_theta[good, :inside] = by_theta[:, self.cone]


def is_compiled(circuit: Circuit) -> bool:
    return circuit is None or circuit == DIGITAL or type(circuit) is ExactEngine


def runner_for(architecture: Architecture, window: int, batch: int, circuit: Circuit) -> Runner:
    if circuit is None or isinstance(circuit, str) or is_compiled(circuit):
        return _CompiledRunner(architecture, window, batch, digital=circuit == DIGITAL)
    return _EngineRunner(architecture, window, batch, circuit)
