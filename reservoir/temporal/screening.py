"""Which signals deserve nodes, judged on the training rows and without any measurement."""

import numpy as np

from mesoq.reservoir.temporal.encodings import running_means
from mesoq.typing import Floats, Integers

_LEAKS = (0.0, 0.5, 0.8, 0.92)
_MOST_PAIRS = 60
_FOR_LINEAR = 0.4  # the share of nodes that carry the linear part, and average down its noise


def choose_nodes(
    signals: Floats,
    errors: Floats,
    importance: Floats,
    nodes: int,
    in_time: bool,
    rng: np.random.Generator,
) -> tuple[Integers, Floats]:
    """Pairs of signals (2, nodes) and a leak for each node.

    Most nodes go to the pairs whose product, under some running mean, best explains the ``errors``
    that remain. The rest are drawn by each signal's linear ``importance``.
    """
    leaks = np.array(_LEAKS if in_time else _LEAKS[:1])
    spread = signals.std(axis=0)
    scaled = (signals - signals.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    squares, rows = scaled**2, len(scaled)
    product_variance = squares.T @ squares / rows - (scaled.T @ scaled / rows) ** 2
    # A running mean of products meets the errors as the products meet a mean run backwards.
    backwards = np.tile((errors - errors.mean())[::-1, None], len(leaks))
    backwards[0] *= 1 - leaks
    means = running_means(backwards.astype(np.float32), leaks)[::-1]
    worth = np.array(
        [
            np.triu(abs((scaled * mean[:, None]).T @ scaled)) * np.sqrt((1 + leak) / (1 - leak))
            for mean, leak in zip(means.T, leaks, strict=True)
        ]
    ) / np.sqrt(product_variance.clip(0) + 1e-3)

    linear = int(nodes * _FOR_LINEAR)
    best = np.argsort(-worth, axis=None, kind="stable")[: min(_MOST_PAIRS, nodes // 5 + 1)]
    leak, *pairs = np.unravel_index(best[_shared(worth.flat[best], nodes - linear)], worth.shape)
    drawn = rng.permutation(_shared(importance**1.2, 2 * linear)).reshape(2, -1)
    drawn_leaks = np.where(rng.random(linear) < 0.4, rng.choice(leaks, linear), 0)
    return rng.permuted(np.hstack([pairs, drawn]), axis=0), np.append(leaks[leak], drawn_leaks)


def _shared(weights: Floats, count: int) -> Integers:
    """``count`` indices, each as often as its share of the weights."""
    totals = np.cumsum(weights + 1e-300)
    return np.searchsorted(totals / totals[-1], (np.arange(count) + 0.5) / max(count, 1))
