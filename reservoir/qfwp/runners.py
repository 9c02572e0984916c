"""Run one programmer on the CPU, with a circuit engine or with the digital control in its place.

Every engine shares the kernels before and after the circuit, and so takes the same steps.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Final, Literal, TypeAlias

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.compiled.batch import (
    Batch,
    Compiled,
    batch_for,
    fill,
    line_jacobian,
    predictions,
    read,
)
from mesoq.reservoir.qfwp.compiled.programmer import programmer_for
from mesoq.reservoir.qfwp.compiled.step import descend, learn, run_steps
from mesoq.reservoir.qfwp.lstm import Lstm, run_lstm
from mesoq.reservoir.qfwp.requests import Descent, Errors, Request
from mesoq.reservoir.windows import Windows, as_columns
from mesoq.simulators.circuit import ExactEngine, check_limits, prepare
from mesoq.simulators.engine import Engine, Shape
from mesoq.simulators.simd.lanes import WIDTH
from mesoq.typing import Floats, Integers

DIGITAL: Final = "digital"
Circuit: TypeAlias = Engine | Literal["digital"] | None  # None is the built-in engine
_WORK_AT_ONCE = 50_000_000  # some hundredths of a second between two looks at the stop button
WIDE = 64  # windows in a batch that no step of Adam follows


class Runner:
    """Computes for one architecture. A row is a place in the series, just after its window."""

    steps_at_once = 1

    def __init__(self, architecture: Architecture, window: int, batch: int) -> None:
        self.architecture = architecture
        self.window = window
        self.programmer = programmer_for(architecture, window)
        self.batch = batch_for(architecture, self.programmer, batch)
        self.wide_batch = batch_for(architecture, self.programmer, WIDE)
        self.poll: Callable[[], object] = lambda: None  # called now and then in a long pass

    def predict(self, weights: Floats, series: Floats, rows: Integers) -> Floats:
        """(rows, outputs), with NaN where the angles overflow."""
        inputs = as_columns(series)
        features = self.architecture.features
        if inputs.shape[1:] != (features,):
            raise InputError(f"the model takes (n, {features}) values, not {np.shape(series)}")
        if len(rows) and not self.window <= rows.min() <= rows.max() <= len(series):
            raise InputError(f"each prediction needs the {self.window} values before it")
        parts = [np.zeros((0, self.architecture.outputs))]
        parts += (self._values(weights, inputs, chosen) for chosen in self._chunks(rows))
        return np.concatenate(parts)

    def one_step(self, weights: Floats, rows: Floats) -> Floats:
        """With its weights, a `OneStepModel`. The circuit reads all the windows together."""
        end_to_end = rows.reshape(-1, self.architecture.features)[::-1]
        return self.predict(weights, end_to_end, self.window * np.arange(1, len(rows) + 1))[::-1]

    def jacobians(
        self, weights: Floats, inputs: Floats, rows: Integers
    ) -> Iterator[tuple[Integers, Floats]]:
        """Some rows at a time, with their predictions' derivatives: (rows x outputs, line size)."""
        for chosen in self._chunks(rows):
            slopes = self._slopes(weights, inputs, chosen)
            yield chosen, slopes.reshape(-1, self.architecture.line_size)

    def answer(self, examples: Windows, request: Request) -> Any:
        """Compute what a training asks for."""
        if isinstance(request, Descent):
            state = request.state.copy()
            loss = self._descend(examples, request, state)
            tested = request.tested[:0] if np.isnan(loss) else request.tested
            return state, loss, self.answer(examples, Errors(state[0], tested))
        weights, rows = request
        if isinstance(request, Errors):
            return self.predict(weights, examples.inputs, rows) - examples.wanted[rows]
        return self._products(examples, weights, rows)

    def run(
        self, weights: Floats, inputs: Floats, rows: Integers, batch: Batch, slopes: bool
    ) -> None:
        """Fill the batch, with its readings and, if asked, their derivatives by the angles."""
        fill(self.programmer, weights, inputs, rows, self.window, batch, slopes)
        self._read(batch, len(rows), slopes)

    def _values(self, weights: Floats, inputs: Floats, rows: Integers) -> Floats:
        self.run(weights, inputs, rows, self.wide_batch, slopes=False)
        return predictions(weights, self.wide_batch, len(rows))

    def _slopes(self, weights: Floats, inputs: Floats, rows: Integers) -> Floats:
        self.run(weights, inputs, rows, self.wide_batch, slopes=True)
        jacobian = np.zeros((len(rows), self.architecture.outputs, self.architecture.line_size))
        line_jacobian(self.programmer, self.wide_batch, jacobian)
        return jacobian

    def _read(self, batch: Batch, count: int, slopes: bool) -> None:
        raise NotImplementedError

    def _descend(self, examples: Windows, request: Descent, state: Floats) -> float:
        _, rows, (rate,), done, adam, _ = request
        self.run(state[0], examples.inputs, rows, self.batch, slopes=True)
        return learn(
            self.programmer, adam, state, done + 1, rate, examples.wanted, rows, self.batch
        )

    @np.errstate(all="ignore")
    def _products(self, examples: Windows, weights: Floats, rows: Integers) -> Floats:
        output = weights[-self.architecture.output_size :]
        total = np.zeros((self.architecture.line_size + 1,) * 2)
        for chosen, jacobian in self.jacobians(weights, examples.inputs, rows):
            errors = jacobian[:, -len(output) :] @ output - examples.wanted[chosen].ravel()
            total[:-1, :-1] += jacobian.T @ jacobian
            total[-1, :-1] += jacobian.T @ errors
            total[-1, -1] += errors @ errors
        total[:, -1] = total[-1]
        return total

    def _chunks(self, rows: Integers) -> Iterator[Integers]:
        for first in range(0, len(rows), WIDE):
            if first % (WIDE * self.steps_at_once) == 0:
                self.poll()
            yield rows[first : first + WIDE]


