import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.procedures.forecasting import trainings
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.forecasting.stored import Forecaster
from mesoq.procedures.models.forecaster import SeriesAdapter
from mesoq.procedures.runner import resume_run
from mesoq.reservoir.qfwp import QFWP
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.temporal.framing import Framing, Scale
from mesoq.simulators.engine import Description
from tests.reservoir.qfwp.engines import CountingEngine

SHORT = {"data": "transmon:points=300", "qubits": 4, "layers": 2, "window": 4}


def use_engine(monkeypatch, engine):
    monkeypatch.setattr("mesoq.instruments.station.circuit.open_engine", lambda station: engine)


def test_the_command_forecasts_a_users_file_in_its_own_units(command, tmp_path):
    kelvin = 300 + 5 * np.sin(0.21 * np.arange(420))
    pd.DataFrame({"T $K$": kelvin[:400], "other": 1.0}).to_csv(tmp_path / "log.csv", index=False)
    printed = command("run", "forecast", "--data", "log.csv", "--column", "T $K$", "--out", "run")
    assert "nonlinearity does not help: it is worse than linear" in printed
    result = json.loads((tmp_path / "run/result.json").read_bytes())
    assert result["metrics"]["points"] == 400
    assert result["metrics"]["test_mse"] < 1e-6
    assert result["controls"].keys() == {"mean", "persistence", "linear", "digital"}
    assert all(found.keys() == result["metrics"].keys() for found in result["controls"].values())
    assert result["engine"]["engine"] == "mesoq"
    assert not (tmp_path / "run/readings.db").exists()
    assert len(pd.read_csv(tmp_path / "run/convergence.csv")) == result["parameters"]["epochs"]
    shown = pd.read_csv(tmp_path / "run/trajectory.csv")
    rmse = np.sqrt(np.mean((shown["QFWP"] - kelvin[shown["step"]]) ** 2))
    assert rmse == pytest.approx(result["metrics"]["test_rmse"], rel=1e-4)

    stored = Forecaster.load(tmp_path / "run")
    np.testing.assert_allclose(stored.continued(kelvin[:400], 20), kelvin[400:], atol=0.01)
    framing = stored.adapter.framing
    window = torch.tensor(framing.scale.apply(kelvin[None, 400 - framing.window : 400]))
    by_module = framing.scale.undo(QFWP().double().load_flat(stored.weights)(window).item())
    assert stored.continued(kelvin[:400], engine=CountingEngine()) == pytest.approx(by_module)


