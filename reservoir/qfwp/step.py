"""One training step, compiled: program the angles, read the circuit, and learn from the errors."""

import math
from typing import NamedTuple

import numpy as np

from mesoq.reservoir.qfwp.batch import Batch, Compiled, fill, predictions, pull_back, read
from mesoq.reservoir.qfwp.programmer import Programmer
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers

# Past this squared norm a gradient overflows single precision, and its angles have no digits left.
DIVERGED = float(np.finfo(np.float32).max)


class Adam(NamedTuple):
    """As torch.optim.Adam, after torch.nn.utils.clip_grad_norm_."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    clip: float = 1.0


@kernel
def learn(
    programmer: Programmer,
    adam: Adam,
    state: Floats,
    step: int,
    rate: float,
    wanted: Floats,
    batch: Batch,
) -> float:
    """Update the state (weights and two moments), and return the summed squared error.

    A step that diverges changes nothing and returns NaN. Steps count from one.
    """
    weights, first, second = state[0], state[1], state[2]
    pulls, loss = predictions(weights, batch, len(wanted)), 0.0
    for n in range(len(wanted)):
        loss += (pulls[n] - wanted[n]) ** 2
        pulls[n] = 2 * (pulls[n] - wanted[n]) / len(wanted)
    gradient = pull_back(programmer, weights, pulls, batch)
    squared_norm = 0.0
    for slope in gradient:
        squared_norm += slope * slope
    if not squared_norm + loss < DIVERGED:
        return math.nan
    beta1, beta2, epsilon, clip = adam
    shrink = min(1.0, clip / (math.sqrt(squared_norm) + 1e-6))
    stride, unbias = rate / (1 - beta1 ** float(step)), 1 / math.sqrt(1 - beta2 ** float(step))
    for i in range(len(weights)):
        slope = shrink * gradient[i]
        first[i] += (1 - beta1) * (slope - first[i])
        second[i] = beta2 * second[i] + (1 - beta2) * slope * slope
        weights[i] -= stride * first[i] / (math.sqrt(second[i]) * unbias + epsilon)
    return loss


@kernel
def run_steps(
    programmer: Programmer,
    circuit: Compiled,
    adam: Adam,
    state: Floats,
    done: int,
    rates: Floats,
    series: Floats,
    targets: Integers,
    window: int,
    batch: Batch,
) -> float:
    """One step for each rate, on successive batches of the targets."""
    loss, size = 0.0, len(batch.x)
    for step in range(len(rates)):
        chosen = targets[step * size : (step + 1) * size]
        fill(programmer, state[0], series, chosen, window, batch)
        read(circuit, batch, len(chosen))
        loss += learn(programmer, adam, state, done + step + 1, rates[step], series[chosen], batch)
        if math.isnan(loss):
            break
    return loss
