"""Levenberg-Marquardt steps on a programmer for a scalar series.

Whatever its width, each head's row is a line in x. Those offsets and slopes, with the output layer,
are all that the model depends on: 57 numbers at the default size, so a Newton step is cheap.
"""

import math

import numpy as np

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.runners import Runner
from mesoq.reservoir.qfwp.step import DIVERGED
from mesoq.typing import Floats, Integers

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


@np.errstate(all="ignore")
def products_of(runner: Runner, weights: Floats, series: Floats, targets: Integers) -> Floats:
    """[J e]^T [J e], with J the derivatives of the errors e by the lines."""
    output = weights[-1 - runner.architecture.readout :]
    size = runner.programmer.lines.size + len(output)
    total = np.zeros((size + 1, size + 1))
    for chosen, jacobian in runner.jacobians(weights, series, targets):
        errors = jacobian[:, -len(output) :] @ output - series[chosen]
        total[:-1, :-1] += jacobian.T @ jacobian
        total[-1, :-1] += jacobian.T @ errors
        total[-1, -1] += errors @ errors
    total[:, -1] = total[-1]
    return total


class NewtonStep:
    """Lower |e|^2 + ridge mean(e^2) |lines - origin|^2, in which the output layer is nearly free.

    The penalty fades as the fit improves, so it restrains the model only on a noisy series.
    While there are ``trial`` weights, ``judge`` their errors. Then ``weights``, ``damping`` and
    ``loss`` hold the outcome; the loss is |e|^2, and NaN on divergence.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: Floats,
        origin: Floats,
        damping: float,
        ridge: float,
        count: int,
        products: Floats,
    ) -> None:
        self.architecture, self.weights, self.damping = architecture, weights, damping
        self._curvature, self.loss = products[:-1, :-1], float(products[-1, -1])
        self.trial: Floats | None = None
        self._failures = 0
        if not np.trace(self._curvature) + self.loss < DIVERGED:
            self.loss = math.nan
            return
        self._lines = as_lines(architecture, weights)
        self._strayed = self._lines - as_lines(architecture, origin)
        penalty = ridge * self.loss / max(count, _FEWEST_FOR_FULL_RIDGE)
        self._penalty = np.full(len(self._lines), penalty)
        self._penalty[-1 - architecture.readout :] /= 1000
        self._gradient = products[-1, :-1] + self._penalty * self._strayed
        self._propose()

    def judge(self, errors: Floats) -> None:
        after, move = float(np.sum(errors**2)), self._move
        gained = self.loss - after - (self._penalty * move) @ (2 * self._strayed + move)
        self.trial = None
        if gained > 0:
            promised = move @ (self.damping * move - self._gradient)
            self.weights, self.loss = self._moved, after
            self.damping *= max(1 / 3, 1 - (2 * gained / promised - 1) ** 3)
            return
        self._failures += 1
        self.damping *= 2**self._failures
        if self._failures < TRIALS:
            self._propose()

    def _propose(self) -> None:
        trace = np.trace(self._curvature)
        self.damping = min(max(self.damping, 1e-15 * trace), 1e9 * trace)
        damped = self._curvature + np.diag(self._penalty + self.damping)
        self._move = np.linalg.solve(damped, -self._gradient)
        self.trial = self._moved = from_lines(self.architecture, self._lines + self._move)
