import json
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from pymeasure.experiment import Results, Worker

from mesoq.errors import InputError
from mesoq.instruments import read_stages
from mesoq.procedures.transport.sweep import Sweep
from mesoq.simulators import Wire
from tests.figures import watch_figures
from tests.instruments.rig import wait_for

QUIET = ("noise_e2_h: 0.002", "noise_e2_h: 0")
DEAD = ("impurities: 10", "impurities: 1")


def test_narma2_with_the_defaults(run):
    result = run("narma")
    assert result["metrics"]["test_nrmse"] <= 0.004
    assert result["metrics"]["test_nrmse"] <= result["controls"]["no_device"]["test_nrmse"] / 2


def test_narma10(run, monkeypatch):
    faults = watch_figures(monkeypatch)
    result = run("narma", order=10, steps=12_000, nodes=600)
    assert result["metrics"]["test_nrmse"] <= 0.12 < result["controls"]["no_device"]["test_nrmse"]
    assert result["controls"]["software"]["test_nrmse"] <= 0.12
    assert not faults


def test_pixels_reach_their_floor(run):
    result = run("narma", encoding="pixels")
    floor = result["details"]["floor"]["test_nrmse_range"]
    assert floor == pytest.approx(0.043, abs=0.002)
    assert floor <= result["metrics"]["test_nrmse_range"] <= 1.03 * floor


def test_capacity_of_a_live_and_a_dead_sample(run, station, monkeypatch):
    faults = watch_figures(monkeypatch)
    result = run("capacity")
    assert result["metrics"]["capacity"] == pytest.approx(15, abs=0.05)
    assert result["controls"]["linear"]["capacity"] == pytest.approx(8)  # one for each delay
    nonlinearity, _, ordinary = result["summary"][:3]
    assert nonlinearity.endswith("helps: it is better than no_device and linear.")
    assert ordinary.startswith("The sample has no lead over ordinary computing")
    result = run("capacity", station(DEAD), steps=2000)
    assert (result["metrics"]["capacity"], result["details"]["beats"]) == (0, [])
    assert "counts as dead" in result["summary"][-1]
    assert not faults


@pytest.mark.parametrize(
    ("changes", "encoding"), [((), "masked"), ((DEAD,), "masked"), ((), "pixels")]
)
def test_a_replay_scores_as_its_run_did(run, station, tmp_path, changes, encoding):
    settings = {"max_patterns": 400, "split": "takes", "epochs": 1}
    settings |= {"nodes": 100} if encoding == "masked" else {"encoding": encoding}
    first = run("digits", station(*changes), **settings)
    replay = tmp_path / "replay.yaml"
    entry = {"type": "mesoq.instruments.RecordedConductor", "init": {"run": "run0"}}
    replay.write_text(json.dumps({"instruments": {"conductor": entry}}))
    assert run("digits", replay, **settings)["metrics"] == first["metrics"]
    accuracy = run("digits", replay, **settings, seed=5)["metrics"]["test_accuracy"]
    assert accuracy < 0.2 if changes else accuracy > 0.6
    with pytest.raises(InputError, match="never measured"):
        run("narma", replay, steps=2000, max_patterns=900)
    assert not (tmp_path / "run3").exists()


def test_sweeps_show_the_wire(run, station):
    path, wire = station(QUIET), Wire()
    line = pd.read_csv(
        run("sweep", path, gates="g3", start="0.9", stop=-0.2, passes=2)["folder"] / "sweep.csv"
    )
    expected = wire.conductance(np.outer(np.linspace(0.9, -0.2, 101), [0, 0, 1, 0]))
    assert (
        pytest.approx(np.array([expected] * 2))
        == line[["forwards_e2_h", "backwards_e2_h"]].to_numpy().T
    )

    folder = run("sweep", path, gates="g4,g1", start="0 -0.1", points=5)["folder"]
    plane = pd.read_csv(folder / "sweep.csv")
    volts = np.outer(plane["g4_V"], [0, 0, 0, 1]) + np.outer(plane["g1_V"], [1, 0, 0, 0])
    assert volts.min(axis=0).tolist() == [-0.1, 0, 0, 0]
    assert plane["conductance_e2_h"].to_numpy() == pytest.approx(wire.conductance(volts))
    steps = np.diff(read_stages(folder / "readings.db")["sweep"].volts, axis=0)
    assert abs(steps).max() == pytest.approx(0.125)

    words = pd.read_csv(run("sweep", path, gates="g2,g3", binary=True)["folder"] / "sweep.csv")
    assert words["word 10"].to_numpy() == pytest.approx(
        wire.conductance(np.outer(words["V"], [0, 1, 0, 0]))
    )


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("sweep", {"stop": "1.01"}, "g1"),
        ("sweep", {"stop": "0,3"}, "must be a voltage"),
        ("sweep", {"binary": True, "start": "-0.9"}, "offsets from the operating point"),
        ("sweep", {"gates": "g9"}, "no gate 'g9'"),
        ("sweep", {"gates": "g1,g2", "points": 10**6}, "too large"),
        ("narma", {"order": 3}, "one of 2, 10"),
        ("capacity", {"encoding": "masked", "window": 64}, "targets"),
        ("forecast", {"model": "conductor", "window": 3000}, "too short"),
        ("forecast", {"model": "conductor", "window": 2, "encoding": "pixels"}, "--window"),
    ],
)
def test_bad_input_is_refused_before_a_run_exists(run, tmp_path, name, settings, cause):
    with pytest.raises(InputError, match=cause):
        run(name, **settings)
    assert not (tmp_path / "run0").exists()


