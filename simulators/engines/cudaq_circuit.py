"""The gates inside the light cone as a CUDA-Q kernel, and the noise that follows them."""

from dataclasses import asdict, dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.simulators.engine import Shape
from mesoq.simulators.engines.cudaq_runtime import library
from mesoq.typing import Floats


@dataclass(frozen=True)
class Noise:
    """Probabilities, each for one gate or one reading."""

    one_qubit: float = 0.0  # of an X, Y or Z, equally likely, after each H and RY
    two_qubit: float = 0.0  # of one of the 15 Pauli pairs after each CNOT
    damping: float = 0.0  # that |1> decays to |0>, after each H and RY
    readout: float = 0.0  # that a bit is read wrongly

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value <= 1:
                raise InputError(f"noise.{name} is a probability between 0 and 1, not {value}")

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:g}" for name, value in asdict(self).items() if value)

    @property
    def on_gates(self) -> bool:
        """Whether any of it follows a gate, and so needs CUDA-Q's noise model."""
        return bool(self.one_qubit or self.two_qubit or self.damping)


@cache
def noise_model(noise: Noise) -> Any:
    """The gates' part. Readout is left to the engine, since an exact observe ignores it."""
    cudaq = library()
    model = cudaq.NoiseModel()
    for gate in ("h", "ry"):
        if noise.one_qubit:
            model.add_all_qubit_channel(gate, cudaq.DepolarizationChannel(noise.one_qubit))
        if noise.damping:
            model.add_all_qubit_channel(gate, cudaq.AmplitudeDampingChannel(noise.damping))
    if noise.two_qubit:
        model.add_all_qubit_channel("x", cudaq.Depolarization2(noise.two_qubit), num_controls=1)
    return model


def inputs_kept(shape: Shape) -> int:
    """Inputs with a rotation of their own; a single one merges with the angle that follows it."""
    return 0 if shape.features == 1 else min(shape.features, shape.width())


def arguments(x: Floats, theta: Floats, shape: Shape) -> Floats:
    """A row for each circuit: the cone's angles layer by layer, and then the inputs."""
    angles = _wrapped(np.hstack([theta[:, shape.cone()], x[:, : inputs_kept(shape)]]))
    if shape.features == 1:
        angles[:, 0] += _wrapped(x[:, 0])
    return angles


def _wrapped(angles: Floats) -> Floats:
    """Into one turn, where neither a shift nor single precision loses an angle's digits."""
    return np.asarray(np.arctan2(np.sin(angles), np.cos(angles)))


@cache  # never evicted: CUDA-Q does not free a kernel, so building one again would leak
def kernel_for(shape: Shape, measured: bool, target: str) -> Any:
    """One kernel for each target, since a kernel keeps what it was compiled to.

    A builder is wrapped anew in each call and copied for each circuit, so it is wrapped once here.
    The wrapper does not count its angles; ``arguments`` makes them from the same shape.
    """
    builder = builder_for(shape, measured)
    return import_module("cudaq.kernel.kernel_decorator").mk_decorator(builder)


def builder_for(shape: Shape, measured: bool) -> Any:
    """The circuit as a kernel that takes a row of ``arguments``, measured or left for observe."""
    kernel, angles = library().make_kernel(list[float])
    register = kernel.qalloc(shape.width())
    qubits = [register[q] for q in range(shape.width())]
    widths = shape.cone_widths()
    for qubit in qubits:
        kernel.h(qubit)
    for q in range(inputs_kept(shape)):
        kernel.ry(angles[sum(widths) + q], qubits[q])
    for layer, rotated in enumerate(widths):
        linked = shape.reach(rotated) if layer else inputs_kept(shape)
        for control in (*range(0, linked - 1, 2), *range(1, linked - 1, 2)):
            kernel.cx(qubits[control], qubits[control + 1])
        for q in range(rotated):
            kernel.ry(angles[sum(widths[:layer]) + q], qubits[q])
    if measured:
        for qubit in qubits[: shape.readout]:
            kernel.mz(qubit)
    return kernel


@cache
def observables(readout: int) -> tuple[Any, list[Any]]:
    """Z_0 + Z_1 + ..., and the same terms to read it by: any other term would read as 0."""
    terms = [library().spin.z(q) for q in range(readout)]
    return sum(terms[1:], terms[0]), terms
