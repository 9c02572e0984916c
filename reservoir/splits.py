"""Which items are tested, and which of the others choose a model's settings."""

from collections.abc import Callable

import numpy as np

from mesoq.reservoir.readout.ridge import Split
from mesoq.typing import Integers

VALIDATIONS = 4  # folds on which settings are chosen; more cost time, and change little


def in_turn(
    tests: list[Integers], folds_without: Callable[[Integers], list[Integers]]
) -> list[Split]:
    """Each of the ``tests`` in turn. The others validate or, if too few, folds of the rest."""
    splits = []
    for number, test in enumerate(tests):
        # In this order 0 and 1 validate on each other first, as do 2 and 3, and share their fits.
        others = [tests[n] for n in np.argsort(np.arange(len(tests)) ^ number)[1:]]
        splits.append(
            Split(test, (others if len(others) > 1 else folds_without(test))[:VALIDATIONS])
        )
    return splits
