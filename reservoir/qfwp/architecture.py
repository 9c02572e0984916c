"""The sizes of a programmer, and where each of its weights lies in one flat vector."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

from mesoq.reservoir.qfwp.variants import Rule, rule_of
from mesoq.simulators.engine import Shape

Array = TypeVar("Array", bound=Any)


@dataclass(frozen=True)
class Architecture:
    """h = encoder(x), as wide as the qubits; heads(h) program the circuit; output(<Z>) predicts."""

    qubits: int = 8
    layers: int = 5
    variant: str = "bounded-old"
    readout: int = 4
    features: int = 1

    def __post_init__(self) -> None:
        rule_of(self.variant)
        self.shape.check()

    @property
    def rule(self) -> Rule:
        return rule_of(self.variant)

    @property
    def shape(self) -> Shape:
        return Shape(self.layers, self.qubits, self.readout, self.features)

    @property
    def layout(self) -> dict[str, tuple[int, ...]]:
        """Each of ``rule.heads`` has one row for each layer, and then one for each qubit."""
        rows = len(self.rule.heads) * (self.layers + self.qubits)
        return {
            "encoder_weight": (self.qubits, self.features),
            "encoder_bias": (self.qubits,),
            "heads_weight": (rows, self.qubits),
            "heads_bias": (rows,),
            "output_weight": (1, self.readout),
            "output_bias": (1,),
        }

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.layout.values()))

    def initial_bound(self, name: str) -> float:
        """Weights and biases start uniform within this bound, as in torch.nn.Linear."""
        return 1 / math.sqrt(self.layout[name.replace("_bias", "_weight")][1])

    def split(self, flat: Array) -> dict[str, Array]:
        """Named views of (..., size), for NumPy and torch alike."""
        views, start = {}, 0
        for name, shape in self.layout.items():
            stop = start + math.prod(shape)
            views[name] = flat[..., start:stop].reshape(*flat.shape[:-1], *shape)
            start = stop
        return views
