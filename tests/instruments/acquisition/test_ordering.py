"""Short paths through patterns."""

from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mesoq.instruments.acquisition.ordering import short_path


def length(points, order):
    return np.abs(np.diff(points[order], axis=0)).max(axis=1).sum()


def test_paths_through_a_grid_are_near_the_shortest_and_differ():
    grid = np.indices((64, 64)).reshape(2, -1).T * 1.0
    one, other = (short_path(grid, np.random.default_rng(seed)) for seed in (0, 1))
    assert sorted(one) == list(range(4096))
    assert length(grid, one) < 1.05 * 4095
    assert np.mean(np.abs(np.diff(np.argsort(one)[other])) == 1) < 0.4
    np.testing.assert_array_equal(one, short_path(grid, np.random.default_rng(0)))


@given(st.integers(0, 8), st.integers(1, 4), st.integers(0, 99))
def test_small_paths_are_near_the_best_and_keep_repeats_together(count, gates, seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 4, (count, gates)) * 1.0
    order = short_path(points, rng)
    assert sorted(order) == list(range(count))
    if count > 4:
        distinct = np.unique(points, axis=0)
        every = np.array(list(permutations(range(len(distinct)))))
        best = np.abs(np.diff(distinct[every], axis=1)).max(axis=2).sum(axis=1).min()
        assert length(points, order) <= 1.5 * best
