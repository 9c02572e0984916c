"""No wrong volt: late writes, dead outputs, rounding, limits between gates, lists and axes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments import HardwareConductor, Reading, rack_status
from mesoq.instruments.blocks import Block
from mesoq.instruments.guard import clock, motion, movers
from mesoq.instruments.guard.interlocks import History
from tests.instruments.rig import SHORT_S, wait_for

pytestmark = pytest.mark.usefixtures("no_watcher")


class Box(HardwareConductor):
    """Sources in memory, which keep every state that the gates were in."""

    def connect(self, on_close):
        self.states = [self.limits.park.copy()]
        self.deliver, self.applying = self.apply, threading.Lock()

    def apply(self, gate, volts):
        with self.applying:
            state = self.states[-1].copy()
            state[gate] = volts
            self.states.append(state)

    def read_gate(self, gate):
        return self.states[-1][gate]

    def write_gate(self, gate, volts):
        self.deliver(gate, volts)

    def settling_time(self):
        return 0.0

    def read_out(self):
        return Reading(1.0)


def box(steps=(0.02, 0.02), **settings):
    gate = {"range_V": [-1, 1], "operating_point_V": 0, "swing_V": 0.1, "slew_V_per_s": 500}
    gates = {f"g{n}": gate | {"max_step_V": step} for n, step in enumerate(steps, 1)}
    sample = f"box {uuid4()}"
    return Box(
        "box", **{"sample": sample, "cooldown": 1, "on_exit": "park", "gates": gates} | settings
    )


def test_a_write_that_is_held_up_on_the_network_is_waited_for(rig):
    lab = rig(write_delay=0.8).give_up_soon_on("dac", 0.2)
    with lab.open() as conductor:
        conductor.g1(0.02)
        lab.inject("delayed", "dac")
        conductor.g1(0.25)
        wait_for(lambda: not lab.dac.held_writes)
        assert lab.sample.volts[0] == 0.25
    lab.assert_parked()


@pytest.mark.parametrize("times_out", [False, True])
def test_nothing_follows_a_write_of_unknown_fate(monkeypatch, times_out):
    monkeypatch.setattr(motion, "_STUCK_S", 0.05)
    with box() as conductor, ThreadPoolExecutor(1) as pool:
        conductor.ramp({"g1": 0.2, "g2": 0.2})
        states = conductor.states

        def hold_up(gate, volts):
            conductor.deliver = conductor.apply
            pool.submit(lambda: time.sleep(0.4) or conductor.apply(gate, volts))
            if times_out:
                raise TimeoutError

        conductor.deliver = hold_up
        try:
            conductor.g1(0.4)
        except FaultError:
            assert times_out
    assert np.abs(np.diff(states, axis=0)).max() <= 0.02
    assert states[-1].tolist() == [0, 0]


def test_a_source_whose_output_is_off_is_not_written_to_or_called_parked(rig):
    lab = rig(rack="gs200").edit(("swing_V: 0.4", "swing_V: 0.4\n          park_V: -0.3"))
    lab.give_up_soon_on("dac1", SHORT_S)
    with lab.open() as conductor:
        conductor.ramp({"g1": -0.2, "g2": -0.2})
        lab.inject("restart", "dac1")
        writes = len(lab.dac.writes)
        with pytest.raises(FaultError, match=r"COULD NOT PARK g1: .* is off"):
            conductor.finish()
    assert len(lab.dac.writes) == writes


@pytest.mark.parametrize("end", [-0.876546, -0.876544])
def test_rounding_never_passes_the_end_of_a_range(rig, end):
    lab = rig(rack="gs200", divider=0.1).edit(("range_V: [-1, 1]", f"range_V: [{end}, 1]"))
    with lab.open() as conductor:
        conductor.measure([[end, 0.0]])
    assert end <= min(change.volts for change in lab.seen) < end + 2e-5


def test_a_sources_own_slew_is_foreseen_and_waited_for(rig):
    lab = rig(source_slew=0.1)
    with lab.open() as conductor:
        assert conductor.ramp_seconds({"g1": 0.05, "g2": 0.05}) >= 0.5
        conductor.ramp({"g1": 0.05, "g2": 0.05})
        assert lab.sample.volts == pytest.approx([0.05, 0.05], abs=3e-5)
    wait_for(lambda: not lab.sample.volts.any())
    assert lab.breaches() == []


@given(
    st.lists(st.sampled_from([0.01, 0.03, 0.2]), min_size=3, max_size=3),
    st.lists(st.tuples(st.floats(-0.3, 0.3), *[st.sampled_from([0, 0.02, 0.05])] * 3), max_size=3),
)
def test_gates_never_part_by_more_than_their_limit(steps, visits):
    differences = [{"gates": ["g1", "g2", "g3"], "max_V": 0.05}]
    with box(steps, differences=differences) as conductor:
        states = conductor.states
        for common, *offsets in visits:
            conductor.measure([common + np.array(offsets)])
            assert states[-1] == pytest.approx(common + np.array(offsets))
    assert np.ptp(states, axis=1).max() <= 0.05 + 1e-9
    assert np.abs(states[-1]).max() < 1e-9


def test_tied_gates_go_on_after_the_process_has_stood_still(monkeypatch):
    lost_s, now, wait = [0.0], clock.now, motion.Motion._require_progress

    def stand_still_first(*arguments):
        lost_s[0] = 5.0
        wait(*arguments)

    with box() as conductor:
        gate = conductor.settings.gates["g1"].model_dump()
    # The quick gate has to wait for each step of the slow one.
    gates = {"g1": gate | {"max_step_V": 0.2}, "g2": gate | {"slew_V_per_s": 1}}
    with box(gates=gates, differences=[{"gates": ["g1", "g2"], "max_V": 0.05}]) as conductor:
        monkeypatch.setattr(clock, "now", lambda: now() + lost_s[0])
        monkeypatch.setattr(motion.Motion, "_require_progress", stand_still_first)
        conductor.ramp({"g1": 0.3, "g2": 0.3})
        assert (lost_s, conductor.states[-1].tolist()) == ([5.0], [0.3, 0.3])


def test_targets_too_far_apart_are_refused_before_anything_moves():
    with box(differences=[{"gates": ["g1", "g2"], "max_V": 0.1}]) as conductor:
        with pytest.raises(InputError, match=r"pattern 1: gates g2 at 0.1 V and g1 at -0.1 V are"):
            conductor.measure([[0.0, 0.1], [-0.1, 0.1]])
        with pytest.raises(InputError, match=r"0\.2 V apart, where the station allows 0\.1 V"):
            conductor.g1(0.2)
        assert len(conductor.states) == 1


@pytest.mark.parametrize(
    ("change", "limit", "message"),
    [
        ({"park_V": 0.3}, ["g1", "g2"], "the park_V of g2 and g1 differ by 0.3 V"),
        ({"operating_point_V": -0.3}, ["g1", "g2"], "operating_point_V of g1 and g2 differ"),
        ({}, ["g1", "g9"], "names g9, which is no gate"),
        ({}, ["g1", "g1"], "one gate twice"),
    ],
)
def test_limits_between_gates_that_cannot_be_kept_are_refused(change, limit, message):
    with box() as conductor:
        gate = conductor.settings.gates["g1"].model_dump()
    with pytest.raises(InputError, match=message):
        box(gates={"g1": gate, "g2": gate | change}, differences=[{"gates": limit, "max_V": 0.1}])


def test_a_gate_tied_to_a_dead_one_parks_only_as_far_as_it_may(monkeypatch):
    monkeypatch.setattr(motion, "_STUCK_S", 0.05)
    with box(differences=[{"gates": ["g1", "g2"], "max_V": 0.1}]) as conductor:
        conductor.ramp({"g1": 0.3, "g2": 0.3})
        conductor.deliver = lambda gate, volts: 1 / gate and conductor.apply(gate, volts)
        with pytest.raises(FaultError, match="COULD NOT PARK g1, g2"):
            conductor.finish()
        assert conductor.states[-1] == pytest.approx([0.3, 0.2], abs=1e-6)


@pytest.mark.parametrize("targets", [[0.6, 0.6], [0.4, 0.3]], ids=["moving", "resting"])
def test_a_source_that_falls_to_zero_stops_a_tied_gate_within_one_step(targets):
    """It falls while that step is on its way, so no reading could have shown it sooner."""
    with box(differences=[{"gates": ["g1", "g2"], "max_V": 0.1}]) as conductor:
        conductor.ramp({"g1": 0.3, "g2": 0.3})

        def fall_first(gate, volts):
            conductor.deliver = conductor.apply
            conductor.apply(1 - gate, 0.0)
            conductor.apply(gate, volts)

        conductor.deliver = fall_first
        with pytest.raises(FaultError, match="g2 reads back 0 V"):
            conductor.measure([targets])
        assert 0.3 < np.ptp(conductor.states, axis=1).max() <= 0.32
        assert conductor.states[-1].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("rows", "dwell_s", "message"),
    [
        ([[0.1, 0.0]], 1, "does not start where the gates stand"),
        ([[0, 0], [0.021, 0]], 1, "g1 would step by 0.021 V"),
        ([[0, 0], [0, 0.01]], 1e-5, "g2 would step by 0.01 V in 1e-05 s"),
        ([[0, 0], [np.nan, 0]], 1, "g1 was given NaN"),
        ([[n / 100, n / 100] for n in range(102)], 1, "1.01 V is outside the range"),
        ([[n / 100, 0] for n in range(12)], 1, "0.11 V apart"),
    ],
)
def test_a_block_that_breaks_any_limit_is_refused(rows, dwell_s, message):
    with box(differences=[{"gates": ["g1", "g2"], "max_V": 0.1}]) as conductor:
        conductor.position()
        with pytest.raises(FaultError, match=message):
            conductor.play(Block(np.array(rows, dtype=float), dwell_s))
        assert len(conductor.states) == 1


def test_a_flown_line_keeps_the_limits_however_fast_it_is_asked_for(rig):
    lab = rig(slew=2.0)
    with lab.open() as conductor, conductor.measuring():
        for volts in [0.01, 0.02, 0.03, 0.2]:
            began = clock.now()
            assert began <= conductor.step_to(np.array([volts, -volts])) <= clock.now()
        conductor.require_at(np.array([0.2, -0.2]))
    lab.assert_parked()


def test_a_trip_stops_a_list_before_it_parks(rig):
    lab = rig(trigger_cable=True, on_exit="hold")
    line = np.linspace(0, 0.9, 301)
    with lab.open() as conductor, ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: wait_for(lambda: lab.sample.volts[0] > 0.02) or lab.inject("leak"))
        with pytest.raises(FaultError, match="tripped"), conductor.measuring():
            conductor.play(Block(np.column_stack([line, -line]), 0.05))
    assert 0.02 < max(change.volts for change in lab.seen) < 0.9
    lab.assert_parked()


def test_a_trip_stops_a_list_that_only_gives_triggers(rig):
    lab = rig(trigger_cable=True)

    def leak_and_stall():  # so that only the guard can stop the list
        if lab.dac.device.is_moving:
            lab.inject("leak")
            wait_for(lambda: not lab.sample.volts.any(), 20)
        return False

    with lab.open() as conductor:
        conductor.ramp({"g1": 0.1, "g2": 0.1})
        conductor.should_stop = leak_and_stall
        with pytest.raises(FaultError, match="tripped"), conductor.measuring():
            conductor.play(Block(np.full((300, 2), 0.1), 0.2))
        assert "could_not_park" not in [event.kind for event in conductor.events]
    lab.assert_parked()


def test_a_bias_is_parked_with_the_gates_and_a_magnet_moves_only_when_asked(rig):
    lab = rig(magnet=True, bias=True)
    with lab.open() as conductor:
        for targets in ({"field": 99}, {"g1": 0.1, "bias": 1}, {"field": "1"}):
            with pytest.raises(InputError, match=r"outside the range|takes one number in T"):
                conductor.ramp(targets)
        assert lab.writes == []
        assert conductor.ramp_seconds({"field": 0.05}) == pytest.approx(0.1, abs=0.05)
        conductor.ramp({"field": 0.05, "bias": 1e-4, "g1": 0.1})
        assert conductor.axis_position() == pytest.approx({"field": 0.05, "bias": 1e-4})
        assert rack_status(lab.station)[0].axes["field"] == (pytest.approx(0.05), "T")
        conductor.finish()
        assert conductor.conditions()["axes"] == {
            "field": {"value": pytest.approx(0.05), "unit": "T"},
            "bias": {"value": 0.0, "unit": "V"},
        }
    lab.assert_parked()


@pytest.mark.parametrize("cause", ["abort", "leak", "quench", "deadline"])
def test_a_magnet_is_halted_by_any_stop(rig, monkeypatch, cause):
    lab = rig(magnet=True, magnet_rate=0.02)
    with lab.open() as conductor:
        conductor.g1(0.1)
        if cause == "deadline":
            monkeypatch.setattr(movers, "GRACE_S", -75.0)

        def strike():
            if lab.servers["magnet"].writes and cause in ("leak", "quench"):
                lab.inject(cause)
            return bool(lab.servers["magnet"].writes) and cause == "abort"

        conductor.should_stop = strike
        words = {"abort": "stopped", "deadline": "has not reached 1 T"}.get(cause, cause)
        with pytest.raises((FaultError, Aborted), match=words):
            conductor.field(1.0)
        stands = conductor.field()
        time.sleep(0.05)
        assert conductor.field() == stands < 0.5
    lab.assert_parked()


def test_a_long_history_stays_small_and_keeps_its_extremes():
    history, values = History(), np.random.default_rng(0).normal(size=20_000)
    for second, value in enumerate(values.tolist()):
        history.add(1e9 + second, value)
    times, kept = np.array(history.points()).T
    assert 500 < len(kept) <= 2000
    assert (kept.min(), kept.max()) == (values.min(), values.max())
    assert np.diff(times).max() < 100
