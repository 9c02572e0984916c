"""The built-in circuit engine: exact values and gradients, at a cost linear in the qubits."""

import threading

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.simulators.circuit.kernel import Workspace, run_batch, workspace
from mesoq.simulators.circuit.plan import Plan, plan_circuit
from mesoq.simulators.compiled import in_threads
from mesoq.simulators.engine import Description, Shape, checked_batch, checked_weights
from mesoq.typing import Floats, Integers

MAX_LAYERS = 10  # each further layer costs four times the time and memory
MAX_QUBITS = 1000

_latest = threading.local()


def check_limits(shape: Shape) -> None:
    """Refuse a shape that the built-in engine cannot hold in memory."""
    shape.check()
    if shape.qubits > MAX_QUBITS:
        raise InputError(
            f"the built-in engine takes at most {MAX_QUBITS} qubits, not {shape.qubits}"
        )
    breadth = shape.readout + 4 * (shape.features - 1)
    deepest = max(n for n in range(MAX_LAYERS + 1) if breadth * 4**n <= 4 ** (MAX_LAYERS + 1))
    if shape.layers > deepest:
        why = ""
        if deepest < MAX_LAYERS:
            why = f" with {shape.readout} qubits read and {shape.features} input"
        raise InputError(
            f"the built-in engine takes at most {deepest} layers{why}, not {shape.layers}"
        )


def expectations(x: ArrayLike, theta: ArrayLike, readout: int = 4) -> Floats:
    """<Z_r> of the first qubits: (n,) or (n, features), (n, layers, qubits) -> (n, readout)."""
    inputs, angles, shape = checked_batch(x, theta, readout)
    return _derivatives(inputs, angles, np.zeros((len(inputs), readout)), shape)[2]


def gradients(x: ArrayLike, theta: ArrayLike, weights: ArrayLike) -> tuple[Floats, Floats]:
    """Derivatives of sum_r weights[n, r] <Z_r>, shaped like x and like theta."""
    factors = checked_weights(weights, theta)
    inputs, angles, shape = checked_batch(x, theta, factors.shape[1])
    by_x, by_theta, _ = _derivatives(inputs, angles, factors, shape)
    return by_x.reshape(np.shape(x)), by_theta.reshape(angles.shape)


class ExactEngine:
    """The default engine."""

    expectations = staticmethod(expectations)
    gradients = staticmethod(gradients)

    def describe(self) -> Description:
        """The built-in engine, on the CPU in double precision."""
        return Description(engine="mesoq", target="cpu", precision="fp64")

    def circuits(self, shape: Shape) -> tuple[int, int]:
        """One circuit for a value, and one for a gradient. Refuses a shape past the limits."""
        check_limits(shape)
        return 1, 1


def prepare(shape: Shape) -> tuple[Plan, Workspace, Integers]:
    """What the kernels need: the plan, this thread's memory, and the cone's places in theta.

    A deep circuit's memory is hundreds of megabytes, so a thread keeps only its latest shape's.
    """
    if getattr(_latest, "shape", None) != shape:
        check_limits(shape)
        plan = plan_circuit(shape)
        cone = np.flatnonzero(shape.cone())
        memory = workspace(len(cone) + shape.features, shape.readout, len(plan.sources))
        _latest.prepared = (plan, memory, cone)
        _latest.shape = shape
    prepared: tuple[Plan, Workspace, Integers] = _latest.prepared
    return prepared


def _derivatives(x: Floats, theta: Floats, weights: Floats, shape: Shape) -> list[Floats]:
    check_limits(shape)
    given = (x, theta.reshape(len(x), shape.layers * shape.qubits), weights)
    wanted = [np.zeros(array.shape) for array in given]

    def work(rows: slice) -> None:
        run_batch(
            *prepare(shape),
            (given[0][rows], given[1][rows], given[2][rows]),
            (wanted[0][rows], wanted[1][rows], wanted[2][rows]),
        )

    # A deep circuit stays on one thread, to spare memory.
    in_threads(work, len(x), smallest=512 if shape.layers <= 7 else len(x) + 1)
    return wanted
