import json
import sys
from pathlib import Path

import numpy as np
import pytest

from mesoq.errors import Aborted, InputError
from mesoq.instruments import read_stages
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.folder import read_result
from mesoq.procedures.prediction import predict
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.procedures.transport.digits import Digits
from mesoq.procedures.transport.learn import Learn
from mesoq.reservoir.recordings import DEMO
from mesoq.reservoir.trained.applying import Applier
from tests.figures import watch_figures

NEW = [DEMO / f"{digit}_espeak-gb_0.flac" for digit in (1, 6)]


@pytest.fixture
def digits(tmp_path):
    paths = sorted(DEMO.glob("[16]_*-[!v]*_[0567].flac"))
    rows = [f"{path},{path.name[0]},{path.stem[-1]}\n" for path in paths]
    (tmp_path / "clips.csv").write_text("".join(["file,label,take\n", *rows]), encoding="utf-8")
    settings = {"split": "takes", "encoding": "trained", "readings": 16, "max_patterns": 48}
    return Digits(data=str(tmp_path / "clips.csv"), passes=2, **settings)


def test_the_experiment_on_a_rack_outlives_a_stop_and_two_jumps(rig, digits, tmp_path, monkeypatch):
    rack, out, apply = rig(gates=1), tmp_path / "run", Applier.read
    faults = watch_figures(monkeypatch)

    def jump_and_stop(*arguments):
        rack.sample.jump(0.02)
        apply(*arguments)
        raise Aborted("stopped")

    with monkeypatch.context() as patch, pytest.raises(Aborted):
        patch.setattr(Applier, "read", jump_and_stop)
        run_procedure(digits, rack.station, out, yes=True)
    resume_run(out, yes=True)
    result = json.loads((out / "result.json").read_bytes())
    details, stages = result["details"], read_stages(out / "readings.db")
    assert (result["metrics"]["test_accuracy"], details["resampled"]) == (1, False)
    assert details["synthetic"]  # although the manifest names no speaker
    assert (details["readings_per_item"], details["applied_readings"]) == (16, 8 * 16)
    assert [change["readings_discarded"] for change in details["sample_changes"]] == [8 * 16]
    scored = stages["test items, split 1, block 1, table 2"]
    rack.assert_true(scored.volts, scored.conductance)
    assert not faults

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        before = len(rack.seen)
        assert predict(out, NEW, yes=True) == ["1", "6"]
        assert len(rack.seen) > before + 2 * 16
    rack.sample.jump(0.02)
    with pytest.raises(InputError, match="--recalibrate"):
        predict(out, NEW, yes=True)
    assert predict(out, NEW, recalibrate=True, out=tmp_path / "again", yes=True) == ["1", "6"]
    rack.assert_parked()


def test_gates_and_channels_are_planned_reported_replayed_and_predicted(
    tmp_path, monkeypatch, capsys
):
    faults = watch_figures(monkeypatch)
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 150))
    np.savetxt("table.csv", np.c_[a, b, a * b], "%.6f", ",", header="a,b,y", comments="")
    settings = {"data": "table.csv", "target": "y", "split": "holdout", "encoding": "trained"}
    settings |= {"readings": 4, "active_gates": 3, "max_patterns": 600}
    with pytest.raises(InputError, match=r"no channel is named drain \(there are hall"):
        run_procedure(Learn(**settings, channels="drain"), PACKAGED / "dot.yaml", "refused")
    first = read_result(
        run_procedure(Learn(**settings, channels="hall"), PACKAGED / "dot.yaml", "a")
    )
    assert "It picks the 3 that will compute" in capsys.readouterr().out
    details = first["details"]
    assert list(details["channels"]) == ["conductance", "hall"] and not faults
    assert f"The gates {', '.join(details['driven_gates'])} compute" in " ".join(first["summary"])
    assert len(details["driven_gates"]) == 3 and first["metrics"]["test_r2"] > 0.7
    assert np.corrcoef(np.ravel(predict("a", ["table.csv"])), a * b)[0, 1] > 0.8

    replay = "instruments: {conductor: {type: mesoq.instruments.RecordedConductor, init: {run: a}}}"
    Path("replay.yaml").write_text(replay, encoding="utf-8")
    again = read_result(run_procedure(Learn(**settings, channels="hall"), "replay.yaml", "b"))
    assert again["metrics"] == first["metrics"]


def test_masks_are_trained_without_torch(digits, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = read_result(run_procedure(digits, PACKAGED / "simulator.yaml", tmp_path / "run"))
    assert result["metrics"]["test_accuracy"] > 0.8
