"""Levenberg-Marquardt steps on a programmer's lines and output layer.

Those are 57 numbers at the default size, however wide the encoder is, so a Newton step is cheap.
"""

import math

import numpy as np

from mesoq.reservoir.qfwp.adam import DIVERGED
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.typing import Floats

FIRST_DAMPING = 0.1
TRIALS = 6
_OUTPUT_FREEDOM = 1000  # the output layer's penalty is so many times smaller
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e9  # of the curvature's trace: what doubles resolve
_FEWEST_FOR_FULL_RIDGE = 2500  # on a shorter series it would keep the model from learning


class NewtonStep:
    """Lower |e|^2 + ridge mean(e^2) |lines - origin|^2, in which the output layer is nearly free.

    The penalty fades as the fit improves, so it restrains the model only on a noisy series.
    ``products`` is [J e]^T [J e] over ``count`` errors e, with J their derivatives by the lines.
    While there are ``trial`` weights, ``judge`` their errors. Then ``weights``, ``damping`` and
    ``loss`` hold the outcome; the loss is |e|^2, and NaN on divergence.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: Floats,
        origin: Floats | float,
        damping: float,
        ridge: float,
        count: int,
        products: Floats,
    ) -> None:
        self.architecture = architecture
        self.weights = weights
        self.damping = damping
        self._curvature = products[:-1, :-1]
        self.loss = float(products[-1, -1])
        self.trial: Floats | None = None
        self._failures = 0
        if not np.trace(self._curvature) + self.loss < DIVERGED:
            self.loss = math.nan
            return
        self._lines = architecture.as_lines(weights)
        self._strayed = self._lines - origin
        penalty = ridge * self.loss / max(count, _FEWEST_FOR_FULL_RIDGE)
        self._penalty = np.full(len(self._lines), penalty)
        self._penalty[-architecture.output_size :] /= _OUTPUT_FREEDOM
        self._gradient = products[-1, :-1] + self._penalty * self._strayed
        self._propose()

    def judge(self, errors: Floats) -> None:
        """Keep the trial if these errors of it lower the cost, or else propose a shorter one."""
        after = float(np.sum(errors**2))
        move = self._move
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
        self.damping = min(max(self.damping, _LEAST_DAMPING * trace), _MOST_DAMPING * trace)
        damped = self._curvature + np.diag(self._penalty + self.damping)
        self._move = np.linalg.solve(damped, -self._gradient)
        self.trial = self._moved = self.architecture.from_lines(self._lines + self._move)
