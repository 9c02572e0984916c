"""An LSTM with about as many weights as a QFWP, which the same recipes train.

i, f, g, o = W (x, h, 1);  c = sigmoid(f) c + sigmoid(i) tanh(g);  h = sigmoid(o) tanh(c), from
zero in each window. A linear layer reads the last h.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers

MAX_WEIGHTS = 4000  # the time of a Levenberg-Marquardt step grows with their cube


@dataclass(frozen=True)
class Lstm(Architecture):
    """It stands in for the QFWP of these sizes. Its lines are its weights themselves."""

    @classmethod
    def like(cls, model: Architecture) -> "Lstm":
        """The LSTM whose number of weights is nearest to this model's."""
        if model.size > MAX_WEIGHTS:
            raise InputError(f"an LSTM has at most {MAX_WEIGHTS:,} weights, not {model.size:,}")
        return cls(**asdict(model))

    @cached_property
    def units(self) -> int:
        """The size of h."""
        wanted = Architecture(**asdict(self)).size
        units = np.arange(1, math.isqrt(wanted) + 1)
        sizes = 4 * units * (self.features + units + 1) + self.outputs * (units + 1)
        return int(units[abs(sizes - wanted).argmin()])

    @cached_property
    def layout(self) -> Mapping[str, tuple[int, ...]]:
        """The name and shape of each part of the flat weights, in order."""
        return {
            "gates": (self.features + self.units + 1, 4 * self.units),
            "output": (self.outputs, self.units + 1),
        }

    @property
    def output_size(self) -> int:
        """How many weights the output layer has."""
        return math.prod(self.layout["output"])

    @property
    def line_size(self) -> int:
        """How many weights there are."""
        return self.size

    def initial_bound(self, name: str) -> float:
        """As in torch.nn.LSTM."""
        return 1 / math.sqrt(self.units)

    def as_lines(self, weights: Floats) -> Floats:
        """The weights."""
        return weights

    def from_lines(self, lines: Floats) -> Floats:
        """The lines."""
        return lines


@kernel
def run_lstm(
    units: int, window: int, weights: Floats, series: Floats, rows: Integers, slopes: bool
) -> tuple[Floats, Floats]:
    """The predictions (rows, outputs) and, if asked, their derivatives (rows, outputs, weights)."""
    features = series.shape[1]
    width = features + units + 1
    matrix = weights[: width * 4 * units].reshape(width, -1)
    output = weights[matrix.size :].reshape(-1, units + 1)
    found = np.zeros((len(rows), len(output)))
    jacobian = np.zeros((len(rows) if slopes else 0, len(output), len(weights)))
    seen = np.zeros((window + 1, width))  # (x, h, 1) at each step
    seen[:, -1] = 1
    cells = np.zeros((window + 1, units))
    squashed = np.zeros((window, units))
    gates = np.zeros((window, 4, units))
    by_gates = np.zeros((window, 4, units))
    for n, row in enumerate(rows):
        seen[:-1, :features] = series[row - window : row]
        for t in range(window):
            np.dot(seen[t], matrix, gates[t].ravel())
            for u in range(units):
                for k in range(4):  # tanh(x) = 2 sigmoid(2 x) - 1
                    gain = 2.0 if k == 2 else 1.0
                    gates[t, k, u] = gain / (1 + math.exp(-gain * gates[t, k, u])) + 1 - gain
                i, f, g, o = gates[t, :, u]
                cells[t + 1, u] = f * cells[t, u] + i * g
                squashed[t, u] = 2 / (1 + math.exp(-2 * cells[t + 1, u])) - 1
                seen[t + 1, features + u] = o * squashed[t, u]
        found[n] = output @ seen[-1, features:]
        for m in range(len(output) if slopes else 0):
            by_h = output[m, :-1].copy()
            by_cells = np.zeros(units)
            for t in range(window - 1, -1, -1):
                for u in range(units):
                    i, f, g, o = gates[t, :, u]
                    by_c = by_cells[u] + by_h[u] * o * (1 - squashed[t, u] ** 2)
                    by_gates[t, 0, u] = by_c * g * i * (1 - i)
                    by_gates[t, 1, u] = by_c * cells[t, u] * f * (1 - f)
                    by_gates[t, 2, u] = by_c * i * (1 - g * g)
                    by_gates[t, 3, u] = by_h[u] * squashed[t, u] * o * (1 - o)
                    by_cells[u] = by_c * f
                np.dot(matrix[features:-1], by_gates[t].ravel(), by_h)
            jacobian[n, m, : matrix.size] = (seen[:-1].T @ by_gates.reshape(window, -1)).ravel()
            jacobian[n, m, matrix.size + m * (units + 1) :][: units + 1] = seen[-1, features:]
    return found, jacobian
