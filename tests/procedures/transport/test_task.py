import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.instruments import read_stages
from mesoq.procedures.prediction import predict
from mesoq.reservoir.recordings import DEMO

G1 = "        g1: {range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}"
SHORT = {"steps": 1000, "window": 8}


def with_four_more_gates(swing):
    gate = "        c{}: {{range_V: [-1, 1], operating_point_V: -0.3, swing_V: {}}}\n"
    return G1, "".join(gate.format(n, swing) for n in range(4)) + G1


def applied(result):
    stages = read_stages(result["folder"] / "readings.db")
    return {name: stage.volts for name, stage in stages.items()}


@pytest.mark.parametrize("swing", ["0.000001", "0"])
def test_pixels_switch_the_inputs_and_not_the_first_gates(run, station, capsys, swing):
    result = run("narma", station(with_four_more_gates(swing)), encoding="pixels", **SHORT)
    assert result["details"]["driven_gates"] == ["g1", "g2", "g3", "g4"]
    assert "patterns of g1, g2, g3, g4" in capsys.readouterr().out
    assert result["metrics"]["test_nrmse"] < 0.25
    assert np.all(applied(result)["table"][:, :4] == -0.3)


def test_only_the_named_gates_move_in_a_run_and_its_recalibration(run, station, tmp_path):
    path, clips = station(with_four_more_gates(0)), sorted(DEMO.glob("[12]_*-[!v]*"))
    (tmp_path / "set.csv").write_text("file,label\n" + "\n".join(f"{p},{p.name[0]}" for p in clips))
    settings = {"data": tmp_path / "set.csv", "nodes": 50, "max_patterns": 100, "epochs": 1}
    result = run("digits", path, gates="g4, g2", **settings)
    labels = predict(result["folder"], clips, recalibrate=True, out=tmp_path / "new")
    assert labels == [clip.name[0] for clip in clips]
    for done in (result, {"folder": tmp_path / "new"}):
        volts = np.vstack(list(applied(done).values()))
        assert np.flatnonzero(np.ptp(volts, axis=0)).tolist() == [5, 7]
        assert np.all(volts[:, :4] == -0.3)


@pytest.mark.parametrize(
    ("change", "name", "settings", "cause"),
    [
        (("swing_V: 0.4", "swing_V: 0"), "digits", {}, "no gate to drive"),
        (("swing_V: 0.4", "swing_V: 0"), "scan", {"task": "narma"}, "no gate to drive"),
        (with_four_more_gates(0), "narma", {"gates": "g1,c2"}, "c2 is fixed"),
        (with_four_more_gates(0), "capacity", {"gates": "g9"}, "no gate 'g9'"),
        ((G1, G1), "narma", {"bits": 3}, "--bits does nothing with --encoding masked"),
        ((G1, G1), "narma", {"encoding": "trained", "sampling": "every"}, "through a table"),
        ((G1, G1), "digits", {"encoding": "pixels", "nodes": 9}, "--nodes does nothing"),
        ((G1, G1), "digits", {"encoding": "trained", "readings": 1025}, "from 1 to 1,024"),
        ((G1, G1), "scan", {"task": "narma", "split": "takes"}, "--split does nothing"),
    ],
)
def test_gates_and_options_that_cannot_act_are_refused(
    run, station, tmp_path, change, name, settings, cause
):
    with pytest.raises(InputError, match=cause):
        run(name, station(change), **settings)
    assert not (tmp_path / "run0").exists()


def test_digital_is_steady_between_samples_and_a_resampled_score_states_its_cost(run, station):
    settings = {"order": 10, "steps": 3000, "window": 12, "nodes": 90, "max_patterns": 400}
    first, second = (run("narma", station(("seed: 0", f"seed: {n}")), **settings) for n in (0, 5))
    assert first["metrics"] != second["metrics"]
    assert first["controls"]["digital"] == second["controls"]["digital"]
    details, summary = first["details"], " ".join(first["summary"])
    assert (details["resampled"], details["readings_per_item"]) == (True, 90)
    assert "no_device" in details["beats"]
    assert "1,500 test steps would take 11 hours, at 0.3 s a reading" in summary
