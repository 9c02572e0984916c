"""The paper's readout: one softmax layer, trained epoch by epoch."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from mesoq.reservoir.readout.ridge import Linear, Matrix
from mesoq.typing import Floats

_DECAY = 1e-2  # on the weights, for features whose rows have a mean squared length of 100


def train_network(
    features: Matrix, wanted: Floats, epochs: int, counts: Floats | None = None
) -> list[Linear]:
    """The layer after each epoch: a full-batch L-BFGS step on the cross-entropy.

    ``wanted`` (rows, classes) holds a 1 for each row's class. ``counts`` weighs the rows.
    """
    classes = wanted.shape[1]
    centre = features.mean(axis=0)
    rows = features - centre
    scale = float(np.sqrt(np.einsum("nd,nd->", rows, rows, dtype=float) / len(rows))) / 10 or 1.0
    rows /= scale
    weight = 1.0 if counts is None else counts[:, None]

    def loss(flat: Floats) -> tuple[float, Floats]:
        layer = flat.reshape(-1, classes)
        weights = layer[:-1]
        logs = log_softmax(rows @ weights.astype(rows.dtype) + layer[-1], axis=1)
        errors = weight * (np.exp(logs) - wanted)
        slope = (errors.T.astype(rows.dtype) @ rows).T + _DECAY * weights
        value = _DECAY / 2 * np.sum(weights**2) - np.sum(weight * logs * wanted)
        return float(value), np.vstack([slope, errors.sum(axis=0)]).ravel()

    history = [Linear(np.zeros((len(centre), classes)), np.zeros(classes))]

    def keep(flat: Floats) -> None:
        layer = flat.reshape(-1, classes)
        history.append(Linear(layer[:-1] / scale, layer[-1] - centre @ layer[:-1] / scale))

    start = np.zeros((len(centre) + 1) * classes)
    minimize(loss, start, jac=True, method="L-BFGS-B", callback=keep, options={"maxiter": epochs})
    return (history[1:] + history[-1:] * epochs)[:epochs]
