"""What a smaller budget would have scored, from a few of the readings that were taken."""

import numpy as np

from mesoq.reservoir.readout.ridge import Linear
from mesoq.reservoir.trained.network import Network
from mesoq.typing import Floats


def budgets(readings: int) -> list[int]:
    """The powers of two from 4 up that lie below a number of readings, and that number."""
    return [2**n for n in range(2, (readings - 1).bit_length())] + [readings]


def budget_readouts(network: Network, expected: Floats, wanted: Floats) -> list[Linear]:
    """For each of `budgets`, a readout that uses only so many readings; the last is the network's.

    ``expected`` (items, readings) and ``wanted`` (items, outputs) are of training items. Readings
    are added one by one, each the one that lowers the least-squares error most.
    """
    mean, count = expected.mean(axis=0), network.readings
    centred = expected - mean
    floor = network.surface.noise**2 + (1e-3 * network.surface.height) ** 2
    covariance = centred.T @ centred / len(centred) + floor * np.eye(count)
    shared = centred.T @ wanted / len(centred)
    left, unexplained, chosen, found = covariance.copy(), shared.copy(), list[int](), []
    for budget in budgets(count)[:-1]:
        while len(chosen) < budget:
            gains = (unexplained**2).sum(axis=1) / left.diagonal().clip(floor / 2)
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            column = left[:, best] / left[best, best]
            unexplained -= np.outer(column, unexplained[best])
            left -= np.outer(column, left[best])
        weights = np.zeros_like(shared)
        weights[chosen] = np.linalg.solve(covariance[np.ix_(chosen, chosen)], shared[chosen])
        found.append(Linear(weights, wanted.mean(axis=0) - mean @ weights))
    return [*found, network.readout]
