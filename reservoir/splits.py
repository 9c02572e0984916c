"""Which items are tested, and which of the others choose a model's settings.

A group, such as a speaker, a subject or a sequence, lies wholly on one side of each split.
"""

import warnings
from collections.abc import Callable

import numpy as np

from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.task import Answers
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


def group_folds(targets: Answers, groups: Integers, most: int, seed: int) -> list[Integers]:
    """Each group by itself or, of more than ``most``, so many folds that share out the classes."""
    from sklearn import model_selection  # slow to import

    if len(np.unique(groups)) <= most:
        splitter = model_selection.LeaveOneGroupOut()
    elif targets.ndim == 1 and np.bincount(targets).max() >= most:
        splitter = model_selection.StratifiedGroupKFold(most, shuffle=True, random_state=seed)
    else:
        splitter = model_selection.GroupKFold(most, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a rare class
        return [test for _, test in splitter.split(targets, targets, groups) if len(test)]
