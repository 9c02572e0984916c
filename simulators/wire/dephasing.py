"""The ensemble of random phases over which a wire with decoherence is averaged."""

from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import numpy as np

from mesoq.simulators.simd.lanes import WIDTH
from mesoq.simulators.wire.transmission import Kicks
from mesoq.typing import Floats

_KICKS_AT_ONCE = 1 << 17
_QUANTILES = 1 << 16


def ensemble_mean(
    transmit: Callable[[Floats, Kicks, Floats], None],
    pattern: Floats,
    widths: Floats,
    modes: int,
    members: int,
    seed: int,
    temperature_K: float,
    terminals: int,
) -> tuple[Floats, Floats]:
    """One pattern's mean conductances (terminals,), and their standard errors.

    ``widths`` are in turns, by gap.
    Members come in pairs with opposite phases, which cancels the error's odd orders. At a
    temperature, each pair also draws its energy, which is the pattern's last column.
    """
    rng = np.random.Generator(np.random.SFC64(seed))
    values = np.empty((2, -(-members // 2), terminals))
    step = WIDTH * max(1, _KICKS_AT_ONCE // (WIDTH * modes * (len(widths) + 1)))
    copies = np.tile(pattern, (step, 1))
    for start in range(0, values.shape[1], step):
        one, other = values[:, start : start + step]
        count = -(-len(one) // WIDTH) * len(widths) * modes * WIDTH
        picks = rng.integers(_QUANTILES, size=count, dtype=np.uint16)
        if temperature_K:
            copies[:, -1] = rng.logistic(0.0, temperature_K, step)
        transmit(copies[: len(one)], Kicks(widths, _normals(), picks), one)
        transmit(copies[: len(one)], Kicks(-widths, _normals(), picks), other)
    pairs = values.mean(axis=0)
    return pairs.mean(axis=0), pairs.std(axis=0, ddof=1) / np.sqrt(len(pairs))


@cache
def _normals() -> Floats:
    """Equally likely values of unit variance. Picking one is far quicker than drawing one."""
    quantile = NormalDist().inv_cdf
    values = np.array([quantile((n + 0.5) / _QUANTILES) for n in range(_QUANTILES)])
    return np.asarray(values / values.std())
