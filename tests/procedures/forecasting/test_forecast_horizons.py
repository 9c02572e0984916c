"""Several columns, many steps ahead, and series with gaps, through both models."""

import numpy as np
import pandas as pd
import pytest

from mesoq.errors import InputError
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.forecasting.stored import Forecaster
from mesoq.procedures.prediction import predict
from tests.figures import watch_figures

SMALL = {"qfwp": {"epochs": 30}, "conductor": {"nodes": 150, "max_patterns": 900}}


def circle(steps):
    return pd.DataFrame({"t": steps, "x": 5 + np.cos(0.3 * steps), "y": 80 * np.sin(0.3 * steps)})


@pytest.mark.parametrize("model", SMALL)
def test_two_columns_with_gaps_are_forecast_far_ahead(finish, monkeypatch, model):
    faults = watch_figures(monkeypatch)
    log = circle(np.r_[0:200, 207:600])
    log.loc[400, "x"] = -999
    log.to_csv("log.csv", index=False)
    settings = {"column": "x,y", "window": 3, "horizon": 12, **SMALL[model]}
    result = finish(Forecast(data="log.csv", model=model, **settings))
    metrics, details = result["metrics"], result["details"]
    assert (metrics["points"], details["stretches"], metrics["valid_steps"]) == (592, 3, 12)
    assert "line 202, a step from 199 to 207; line 402, where x is -999" in str(result["summary"])
    assert metrics["horizon_nrmse"] < 0.1 and details["skill"] and "mean" in details["beats"]
    # Two points of a circle that lie 3.6 radians apart, over its standard deviation
    assert result["controls"]["persistence"]["horizon_nrmse"] == pytest.approx(
        2 * np.sin(1.8), 0.02
    )
    curve = pd.read_csv("run/horizon.csv")["QFWP" if model == "qfwp" else model]
    assert len(curve) == 12 and curve.iloc[-1] == pytest.approx(metrics["horizon_nrmse"])
    assert not faults

    circle(np.arange(50))[["y", "t", "x"]].to_csv("new.csv", index=False)
    (ahead,) = predict("run", ["new.csv"], steps=5)
    assert abs((ahead - circle(np.arange(50, 55))[["x", "y"]].to_numpy()) / [1, 80]).max() < 0.1
    circle(np.r_[0:50, 60:62]).to_csv("new.csv", index=False)
    with pytest.raises(InputError, match="only 2 values follow its last gap"):
        predict("run", ["new.csv"])
    circle(np.arange(50)).rename(columns={"y": "z"}).to_csv("new.csv", index=False)
    with pytest.raises(InputError, match=r"no column 'y'.* --column names"):
        predict("run", ["new.csv"])


@pytest.mark.usefixtures("scores_only")
def test_the_stored_intervals_are_those_that_were_scored(finish):
    values = np.sin(0.3 * np.arange(500)) + np.random.default_rng(0).normal(0, 0.1, 500)
    np.save("noisy.npy", values)
    finish(Forecast(data="noisy.npy", epochs=10))
    last = pd.read_csv("run/trajectory.csv").iloc[-1]
    found = Forecaster.load("run").forecast(values[:-1])
    np.testing.assert_allclose(np.ravel(found), last[["QFWP", "low", "high"]].to_numpy(float))
    assert 0.15 < found.high - found.values < 0.3


@pytest.mark.usefixtures("scores_only")
def test_trading_days_are_read_by_the_flag_that_the_refusal_names(finish):
    days = pd.bdate_range("2025-02-03", periods=60)
    pd.DataFrame({"date": days, "close": np.sin(range(60))}).to_csv("prices.csv", index=False)
    with pytest.raises(InputError, match=r"longest stretch has 5 points .* give --time none"):
        finish(Forecast(data="prices.csv"))
    assert finish(Forecast(data="prices.csv", time="none", epochs=2))["metrics"]["points"] == 60
    assert len(predict("run", ["prices.csv"], steps=2)[0]) == 2


def test_loops_that_are_really_applied_are_in_the_plan(finish, capsys):
    settings = {"sampling": "every", "nodes": 12, "window": 2, "horizon": 4}
    result = finish(Forecast(data="mackey-glass:points=102", model="conductor", **settings))
    assert not result["details"]["resampled"] and 0.5 < result["details"]["interval_cover"] <= 1
    # 100 windows, 20 steps of loops, and the calibration
    assert f"for {12 * 120 + 520:,} readings" in capsys.readouterr().out
