"""The circuit in PennyLane, as the paper's authors write it."""

import pennylane as qml


def pennylane_circuit(qubits, readout, device="default.qubit", diff_method="backprop"):
    """(n, features), (n, layers, qubits) -> a list of <Z_r>, each (n,)"""

    @qml.qnode(qml.device(device, wires=qubits), interface="torch", diff_method=diff_method)
    def circuit(x, theta):
        for qubit in range(qubits):
            qml.Hadamard(qubit)
        for feature in range(x.shape[1]):
            qml.RY(x[:, feature], feature)
        for layer in range(theta.shape[1]):
            for control in [*range(0, qubits - 1, 2), *range(1, qubits - 1, 2)]:
                qml.CNOT([control, control + 1])
            for qubit in range(qubits):
                qml.RY(theta[:, layer, qubit], qubit)
        return [qml.expval(qml.Z(qubit)) for qubit in range(readout)]

    return circuit
