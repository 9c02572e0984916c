import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from mesoq.errors import Aborted, InputError
from mesoq.instruments import read_stages
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.prediction import predict
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.procedures.transport.digits import Digits
from mesoq.reservoir.recordings import DEMO
from tests.figures import watch_figures

SMALL = ("--nodes", 200, "--max-patterns", 400)


def test_the_command_writes_a_whole_run_and_threads_do_not_change_it(mesoq, tmp_path):
    results = []
    for threads in ("1", "2"):
        env = dict.fromkeys(["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads)
        done = mesoq("run", "digits", *SMALL, "--split", "takes", "--out", threads, env=env)
        assert done.returncode == 0, done.stderr
        results.append(json.loads((tmp_path / threads / "result.json").read_bytes()))
    assert "simulator.yaml" in done.stdout
    result, folder = results[0], tmp_path / "1"
    assert (result["status"], result["format"], result["parameters"]["nodes"]) == (
        "finished",
        3,
        200,
    )
    assert result["metrics"]["test_accuracy"] > 0.6
    assert [row.keys() for row in result["controls"].values()] == [result["metrics"].keys()] * 5
    for name in ("waveform", "cochleagram", "conductance", "learning_curve", "confusion"):
        assert (folder / f"{name}.png").exists()
        assert (folder / f"{name}.csv").read_bytes() == (
            tmp_path / "2" / f"{name}.csv"
        ).read_bytes()
    assert "Accuracy on synthetic speech" in (folder / "report.html").read_text(encoding="utf-8")
    counts = pd.read_csv(folder / "confusion.csv", index_col=0).to_numpy()
    assert np.trace(counts) / counts.sum() == result["metrics"]["test_accuracy"]
    one, two = (np.load(tmp_path / name / "model.npz")["readout.weights"] for name in "12")
    assert np.array_equal(one, two)


def test_the_defaults_on_the_official_test_takes(run, data):
    result = run("digits", data=data / "fsdd", split="takes", epochs=2)
    assert result["metrics"]["test_clips"] == 300
    assert result["metrics"]["test_accuracy"] >= 0.99
    assert 2 * result["metrics"]["test_errors"] <= result["controls"]["no_device"]["test_errors"]
    assert result["controls"]["software"]["test_accuracy"] >= 0.99
    assert result["details"]["beats"] == [
        "linear"
    ]  # five clips to none, against no_device, is no proof
    assert result["details"]["readings_per_item"] == 72_000
    volts = np.vstack([s.volts for s in read_stages(result["folder"] / "readings.db").values()])
    assert len(np.unique(volts, axis=0)) <= 4096


def test_pixels_reach_the_papers_accuracy(run, data, tmp_path):
    (tmp_path / "set").mkdir()
    for path in (data / "fsdd").glob("*_?.wav"):
        if "yweweler" not in path.name:
            shutil.copy(path, tmp_path / "set")
    metrics = run("digits", data=tmp_path / "set", encoding="pixels")["metrics"]
    assert metrics["test_clips"] == 500
    assert metrics["test_accuracy"] >= 0.94


def test_five_gates_elsewhere_with_every_use_and_the_network(run, station, monkeypatch):
    faults = watch_figures(monkeypatch)
    gate = "        g4: {range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}"
    path = station(
        (gate, f"{gate}\n{gate.replace('g4', 'g5')}"), ("0, swing_V: 0.4", "-0.8, swing_V: 0.2")
    )
    result = run(
        "digits", path, encoding="pixels", sampling="every", readout="network", split="takes"
    )
    volts = read_stages(result["folder"] / "readings.db")["every use"].volts
    assert volts.shape == (620 * 512, 5)
    assert not faults
    assert volts.min() == -0.8
    assert volts.max() <= -0.6 + 1e-12
    assert result["metrics"]["test_accuracy"] > 0.6


def test_copies_are_left_out_and_unequal_classes_are_named(run, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / "set" / folder).mkdir(parents=True)
        for path in [*DEMO.glob("0_*-[!v]*"), *DEMO.glob("[12]_*-[!v]*_[012].flac")]:
            shutil.copy(path, tmp_path / "set" / folder)
    result = run("digits", data=tmp_path / "set", nodes=20, max_patterns=100)
    assert (result["metrics"]["test_clips"], result["details"]["copies_left_out"]) == (56, 56)
    assert "commonest gives 57.1%" in " ".join(result["summary"])


def test_copies_at_another_level_do_not_give_random_labels_away(run, tmp_path):
    for n, path in enumerate(np.random.default_rng(0).permutation(sorted(DEMO.iterdir()))[:60]):
        folder, (signal, rate) = tmp_path / "set" / "ab"[n % 2], soundfile.read(path)
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{n}.wav", signal, rate)
        soundfile.write(folder / f"{n} louder.flac", 0.99 * signal / abs(signal).max(), rate)
    result = run("digits", data=tmp_path / "set", nodes=300, epochs=1)
    assert result["details"]["copies_left_out"] == 60
    assert result["metrics"]["test_accuracy"] < 0.75
    mistakes = (result["folder"] / "mistakes.csv").read_text(encoding="utf-8").splitlines()[1:]
    assert {Path(line.split(",")[0]).parent.name for line in mistakes} == {"a", "b"}


def test_train_and_test_folders_are_the_takes(run, tmp_path):
    for n, path in enumerate(sorted(DEMO.glob("[01]_*-[!v]*"))):
        folder = tmp_path / "set" / ("Test" if n % 4 == 0 else "train") / path.name[0]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"{n}.flac")
    result = run("digits", data=tmp_path / "set", split="takes", nodes=20, epochs=1)
    assert result["metrics"]["test_clips"] == 16


@pytest.mark.parametrize("seed", range(2))
def test_no_draw_of_the_digital_control_flatters_the_pixels(run, seed):
    result = run(
        "narma", PACKAGED / "five-gates.yaml", encoding="pixels", steps=4000, window=5, seed=seed
    )
    floor = result["details"]["floor"]["test_nrmse"]
    assert result["controls"]["digital"]["test_nrmse"] == pytest.approx(floor, rel=0.05)


def test_a_chosen_amplitude_binds_the_calibration_too(run):
    stages = read_stages(
        run("narma", amplitude=0.02, nodes=20, steps=400)["folder"] / "readings.db"
    )
    assert max(abs(stage.volts).max() for stage in stages.values()) == 0.02


def test_text_survives_a_narrow_code_page(mesoq, station):
    path = station(("simulated wire", "2 \N{GREEK SMALL LETTER MU}m"))
    done = mesoq("run", "sweep", "--dry-run", "--station", path, env={"PYTHONIOENCODING": "cp1252"})
    assert "Sample: 2 \\u03bcm" in done.stdout


def test_users_text_stays_text(run, station, tmp_path):
    rows = [(path, f"=1+{path.name[0]}<b>$x^$") for path in DEMO.glob("[01]_*-[!v]*")]
    pd.DataFrame(rows, columns=["file", "label"]).to_csv(tmp_path / "list.csv", index=False)
    path = station(("simulated wire", '"<script>é\'; --"'))
    folder = run("digits", path, data=tmp_path / "list.csv", nodes=20, max_patterns=100)["folder"]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;é" in page
    assert "<script>" not in page
    assert pd.read_csv(folder / "confusion.csv")["spoken"][0] == "'=1+0<b>$x^$"


def test_an_aborted_run_resumes_with_its_readings(tmp_path, station):
    procedure, out = Digits(nodes=100, max_patterns=100, split="takes", epochs=1), tmp_path / "out"
    polls = iter(range(10**6))
    procedure.should_stop = lambda: (out / "readings.db").exists() and next(polls) > 6
    with pytest.raises(Aborted):
        run_procedure(procedure, station(), out)
    assert json.loads((out / "result.json").read_bytes())["status"] == "aborted"
    with pytest.raises(InputError, match="has not finished; to go on: mesoq resume"):
        predict(out, [next(DEMO.iterdir())])
    before = read_stages(out / "readings.db")
    assert "table" not in before
    with pytest.raises(InputError, match="noise_e2_h"):
        resume_run(out, station(("0.002", "0.003")))
    resume_run(out)
    whole = run_procedure(
        Digits(nodes=100, max_patterns=100, split="takes", epochs=1), station(), tmp_path / "whole"
    )
    assert (out / "conductance.csv").read_bytes() == (whole / "conductance.csv").read_bytes()
    assert json.loads((out / "result.json").read_bytes())["status"] == "finished"


def spoiled(folder, name, content):
    shutil.copytree(DEMO, folder / "set")
    if isinstance(content, bytes):
        (folder / "set" / name).write_bytes(content)
    else:
        soundfile.write(folder / "set" / name, content, 8000)
    return {"data": folder / "set"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (lambda at: {"data": at / "nowhere"}, "nowhere does not exist"),
        (lambda at: spoiled(at, "3_a_0.wav", b"not audio"), "3_a_0.wav cannot be read"),
        (lambda at: spoiled(at, "3_a_0.wav", b""), "3_a_0.wav is empty"),
        (lambda at: spoiled(at, "3_a_0.wav", np.zeros(900)), "3_a_0.wav is silent"),
        (lambda at: spoiled(at, "11_a_0.wav", np.sin(range(900))), "'11' has 1"),
        (lambda at: {"amplitude": 0.5}, "past the swing"),
        (lambda at: {"amplitude": 0}, "above zero"),
        (lambda at: {"amplitude": float("nan")}, "finite"),
        (lambda at: {"encoding": "pixels", "bits": 5}, "the station has 4"),
        (lambda at: {"passes": 1}, "2 or more"),
        (lambda at: {"nodes": 2.5}, "whole number"),
        (lambda at: {"sampling": "every", "nodes": 5000}, "the limit is 20,000,000"),
        (lambda at: {"node": 5}, "no parameter 'node'"),
    ],
)
def test_bad_input_leaves_no_run(run, tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        run("digits", **settings(tmp_path))
    assert not (tmp_path / "run0").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "used"], "already in use"),
        (["--data", "used"], "no recordings"),
        (["--split", "x"], "--split"),
    ],
)
def test_the_command_refuses_in_one_line(mesoq, tmp_path, arguments, cause):
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes.txt").write_text("mine")
    done = mesoq("run", "digits", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["used", "notes.txt"]
