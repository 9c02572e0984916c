"""The sizes of a programmer, and where each of its weights lies in one flat vector.

The encoder and the heads are affine, so each row of a head is a *line* in the input x: an offset,
and a slope for each feature. The lines and the output layer are all that the model depends on.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.variants import Rule, rule_of
from mesoq.simulators.engine import Shape
from mesoq.typing import Floats

Array = TypeVar("Array", bound=Any)
USUAL_READOUT = 4  # as in the paper


@dataclass(frozen=True)
class Architecture:
    """h = encoder(x), as wide as the qubits; heads(h) program the circuit; output(<Z>) predicts.

    x has ``features`` values, the first ``readout`` qubits are read, and there are ``outputs``.
    By default four qubits are read, or one for each output.
    """

    qubits: int = 8
    layers: int = 5
    variant: str = "bounded-old"
    readout: int = 0
    features: int = 1
    outputs: int = 1

    def __post_init__(self) -> None:
        rule_of(self.variant)
        if not self.readout:
            object.__setattr__(self, "readout", min(max(USUAL_READOUT, self.outputs), self.qubits))
        self.shape.check()
        if not 1 <= self.outputs <= self.readout:
            raise InputError(
                f"with {self.readout} of {self.qubits} qubits read, the circuit gives outputs from "
                f"(batch, 1) to (batch, {self.readout}), not (batch, {self.outputs})"
            )

    @property
    def rule(self) -> Rule:
        """How the angles are updated."""
        return rule_of(self.variant)

    @property
    def shape(self) -> Shape:
        """The circuit's sizes."""
        return Shape(self.layers, self.qubits, self.readout, self.features)

    @property
    def head_rows(self) -> int:
        """Each of ``rule.heads`` has one row for each layer, and then one for each qubit."""
        return len(self.rule.heads) * (self.layers + self.qubits)

    @property
    def output_size(self) -> int:
        """How many weights the output layer has. They come last, the biases at the very end."""
        return self.outputs * (self.readout + 1)

    @property
    def line_size(self) -> int:
        """The length of what ``as_lines`` returns."""
        return (1 + self.features) * self.head_rows + self.output_size

    @cached_property
    def layout(self) -> Mapping[str, tuple[int, ...]]:
        """The name and shape of each part of the flat weights, in order."""
        return {
            "encoder_weight": (self.qubits, self.features),
            "encoder_bias": (self.qubits,),
            "heads_weight": (self.head_rows, self.qubits),
            "heads_bias": (self.head_rows,),
            "output_weight": (self.outputs, self.readout),
            "output_bias": (self.outputs,),
        }

    @cached_property
    def size(self) -> int:
        """How many weights there are."""
        return sum(map(math.prod, self.layout.values()))

    def initial_bound(self, name: str) -> float:
        """Weights and biases start uniform within this bound, as in torch.nn.Linear."""
        return 1 / math.sqrt(self.layout[name.replace("_bias", "_weight")][1])

    def split(self, flat: Array) -> dict[str, Array]:
        """Named views of (..., size), for NumPy and torch alike."""
        views = {}
        start = 0
        leading = flat.shape[:-1]
        for name, shape in self.layout.items():
            stop = start + math.prod(shape)
            views[name] = flat[..., start:stop].reshape(*leading, *shape)
            start = stop
        return views

    def as_lines(self, weights: Floats) -> Floats:
        """The offsets, the slopes by each feature, and the output layer, as one vector."""
        offsets, slopes = head_lines(self.split(weights))
        return np.concatenate([offsets[:, 0], slopes.T.ravel(), weights[-self.output_size :]])

    def from_lines(self, lines: Floats) -> Floats:
        """Weights with these lines. One hidden unit carries a feature, so Adam keeps its pace."""
        weights = np.zeros(self.size)
        part = self.split(weights)
        heads = lines[: -self.output_size].reshape(1 + self.features, -1)
        np.fill_diagonal(part["encoder_weight"], 2.0)
        part["heads_weight"][:, : self.features] = heads[1:].T / 2.0
        part["heads_bias"][:] = heads[0]
        weights[-self.output_size :] = lines[-self.output_size :]
        return weights


def head_lines(parts: Mapping[str, Array]) -> tuple[Array, Array]:
    """Offsets (..., head rows, 1) and slopes (..., head rows, features), in NumPy or torch."""
    heads = parts["heads_weight"]
    offsets = heads @ parts["encoder_bias"][..., None] + parts["heads_bias"][..., None]
    return offsets, heads @ parts["encoder_weight"]
