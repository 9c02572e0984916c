"""What a smaller budget would have scored, from a few of the patterns that were applied."""

import numpy as np

from mesoq.reservoir.readout.ridge import Linear
from mesoq.reservoir.trained.network import Network
from mesoq.typing import Floats

_LEAST_NOISE = 1e-3  # of the height, so that a control without noise has a unique fit too


def budgets(patterns: int) -> list[int]:
    """The powers of two from 4 up that lie below a number of patterns, and that number."""
    return [2**n for n in range(2, (patterns - 1).bit_length())] + [patterns]


def budget_readouts(network: Network, expected: Floats, wanted: Floats) -> list[Linear]:
    """For each of `budgets`, a readout that uses only so many patterns; the last is the network's.

    ``expected`` (items, patterns, channels) and ``wanted`` (items, outputs) are of training items.
    Patterns are added one by one, each the one that lowers the least-squares error most.
    """
    surface = network.surface
    features = np.arange(expected[0].size).reshape(expected[0].shape)
    mean = expected.mean(axis=0).ravel()
    centred = expected.reshape(len(expected), -1) - mean
    floor = np.tile(surface.noise**2 + (_LEAST_NOISE * surface.height) ** 2, network.patterns)
    covariance = centred.T @ centred / len(centred) + np.diag(floor)
    shared = centred.T @ wanted / len(centred)
    left = covariance.copy()
    unexplained = shared.copy()
    chosen: list[int] = []
    readouts = []
    for budget in budgets(network.patterns)[:-1]:
        while len(chosen) < budget:
            gains = (unexplained**2).sum(axis=1) / left.diagonal().clip(floor / 2)
            gains[features[chosen]] = -1
            chosen.append(gains[features].sum(axis=1).argmax())
            for feature in features[chosen[-1]]:
                column = left[:, feature] / left[feature, feature]
                unexplained -= np.outer(column, unexplained[feature])
                left -= np.outer(column, left[feature])
        used = features[chosen].ravel()
        weights = np.zeros_like(shared)
        weights[used] = np.linalg.solve(covariance[np.ix_(used, used)], shared[used])
        readouts.append(Linear(weights, wanted.mean(axis=0) - mean @ weights))
    return [*readouts, network.readout]
