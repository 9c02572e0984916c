"""Whether patterns really differ, or only the noise and the drift do."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, stdtr

from mesoq.typing import Floats, Integers

LEVEL = 1e-4
_LAGS = (1, 4, 16, 64)
_ROUNDING = 1e-10  # e^2/h; a noiseless simulator repeats even its rounding errors


def differ_beyond_noise(passes: Floats) -> bool:
    """The F-test on (passes, patterns) readings, in e^2/h."""
    count, patterns = passes.shape
    centred = passes - passes.mean(axis=1, keepdims=True)
    between = count * centred.mean(axis=0).var(ddof=1)
    within = centred.var(axis=0, ddof=1).sum() / (patterns - 1)
    if between <= _ROUNDING**2:
        return False
    ratio = between / within if within else np.inf
    return bool(fdtrc(patterns - 1, (count - 1) * (patterns - 1), ratio) < LEVEL)


def differ_beyond_drift(passes: Floats, orders: Sequence[Integers]) -> bool:
    """Whether the changes from reading to reading repeat from pass to pass.

    Along a short path a drift is a smooth function of the voltages, and two such functions agree
    by chance often enough to fool the F-test. So each pass's changes are set against those of the
    passes before it. Short lags hold the least drift, and long ones the least noise.
    """
    pairs = [
        np.array([passes[n, order], passes[:n, order].mean(axis=0)])
        for n, order in enumerate(orders)
        if n
    ]
    lags = [lag for lag in _LAGS if lag == 1 or 8 * lag <= passes.shape[1]]
    chances = [_chance(np.hstack([own[:, lag:] - own[:, :-lag] for own in pairs])) for lag in lags]
    return min(chances) < LEVEL / len(lags)


def _chance(series: Floats) -> float:
    """That unrelated series correlate this well, by Bartlett's count of independent values."""
    centred, count = series - series.mean(axis=1, keepdims=True), series.shape[1]
    sizes = np.linalg.norm(centred, axis=1, keepdims=True)
    if not sizes.all():
        return 1.0
    unit = centred / sizes
    autocorrelations = np.fft.irfft(abs(np.fft.rfft(unit, 2 * count)) ** 2)
    freedom = count / max(autocorrelations[0] @ autocorrelations[1], 2) - 2
    r = np.clip(unit[0] @ unit[1], -1 + 1e-12, 1 - 1e-12)
    return float(stdtr(freedom, -r * np.sqrt(freedom / (1 - r * r)))) if freedom > 0 else 1.0
