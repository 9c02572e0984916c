"""Series that leave the range in which the model was trained."""

import numpy as np
import pandas as pd
import pytest

from mesoq.errors import InputError
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.forecasting.grid.procedure import Grid
from mesoq.procedures.forecasting.score import Score
from mesoq.procedures.forecasting.stored import Forecaster
from mesoq.procedures.prediction import predict

STEPS = np.arange(420)
RISING = 50 + 0.1 * STEPS + np.sin(0.4 * STEPS)
GROWING = 50 * np.exp(STEPS / 150) * (1 + 0.02 * np.sin(0.4 * STEPS))
SMALL = {"data": "rising.npy", "epochs": 30, "window": 8}


@pytest.mark.parametrize(("values", "learnt"), [(RISING, "changes"), (GROWING, "relative")])
@pytest.mark.usefixtures("scores_only")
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
    assert stored.continued(values[391:399]) == pytest.approx(shown["QFWP"].iloc[-1], abs=1e-9)
    np.testing.assert_allclose(stored.continued(values[:400], 20), values[400:], rtol=1e-3)
    with pytest.raises(InputError, match="needs a series of 8 values"):
        stored.continued(values[:7])
    assert finish(Score(model="run"), "score")["metrics"] == pytest.approx(result["metrics"])
    first = finish(Score(model="run", targets=5), "first")["metrics"]["test_mse"]
    assert first == pytest.approx(np.mean(errors[:5] ** 2), rel=1e-6)


@pytest.mark.usefixtures("scores_only")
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


@pytest.mark.usefixtures("scores_only")
def test_predict_names_another_column_in_the_learnt_ones_place(finish, capsys):
    frame = pd.DataFrame({"a": RISING[:400], "b": RISING[:400] + 1})
    frame.to_csv("first.csv", index=False)
    frame[["b", "a"]].to_csv("second.csv", index=False)
    finish(Forecast(data="first.csv", column="0", epochs=2, window=8))
    predict("run", ["second.csv"])
    assert "continuing b, and the model learnt a" in "".join(capsys.readouterr())


@pytest.mark.usefixtures("scores_only")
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


@pytest.mark.usefixtures("scores_only")
def test_the_airline_beats_persistence(finish, data):
    result = finish(Forecast(data=data / "series/airline-passengers.csv"))
    assert result["metrics"]["test_mse"] < result["controls"]["persistence"]["test_mse"]


@pytest.mark.usefixtures("scores_only")
def test_a_stored_model_refuses_a_series_in_another_unit(finish):
    np.save("kelvin.npy", kelvin := 0.015 + 0.001 * np.sin(0.4 * STEPS))
    finish(Forecast(data="kelvin.npy", epochs=2))
    with pytest.raises(InputError, match=r"learnt values from 0\.014.* one of 1[45]\..* its unit"):
        Forecaster.load("run").continued(1000 * kelvin)
    np.save("millikelvin.npy", 1000 * kelvin)
    with pytest.raises(InputError, match="not the series that run learnt"):
        finish(Score(model="run", data="millikelvin.npy"), "score")


@pytest.mark.usefixtures("scores_only")
def test_relative_intervals_keep_up_with_the_level_and_a_gap_at_the_end_is_placed(finish, capsys):
    values = np.exp(STEPS / 60 + 0.01 * np.random.default_rng(0).normal(size=420).cumsum())
    table = pd.DataFrame({"time": STEPS, "x": np.append(values[:417], [np.nan] * 3)})
    table.to_csv("growing.csv", index=False)
    finish(Forecast(data="growing.csv", learn="relative", epochs=10, window=4))
    ((ahead, _, high),) = predict("run", ["growing.csv"], steps=400, intervals=True)
    shares = high / ahead - 1
    assert shares[399] > shares[199] > shares[99]
    assert "follows its last whole row, at 416" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "floor", "time"), [("qfwp", 0.01, 300), ("conductor", 4, 300), ("qfwp", 4, 40)]
)
@pytest.mark.usefixtures("scores_only")
def test_a_cooldown_settles_where_it_should(finish, model, floor, time):
    kelvin = floor + 296 * np.exp(-np.arange(2200) / time)
    np.save("cool.npy", kelvin[:2000] + np.random.default_rng(time).normal(0, 0.01, 2000))
    small = {"epochs": 20} if model == "qfwp" else {"nodes": 90, "max_patterns": 400}
    finish(Forecast(data="cool.npy", model=model, **small))
    np.testing.assert_allclose(predict("run", ["cool.npy"], steps=200)[0], kelvin[2000:], atol=0.05)
