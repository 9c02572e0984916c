"""Levenberg-Marquardt steps on a programmer for a scalar series.

Whatever its width, each head's row is a line in x. Those offsets and slopes, with the output layer,
are all that the model depends on: 57 numbers at the default size, so a Newton step is cheap.
"""

import math

import numpy as np

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.runners import Runner
from mesoq.reservoir.qfwp.step import DIVERGED
from mesoq.simulators.compiled import Floats, Integers

FIRST_DAMPING = 0.1
TRIALS = 6
_FEWEST_FOR_FULL_RIDGE = 2500  # on a shorter series it would keep the model from learning


def as_lines(architecture: Architecture, weights: Floats) -> Floats:
    """Offsets, slopes, output weights and output bias."""
    part = architecture.split(weights)
    offsets = part["heads_weight"] @ part["encoder_bias"] + part["heads_bias"]
    slopes = part["heads_weight"] @ part["encoder_weight"][:, 0]
    return np.concatenate([offsets, slopes, part["output_weight"][0], part["output_bias"]])


def from_lines(architecture: Architecture, lines: Floats) -> Floats:
    """Weights with these lines. One hidden unit carries x, so Adam keeps its pace at any width."""
    weights = np.zeros(architecture.size)
    part, output = architecture.split(weights), 1 + architecture.readout
    offsets, slopes = lines[:-output].reshape(2, -1)
    part["encoder_weight"][0] = 2.0
    part["heads_weight"][:, 0] = slopes / 2.0
    part["heads_bias"][:] = offsets
    weights[-output:] = lines[-output:]
    return weights


def newton_step(
    runner: Runner,
    weights: Floats,
    origin: Floats,
    damping: float,
    ridge: float,
    series: Floats,
    targets: Integers,
) -> tuple[Floats, float, float]:
    """Lower |e|^2 + ridge mean(e^2) |lines - origin|^2, in which the output layer is nearly free.

    The penalty fades as the fit improves, so it restrains the model only on a noisy series.
    Returns the weights, the damping, and |e|^2, which is NaN on divergence.
    """
    lines, output = as_lines(runner.architecture, weights), 1 + runner.architecture.readout
    curvature, gradient, loss = np.zeros((len(lines),) * 2), np.zeros(len(lines)), 0.0
    with np.errstate(all="ignore"):
        for chosen, jacobian in runner.jacobians(weights, series, targets):
            errors = jacobian[:, -output:] @ lines[-output:] - series[chosen]
            curvature += jacobian.T @ jacobian
            gradient += jacobian.T @ errors
            loss += float(errors @ errors)
    if not np.trace(curvature) + loss < DIVERGED:
        return weights, damping, math.nan
    penalty = np.full(len(lines), ridge * loss / max(len(targets), _FEWEST_FOR_FULL_RIDGE))
    penalty[-output:] /= 1000
    strayed = lines - as_lines(runner.architecture, origin)
    gradient += penalty * strayed
    for trial in range(TRIALS):
        damping = min(max(damping, 1e-15 * np.trace(curvature)), 1e9 * np.trace(curvature))
        move = np.linalg.solve(curvature + np.diag(penalty + damping), -gradient)
        moved = from_lines(runner.architecture, lines + move)
        after = float(np.sum((runner.predict(moved, series, targets) - series[targets]) ** 2))
        gained = loss - after - (penalty * move) @ (2 * strayed + move)
        if gained > 0:
            promised = move @ (damping * move - gradient)
            return moved, damping * max(1 / 3, 1 - (2 * gained / promised - 1) ** 3), after
        damping *= 2 ** (trial + 1)
    return weights, damping, loss
