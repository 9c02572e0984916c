"""Straight lines that zigzag through a box of any number of gates, where no grid would fit."""

import numpy as np

from mesoq.typing import Floats

LINE_POINTS = 12  # the fewest that a rack flies
_LENGTH = 1.2  # along the axis that moves most, where the box runs from -1 to 1
_CANDIDATES = 64  # of the targets, for each line


def zigzag(targets: Floats, lines: int, rng: np.random.Generator) -> Floats:
    """Places (lines * 12, axes) on joined lines, each of which heads for one of the targets.

    The lines keep among the targets (n, axes), and are equally long where those lie far enough
    apart. The first starts at the centre.
    """
    shares = np.arange(1, LINE_POINTS + 1)[:, None] / LINE_POINTS
    places = np.zeros((1 + lines, LINE_POINTS, targets.shape[1]))
    for line in range(lines):
        start = places[line, -1]
        moves = rng.choice(targets, _CANDIDATES) - start
        lengths = abs(moves).max(axis=1)
        length = min(_LENGTH, lengths.max())
        chosen = np.argmax(lengths >= length)
        places[line + 1] = start + shares * moves[chosen] * length / (lengths[chosen] or 1)
    return places[1:].reshape(-1, targets.shape[1])
