"""Whether patterns really differ, or only the noise and the drift do."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, stdtr

from mesoq.typing import Floats, Integers

LEVEL = 1e-4  # the chance that each test takes noise for signal
_LAGS = (1, 4, 16, 64)
_LAGS_IN_A_PASS = 8  # with fewer, the changes are too few to be tested
_ALIKE_MAPS = 0.05  # the variance of their difference, as a share of their own
_ROUNDING = 1e-10  # e^2/h; a noiseless simulator repeats even its rounding errors


def residuals(terms: Floats, values: Floats) -> Floats:
    """What the best mix of the terms (n, terms) leaves of values (n,) or (n, columns)."""
    return np.asarray(values - terms @ np.linalg.lstsq(terms, values)[0])


def differ_beyond_noise(passes: Floats) -> bool:
    """Whether (passes, patterns) independent readings differ by pattern, by the F-test."""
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
    lags = [lag for lag in _LAGS if lag == 1 or _LAGS_IN_A_PASS * lag <= passes.shape[1]]
    changes = (np.hstack([pair[:, lag:] - pair[:, :-lag] for pair in pairs]) for lag in lags)
    return min(map(_chance, changes)) < LEVEL / len(lags)


def agree_beyond_chance(passes: Floats) -> bool:
    """Whether two flown passes show the same structure, as (2, points) or (2, lines, lines).

    Their errors are correlated from point to point, so the F-test does not hold. The values and
    their differences are tried: the first hold the least noise, and the second the least drift.
    """
    # A small map has too few independent values for a test. But its passes are flown at right
    # angles, so nothing that depends on time alone makes them this much alike.
    centred = passes - passes.mean(axis=tuple(range(1, passes.ndim)), keepdims=True)
    mismatch = np.var(centred[0] - centred[1]) + _ROUNDING**2
    if passes.ndim == 3 and mismatch < _ALIKE_MAPS * np.var(centred):
        return True
    versions = [passes]
    for axis in range(1, passes.ndim):
        along = np.moveaxis(passes, axis, -1)
        versions += [along[..., lag:] - along[..., :-lag] for lag in (1, 3)]
    return min(map(_chance, versions)) < LEVEL / len(versions)


def _chance(pair: Floats) -> float:
    """That two unrelated arrays correlate this well, by Bartlett's count of independent values."""
    axes = tuple(range(1, pair.ndim))
    centred = pair - pair.mean(axis=axes, keepdims=True)
    sizes = np.sqrt((centred**2).sum(axis=axes, keepdims=True))
    if not (sizes > _ROUNDING).all():
        return 1.0
    unit = centred / sizes
    padded = [2 * length for length in pair.shape[1:]]
    autocorrelations = np.fft.irfftn(abs(np.fft.rfftn(unit, padded, axes)) ** 2, padded, axes)
    freedom = pair[0].size / max(np.vdot(*autocorrelations), 2) - 2
    r = np.clip(np.vdot(*unit), -1 + 1e-12, 1 - 1e-12)
    return float(stdtr(freedom, -r * np.sqrt(freedom / (1 - r * r)))) if freedom > 0 else 1.0
