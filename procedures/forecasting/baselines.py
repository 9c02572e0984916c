"""The two forecasts that need no model worth the name."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mesoq.procedures.forecasting.scaling import Scaled
from mesoq.simulators.compiled import Floats

_HIGHEST_ORDER = 1024
_ROWS_AT_ONCE = 8192


def baselines(data: Scaled) -> dict[str, Floats]:
    """Predictions for the test part."""
    return {"persistence": data.values[data.split - 1 : -1], "linear": _autoregression(data)}


def autoregression_order(data: Scaled) -> int:
    """The window, unless so many coefficients would overfit and so flatter the model."""
    return min(data.window, (data.split - data.window) // 4, _HIGHEST_ORDER)


def _autoregression(data: Scaled) -> Floats:
    """Least squares with an intercept, by QR in blocks, so that memory stays small."""
    order = autoregression_order(data)
    rows = sliding_window_view(data.values[data.window - order : data.split], order + 1)
    triangle = np.zeros((0, order + 2))
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        block = np.insert(rows[first : first + _ROWS_AT_ONCE], 0, 1.0, axis=1)
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    weights = np.linalg.lstsq(triangle[:, :-1], triangle[:, -1], rcond=1e-12)[0]
    predicted: Floats = weights[0] + np.correlate(data.values[data.split - order : -1], weights[1:])
    return predicted
