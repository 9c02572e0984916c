"""The circuit in torch, on the CPU or on an NVIDIA GPU."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesoq.errors import InputError
from mesoq.simulators.engine import Description, Shape, checked_batch, checked_weights
from mesoq.simulators.engines.torch_chain import chain_for, readings
from mesoq.typing import Floats

MAX_LAYERS = 8  # each further one costs eight times the time; several inputs count as one more
MAX_QUBITS = 1000
PRECISIONS = {"fp64": torch.float64, "fp32": torch.float32}


class TorchEngine:
    """An ``Engine`` whose circuit is torch operations, so that a module's tensors can stay put.

    ``gpu`` is the number of its card, or None. A grid trains there through mesoq's own kernel.
    """

    def __init__(self, device: str = "cpu", precision: str = "fp64") -> None:
        if precision not in PRECISIONS:
            raise InputError(f"precision is fp64 or fp32, not {precision!r}")
        self.device = _device(device)
        self.precision = precision
        self.dtype = PRECISIONS[precision]
        self.gpu = (self.device.index or 0) if self.device.type == "cuda" else None

    def describe(self) -> Description:
        """The device and the precision."""
        return Description(engine="torch", target=str(self.device), precision=self.precision)

    def circuits(self, shape: Shape) -> tuple[int, int]:
        """One circuit for a value, and one for a gradient. Refuses a shape past the limits."""
        shape.check()
        layers = MAX_LAYERS if shape.features == 1 else MAX_LAYERS - 1
        for name, most in (("layers", layers), ("qubits", MAX_QUBITS)):
            if (asked := getattr(shape, name)) > most:
                raise InputError(f"the torch engine takes at most {most} {name}, not {asked}")
        return 1, 1

    def _tensor(self, array: ArrayLike) -> Tensor:
        return torch.tensor(np.asarray(array), dtype=self.dtype, device=self.device)

    def forward_torch(self, x: Tensor, angles: Tensor, shape: Shape) -> Tensor:
        """(..., features), (..., the light cone's angles) -> (..., readout), where x is."""
        rows = torch.cat([angles, x], -1).flatten(0, -2).to(self.device, self.dtype)
        values = readings(chain_for(shape, self.dtype, self.device), rows)
        return values.view(*x.shape[:-1], shape.readout).to(x.device, x.dtype)

    def expectations(self, x: ArrayLike, theta: ArrayLike, readout: int = 4) -> Floats:
        """<Z_r> of the first qubits, as (n, readout)."""
        inputs, angles, shape = checked_batch(x, theta, readout)
        values = np.empty((len(inputs), readout))
        for rows in self._parts(len(inputs), shape):
            given = self._tensor(inputs[rows]), self._tensor(angles[rows, shape.cone()])
            values[rows] = self.forward_torch(*given, shape).numpy(force=True)
        return values

    def gradients(
        self, x: ArrayLike, theta: ArrayLike, weights: ArrayLike
    ) -> tuple[Floats, Floats]:
        """Derivatives of sum_r weights[n, r] <Z_r>, shaped like x and like theta."""
        factors = checked_weights(weights, theta)
        inputs, angles, shape = checked_batch(x, theta, factors.shape[1])
        by_x = np.empty(inputs.shape)
        by_theta = np.zeros(angles.shape)
        for rows in self._parts(len(inputs), shape):
            arrays = inputs[rows], angles[rows, shape.cone()]
            with torch.enable_grad():
                given = [self._tensor(array).requires_grad_() for array in arrays]
                values = self.forward_torch(given[0], given[1], shape)
                # Torch warns if cuBLAS is the first that its gradients' thread calls.
                slopes = torch.autograd.grad((values * self._tensor(factors[rows])).sum(), given)
            by_x[rows], by_theta[rows, shape.cone()] = (slope.numpy(force=True) for slope in slopes)
        return by_x.reshape(np.shape(x)), by_theta

    def _parts(self, count: int, shape: Shape) -> list[slice]:
        self.circuits(shape)
        # With its gradients, each number of the chain takes some 50 bytes.
        numbers = 2**21  # on a CPU more would only leave its cache
        if self.gpu is not None:
            numbers = torch.cuda.get_device_properties(self.device).total_memory // 200
        size = max(1, numbers // chain_for(shape, self.dtype, self.device).numbers)
        return [slice(start, start + size) for start in range(0, count, size)]


def _device(name: str) -> torch.device:
    kind, colon, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not number.isdecimal())):
        raise InputError(f"the torch device is cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(number or 0) >= (found := torch.cuda.device_count()):
        why = f"{found} were found" if torch.version.cuda else "this torch was built without CUDA"
        raise InputError(f"the torch device {name} needs an NVIDIA GPU, and {why}")
    return torch.device(name)
