"""A run keeps the tuning that it finds, and goes on only under the conditions that it had."""

import os
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from mesoq.cli import command_group
from mesoq.errors import Aborted, InputError
from mesoq.instruments import check_entry, open_conductor, read_stages
from mesoq.instruments.station.editing import with_gates_changed
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures import folder as layout
from mesoq.procedures import runner
from mesoq.procedures.curves import MAIN, Setpoints, signal_figures
from mesoq.procedures.folder import read_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.procedures.transport.sweep import Sweep
from tests.figures import watch_figures
from tests.instruments.rig import edit

LINE = {"gates": "g2", "start": "0.1", "stop": "0.14", "points": 16}


@pytest.fixture(autouse=True)
def _quick(no_watcher, monkeypatch, request):
    """No watcher's process, and no time spent on drawing where no figure is looked at."""
    if "joined" not in request.node.name:
        monkeypatch.setattr("mesoq.procedures.report.draw_figures", lambda *arguments: None)
        monkeypatch.setattr("mesoq.procedures.record.write_report", lambda *arguments: None)


def command(*words):
    done = CliRunner().invoke(command_group(), [str(word) for word in words])
    assert done.exit_code == 0, done.exception
    return done.output


def stopped(lab, procedure, station=None):
    """The folder of a run that was stopped after ten readings."""
    monitor, first = Monitor(), lab.readout.readings
    monitor.should_stop = lambda: lab.readout.readings > first + 10
    with pytest.raises(Aborted):
        run_procedure(
            procedure, station or lab.station, lab.folder / "run", yes=True, monitor=monitor
        )
    return lab.folder / "run"


def operating_points(station):
    return [gate.operating_point_V for gate in check_entry(station, "conductor")[1].gates.values()]


@pytest.mark.parametrize(
    ("name", "then", "now"),
    [("field", 0.05, 0), ("bias", 2e-5, 0), ("temperature", 0.2, 0.1), ("g1", -0.31, -0.25)],
)
def test_a_resume_under_other_conditions_is_refused_with_the_way_back(rig, name, then, now):
    axes = {"magnet": True, "magnet_rate": 5, "bias": True, "heater": True, "thermal_time": 0.01}
    lab = rig(fixed_gates=1, on_exit="hold", **axes)
    command("set", name, then, "--station", lab.station)
    folder = stopped(lab, Sweep(**LINE))
    command("set", name, now, "--station", lab.station)
    before = (folder / "result.json").read_bytes(), len(lab.writes)
    with pytest.raises(InputError, match=f"other conditions: {name} was ") as refusal:
        resume_run(folder, yes=True)
    assert ((folder / "result.json").read_bytes(), len(lab.writes)) == before
    (way_back,) = re.findall("`mesoq (.*?)`", str(refusal.value))
    command(*shlex.split(way_back))
    stage = read_stages(resume_run(folder, yes=True) / "readings.db")["sweep"]
    lab.assert_true(stage.volts, stage.conductance)


@pytest.mark.parametrize(
    "moving", [{"gates": "field"}, {"gates": "g1"}, {"over": "field=0.01:0.02:2"}]
)
def test_what_a_run_sets_by_itself_may_stand_anywhere(rig, moving):
    lab = rig(fixed_gates=1, on_exit="hold", magnet=True, magnet_rate=5)
    folder = stopped(lab, Sweep(**LINE | {"points": 14} | moving))
    assert read_result(resume_run(folder, yes=True))["status"] == "finished"
    assert lab.sample.volts[0] == pytest.approx(-0.2)  # or the next run would take it for tuned


def test_a_tuned_run_that_was_parked_goes_on_in_its_tuning(rig):
    lab = rig(fixed_gates=1)
    with lab.open() as conductor:
        conductor.g1(-0.31)
        folder = stopped(lab, Sweep(**LINE), conductor)
    lab.edit(("operating_point_V: 0\n", "operating_point_V: 0.1\n"))
    with pytest.raises(InputError, match=r"g2\.operating_point_V was 0\.0 and is 0\.1.*set g2 0"):
        resume_run(folder, yes=True)
    lab.edit(("operating_point_V: 0.1\n", "operating_point_V: 0\n"))
    stage = read_stages(resume_run(folder, yes=True) / "readings.db")["sweep"]
    assert set(stage.volts[:, 0]) == {-0.31}
    lab.assert_parked()


def test_a_simulator_goes_on_in_the_field_that_it_was_lent_in(simulator, tmp_path):
    monitor = Monitor()
    monitor.should_stop = lambda: True
    with open_conductor(simulator) as conductor:
        conductor.field(0.3)
        with pytest.raises(Aborted):
            run_procedure(Sweep(), conductor, tmp_path / "run", monitor=monitor)
        conductor.field(0)
        with pytest.raises(InputError, match=r"conductor\.ramp\(\{'field': 0\.3\}\)"):
            resume_run(tmp_path / "run", conductor)
    result = read_result(resume_run(tmp_path / "run"))
    assert result["conditions"]["end"]["axes"]["field"]["value"] == 0.3


