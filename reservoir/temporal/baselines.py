"""The forecasts that need no model worth the name."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mesoq.reservoir.qfwp.training import Task
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.typing import Floats

_HIGHEST_ORDER = 1024
_ROWS_AT_ONCE = 8192


def baselines(data: Scaled) -> dict[str, Floats]:
    """Predictions for the test part."""
    order = autoregression_order(data)
    found = {
        "persistence": data.values[data.split - 1 : -1],
        "linear": _autoregression(Task(data.values, data.window, data.split), order),
    }
    if data.inputs.changes:  # or the gain from taking changes would pass for the model's own
        outputs = _autoregression(data.task, min(order, data.task.window))
        found["linear_changes"] = data.forecasts(outputs)
    return found


def autoregression_order(data: Scaled) -> int:
    """The window, unless so many coefficients would overfit and so flatter the model."""
    return min(data.window, (data.split - data.window) // 4, _HIGHEST_ORDER)


def _autoregression(task: Task, order: int) -> Floats:
    """Least squares with an intercept, by QR in blocks, so that memory stays small."""
    rows = sliding_window_view(task.series[task.window - order : task.split], order + 1)
    triangle = np.zeros((0, order + 2))
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        block = np.insert(rows[first : first + _ROWS_AT_ONCE], 0, 1.0, axis=1)
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    weights = np.linalg.lstsq(triangle[:, :-1], triangle[:, -1], rcond=1e-12)[0]
    predicted: Floats = weights[0] + np.correlate(task.series[task.split - order : -1], weights[1:])
    return predicted
