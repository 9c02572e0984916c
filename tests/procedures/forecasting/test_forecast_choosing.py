"""The window, what is learnt and the noise on the inputs follow from closed loops."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint

from mesoq.errors import Aborted
from mesoq.instruments import read_stages
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.forecasting.grid.procedure import Grid
from mesoq.procedures.forecasting.score import Score
from mesoq.procedures.prediction import predict
from mesoq.procedures.runner import resume_run
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.series import Series
from mesoq.reservoir.temporal.choosing import Trials, candidate_views
from mesoq.reservoir.temporal.forecaster import Stepper, fit_linear
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.simulators.circuit import ExactEngine
from mesoq.simulators.engine import Description
from tests.figures import watch_figures
from tests.procedures.forecasting.test_forecast import use_engine


def roessler(points):
    def flow(state, time):
        x, y, z = state
        return -y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)

    return odeint(flow, [1, 1, 0], 0.1 * np.arange(points + 500), rtol=1e-9, atol=1e-9)[500:]


@pytest.mark.usefixtures("scores_only")
def test_the_conductor_keeps_the_roessler_system_at_no_further_readings(finish, capsys):
    values = roessler(2050)
    np.save("xyz.npy", values[:2000])
    settings = {"data": "xyz.npy", "column": "0,1,2", "model": "conductor", "horizon": 50}
    result = finish(Forecast(nodes=200, **settings))
    views, printed = result["details"]["views"], capsys.readouterr().out
    assert result["metrics"]["horizon_nrmse"] < 0.1
    assert views.keys() >= {"conductor", "no_device", "digital", "software", "linear"}
    assert result["chosen"]["window"] == views["conductor"]["window"] < 32
    assert f"for conductor, {View(**views['conductor'])};" in printed
    assert result["controls"]["software"]["horizon_nrmse"] < 0.05
    (ahead,) = predict("run", ["xyz.npy"], steps=50)
    assert (abs(ahead - values[2000:]) / values.std(axis=0)).max() < 0.4
    assert "for 7,962 readings" in printed  # the calibration and two passes of the table


def test_choosing_takes_no_reading_where_every_use_is_measured(finish, capsys):
    np.save("x.npy", roessler(900)[:, 0])
    result = finish(Forecast(data="x.npy", model="conductor", sampling="every", nodes=6))
    assert result["details"]["views"]["conductor"] == result["details"]["views"]["digital"]
    taken = sum(len(stage.conductance) for stage in read_stages("run/readings.db").values())
    assert taken == 6 * 884 + 520 and f"for {taken:,} readings" in capsys.readouterr().out


@pytest.mark.usefixtures("scores_only", "hasty")
def test_trained_masks_on_three_gates_share_one_choice_and_take_the_planned_readings(
    finish, capsys
):
    np.save("x.npy", roessler(900)[:, 0])
    settings = {"encoding": "trained", "active_gates": 3, "readings": 8, "max_patterns": 1200}
    result = finish(Forecast(data="x.npy", model="conductor", **settings))
    views = result["details"]["views"]
    assert all(views[name] == views["conductor"] for name in ("no_device", "digital", "software"))
    assert result["metrics"]["test_mse"] < result["controls"]["persistence"]["test_mse"] / 10
    taken = sum(len(stage.conductance) for stage in read_stages("run/readings.db").values())
    assert f"for {taken:,} readings" in capsys.readouterr().out


def test_a_qfwp_keeps_its_choice_through_a_stop_and_is_scored_again(finish, tmp_path, monkeypatch):
    faults = watch_figures(monkeypatch)
    np.save("x.npy", roessler(1200)[:, 0])
    settings = {
        "data": "x.npy",
        "horizon": 20,
        "epochs": 24,
        "qubits": 4,
        "layers": 3,
        "lstm": True,
    }
    stopped = Forecast(**settings)
    stopped.should_stop = (tmp_path / "run/views.json").exists
    with pytest.raises(Aborted):
        finish(stopped)
    planted = {"QFWP": ["values", 7, 1, 0.05]}  # which no search tries
    (tmp_path / "run/views.json").write_text(json.dumps(planted))
    result = json.loads((resume_run("run") / "result.json").read_bytes())
    assert result["chosen"] == {"window": 7, "learn": "residuals"}
    assert result["details"]["views"].keys() == {"QFWP", "digital", "lstm", "linear"}
    assert result["controls"]["lstm"]["test_mse"] < result["controls"]["persistence"]["test_mse"]
    again = finish(Score(model="run"), "score")
    assert again["metrics"]["test_mse"] == pytest.approx(result["metrics"]["test_mse"])
    assert list(pd.read_csv("run/inside.csv")["step"]) == list(range(1, 8))
    assert not faults


def test_the_test_part_has_no_say_in_the_choice_and_gets_no_noise():
    values = roessler(1500)[:, 0]
    errors = []
    for test in (values[1203:], -(values[1203:] ** 2)):
        data = WindowedSeries.of(Series(np.r_[values[:1203], test], "s", "x"), 16)
        trials = Trials.of(data, 30).thinned(300)
        views = [
            view._replace(noise=0.05) for view in candidate_views(data, data.view("auto"), "auto")
        ]
        errors.append(
            [trials.error(Stepper.fitted(trials.past, view, fit_linear)) for view in views]
        )
    assert data.split == 1203 and errors[0] == errors[1]
    _, blurred = data.prepared(View("values", 4, 0, 0.25))
    noise = blurred.inputs - data.scaled
    assert noise[:1187].std() == pytest.approx(0.25 * np.diff(data.scaled[:1203, 0]).std(), rel=0.1)
    assert not noise[1187:].any() and np.array_equal(blurred.wanted, data.scaled)


def test_white_noise_keeps_the_usual_view():
    for seed in range(5):
        data = WindowedSeries.of(
            Series(np.random.default_rng(seed).normal(size=1200), "s", "x"), 16
        )
        usual = data.view("auto")
        views = candidate_views(data, usual, "auto")
        assert Trials.of(data, 1).best([fit_linear], usual, views) == usual


@pytest.mark.usefixtures("scores_only")
def test_the_intervals_hold_on_an_engine_with_shots(finish, monkeypatch):
    class Sampled(ExactEngine):
        rng = np.random.default_rng(0)

        def describe(self):
            return Description("sampled", "cpu", "fp64", shots=200)

        def expectations(self, x, theta, readout=4):
            ones = (1 - super().expectations(x, theta, readout).clip(-1, 1)) / 2
            return 1 - 2 * self.rng.binomial(200, ones) / 200

    use_engine(monkeypatch, Sampled())
    np.save("wave.npy", np.sin(0.3 * np.arange(1200)))
    result = finish(Forecast(data="wave.npy", window=4, qubits=4, layers=2, epochs=10))
    assert result["metrics"]["test_mse"] > 10 * result["controls"]["digital"]["test_mse"]
    assert 0.85 < result["details"]["interval_cover"] < 0.99


def test_a_grid_shows_why_only_the_unbounded_variant_diverges(finish, monkeypatch):
    def open_gates(recipe, stage, model, *_):
        weights = np.full(model.size, 0.1)
        if "heads_bias" in model.layout:
            model.split(weights)["heads_bias"][:] = 1.5
        return weights

    monkeypatch.setattr(Recipe, "initial_weights", open_gates)
    faults = watch_figures(monkeypatch)
    settings = {"data": "transmon:points=150", "qubits": 4, "layers": 2, "epochs": 2, "workers": 1}
    lists = {"variant": "old,bounded-old", "window": "4,64", "seeds": "0-2"}
    result = finish(Grid(recipe="paper", lstm=True, **lists, **settings))
    inside = pd.read_csv("run/inside.csv").groupby("model").last()
    bounded, unbounded = inside.loc["bounded-old"], inside.loc["old, diverged in epoch 1"]
    assert bounded["keep"] < 1 < unbounded["keep"] and bounded["step"] == 64
    assert bounded["gradient"] < 1e4 and unbounded["gradient"] > 1e19
    runs, seeds = pd.read_csv("run/runs.csv"), pd.read_csv("run/seeds.csv")
    assert len(seeds) == 4 and seeds["lstm_std"][0] == pytest.approx(runs["lstm"][:3].std())
    by_seed = runs.groupby("seed")["test_mse"].median()
    assert result["metrics"]["worst_seed_test_mse"] == pytest.approx(by_seed.max())
    assert not faults
