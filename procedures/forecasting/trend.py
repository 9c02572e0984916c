"""What a model should learn of a series that drifts, judged by its training part alone.

A circuit's readings are bounded and periodic, so it cannot follow its inputs out of the range
that it was trained on. The changes of a drifting series stay within theirs.
"""

from dataclasses import replace

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.forecasting.scale import Scale
from mesoq.simulators.compiled import Floats

_DRIFT = 0.2  # 98% of random walks lie above this
_GROWTH = 1.25


def what_to_learn(training: Floats) -> str:
    """values, changes or relative."""
    values = training / abs(training).max()
    means = [fifth.mean() for fifth in np.array_split(values, 5)]
    if np.var(means) <= _DRIFT * values.var():
        return "values"
    if values.min() > 1e-100:
        plain, relative = _growth(np.diff(values)), _growth(np.diff(values) / values[:-1])
        if plain > np.log(_GROWTH) and abs(relative) < plain / 2:
            return "relative"
    return "changes"


def _growth(changes: Floats) -> float:
    """The logarithm of their size in the second half, over that in the first."""
    first, second = (np.mean(half**2) + 1e-300 for half in np.array_split(changes, 2))
    return float(np.log(second) - np.log(first)) / 2


def scale_of_changes(seen: Floats, relative: bool) -> Scale:
    if relative and seen.min() <= 0:
        raise InputError(f"--learn relative needs values above zero, not {seen.min():g}")
    unit = Scale(-1.0, 1.0, changes=True, floor=float(seen.min()) if relative else 0.0)
    changes = unit.seen(seen)
    if not np.isfinite(changes).all():
        raise InputError("the series' changes overflow; give --learn values")
    # A steady ramp's changes are all alike, so the range includes zero.
    return replace(unit, low=min(float(changes.min()), 0.0), high=max(float(changes.max()), 0.0))
