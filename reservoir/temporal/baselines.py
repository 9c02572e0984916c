"""The forecasts that need no model worth the name."""

import numpy as np

from mesoq.reservoir.temporal.framing import (
    Autoregression,
    Framing,
    Stepper,
    in_blocks,
    windows_before,
)
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.typing import Floats


def baseline_steppers(data: Scaled) -> dict[str, Stepper]:
    """The training mean, the last value, and least-squares autoregressions, as steppers."""
    order, rows = data.highest_order, data.training
    mean = data.scale.undo(data.values[: data.split].mean(axis=0))
    found: dict[str, Stepper] = {
        "mean": lambda windows: np.broadcast_to(mean, windows[:, -1].shape),
        "persistence": lambda windows: windows[:, -1],
        "linear": Framing(order, data.scale).stepper(
            Autoregression.fitted(data.values, rows, order)
        ),
    }
    if data.inputs.changes:  # or the gain from taking changes would pass for the model's own
        order = min(order, data.window - 1)
        fit = Autoregression.fitted(data.inputs.apply(data.source.values), rows - 1, order)
        found["linear_changes"] = Framing(order + 1, data.inputs).stepper(fit)
    return found


def one_step(data: Scaled, step: Stepper) -> Floats:
    """A baseline's scaled forecasts of the test targets."""
    seen = min(data.highest_order + 1, data.window)
    blocks = in_blocks(data.test, seen * data.columns)
    ahead = np.vstack([step(windows_before(data.source.values, rows, seen)) for rows in blocks])
    return data.scale.apply(ahead).reshape(-1, *data.values.shape[1:])


def baselines(data: Scaled) -> dict[str, Floats]:
    """Each baseline's scaled forecasts of the test targets."""
    return {name: one_step(data, step) for name, step in baseline_steppers(data).items()}