def test_a_run_needs_neither_torch_nor_a_rack(tmp_path):
    program = (
        "import sys; from mesoq.procedures.runner import run_procedure;"
        "from mesoq.procedures.forecasting.forecast import Forecast;"
        f"run_procedure(Forecast(epochs=2, **{SHORT}));"
        "assert not {'torch', 'qcodes', 'cudaq'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-P", "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(("series", "target"), [("jaynes-cummings", 7e-7), ("transmon", 6e-7)])
@pytest.mark.usefixtures("scores_only")
def test_the_tuned_recipe_reaches_a_tenth_of_the_published_error(finish, series, target):
    assert finish(Forecast(data=series, window=32, seed=7))["metrics"]["test_mse"] < target


@pytest.mark.usefixtures("scores_only")
def test_the_laser_has_a_tenth_of_the_autoregressions_error(finish, data):
    result = finish(Forecast(data=data / "series/santafe_laser.npy"))
    assert result["metrics"]["test_mse"] < result["controls"]["linear"]["test_mse"] / 10


@pytest.mark.usefixtures("scores_only")
def test_a_stopped_run_resumes_to_the_same_result(finish, tmp_path, monkeypatch):
    monkeypatch.setattr(trainings, "SLICE_SECONDS", -1.0)  # one epoch for each slice
    stopped = Forecast(epochs=50, **SHORT)
    stopped.should_stop = (tmp_path / "run/checkpoint-qfwp.npz").exists
    with pytest.raises(Aborted):
        finish(stopped)
    assert 0 < np.load(tmp_path / "run/checkpoint-qfwp.npz")["epoch"] < 50
    resumed = json.loads((resume_run("run") / "result.json").read_bytes())
    whole = finish(Forecast(epochs=50, **SHORT), "whole")
    assert (resumed["metrics"], resumed["controls"]) == (whole["metrics"], whole["controls"])


@pytest.mark.usefixtures("scores_only")
def test_an_engine_that_fails_mid_epoch_loses_no_step_and_cannot_be_swapped(finish, monkeypatch):
    use_engine(monkeypatch, CountingEngine(fails_after=100))
    with pytest.raises(FaultError):
        finish(Forecast(recipe="paper", epochs=1, **SHORT))
    other = CountingEngine()
    other.describe = lambda: Description("other", "cpu", "fp32")
    use_engine(monkeypatch, other)
    with pytest.raises(InputError, match="began on the engine"):
        resume_run("run")
    use_engine(monkeypatch, mended := CountingEngine())
    resume_run("run")
    assert mended.slopes == 236 - 100


def test_a_processor_is_asked_for_first_with_its_circuits_counted(finish, monkeypatch, capsys):
    engine = CountingEngine()
    engine.describe = lambda: Description("cudaq", "ionq", "fp64", shots=10, processor=True)
    engine.circuits = lambda shape: (1, 16)
    use_engine(monkeypatch, engine)
    monkeypatch.setattr("click.confirm", lambda question, **_: False)
    with pytest.raises(Aborted):
        finish(Forecast(recipe="paper", epochs=1, **SHORT))
    assert "At most 4,132 circuits and 41,320 shots" in capsys.readouterr().out  # 236 * 17 + 2 * 60
    assert engine.values == 0


def test_a_run_that_overflows_at_once_is_a_finished_run(finish, monkeypatch):
    monkeypatch.setattr(
        Recipe, "initial_weights", lambda _, n, shape, *__: np.full(shape.size, 99.0)
    )
    result = finish(Forecast(variant="old", qubits=4, window=64, recipe="paper"))
    assert result["metrics"]["test_mse"] is None
    assert result["status"] == "finished"
    assert result["details"]["diverged_at_epoch"] == 1
    assert "QFWP diverged in epoch 1" in result["summary"][len(result["details"]["verdict"])]


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (np.full(100, 3.5), {}, "is constant"),
        (np.r_[np.zeros(90), 1:11], {}, "the training part of .* is constant"),
        (np.arange(25.0), {}, "too short: it has 25 points, and a window of 16 needs 26"),
        (np.tile([1, 5, 2, np.nan], 50), {}, "longest stretch has 3 points .first gap: row 3,"),
        (np.arange(99.0), {"horizon": 18}, "--horizon 18 reaches past the test part, .* 17 steps"),
        (np.arange(99.0), {"model": "conductor", "layers": 900}, "--layers does nothing with"),
        (np.arange(99.0), {"nodes": 9}, "--nodes does nothing without --model conductor"),
        (np.c_[np.sin(range(99)), np.ones(99)], {"column": "0,1"}, "column 1 in .* is constant"),
        (np.sin(range(198)).reshape(-1, 2), {"column": "0,1", "qubits": 1}, "need --qubits 2"),
        (np.r_[0:99, 1e300], {}, "step 99 is too far off scale"),
        (np.arange(99.0), {"layers": 11}, "at most 10 layers, not 11"),
        (
            np.arange(99.0),
            {"lstm": True, "qubits": 50},
            "LSTM has at most 4,000 weights, not 5,715",
        ),
        (np.arange(99.0), {"variant": "newest"}, "--variant must be one of bounded-old"),
        (np.arange(99.0), {"column": "7"}, "column"),
        (np.arange(99.0), {"cell": "7"}, "cell"),
    ],
)
def test_bad_input_is_refused_before_a_folder_exists(finish, tmp_path, values, settings, message):
    np.save(tmp_path / "series.npy", values)
    with pytest.raises(InputError, match=message):
        finish(Forecast(data="series.npy", **settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model.json", lambda text: text[:40], "is damaged"),
        ("model.json", lambda text: text.replace(b'"format": 3', b'"format": 4'), "newer mesoq"),
        ("model.json", lambda text: text.replace(b'"window": 4', b'"window": -4'), "is damaged"),
        ("model.json", lambda text: text.replace(b'"layers": 2', b'"layers": 3'), "heads_weight"),
        ("model.npz", lambda content: content[:200], "is damaged"),
    ],
)
def test_a_damaged_model_is_named(tmp_path, file, change, message):
    shape = QFWP(4, 2).architecture
    Forecaster(shape, np.zeros(shape.size), SeriesAdapter(Framing(4, Scale(0, 1)))).save(tmp_path)
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        Forecaster.load(tmp_path)
