"""The small tasks on which settings are tried never hold a split's test rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mesoq.reservoir.tabular.examples import Examples


@given(st.integers(60, 900), st.integers(1, 4), st.booleans(), st.integers(20, 1000))
def test_settings_are_tried_on_training_rows_alone(rows, window, ordered, most):
    numbers = np.arange(rows, dtype=float)[:, None]
    gap = np.array([0, rows // 3])
    task = Examples(numbers, numbers, gap, window, ordered).task(0, "folds")
    for split in task.splits:
        for small in (task.pilot(split, most), task.thinned(split, most)):
            (own,) = small.splits
            used = np.concatenate([small.training(own), own.test, *own.validations])
            assert set(small.targets[used, 0]) <= set(task.training(split))
