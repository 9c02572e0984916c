"""Planned ramps, and the judge of what a sample saw, without instruments."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesoq.instruments.cryostat.log import Change, breaches
from mesoq.instruments.guard.ramps import RampLimits, Talk, plan_ramp, travel_seconds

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
    assert travel_seconds(np.array([start, target]), limits, Talk(0, 0), 0)[0] == duration


def test_the_judge_sees_each_kind_of_breach():
    def judged(*changes):
        return " ".join(breaches([Change(t, "g1", v) for t, v in changes], (-0.15, 0.15), 0.1, 1.0))

    assert judged((10, 0.1), (10.06, 0.15)) == ""
    assert "out of range" in judged((10, 0.1), (11, 0.2))
    assert "a step of 0.11" in judged((10, 0.11))
    assert "0.05 in 0.04 s" in judged((10, 0.1), (10.04, 0.15))
