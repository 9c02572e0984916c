"""The whole circuit as a density matrix, slowly and obviously."""

from functools import reduce
from itertools import product

import numpy as np

ONE, X, Y, Z = (
    np.eye(2),
    np.array([[0, 1], [1, 0]]),
    np.array([[0, -1j], [1j, 0]]),
    np.diag([1, -1]),
)


def ry(angle):
    return np.cos(angle / 2) * ONE - 1j * np.sin(angle / 2) * Y


def noisy_expectations(x, theta, readout, noise):
    """One circuit with a scalar input, whose first CNOTs do nothing and are not run."""
    qubits = theta.shape[1]

    def on(first, *matrices):
        line = [ONE] * qubits
        line[first : first + len(matrices)] = matrices
        return reduce(np.kron, line)

    def through(rho, kraus):
        return sum(k @ rho @ k.conj().T for k in kraus)

    def depolarised(rho, p, first, count):
        errors = [on(first, *paulis) for paulis in product([ONE, X, Y, Z], repeat=count)][1:]
        return (1 - p) * rho + p * through(rho, errors) / len(errors)

    def one_qubit(rho, q, gate):
        rho = depolarised(through(rho, [on(q, gate)]), noise.one_qubit, q, 1)
        stay = np.diag([1, np.sqrt(1 - noise.damping)])
        return through(rho, [on(q, stay), on(q, np.diag([np.sqrt(noise.damping)], 1))])

    rho = np.diag(np.eye(2**qubits)[0])
    for q in range(qubits):
        rho = one_qubit(rho, q, (X + Z) / np.sqrt(2))
    for layer, angles in enumerate(theta):
        for q in [*range(0, qubits - 1, 2), *range(1, qubits - 1, 2)] if layer else []:
            cnot = on(q, (ONE + Z) / 2) + on(q, (ONE - Z) / 2, X)
            rho = depolarised(through(rho, [cnot]), noise.two_qubit, q, 2)
        for q, angle in enumerate(angles):
            rho = one_qubit(rho, q, ry(angle + x * (layer == q == 0)))
    values = [np.trace(rho @ on(q, Z)).real for q in range(readout)]
    return (1 - 2 * noise.readout) * np.array(values)
