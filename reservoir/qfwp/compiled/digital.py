"""The control without a circuit: a small classical network whose biases are the angles.

h[l, q] = sin(theta[l, q] + (the sum of the four h[l - 1, p] whose qubits reach q) / 2), from
h[-1] = (x, 0, 0, ...), with a unit for each feature of x. It has the circuit's light cone and
outputs, and no weights of its own.
A sine is periodic as the circuit is; a tanh saturates on large angles, and would lose unfairly.
"""

import numpy as np

from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.elementary import add_to_row, cos_sin, row, set_row
from mesoq.simulators.simd.lanes import WIDTH, aligned_zeros, spread
from mesoq.typing import Floats, Integers


def reaching(qubit: int, width: int) -> range:
    """The units of the layer below, which is ``width`` wide, that feed this qubit's unit."""
    first = (qubit - 1) // 2 * 2
    return range(max(first, 0), min(first + 4, width))


_reaching = inlined(reaching)


@kernel
def run_network(
    widths: Integers, x: Floats, theta: Floats, weights: Floats, by_theta: Floats, readings: Floats
) -> None:
    """Fill the last layer's values, and the derivatives of their weighted sum."""
    features = x.shape[1]
    sizes = np.concatenate((np.full(1, features, widths.dtype), widths))  # x is a layer too
    count, last = sizes.sum(), sizes[:-1].sum()
    values, slopes = aligned_zeros(WIDTH * count), aligned_zeros(WIDTH * count)
    waves = aligned_zeros(2 * WIDTH * count)  # each unit's cosine and sine
    for first in range(0, len(x), WIDTH):
        used = min(WIDTH, len(x) - first)
        values[:], slopes[:] = 0.0, 0.0
        for lane in range(used):
            for j in range(features):
                values[WIDTH * j + lane] = x[first + lane, j]
            for j in range(features, count):
                values[WIDTH * j + lane] = theta[first + lane, j - features]
        start = 0
        for layer in range(len(widths)):
            below, start = start, start + sizes[layer]
            for q in range(widths[layer]):
                for p in _reaching(q, sizes[layer]):
                    add_to_row(values, start + q, 0.5 * row(values, below + p))
                cos_sin(values, start + q, waves, 2 * (start + q))
                set_row(values, start + q, row(waves, 2 * (start + q) + 1))
        for r in range(widths[-1]):
            set_row(slopes, last + r, spread(weights[r]))
        for layer in range(len(widths) - 1, -1, -1):
            below = start - sizes[layer]
            for q in range(widths[layer]):
                slope = row(slopes, start + q) * row(waves, 2 * (start + q))
                set_row(slopes, start + q, slope)
                for p in _reaching(q, sizes[layer]):
                    add_to_row(slopes, below + p, 0.5 * slope)
            start = below
        for lane in range(used):
            for j in range(features, count):
                by_theta[first + lane, j - features] = slopes[WIDTH * j + lane]
            for r in range(widths[-1]):
                readings[first + lane, r] = values[WIDTH * (last + r) + lane]
