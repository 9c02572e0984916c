"""The CUDA-Q engine against bare cudaq.observe, and against plain parameter shift.

python -m benchmarks.engines [TARGET]
"""

import sys
import time

import numpy as np
import psutil

from benchmarks.timing import best_of
from mesoq.simulators.engine import Shape
from mesoq.simulators.engines import cudaq_circuit
from mesoq.simulators.engines.cudaq_engine import CudaqEngine
from mesoq.simulators.engines.cudaq_runtime import on_target

LAYERS, READOUT = 5, 4


def batch(rows, qubits):
    random = np.random.default_rng(0)
    return random.normal(size=rows), random.normal(size=(rows, LAYERS, qubits))


def overhead(engine, qubits, rows, rounds):
    """Bare observe gets the engine's own gates and ready angles, and reads no result."""
    (x, theta), shape, target = batch(rows, qubits), Shape(LAYERS, qubits, READOUT), engine.target
    engine.expectations(x[:1], theta[:1])
    with on_target(target.name, target.options) as cudaq:
        kernel = cudaq_circuit.kernel_for(shape, False, f"{target.name} {target.options}")
        total, _ = cudaq_circuit.observables(READOUT)
        angles = cudaq_circuit.arguments(x[:, None], theta, shape)
        builder = cudaq_circuit.builder_for(shape, False)
        ours, bare, wrapped = best_of(
            rounds,
            lambda: engine.expectations(x, theta),
            lambda: cudaq.observe(builder, total, angles),
            lambda: cudaq.observe(kernel, total, angles),
            clock=time.process_time,
        )
    print(
        f"{qubits:3} qubits, {rows:3} rows: {1e3 * ours:8.2f} ms, {ours / bare:.2f} of bare "
        f"observe on a builder kernel, {ours / wrapped:.2f} on the engine's own wrapped one"
    )


def gradient(engine, qubits):
    """Plain parameter shift runs the whole circuit twice for each angle, in one broadcast."""
    x, theta = batch(1, qubits)
    weights, count, found = np.ones((1, READOUT)), theta.size, {}
    engine.expectations(x, theta)
    with on_target(engine.target.name, engine.target.options) as cudaq:
        kernel, angles = cudaq.make_kernel(list[float])
        register = kernel.qalloc(qubits)
        kernel.h(register)
        kernel.ry(angles[count], register[0])
        for layer in range(LAYERS):
            for q in (*range(0, qubits - 1, 2), *range(1, qubits - 1, 2)):
                kernel.cx(register[q], register[q + 1])
            for q in range(qubits):
                kernel.ry(angles[layer * qubits + q], register[q])
        total, _ = cudaq_circuit.observables(READOUT)
        shifts = np.pi / 2 * np.eye(count, count + 1)
        rows = np.append(theta, x) + np.vstack([shifts, -shifts])
        cudaq.observe(kernel, total, rows[:1])

        def plain():
            values = np.array([r.expectation() for r in cudaq.observe(kernel, total, rows)])
            found["plain"] = (values[:count] - values[count:]) / 2

        ours, theirs = best_of(
            1,
            lambda: found.update(ours=engine.gradients(x, theta, weights)[1]),
            plain,
            clock=time.process_time,
        )
    error = np.abs(found["ours"].ravel() - found["plain"]).max()
    print(
        f"Gradient at {qubits} qubits: {ours:.2f} s, plain parameter shift {theirs:.2f} s: "
        f"{theirs / ours:.1f} times faster; they differ by {error:.0e}"
    )


def memory(engine):
    sizes = []
    for _ in range(5):
        for _ in range(50):
            engine.expectations(*batch(80, 4))
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    print("Memory after each 4,000 circuits, in MB:", ", ".join(f"{size:.1f}" for size in sizes))


def main(target="qpp-cpu"):
    engine = CudaqEngine(target)
    print(engine.describe())
    for case in ((4, 4, 100), (4, 64, 30), (8, 4, 30), (8, 64, 6), (14, 4, 6)):
        overhead(engine, *case)
    memory(engine)
    gradient(engine, 14)


if __name__ == "__main__":
    main(*sys.argv[1:])