class _CompiledRunner(Runner):
    def __init__(self, architecture: Architecture, window: int, batch: int, digital: bool) -> None:
        super().__init__(architecture, window, batch)
        self._digital = digital
        self._shape = Shape(1, 1, 1) if digital else architecture.shape
        self._widths = np.array(architecture.shape.cone_widths())
        self._places = np.arange(self._widths.sum())
        work_per_row = architecture.outputs * len(self.circuit.plan.sources)
        work_per_row += architecture.features * window * len(self._places)
        self.steps_at_once = max(1, _WORK_AT_ONCE // (max(batch, WIDTH) * work_per_row))

    @property
    def circuit(self) -> Compiled:
        """In the calling thread's memory, which its runners share."""
        plan, work, _ = prepare(self._shape)
        return Compiled(self._digital, self._widths, plan, work, self._places)

    def _read(self, batch: Batch, count: int, slopes: bool) -> None:
        read(self.circuit, batch, count, slopes)

    def _descend(self, examples: Windows, request: Descent, state: Floats) -> float:
        _, rows, rates, done, adam, _ = request
        data = (examples.inputs, examples.wanted, rows, self.window, self.batch)
        return run_steps(self.programmer, self.circuit, adam, state, done, rates, *data)


class _EngineRunner(Runner):
    def __init__(self, architecture: Architecture, window: int, batch: int, engine: Engine) -> None:
        super().__init__(architecture, window, batch)
        self.engine = engine
        self.cone = architecture.shape.cone()

    def _read(self, batch: Batch, count: int, slopes: bool) -> None:
        batch.readings[:] = np.nan  # and stays so where an angle has overflowed
        good = np.flatnonzero(np.isfinite(batch.theta[:count]).all(1))
        inside = self.cone.sum()
        if not good.size:
            return
        x = batch.x[good, 0] if self.architecture.features == 1 else batch.x[good]
        theta = np.zeros((len(good), *self.cone.shape))
        theta[:, self.cone] = batch.theta[good, :inside]
        batch.readings[good] = self.engine.expectations(x, theta, self.architecture.readout)
        for output in range(self.architecture.outputs if slopes else 0):
            _, by_theta = self.engine.gradients(x, theta, batch.output_weights[output, good])
            batch.by_theta[output, good, :inside] = by_theta[:, self.cone]


class _LstmRunner(Runner):
    def __init__(self, architecture: Lstm, window: int, batch: int) -> None:
        super().__init__(architecture, window, batch)
        self.steps_at_once = max(1, _WORK_AT_ONCE // (batch * window * architecture.size))
        self._run = partial(run_lstm, architecture.units, window)

    def _values(self, weights: Floats, inputs: Floats, rows: Integers) -> Floats:
        return self._run(weights, inputs, rows, False)[0]

    def _slopes(self, weights: Floats, inputs: Floats, rows: Integers) -> Floats:
        return self._run(weights, inputs, rows, True)[1]

    def _descend(self, examples: Windows, request: Descent, state: Floats) -> float:
        loss = 0.0
        size = len(self.batch.x)
        for step, rate in enumerate(request.rates):
            rows = request.rows[step * size :][:size]
            found, jacobian = self._run(state[0], examples.inputs, rows, True)
            errors = (found - examples.wanted[rows]).ravel()
            gradient = 2 * errors @ jacobian.reshape(len(errors), -1) / len(errors)
            taken = request.done + step + 1
            loss += descend(request.adam, state, taken, rate, gradient, float(errors @ errors))
        return loss


def built_in(architecture: Architecture) -> Circuit:
    """The built-in engine or, past its depth, the digital control in its place."""
    try:
        check_limits(architecture.shape)
    except InputError:
        return DIGITAL
    return None


def is_compiled(circuit: Circuit) -> bool:
    """Whether whole steps run in compiled code: for the built-in engine and the digital control."""
    return circuit is None or circuit == DIGITAL or type(circuit) is ExactEngine


def reseed(circuit: Circuit, *numbers: int) -> None:
    """Fix an engine's shots from here on, if it has any, so that a resumed run draws the same."""
    if fix := getattr(circuit, "reseed", None):
        fix(list(numbers))


def runner_for(architecture: Architecture, window: int, batch: int, circuit: Circuit) -> Runner:
    """A runner for windows of this length, whose steps of Adam take ``batch`` of them."""
    if isinstance(architecture, Lstm):
        return _LstmRunner(architecture, window, batch)
    if circuit is None or isinstance(circuit, str) or is_compiled(circuit):
        return _CompiledRunner(architecture, window, batch, digital=circuit == DIGITAL)
    return _EngineRunner(architecture, window, batch, circuit)
