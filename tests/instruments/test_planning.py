"""What a plan says before anything moves."""

import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.instruments import Journal, open_conductor
from mesoq.procedures.transport.planning import Batch, conductor_plan, task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from tests.instruments.rig import edit
from tests.instruments.storage.test_journal import replaying


def test_a_plan_tells_each_move_from_where_the_gate_stands(rig):
    lab, volts = rig(gates=3), np.outer(np.linspace(-0.1, 0.2, 5), [1, 0, 0])
    with lab.open() as conductor:
        conductor.ramp({"g2": -0.3})
        moves, lines = len(lab.seen), conductor_plan(conductor, [Batch(volts)], []).lines
        assert len(lab.seen) == moves
    assert "Gates driven: g1." in lines
    voltages = "g1 -0.1 to +0.2 V (now at 0), g2 is ramped from -0.3 to 0 V, g3 stays at 0 V"
    assert f"Voltages: {voltages}" in lines


def test_a_probe_shows_only_the_gates_that_a_task_drives(simulator):
    edit(simulator, ("g2: {", "g2: {range_V: [-1, 1], operating_point_V: -0.2, swing_V: 0} #"))
    with open_conductor(simulator) as conductor:
        assert Probe.of(conductor).names == ("g1", "g3", "g4")
        probe = Probe.of(conductor, gates=["g4", "g1"])
        probe.measure("batch", np.array([[0.1, 0.05]]))
        assert conductor.position().tolist() == [0.05, -0.2, 0, 0.1]
        plan = task_plan(conductor, PatternChoice(), 0, [], gates=["g4", "g1"])
        assert "Gates driven: g1, g4." in plan.lines
        for gates, message in ((["g2"], "is fixed"), (["g9"], "no gate"), (["g1"] * 2, "twice")):
            with pytest.raises(InputError, match=message):
                Probe.of(conductor, gates=gates)


def test_the_dry_run_of_a_replay_refuses_patterns_that_it_lacks(simulator, tmp_path):
    choice = PatternChoice(max_patterns=100)
    with open_conductor(simulator) as live, Journal(tmp_path / "readings.db", live) as journal:
        recorded = CalibratedDevice.prepare(Probe.of(live, journal.measure), choice)
    with replaying(tmp_path) as replay:
        task_plan(replay, choice, 0, [])
        for other, uses, message in (
            (PatternChoice(max_patterns=144), 0, "never measured"),
            (PatternChoice(max_patterns=100, passes=4), 0, "independent readings"),
            (PatternChoice(sampling="every", max_patterns=100), 5000, "would apply 5,000"),
        ):
            with pytest.raises(InputError, match=message):
                task_plan(replay, other, uses, [])
        replayed = CalibratedDevice.prepare(Probe.of(replay), choice)
    np.testing.assert_array_equal(replayed.table.passes, recorded.table.passes)
