"""Ramps and paths, without instruments."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesoq.instruments.acquisition.ordering import short_path
from mesoq.instruments.cryostat.log import Change, breaches
from mesoq.instruments.guard.ramps import RampLimits, plan_ramp, travel_seconds

GATE = st.tuples(st.floats(-1, 1), st.floats(-1, 1), st.floats(0.004, 0.5), st.floats(0.01, 10))


@settings(max_examples=100)
@given(st.lists(GATE, min_size=1, max_size=8))
def test_a_ramp_keeps_every_limit_and_wastes_no_time(gates):
    start, target, step, slew = np.array(gates).T
    limits = RampLimits(step, slew, np.full(len(gates), 1e-6))
    plan, floors = plan_ramp(start, target, limits), abs(target - start) / slew
    assert list(plan) == np.flatnonzero(start != target).tolist()
    for gate, steps in plan.items():
        due, volts = np.array(steps).T
        strides = np.diff(volts, prepend=start[gate])
        assert volts[-1] == target[gate]
        assert (strides * (target - start)[gate] >= 0).all()
        assert (abs(strides) <= step[gate]).all()
        assert (abs(strides[1:]) <= slew[gate] * np.diff(due)).all()
        assert due[-1] >= floors[gate]
    duration = max((steps[-1].due for steps in plan.values()), default=0.0)
    assert duration == pytest.approx(floors.max(), rel=1e-3, abs=1e-4)
    assert travel_seconds(np.array([start, target]), limits, 0.0)[0] == duration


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


def test_the_judge_sees_each_kind_of_breach():
    def judged(*changes):
        return " ".join(breaches([Change(t, "g1", v) for t, v in changes], (-0.15, 0.15), 0.1, 1.0))

    assert judged((10, 0.1), (10.06, 0.15)) == ""
    assert "out of range" in judged((10, 0.1), (11, 0.2))
    assert "a step of 0.11" in judged((10, 0.11))
    assert "V in" in judged((10, 0.1), (10.04, 0.15))
