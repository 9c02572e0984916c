"""The generated series from cudaq.evolve, as a second source beside the exact propagator.

On a GPU the full systems go to the dynamics target. On a CPU evolve takes qubits only, so the
cavity's level is written in binary. CUDA-Q's subsystem 0 is the last factor of a Kronecker product.
"""

import math
import warnings
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import add, mul
from typing import Any

import numpy as np

from mesoq.errors import FaultError, InputError
from mesoq.simulators import dynamics
from mesoq.simulators.dynamics import JaynesCummings, Matrix, Model
from mesoq.simulators.engines.cudaq_runtime import on_target, require_gpu
from mesoq.simulators.engines.lasting_thread import on_lasting_thread
from mesoq.typing import Floats

MAX_CPU_STEPS = 6000  # each is compiled as a kernel of its own, and never freed
MAX_CPU_LEVELS = 32
MAX_GPU_STEPS = 10_000_000
TOLERANCE = 2e-3  # of the largest value; a loss is stepped to first order on a CPU
_PAULIS: dict[str, Any] = {
    "i": np.eye(2),
    "x": [[0, 1], [1, 0]],
    "y": [[0, -1j], [1j, 0]],
    "z": np.diag([1, -1]),
}


@on_lasting_thread
def trace(model: Model, gpu: bool) -> Floats:
    """The model's observable at each of its times, checked against the exact propagator."""
    values = _on_gpu(model) if gpu else _on_cpu(model)
    # Too long a step diverges without an error, and the exact answer costs next to nothing.
    exact = dynamics.trace(model)
    error = np.abs(values - exact).max()
    if not error <= TOLERANCE * max(np.abs(exact).max(), 1.0):
        raise FaultError(f"cudaq.evolve is off the exact trace by {error:.2g}; use more points")
    return values


def operators(cudaq: Any, model: Model) -> tuple[Any, list[Any], Any]:
    """The Hamiltonian, the collapse operators and the observable of the full system."""
    a = cudaq.boson.annihilate(0)
    raised = cudaq.boson.create(0)
    photons = cudaq.boson.number(0)
    excited = cudaq.boson.number(1)
    if isinstance(model, JaynesCummings):
        exchange = cudaq.boson.annihilate(1) * raised + cudaq.boson.create(1) * a
        hamiltonian = model.cavity * photons + model.qubit * excited + model.coupling * exchange
        return hamiltonian, [math.sqrt(model.decay) * a] if model.decay else [], excited
    sz = 2 * excited - cudaq.boson.identity(1)
    hamiltonian = (model.qubit + model.shift) / 2 * sz + model.resonator * photons
    return hamiltonian + model.shift * sz * photons, [], 0.5 * (a + raised)


def _on_gpu(model: Model) -> Floats:
    require_gpu("dynamics")
    system = model.system()
    step = 0.1 / max(np.linalg.norm(system.hamiltonian, 2), getattr(model, "decay", 0), 1e-9)
    _check_steps(model.duration / step, MAX_GPU_STEPS)
    with on_target("dynamics", {}, keep=False) as cudaq:
        import cupy

        return _evolved(
            cudaq,
            operators(cudaq, model),
            {0: model.levels, 1: 2},
            dynamics.times(model),
            cudaq.State.from_data(cupy.asarray(system.state)),
            integrator=cudaq.RungeKuttaIntegrator(order=4, max_step_size=float(step)),
        )


def _on_cpu(model: Model) -> Floats:
    loss = 0.0
    if isinstance(model, JaynesCummings):  # nothing adds an excitation: higher levels stay empty
        loss = model.decay * model.photons
        model = replace(model, levels=max(2, model.photons + 1))
    if model.levels > MAX_CPU_LEVELS:
        raise InputError(f"on a CPU, cudaq.evolve takes at most {MAX_CPU_LEVELS} levels")
    system = model.system()
    bits = (model.levels - 1).bit_length()
    embed = np.kron(np.eye(2), np.eye(2**bits, model.levels))
    # evolve sums 20 terms of exp(-iH dt), and takes a loss to first order in dt.
    rate = max(np.linalg.norm(system.hamiltonian, 2) / 2.5, loss / 1e-3)
    split = max(1, math.ceil(rate * model.duration / (model.points - 1)))
    _check_steps(split * (model.points - 1), MAX_CPU_STEPS)
    times = np.linspace(0, model.duration, split * (model.points - 1) + 1)
    state = embed @ system.state
    with on_target("density-matrix-cpu" if loss else "qpp-cpu", {}) as cudaq:
        hamiltonian, observable, *collapse = (
            pauli_sum(cudaq, embed @ matrix @ embed.T)
            for matrix in (system.hamiltonian, system.observable, system.collapse if loss else None)
            if matrix is not None
        )
        initial = cudaq.State.from_data(np.outer(state, state.conj()) if loss else state)
        dimensions = dict.fromkeys(range(bits + 1), 2)
        values = _evolved(cudaq, (hamiltonian, collapse, observable), dimensions, times, initial)
    return values[::split]


def pauli_sum(cudaq: Any, matrix: Matrix) -> Any:
    """A matrix on qubits as CUDA-Q's sum of Pauli strings."""
    terms: list[Any] = []
    for word in product(_PAULIS, repeat=len(matrix).bit_length() - 1):
        string = reduce(np.kron, [_PAULIS[letter] for letter in word])
        weight = np.vdot(string, matrix) / len(matrix)
        if abs(weight) > 1e-13 or not terms:
            factors = (getattr(cudaq.spin, letter)(q) for q, letter in enumerate(reversed(word)))
            terms.append(complex(weight) * reduce(mul, factors))
    return reduce(add, terms, cudaq.SpinOperator.empty())


def _evolved(
    cudaq: Any,
    parts: tuple[Any, ...],
    dimensions: dict[int, int],
    times: Floats,
    state: Any,
    **how: Any,
) -> Floats:
    hamiltonian, collapse, observable = parts
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        result = cudaq.evolve(
            hamiltonian,
            dimensions,
            cudaq.Schedule(times.tolist(), ["t"]),
            state,
            collapse_operators=collapse,
            observables=[observable],
            store_intermediate_results=cudaq.IntermediateResultSave.EXPECTATION_VALUE,
            **how,
        )
    return np.array([np.real(step[0].expectation()) for step in result.expectation_values()])


def _check_steps(steps: float, most: int) -> None:
    if steps > most:
        raise InputError(
            f"cudaq.evolve would need {steps:,.0f} steps here, and the limit is {most:,}"
        )