@pytest.mark.parametrize("lent", [True, False])
def test_a_run_never_moves_a_fixed_gate_that_was_tuned_by_hand(rig, lent, capsys):
    lab = rig(gates=3, fixed_gates=2, on_exit="hold")
    with lab.open() as conductor:
        conductor.g1(-0.31)
        seen, sweep = len(lab.seen), Sweep(**LINE | {"gates": "g3", "points": 3})
        if not lent:
            conductor.close()
        folder = run_procedure(
            sweep, conductor if lent else lab.station, lab.folder / "run", yes=True
        )
        assert not lent or conductor.operating_point.tolist() == [-0.2, -0.2, 0]
    assert "g1" not in {change.gate for change in lab.seen[seen:]}
    assert lab.sample.volts[:2] == pytest.approx([-0.31, -0.2])  # the parked one is brought up
    assert operating_points(folder / "station.yaml") == [-0.31, -0.2, 0]
    assert "g1 at -0.31 V. The run keeps that." in capsys.readouterr().out


def test_an_operating_point_that_was_set_in_python_is_in_the_whole_record(simulator, tmp_path):
    with open_conductor(simulator) as conductor:
        conductor.ramp({"g2": 0.25})
        conductor.operating_point = conductor.position()
        folder = run_procedure(Sweep(points=3), conductor, tmp_path / "run")
    stage = read_stages(folder / "readings.db")["sweep"]
    assert set(stage.volts[:, 1]) == {0.25} == {operating_points(folder / "station.yaml")[1]}
    for backend in (read_result(folder)["backend"], stage.backend):
        assert backend["settings"]["gates"]["g2"]["operating_point_V"] == 0.25


def test_saving_a_tuning_changes_one_number_and_keeps_the_earlier_file(rig):
    lab = rig(fixed_gates=1, on_exit="hold")
    before = lab.edit(("swing_V: 0\n", "swing_V: 0  # µ-metal\n")).station.read_bytes()
    lab.station.write_bytes(before := before.replace(b"\n", b"\r\n"))
    with pytest.raises(InputError, match="every gate is parked"):
        CliRunner().invoke(
            command_group(), ["save-tuning", "--station", str(lab.station)], catch_exceptions=False
        )
    command("set", "g1", -0.31, "--station", lab.station)
    writes = len(lab.writes)
    assert "g1 is now -0.31 V; it was -0.2 V" in command("save-tuning", "--station", lab.station)
    assert lab.station.read_bytes() == before.replace(b"point_V: -0.2", b"point_V: -0.31")
    assert (lab.folder / "virtual.yaml.bak").read_bytes() == before and len(lab.writes) == writes


def test_a_parked_gate_is_saved_only_by_name(rig):
    with rig(gates=3, fixed_gates=2).open() as conductor:
        conductor.g1(-0.31)
        assert conductor.save_tuning() == {"g1": -0.31}
        assert conductor.save_tuning("g2") == {"g2": 0}


def test_a_tuning_that_cannot_be_saved_leaves_the_file_as_it_was(simulator, monkeypatch):
    before = simulator.read_bytes()
    with open_conductor(simulator) as conductor:
        conductor.ramp({"g1": 0.9, "g2": 0.1})
        with pytest.raises(InputError, match=r"not saved.*g1.*0\.9 with swing_V 0\.4 leaves range"):
            conductor.save_tuning()
        with pytest.raises(InputError, match="no gate is named g9"):
            conductor.save_tuning("g9")
        with monkeypatch.context() as full_disk, pytest.raises(InputError, match="not saved"):
            full_disk.setattr(os, "fsync", lambda file: os.fstat(-1))
            conductor.save_tuning("g2")
        assert simulator.read_bytes() == before and not conductor.operating_point.any()
        assert conductor.save_tuning("g2") == {"g2": 0.1}
        assert conductor.operating_point.tolist() == operating_points(simulator) == [0, 0.1, 0, 0]


@pytest.mark.parametrize("name", ["gs200-sr830", "qdac2-sr860", "qdac2-dmm", "simulator", "dot"])
def test_each_shipped_station_keeps_its_comments_and_its_other_gates(name, tmp_path):
    original, changed = PACKAGED / f"{name}.yaml", tmp_path / "changed.yaml"
    points = operating_points(original)
    points[0] += 0.001  # the first gate is the anchor that the others merge
    first = next(iter(check_entry(original, "conductor")[1].gates))
    keys = {first: {"operating_point_V": points[0], "swing_V": 0}}
    changed.write_bytes(with_gates_changed(original.read_bytes(), keys))
    assert operating_points(changed) == points
    comments = [re.findall("#.*", path.read_text(encoding="utf-8")) for path in (original, changed)]
    assert comments[0] == comments[1]


