"""The programmer step by step, as the paper writes it, in NumPy or in torch."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mesoq.reservoir.qfwp.architecture import Architecture, head_lines


class Trace(NamedTuple):
    """weights[t] = update[t] * write[t] + weights[t - 1] * keep[t].

    Each is (batch, steps, layers, qubits). A gate that the variant lacks is 1.
    """

    weights: Any  # the fast weights, Theta
    update: Any  # D
    write: Any  # the gate on the update: M_new, or in ``complementary`` 1 - keep
    keep: Any  # the gate on the old weights: M_old, after its tanh or sigmoid


def trace(
    model: Architecture,
    parts: Mapping[str, Any],
    inputs: Any,
    start: Any = 0.0,
    library: ModuleType = np,
) -> Trace:
    """For inputs (..., batch, steps, features), from the fast weights ``start``.

    The named ``parts`` of the slow weights share the ... axes.
    """
    offsets, slopes = (lines.mT[..., None, :, :] for lines in head_lines(parts))
    rows = inputs @ slopes + offsets
    rows = rows.reshape(*rows.shape[:-1], len(model.rule.heads), model.layers + model.qubits)
    outer = rows[..., : model.layers, None] * rows[..., None, model.layers :]
    heads = dict(zip(model.rule.heads, library.moveaxis(outer, -3, 0), strict=True))
    update = heads["update"]
    ones = library.ones_like(heads["update"])
    write, keep = (ones * gate for gate in model.rule.gates(heads, library.tanh))
    weights = [start]
    for written, kept in zip(
        *(library.moveaxis(steps, -3, 0) for steps in (update * write, keep)), strict=True
    ):
        weights.append(written + weights[-1] * kept)
    return Trace(library.stack(weights[1:], -3), update, write, keep)
