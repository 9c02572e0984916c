"""The model as the paper writes it: one step at a time, with PennyLane for the circuit."""

import torch

from tests.reservoir.qfwp.peer import pennylane_circuit

RULES = {
    "standard": lambda theta, update, new, old: update + theta,
    "new": lambda theta, update, new, old: update * new + theta,
    "old": lambda theta, update, new, old: update + theta * old,
    "full": lambda theta, update, new, old: update * new + theta * old,
    "bounded-old": lambda theta, update, new, old: update + theta * old.tanh(),
    "bounded-full": lambda theta, update, new, old: update * new + theta * old.tanh(),
    "complementary": lambda theta, update, new, old: torch.lerp(update, theta, old.sigmoid()),
}


def obvious_prediction(model, windows):
    """(batch, window, features) -> (batch[, outputs]), with the weights of a QFWP."""
    shape, theta = model.architecture, torch.zeros((), dtype=windows.dtype)
    part = model.parts()
    for x in windows.unbind(1):
        hidden = x @ part["encoder_weight"].T + part["encoder_bias"]
        heads = (hidden @ part["heads_weight"].T + part["heads_bias"]).split(
            shape.layers + shape.qubits, dim=1
        )
        outer = {
            name: torch.einsum("bl,bq->blq", head[:, : shape.layers], head[:, shape.layers :])
            for name, head in zip(shape.rule.heads, heads, strict=True)
        }
        theta = theta.expand_as(outer["update"])
        theta = RULES[shape.variant](theta, outer["update"], outer.get("new"), outer.get("old"))
    readings = torch.stack(pennylane_circuit(shape.qubits, shape.readout)(x, theta), dim=1)
    return (readings @ part["output_weight"].T + part["output_bias"]).squeeze(1)
