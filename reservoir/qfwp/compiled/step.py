"""One training step, compiled: program the angles, read the circuit, and learn from the errors."""

import math

from mesoq.reservoir.qfwp.adam import DIVERGED, Adam, step_factors, stepped
from mesoq.reservoir.qfwp.compiled.batch import Batch, Compiled, fill, predictions, pull_back, read
from mesoq.reservoir.qfwp.compiled.programmer import Programmer
from mesoq.simulators.compiled import inlined, kernel
from mesoq.typing import Floats, Integers

_step_factors, _stepped = inlined(step_factors), inlined(stepped)


@kernel
def learn(
    programmer: Programmer,
    adam: Adam,
    state: Floats,
    step: int,
    rate: float,
    targets: Floats,
    rows: Integers,
    batch: Batch,
) -> float:
    """Update the state (weights and two moments), and return the summed squared error.

    A step that diverges changes nothing and returns NaN. Steps count from one.
    """
    pulls = predictions(state[0], batch, len(rows))
    loss = 0.0
    for n in range(len(rows)):
        for o in range(pulls.shape[1]):
            error = pulls[n, o] - targets[rows[n], o]
            loss += error**2
            pulls[n, o] = 2 * error / pulls.size
    return descend(adam, state, step, rate, pull_back(programmer, state[0], pulls, batch), loss)


@kernel
def descend(
    adam: Adam, state: Floats, step: int, rate: float, gradient: Floats, loss: float
) -> float:
    """The second half of `learn`, for any model's gradient."""
    weights, first, second = state[0], state[1], state[2]
    squared_norm = 0.0
    for slope in gradient:
        squared_norm += slope * slope
    if not squared_norm + loss < DIVERGED:
        return math.nan
    factors = _step_factors(adam, step, rate, squared_norm)
    for i in range(len(weights)):
        weights[i], first[i], second[i] = _stepped(
            adam, factors, gradient[i], weights[i], first[i], second[i]
        )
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
    targets: Floats,
    rows: Integers,
    window: int,
    batch: Batch,
) -> float:
    """One step for each rate, on successive batches of the rows."""
    loss, size = 0.0, len(batch.x)
    slopes = len(rates) > 0  # a literal would compile all twice
    for step in range(len(rates)):
        chosen = rows[step * size : (step + 1) * size]
        fill(programmer, state[0], series, chosen, window, batch, slopes)
        read(circuit, batch, len(chosen), slopes)
        loss += learn(programmer, adam, state, done + step + 1, rates[step], targets, chosen, batch)
        if math.isnan(loss):
            break
    return loss