def test_a_negative_coherence_length_is_refused(run, station):
    with pytest.raises(InputError, match="coherence_length"):
        run("sweep", station(("# coherence_length: 100", "coherence_length: -1")))


def test_a_scan_covers_four_and_five_gates(run, monkeypatch):
    faults = watch_figures(monkeypatch)
    rows = pd.DataFrame(
        run("scan", task="narma", samples=1, voltages=40)["details"]["against_voltages"]
    )
    errors = rows.pivot(index="voltages", columns="sample", values="device_test_nrmse")
    assert errors.loc[40].to_numpy() == pytest.approx([0.19, 0.19, 0.135], abs=0.01)
    assert errors.loc[1].min() > 0.5
    speech = run("scan", samples=0, voltages=2, split="takes")
    assert speech["metrics"]["test_accuracy_with_most_voltages"] > 0.6
    assert not faults


def test_the_conductor_forecasts_the_laser(run, data):
    result = run("forecast", model="conductor", data=data / "series/santafe_laser.npy", nodes=600)
    others = {name: row["test_mse"] for name, row in result["controls"].items()}
    assert others.keys() >= {"persistence", "linear", "digital", "no_device", "software"}
    assert result["metrics"]["test_mse"] < others["linear"] / 5


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("narma", {"steps": 1000, "nodes": 30, "max_patterns": 36}),
        ("capacity", {"steps": 1000, "voltages": 3}),
        ("scan", {"task": "narma", "voltages": 3, "samples": 0}),
    ],
)
@pytest.mark.usefixtures("simulated_time")
def test_tasks_run_on_a_rack_within_its_limits(run, rig, name, settings):
    lab = rig()
    result = run(name, lab.station, **settings)
    lab.assert_parked()
    assert result["backend"]["backend"] == "LabConductor"
    score = result["metrics"].get("capacity") or 1 / next(iter(result["metrics"].values()))
    assert score > 1


def test_a_pymeasure_worker_runs_a_procedure(tmp_path, station):
    procedure = Sweep(points=5)
    procedure.station, procedure.out = station(), tmp_path / "out"
    worker = Worker(Results(procedure, str(tmp_path / "unused.csv")))
    worker.start()
    worker.join(timeout=120)
    assert json.loads((tmp_path / "out" / "result.json").read_bytes())["metrics"]["points"] == 5


WORKER = """
import sys
from pymeasure.experiment import Results, Worker
from mesoq.procedures.transport.sweep import Sweep
procedure = Sweep(points=100_000, start="0.1")
procedure.station, procedure.out, procedure.yes = sys.argv[1], "out", True
worker = Worker(Results(procedure, "unused.csv"))
worker.start()
worker.join(timeout=600)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot deliver SIGTERM")
def test_sigterm_parks_the_rack_of_a_bare_worker(rig):
    lab = rig()
    with lab.start("-c", WORKER, lab.station) as process:
        try:
            wait_for(lambda: lab.sample.volts[0] > 0.1)
            process.send_signal(signal.SIGTERM)
            process.communicate(timeout=60)
        finally:
            process.kill()
    lab.assert_parked()


def test_reproduce_sets_each_claim_beside_its_control(command, tmp_path):
    command("reproduce", "--paper", "transport", "--quick", "--out", "out")
    panels = {path.stem.split("-")[-1] for path in (tmp_path / "out").glob("*.png")}
    assert panels == {"2b", "8", *(f"3{p}" for p in "abcde"), *(f"5{p}" for p in "abcd")} | {
        f"{number}{p}" for number in "467" for p in "ab"
    }
    claims = pd.read_csv(tmp_path / "out" / "transport-claims.csv").set_index(["where", "quantity"])
    claim = claims.loc["Fig. 4b", "test NRMSE by equation 5"]
    assert (claim["published"], claim["ours"]) == pytest.approx((0.047, 0.19), abs=0.02)
    assert claim["no_device"] > claim["ours"]
    assert claim["verdict"].startswith("ours is higher")
