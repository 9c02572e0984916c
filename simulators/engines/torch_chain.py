"""The circuit as a chain of tensors in plain torch, at a cost linear in the qubits.

A CNOT is a sum over its control's bit b: |b><b| on the control, X^b on the target. Given the bits
on both its sides, a qubit evolves alone, so the state is a chain of tensors A[left, s, right] with
one bit of each bond for each layer of the light cone.

RY(a) = sum over the two signs of exp(+-ia/2) P(+-), with constant P. So A is a constant matrix
times the waves cos w + sin w, with w = (+-a1 +- a2 ...) / 2. A GPU spends as long on a small
operation as on a large one, so few large ones build all the tensors.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mesoq.simulators.circuit.plan import gates_of
from mesoq.simulators.engine import Shape
from mesoq.simulators.engines.torch_support import constant

_MOST_SHARED_ANGLES = 8  # neighbours share a tensor while it has this few
_LINKS_AT_ONCE = 8  # whose waves come from one product
_MOST_JOINED_STATES = 16  # the first tensors are multiplied out up to this many

Gates = tuple[str, ...]  # what one qubit meets, in order
_TURN = np.array([[0, -1], [1, 0]])
_BRANCHES = {  # the axis that gains a bit, where that bit goes, and the matrix for each value
    "rotation": (0, "awlsr", np.array([np.eye(2) - 1j * _TURN, np.eye(2) + 1j * _TURN]) / 2),
    "target": (1, "wlasr", np.array([np.eye(2), np.eye(2)[::-1]])),
    "control": (3, "wlsra", np.array([np.diag([1.0, 0.0]), np.diag([0.0, 1.0])])),
}


class _Link(NamedTuple):
    """Some neighbouring qubits: A = sin(angles @ signs + pi / 4) @ weights."""

    signs: Tensor
    weights: Tensor
    size: tuple[int, ...]  # left, states, right


class Chain(NamedTuple):
    """The constant tensors of one shape's chain."""

    order: Tensor  # of the light cone's angles and then the inputs, link by link
    signs: list[Tensor]  # of several links each, as diagonal blocks
    links: list[_Link]
    joined: int  # links that make up the first tensor
    readers: list[Tensor]  # for each tensor with a read qubit: (its entries, those qubits), +-1

    @property
    def numbers(self) -> int:
        """How many numbers the waves and tensors of one circuit hold."""
        return sum(sum(link.weights.shape) for link in self.links)


@constant
def chain_for(shape: Shape, dtype: torch.dtype, device: torch.device) -> Chain:
    """The chain of a shape, in this type on this device."""
    groups: list[list[list[tuple[str, int]]]] = []
    for qubit in reversed(range(shape.width())):
        gates = list(gates_of(qubit, shape))[::-1]
        if groups and len(_angles([gates, *groups[0]])) <= _MOST_SHARED_ANGLES:
            groups[0].insert(0, gates)
        else:
            groups.insert(0, [gates])
    kinds = [tuple(tuple(gate for gate, _ in gates) for gates in group) for group in groups]
    links = [_link(kind, dtype, device) for kind in kinds]

    ends = np.cumsum([len(group) for group in groups])
    firsts = np.append(0, ends[:-1])
    joined = max(1, int(np.sum((firsts < shape.readout) & (2.0**ends <= _MOST_JOINED_STATES))))
    readers = []
    first = 0
    for link, end in zip(links[joined - 1 :], ends[joined - 1 :], strict=True):
        if first < shape.readout:
            z = np.array(list(product([1, -1], repeat=end - first)))[:, : shape.readout - first]
            each = np.tile(z.repeat(link.size[2], 0), (link.size[0] if first else 1, 1))
            readers.append(torch.tensor(each, dtype=dtype, device=device))
        first = end
    order = torch.tensor([angle for group in groups for angle in _angles(group)], device=device)
    signs = [
        torch.block_diag(*(link.signs for link in links[start : start + _LINKS_AT_ONCE]))
        for start in range(0, len(links), _LINKS_AT_ONCE)
    ]
    return Chain(order, signs, links, joined, readers)


def _angles(group: list[list[tuple[str, int]]]) -> list[int]:
    return [angle for gates in group for gate, angle in gates if gate == "rotation"]


@constant
def _link(qubits: tuple[Gates, ...], dtype: torch.dtype, device: torch.device) -> _Link:
    tensor = _alone(qubits[0])
    for other in map(_alone, qubits[1:]):
        both = np.einsum("vlsm,wmtr->wvlstr", tensor, other)
        tensor = both.reshape(len(tensor) * len(other), tensor.shape[1], -1, other.shape[3])
    # The last angle is the highest bit of a wave's number, and cos w + sin w = 2^0.5 sin(w + pi/4).
    signs = np.array(list(product([0.5, -0.5], repeat=len(tensor).bit_length() - 1))).T[::-1]
    weights = 2**0.5 * (tensor.real - tensor.imag).reshape(len(tensor), -1)
    halves, matrix = (torch.tensor(a, dtype=dtype, device=device) for a in (signs.copy(), weights))
    return _Link(halves, matrix, tensor.shape[1:])


def _alone(gates: Gates) -> NDArray[np.complex128]:
    """[wave, left, s, right], from |+>. Each gate adds one bit to one of the axes."""
    tensor = np.full((1, 1, 2, 1), 0.5**0.5, complex)
    for gate in gates:
        doubled, axes, branches = _BRANCHES[gate]
        size = list(tensor.shape)
        size[doubled] *= 2
        tensor = np.einsum(f"ast,wltr->{axes}", branches, tensor).reshape(size)
    return tensor


def readings(chain: Chain, angles: Tensor) -> Tensor:
    """<Z_r> of the first qubits, from rows of the light cone's angles and then the inputs."""
    groups = angles.index_select(1, chain.order).split([len(signs) for signs in chain.signs], 1)
    tensors: list[Tensor] = []
    for group, signs in zip(groups, chain.signs, strict=True):
        links = chain.links[len(tensors) : len(tensors) + _LINKS_AT_ONCE]
        waves = (group @ signs + np.pi / 4).sin().split([len(link.weights) for link in links], 1)
        for link, wave in zip(links, waves, strict=True):
            tensors.append((wave @ link.weights).unflatten(1, link.size))
    for _ in range(chain.joined - 1):
        first, second = tensors[:2]
        both = first.flatten(1, 2) @ second.flatten(2)
        tensors[:2] = [both.unflatten(2, second.shape[2:]).flatten(1, 2)[:, None]]

    closed = [tensors[-1]]  # each tensor, times all that lies on its right
    for tensor, after in zip(tensors[-2::-1], tensors[::-1], strict=False):
        right = closed[0].flatten(2) @ after.flatten(2).mT
        closed.insert(0, (tensor.flatten(1, 2) @ right).view(tensor.shape))
    values = []
    opened = tensors[0]  # a tensor, times all that lies on its left
    for n, reader in enumerate(chain.readers):
        if n:
            left = tensors[n - 1].flatten(1, 2).mT @ opened.flatten(1, 2)
            opened = (left @ tensors[n].flatten(2)).view(tensors[n].shape)
        values.append((opened * closed[n]).flatten(1) @ reader)
    return torch.cat(values, 1)
