"""What a circuit engine must do, and the checks and light cone that all engines share.

The circuit: H on every qubit; RY(x_i) on qubit i for each input feature; then for each layer CNOT
on (0, 1), (2, 3), ..., CNOT on (1, 2), (3, 4), ..., and RY(theta[layer, q]) on every qubit q.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import InputError
from mesoq.typing import Floats


@dataclass(frozen=True)
class Description:
    """What made a result."""

    engine: str
    target: str
    precision: str
    shots: int | None = None  # None when exact
    noise: str | None = None
    processor: bool = False  # a quantum processor: a run asks before it submits circuits


class Shape(NamedTuple):
    """A circuit's sizes. The light cone is the gates that can change a read qubit."""

    layers: int
    qubits: int
    readout: int  # the first qubits are read
    features: int = 1

    def cone_widths(self) -> list[int]:
        """For each layer, how many of the first qubits have an angle that reaches a read one."""
        widths = [self.readout]
        while len(widths) < self.layers:
            widths.insert(0, self.reach(widths[0]))
        return widths

    def reach(self, rotated: int) -> int:
        """How many qubits one layer's CNOTs link to the first ``rotated`` ones."""
        return min(self.qubits, rotated + 2 - rotated % 2)

    def width(self) -> int:
        """The qubits to keep. A CNOT leaves a target in |+> alone, so only inputs add any."""
        first = self.cone_widths()[0]
        return max(first, min(self.features, self.reach(first)))

    def cone(self) -> NDArray[np.bool_]:
        """(layers, qubits): False where an angle cannot change what is read."""
        return np.arange(self.qubits) < np.array(self.cone_widths())[:, None]

    def check(self) -> None:
        """Refuse sizes that make no circuit."""
        if min(self) < 1:
            name = self._fields[self.index(min(self))]
            raise InputError(f"{name} must be at least 1, not {min(self)}")
        if self.readout > self.qubits:
            raise InputError(f"cannot read {self.readout} qubits of {self.qubits}")
        if self.features > self.qubits:
            raise InputError(f"{self.features} input features need more than {self.qubits} qubits")


class Engine(Protocol):
    """x is (n,) or (n, features), theta is (n, layers, qubits); both are in radians."""

    def describe(self) -> Description:
        """What a result says of this engine."""

    def circuits(self, shape: Shape) -> tuple[int, int]:
        """Circuits run for one row of ``expectations``, and for one of ``gradients``.

        Raises InputError for a shape that is past this engine's limits.
        """

    def expectations(self, x: ArrayLike, theta: ArrayLike, readout: int = 4) -> Floats:
        """<Z_r> of the first qubits, as (n, readout)."""

    def gradients(
        self, x: ArrayLike, theta: ArrayLike, weights: ArrayLike
    ) -> tuple[Floats, Floats]:
        """Derivatives of sum_r weights[n, r] <Z_r>, shaped like x and like theta."""


def checked_batch(x: ArrayLike, theta: ArrayLike, readout: int) -> tuple[Floats, Floats, Shape]:
    """Contiguous, finite doubles: x as (n, features), theta as (n, layers, qubits)."""
    inputs, angles = (np.asarray(array, np.float64, order="C") for array in (x, theta))
    if inputs.ndim not in (1, 2) or angles.ndim != 3 or len(inputs) != len(angles):
        raise InputError(
            "expected x as (n,) or (n, features) and theta as (n, layers, qubits), "
            f"not {inputs.shape} and {angles.shape}"
        )
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    shape = Shape(angles.shape[1], angles.shape[2], readout, inputs.shape[1])
    shape.check()
    for name, array in (("x", inputs), ("theta", angles)):
        if not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(f"{name} holds a NaN or an infinite angle in row {row}")
    return inputs, angles, shape


def checked_weights(weights: ArrayLike, theta: ArrayLike) -> Floats:
    """Contiguous doubles, as (n, readout)."""
    array = np.asarray(weights, np.float64, order="C")
    if array.ndim != 2 or array.shape[:1] != np.shape(theta)[:1]:
        raise InputError(
            f"expected weights as (n, readout) for theta of {np.shape(theta)}, not {array.shape}"
        )
    return array
