"""Levenberg-Marquardt steps on a programmer's lines and output layer.

Those are 57 numbers at the default size, however wide the encoder is, so a Newton step is cheap.
"""

import math
from collections.abc import Callable

import numpy as np

from mesoq.reservoir.qfwp.adam import DIVERGED
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.requests import Asking
from mesoq.typing import Floats

FIRST_DAMPING = 0.1
TRIALS = 6
_OUTPUT_FREEDOM = 1000  # the output layer's penalty is so many times smaller
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e9  # of the curvature's trace: what doubles resolve


def newton_step(
    model: Architecture,
    weights: Floats,
    origin: Floats | float,
    damping: float,
    penalty: float,
    products: Floats,
    errors_of: Callable[[Floats], Asking[Floats]],
) -> Asking[tuple[Floats, float, float]]:
    """Lower |e|^2 + penalty |lines - origin|^2, in which the output layer is nearly free.

    ``products`` is [J e]^T [J e], with J the derivatives of the errors e by the lines. Returns the
    new weights, their |e|^2, which is NaN on divergence, and the next damping.
    """
    curvature = products[:-1, :-1]
    loss = products[-1, -1]
    trace = np.trace(curvature)
    if not trace + loss < DIVERGED:
        return weights, math.nan, damping
    lines = model.as_lines(weights)
    strayed = lines - origin
    penalties = np.full(len(lines), penalty)
    penalties[-model.output_size :] /= _OUTPUT_FREEDOM
    gradient = products[-1, :-1] + penalties * strayed
    for attempt in range(1, TRIALS + 1):
        damping = min(max(damping, _LEAST_DAMPING * trace), _MOST_DAMPING * trace)
        move = np.linalg.solve(curvature + np.diag(penalties + damping), -gradient)
        trial = model.from_lines(lines + move)
        after = np.sum((yield from errors_of(trial)) ** 2)
        gained = loss - after - (penalties * move) @ (2 * strayed + move)
        if gained > 0:
            promised = move @ (damping * move - gradient)
            return trial, after, damping * max(1 / 3, 1 - (2 * gained / promised - 1) ** 3)
        damping *= 2**attempt
    return weights, loss, damping
