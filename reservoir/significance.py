"""Whether patterns really differ, or only the noise and the drift do."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, stdtr

from mesoq.simulators.compiled import Floats, Integers

LEVEL = 1e-4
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
    """Whether the steps between successive readings repeat from pass to pass.

    Along a short path a drift is a smooth function of the voltages, and two such functions agree
    by chance often enough to fool the F-test. Steps hold no slow drift. Each pass's steps are
    compared with those of the passes before it. Successive steps share a reading, so they count
    as half as many independent ones.
    """
    steps = [
        np.diff([passes[n, order], passes[:n, order].mean(axis=0)])
        for n, order in enumerate(orders)
        if n
    ]
    found, expected = np.hstack([pair - pair.mean(axis=1, keepdims=True) for pair in steps])
    scale = np.linalg.norm(found) * np.linalg.norm(expected)
    if not scale:
        return False
    r, freedom = min(found @ expected / scale, 1 - 1e-15), max(len(found) / 2 - 1, 1)
    return bool(stdtr(freedom, -r * np.sqrt(freedom / max(1 - r * r, 1e-30))) < LEVEL)
