"""The circuit in plain torch, on any device, at a cost linear in the qubits.

A CNOT is a sum over its control's bit b: |b><b| on the control, X^b on the target. Given the bits
on both its sides, a qubit evolves alone, so the state is a chain of tensors A[left, s, right] with
one bit of each bond for each layer. Every qubit's tensor is built at once, and the chain is then
contracted from its ends.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesoq.errors import InputError
from mesoq.simulators.compiled import Floats
from mesoq.simulators.engine import Description, Shape, checked_batch, checked_weights

MAX_LAYERS = 8  # each further layer costs eight times the time
MAX_QUBITS = 1000
PRECISIONS = {"fp64": torch.float64, "fp32": torch.float32}


class TorchEngine:
    def __init__(self, device: str = "cpu", precision: str = "fp64") -> None:
        if precision not in PRECISIONS:
            raise InputError(f"precision is fp64 or fp32, not {precision!r}")
        self.device, self.precision = _device(device), precision
        self.dtype = PRECISIONS[precision]
        # With its gradients, each number of the chain takes some 50 bytes.
        self.numbers_at_once = 2**23
        if self.device.type == "cuda":
            self.numbers_at_once = torch.cuda.get_device_properties(self.device).total_memory // 200

    def describe(self) -> Description:
        return Description(engine="torch", target=str(self.device), precision=self.precision)

    def circuits(self, shape: Shape) -> tuple[int, int]:
        shape.check()
        for name, most in (("layers", MAX_LAYERS), ("qubits", MAX_QUBITS)):
            if (asked := getattr(shape, name)) > most:
                raise InputError(f"the torch engine takes at most {most} {name}, not {asked}")
        return 1, 1

    def rows_at_once(self, shape: Shape) -> int:
        return max(1, self.numbers_at_once // (shape.width() * 4**shape.layers))

    def tensor(self, array: ArrayLike) -> Tensor:
        return torch.tensor(np.asarray(array), dtype=self.dtype, device=self.device)

    def forward_torch(self, x: Tensor, theta: Tensor, readout: int = 4) -> Tensor:
        """(n, features), (n, layers, qubits) -> (n, readout), differentiable and where x is."""
        shape = Shape(theta.shape[1], theta.shape[2], readout, x.shape[1])
        self.circuits(shape)
        inputs, angles = (part.to(self.device, self.dtype) for part in (x, theta))
        return _contracted(_chain(inputs, angles, shape), readout).to(theta.device, theta.dtype)

    def expectations(self, x: ArrayLike, theta: ArrayLike, readout: int = 4) -> Floats:
        inputs, angles, shape = checked_batch(x, theta, readout)
        values = np.empty((len(inputs), readout))
        for rows in self._parts(len(inputs), shape):
            given = self.tensor(inputs[rows]), self.tensor(angles[rows])
            values[rows] = self.forward_torch(*given, readout).numpy(force=True)
        return values

    def gradients(
        self, x: ArrayLike, theta: ArrayLike, weights: ArrayLike
    ) -> tuple[Floats, Floats]:
        factors = checked_weights(weights, theta)
        inputs, angles, shape = checked_batch(x, theta, factors.shape[1])
        by_x, by_theta = np.empty(inputs.shape), np.empty(angles.shape)
        for rows in self._parts(len(inputs), shape):
            with torch.enable_grad():
                given = [self.tensor(array[rows]).requires_grad_() for array in (inputs, angles)]
                values = self.forward_torch(given[0], given[1], shape.readout)
                slopes = torch.autograd.grad(values, given, self.tensor(factors[rows]))
            by_x[rows], by_theta[rows] = (slope.numpy(force=True) for slope in slopes)
        return by_x.reshape(np.shape(x)), by_theta

    def _parts(self, count: int, shape: Shape) -> list[slice]:
        self.circuits(shape)
        size = self.rows_at_once(shape)
        return [slice(start, start + size) for start in range(0, count, size)]


def _device(name: str) -> torch.device:
    kind, colon, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not number.isdecimal())):
        raise InputError(f"the torch device is cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(number or 0) >= (found := torch.cuda.device_count()):
        why = f"{found} were found" if torch.version.cuda else "this torch was built without CUDA"
        raise InputError(f"the torch device {name} needs an NVIDIA GPU, and {why}")
    return torch.device(name)


@lru_cache(maxsize=32)
def _cnots(qubits: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[qubit, left bit, right bit, out, in]: an even qubit is first a control, then a target."""
    flips = np.array([np.eye(2), np.eye(2)[::-1]])
    keeps = np.array([np.diag([1.0, 0.0]), np.diag([0.0, 1.0])])
    both = np.array([flips[:, None] @ keeps, keeps @ flips[:, None]])
    with torch.inference_mode(False):
        return torch.tensor(both[np.arange(qubits) % 2], dtype=dtype, device=device)


def _chain(x: Tensor, theta: Tensor, shape: Shape) -> Tensor:
    """(n, qubits, left, 2, right)."""
    n, qubits = len(x), shape.width()
    start = torch.nn.functional.pad(x[:, :qubits], (0, max(0, qubits - shape.features)))
    angles = theta[:, :, :qubits]
    if shape.features == 1:  # the first CNOTs then do nothing, and two rotations merge
        start, angles = start + angles[:, 0], angles[:, 1:]
    half = start / 2 + np.pi / 4
    state = torch.stack([half.cos(), half.sin()], -1).reshape(n, qubits, 1, 2, 1)
    cos, sin = (angles / 2).cos(), (angles / 2).sin()
    turns = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))
    layers = torch.einsum("nlqst,qabtu->lnqabsu", turns, _cnots(qubits, x.dtype, x.device))
    for layer in layers:
        bond = 2 * state.shape[2]
        state = torch.einsum("nqabsu,nqiuj->nqaisbj", layer, state).reshape(
            n, qubits, bond, 2, bond
        )
    return state


def _contracted(chain: Tensor, readout: int) -> Tensor:
    """<Z_r> of the first qubits. No bit enters on the left, and those on the right are summed."""
    n, _, bond = chain.shape[:3]
    sites = chain.unbind(1)
    rights = [chain.new_ones(n, bond, bond)]
    for site in reversed(sites[1:]):
        half = (site.reshape(n, 2 * bond, bond) @ rights[-1]).reshape(n, bond, 2 * bond)
        rights.append(half @ site.reshape(n, bond, 2 * bond).mT)
    left = chain.new_zeros(n, bond, bond)
    left[:, 0, 0] = 1
    values = []
    for site, right in zip(sites[:readout], reversed(rights), strict=False):
        half = (left @ site.reshape(n, bond, 2 * bond)).reshape(n, bond, 2, bond)
        low, high = (site.permute(0, 2, 3, 1) @ half.transpose(1, 2)).unbind(1)
        values.append(((low - high) * right).sum((1, 2)))
        left = low + high
    return torch.stack(values, 1)
