"""Day one with a sample: leakage, pinch-off, and on to a task."""

import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.instruments import check_entry
from mesoq.procedures.folder import read_result
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport.leakage import Leakage
from mesoq.procedures.transport.pinchoff import Pinchoff
from tests.figures import watch_figures


def gates_of(folder):
    return check_entry(folder / "suggested.yaml", "conductor")[1].gates


@pytest.mark.usefixtures("simulated_time")
def test_leakage_stops_short_of_the_interlock_and_narrows_only_what_leaks(rig, monkeypatch):
    lab, faults = rig(leak_onset=0.3), watch_figures(monkeypatch)
    folder = run_procedure(Leakage(gates="g1"), lab.station, lab.folder / "run", yes=True)
    result, gates = read_result(folder), gates_of(folder)
    assert "trip" not in [event["kind"] for event in result["events"]]
    assert 0.24 < max(abs(change.volts) for change in lab.seen if change.gate == "g1") < 0.29
    assert np.abs(gates["g1"].range_V) == pytest.approx([0.24, 0.24], abs=0.025)
    assert gates["g2"].range_V == (-1, 1) and not faults
    lab.assert_parked()


@pytest.mark.usefixtures("simulated_time")
def test_leakage_suggests_no_voltage_that_a_difference_kept_it_from(rig):
    lab = rig(leak_onset=0.5, max_difference=0.2)
    folder = run_procedure(Leakage(gates="g1"), lab.station, lab.folder / "run", yes=True)
    assert gates_of(folder)["g1"].range_V == (-0.2, 0.2)
    assert "differences let it go no further" in read_result(folder)["summary"][0]


def test_a_gate_whose_interlock_reads_another_channel_is_named_and_not_tried(rig, command):
    lab = rig()
    lab.station.write_text(lab.station.read_text().replace("ch02.read", "ch01.read"))
    assert "no interlock reads a leak of g2." in command("check", "--station", lab.station)
    with pytest.raises(InputError, match="no interlock reads the current of g2;"):
        run_procedure(Leakage(), lab.station, lab.folder / "run", yes=True)
    assert not lab.seen


@pytest.mark.usefixtures("simulated_time")
def test_pinch_off_stops_at_a_leak_that_comes_first(rig, monkeypatch):
    lab, faults = rig(leak_onset=0.3, pinch_off=-0.8), watch_figures(monkeypatch)
    result = read_result(run_procedure(Pinchoff(), lab.station, lab.folder / "run", yes=True))
    assert result["metrics"]["pinch_off_V"] == {"g1+g2": None} and not faults
    assert "a current began to flow" in result["summary"][0]
    assert "trip" not in [event["kind"] for event in result["events"]]
    lab.assert_parked()


@pytest.mark.usefixtures("simulated_time")
def test_pinch_off_suggests_no_swing_into_ground_that_nobody_has_seen(rig):
    lab = rig(pinch_off=-0.3)
    folder = run_procedure(Pinchoff(gates="g1+g2"), lab.station, lab.folder / "run", yes=True)
    before, gate = check_entry(lab.station, "conductor")[1].gates["g1"], gates_of(folder)["g1"]
    assert gate.operating_point_V + gate.swing_V == pytest.approx(before.swing_V, abs=1e-5)
    assert gate.operating_point_V - gate.swing_V > -0.3


def test_check_notes_swings_that_a_difference_forbids(rig, command):
    assert "refused halfway" in command("check", "--station", rig(max_difference=0.6).station)
    assert "refused halfway" not in command("check", "--station", rig(max_difference=0.8).station)


@pytest.mark.parametrize(
    ("procedure", "cause"),
    [(Leakage(), "interlock on a gate's current"), (Pinchoff(gates="g1/g9"), "no gate 'g9'")],
)
def test_bad_input_is_refused(simulator, tmp_path, procedure, cause):
    with pytest.raises(InputError, match=cause):
        run_procedure(procedure, simulator, tmp_path / "run")


def test_from_a_cold_sample_to_digits_by_the_commands_alone(rig, command, tmp_path):
    options = {"gates": 4, "fixed_gates": 2, "pinch_off": -0.5, "leak_onset": 0.75}
    lab = rig(**options, heater=True, thermal_time=0.01, on_exit="watch", max_step=0.05)
    station = lab.station

    def run(name, *arguments):
        command("run", name, *arguments, "--station", station, "--out", name, "--yes")
        return read_result(tmp_path / name)

    assert len(run("leakage", "--step", 0.025)["metrics"]["leaking_gates"]) == 4
    station = tmp_path / "leakage/suggested.yaml"
    closes = run("pinchoff", "--step", 0.01)["metrics"]["pinch_off_V"]
    assert list(closes) == ["g1+g2", "g3+g4"] and all(closes.values())
    station = tmp_path / "pinchoff/suggested.yaml"
    found = run("characterize", "--patterns", 32, "--rest-readings", 0)
    assert found["metrics"]["verdict"] in ("ready", "fix first")
    tuned, seen = lab.sample.volts[:2].copy(), len(lab.seen)
    assert tuned == pytest.approx([gates_of(station.parent)["g1"].operating_point_V] * 2, abs=1e-4)

    small = "--nodes", 200, "--max-patterns", 100, "--split", "takes", "--epochs", 1
    result = run("digits", *small, "--over", "temperature=0.05:1:2")
    assert result["metrics"]["temperature_K"] == [0.05, 1] and "no_device" in result["controls"]
    assert min(result["metrics"]["test_accuracy"]) > 0.5
    assert not {change.gate for change in lab.seen[seen:]} & {"g1", "g2"}
    assert np.array_equal(lab.sample.volts[:2], tuned)
    command("park", "--station", station)
    lab.assert_parked()