def test_a_gate_that_only_repeats_another_is_changed_alone(simulator):
    keys = "{range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}"
    edit(simulator, (f"g1: {keys}", f"g1: &all {keys}"), (f"g2: {keys}", "g2: *all"))
    for gate, expected in (("g1", [0.1, 0, 0, 0]), ("g2", [0, 0.1, 0, 0])):
        changed = simulator.with_name("changed.yaml")
        changed.write_bytes(
            with_gates_changed(simulator.read_bytes(), {gate: {"operating_point_V": 0.1}})
        )
        assert operating_points(changed) == expected


@pytest.mark.parametrize("moment", [(layout, "write_json"), (runner, "_carry_out_and_tell")])
def test_a_kill_as_the_folder_is_claimed_leaves_a_run_or_none(
    simulator, tmp_path, monkeypatch, moment
):
    def killed(*arguments):
        raise SystemExit

    folder = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(*moment, killed)
        run_procedure(Sweep(points=3), simulator, folder)
    if (folder / "result.json").exists():
        resume_run(folder)
    else:
        run_procedure(Sweep(points=3), simulator, folder)
    assert read_result(folder)["status"] == "finished"
    assert (folder / "station.yaml").read_bytes() == simulator.read_bytes()


def test_gates_that_are_joined_move_together_and_each_channel_is_drawn(rig, monkeypatch):
    lab, faults = rig(gates=3, drains=2, trigger_cable=True), watch_figures(monkeypatch)
    sweep = Sweep(gates="g1 + g3,g2", start="0.1 0", stop="0.2 0.02", points=4)
    folder = run_procedure(sweep, lab.station, lab.folder / "run", yes=True)
    table = pd.read_csv(folder / "sweep.csv")
    assert " ".join(table) == "g1+g3_V g2_V conductance_e2_h terminal1_e2_h terminal2_e2_h"
    truth = lab.sample.true_signals(table.to_numpy()[:, [0, 1, 0]])
    np.testing.assert_allclose(table.to_numpy()[:, 2:], truth, atol=0.02)
    assert (folder / "sweep_terminal2.png").exists() and not faults
    lab.assert_parked()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gates": "g1+field"}, "field cannot be joined"),
        ({"gates": "g1+g2,g2"}, "different gates"),
        ({"gates": "g1+"}, "no gate ''"),
        ({"gates": "g1+g2", "binary": True}, "cannot be joined"),
        ({"gates": "g1+g2", "over": "g2=0:0.1:2"}, "both swept"),
    ],
)
def test_gates_that_cannot_be_joined_are_refused(simulator, settings, cause):
    with pytest.raises(InputError, match=cause):
        run_procedure(Sweep(**settings), simulator, dry_run=True)


def test_a_charge_jump_is_marked_where_it_fell():
    fast, slow = Setpoints("a", "V", np.arange(3.0)), Setpoints("b", "T", np.arange(2.0) + 5)
    (figure,) = signal_figures("map", "{}.", [fast, slow], {MAIN: {"": np.ones((2, 3))}}, [5])
    figure.draw(canvas := Figure())
    assert canvas.axes[0].lines[0].get_xydata().tolist() == [[2, 6]] and "cross" in figure.caption


def test_a_sweep_that_is_stopped_says_how_to_bring_a_fixed_gate_back(rig, capsys):
    stopped(rig(fixed_gates=1, on_exit="hold"), Sweep(**LINE | {"gates": "g1"}))
    assert "To go back: mesoq set g1 -0.2\n" in capsys.readouterr().out


def test_a_plan_says_where_axes_are_left(rig, capsys):
    lab = rig(magnet=True, bias=True)
    sweep = Sweep(gates="field", start="-0.2", stop="0.1", passes=2, over="bias=0:2e-5:2")
    run_procedure(sweep, lab.station, dry_run=True)
    said = capsys.readouterr().out
    assert "Afterwards field is left at -0.2 T." in said
    assert "Afterwards bias is left at 2e-05 V, until the gates are parked." in said


def test_a_plan_refuses_to_read_a_direct_current_without_its_bias(rig):
    lab = rig(rack="dc", bias=True)
    with lab.open() as conductor:
        conductor.ramp({"bias": 1e-4})
        with pytest.raises(InputError, match=r"bias drives the current.*even count"):
            run_procedure(Sweep(**LINE, over="bias=-0.0002:0.0002:3"), conductor, dry_run=True)
        run_procedure(Sweep(**LINE, over="bias=-0.0002:0.0002:4"), conductor, dry_run=True)
