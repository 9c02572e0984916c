"""Mixes that are bred for a target, where the noise of a reading is all that limits the fit.

That noise reaches the output through the readout's weights, and random mixes need large ones: few
of them curve as the target does. So each generation adds mutants, fits a ridge regression to some
training rows, and keeps the nodes with the largest weights. Only a table is read.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mesoq.reservoir.device.tables import Lookup
from mesoq.reservoir.temporal.encodings import Mixes
from mesoq.typing import Floats

_ROWS = 500  # for each generation; enough to tell a useful node, and quick to fit
_GENERATIONS = 10
_MUTANTS = 3  # of each node
_MUTATION = 0.5  # of a mask's size, and of a correlation voltage


def bred(
    kept: Mixes,
    draw: Callable[[int, int], Mixes],
    lookup: Lookup,
    inputs: Floats,
    targets: Floats,
    penalty: float,
    rng: np.random.Generator,
) -> Mixes:
    """As many nodes as are ``kept``. ``draw`` gives so many more, from a seed."""
    nodes, centre = kept.shifts.shape[1], inputs.mean(axis=0)
    values = lookup.values.astype(np.float32)
    for _ in range(_GENERATIONS):
        steps = _MUTATION * draw(_MUTANTS * nodes, int(rng.integers(2**31))).masks
        moves = _MUTATION * rng.normal(size=steps[:, 0].shape) - centre @ steps
        every = replace(
            kept,
            masks=np.dstack([kept.masks, np.tile(kept.masks, _MUTANTS) + steps]),
            shifts=np.hstack([kept.shifts, np.tile(kept.shifts, _MUTANTS) + moves]),
        )
        rows = rng.choice(len(inputs), _ROWS, replace=False)
        features = values[every.uses(inputs[rows])]
        features -= features.mean(axis=0)
        # Channels lie side by side, and count for their node together.
        flat = features.reshape(_ROWS, -1)
        kernel = flat @ flat.T + np.eye(_ROWS) * _ROWS * penalty * (1 + _MUTANTS)
        duals = np.linalg.solve(kernel, targets[rows] - targets[rows].mean(axis=0))
        weights = (flat.T @ duals.astype(np.float32)).reshape(features.shape[1], -1)
        best = np.argsort(-np.linalg.norm(weights, axis=1))[:nodes]
        # Indexing would leave the arrays in an order that BLAS cannot read.
        kept = replace(every, masks=every.masks.take(best, -1), shifts=every.shifts.take(best, -1))
    return kept
