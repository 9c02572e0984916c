"""Series that leave the range in which the model was trained."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mesoq.errors import InputError
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.forecasting.grid.procedure import Grid
from mesoq.procedures.forecasting.score import Score
from mesoq.procedures.forecasting.stored import Forecaster
from mesoq.procedures.prediction import predict
from mesoq.reservoir.series import Series, load_series
from mesoq.reservoir.temporal.baselines import baselines
from mesoq.reservoir.temporal.scaling import scaled

STEPS = np.arange(420)
RISING = 50 + 0.1 * STEPS + np.sin(0.4 * STEPS)
GROWING = 50 * np.exp(STEPS / 150) * (1 + 0.02 * np.sin(0.4 * STEPS))
SMALL = {"data": "rising.npy", "epochs": 30, "window": 8}


@pytest.mark.parametrize(("values", "learnt"), [(RISING, "changes"), (GROWING, "relative")])
def test_a_trend_is_followed_and_every_score_is_of_the_values(finish, values, learnt):
    np.save("rising.npy", values[:400])
    result = finish(Forecast(**SMALL))
    assert result["details"]["learnt"] == learnt
    shown, mse = pd.read_csv("run/trajectory.csv"), result["metrics"]["test_mse"]
    assert list(shown["step"]) == list(range(321, 400))
    errors = (shown["QFWP"] - values[321:400]) / (np.ptp(values[:321]) / 2)
    assert mse == pytest.approx(np.mean(errors**2), rel=1e-6)
    assert mse < result["controls"]["persistence"]["test_mse"] / 1000
    assert pd.read_csv("run/convergence.csv")["QFWP, test"].iloc[-1] == pytest.approx(mse, 1e-6)

    stored = Forecaster.load("run")
    assert stored.continued(values[391:399]) == pytest.approx(shown["QFWP"].iloc[-1], abs=1e-10)
    np.testing.assert_allclose(stored.continued(values[:400], 20), values[400:], rtol=1e-3)
    with pytest.raises(InputError, match="needs a series of 8 values"):
        stored.continued(values[:7])
    assert finish(Score(model="run"), "score")["metrics"] == pytest.approx(result["metrics"])
    first = finish(Score(model="run", targets=5), "first")["metrics"]["test_mse"]
    assert first == pytest.approx(np.mean(errors[:5] ** 2), rel=1e-6)


def test_the_conductor_follows_a_trend_at_the_step_that_it_learnt(finish):
    for name, step in (("minutes.csv", "min"), ("hours.csv", "h")):
        times = pd.date_range("2026-03-01", periods=400, freq=step)
        pd.DataFrame({"time": times, "x": RISING[:400]}).to_csv(name, index=False)
    result = finish(Forecast(data="minutes.csv", model="conductor", window=8))
    assert result["metrics"]["test_mse"] < result["controls"]["persistence"]["test_mse"] / 5
    np.testing.assert_allclose(
        predict("run", ["minutes.csv"], steps=2), [RISING[400:402]], atol=0.2
    )
    with pytest.raises(InputError, match="step of 3600 s, and the model learnt 60 s"):
        predict("run", ["hours.csv"])


def test_a_grid_decides_for_each_series(finish):
    np.save("rising.npy", GROWING)
    both = SMALL | {"data": "rising.npy,transmon:points=300"}
    grid = finish(Grid(variant="bounded-old", seeds="0-1", workers=1, **both), "grid")
    assert "linear_changes" not in grid["controls"]
    assert ["linear_changes" in line for line in grid["summary"]] == [True, True, False]
    runs, single = pd.read_csv("grid/runs.csv"), finish(Forecast(**SMALL))
    assert list(runs["learnt"]) == ["relative", "relative", "values", "values"]
    assert runs["test_mse"][0] == pytest.approx(single["metrics"]["test_mse"], rel=1e-6)
    assert runs["digital"][0] == pytest.approx(single["controls"]["digital"]["test_mse"], rel=1e-6)
    assert list(runs["linear_changes"].notna()) == [True, True, False, False]


def test_the_airline_beats_persistence(finish, data):
    result = finish(Forecast(data=data / "series/airline-passengers.csv"))
    assert result["metrics"]["test_mse"] < result["controls"]["persistence"]["test_mse"]


def test_the_test_part_has_no_say_in_what_is_learnt():
    cooling = 4 + 296 * np.exp(-STEPS / 150)
    kinds = {"values": [np.sin(0.4 * STEPS)], "changes": [RISING, cooling], "relative": [GROWING]}
    for learnt, values in ((kind, own) for kind in kinds for own in kinds[kind]):
        found = [
            scaled(Series(np.r_[values[:337], test], "s", "x"), 8, learn="auto")
            for test in (np.zeros(83), 1000.0 * np.arange(83))
        ]
        assert found[0].inputs == found[1].inputs
        assert found[0].inputs.learnt == learnt
        assert np.isfinite(found[0].task.series).all()


@pytest.mark.parametrize("name", ["jaynes-cummings", "transmon"])
def test_the_quantum_series_do_not_drift(name):
    for window in (4, 16, 64):
        assert not scaled(load_series(name), window, learn="auto").inputs.changes


def test_the_papers_recipe_and_a_window_of_one_learn_the_values():
    series = Series(RISING, "s", "x")
    assert not Forecast(recipe="paper").prepared(series, 8).inputs.changes
    assert not Forecast().prepared(series, 1).inputs.changes
    with pytest.raises(InputError, match="a window of at least 2"):
        Forecast(learn="changes").prepared(series, 1)
    with pytest.raises(InputError, match="needs values above zero, not -10"):
        Forecast(learn="relative").prepared(Series(STEPS - 10.0, "s", "x"), 8)


def test_the_autoregression_gets_the_changes_too():
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    data = scaled(Series(walk, "walk", "x"), 2, learn="changes")
    steps = np.diff(data.values)
    line = np.polyfit(steps[: data.split - 2], steps[1 : data.split - 1], 1)
    expected = data.values[data.split - 1 : -1] + np.polyval(line, steps[data.split - 2 : -1])
    np.testing.assert_allclose(baselines(data)["linear_changes"], expected, atol=1e-12)
    assert "linear_changes" not in baselines(replace(data, inputs=data.scale))


def test_a_stored_model_refuses_a_series_in_another_unit(finish):
    np.save("kelvin.npy", kelvin := 0.015 + 0.001 * np.sin(0.4 * STEPS))
    finish(Forecast(data="kelvin.npy", epochs=2))
    with pytest.raises(InputError, match=r"learnt values from 0\.014.* one of 15\.9.* its unit"):
        Forecaster.load("run").continued(1000 * kelvin)
