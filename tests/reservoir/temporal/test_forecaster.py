"""Intervals and closed loops, against processes whose errors are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from mesoq.procedures import verdict
from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.reservoir.series import load_series
from mesoq.reservoir.temporal.forecaster import Forecasts, Stepper, baselines, valid_steps
from mesoq.reservoir.temporal.framing import Framing, Scale
from mesoq.reservoir.temporal.intervals import Intervals
from tests.reservoir.temporal.test_windowed import framed


def backtested(data):
    past = data.earlier()
    *_, linear = baselines(past, data.view("auto")).values()
    return Intervals.from_backtest(past, 1, data.view("auto"), linear)


def reach_from_the_end(intervals, values, steps):
    return intervals.reach(values[:, None], np.array([len(values)]), steps).ravel()


def judged(values, window):
    data, framing = framed(values, window, "values")
    simple = baselines(data, data.view("values"))
    return with_verdict(Forecasts.of(data, {"model": simple["linear"]} | simple), framing)


def with_verdict(forecasts, framing):
    found = forecast_outcome(forecasts, framing)
    return verdict.judged(found, [found.losses])


@pytest.mark.parametrize("memory", [0.0, 0.9, 1.0])
def test_intervals_have_the_width_that_theory_gives(memory):
    values = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=60_000))
    found = reach_from_the_end(backtested(framed(values, 2)[0]), values, 400)
    theory = 1.645 * np.sqrt(np.cumsum(memory ** (2.0 * np.arange(400))))
    np.testing.assert_allclose(found, theory, rtol=0.4)
    assert found[0] == pytest.approx(1.645, rel=0.2)  # it rests on 400 errors


def test_intervals_follow_a_calm_spell_and_ignore_the_test_part():
    noise = np.random.default_rng(1).normal(size=4000)
    calm = np.r_[noise[:3300], noise[3300:] / 10]
    first, second = (backtested(framed(values, 4)[0]) for values in (noise, calm))
    np.testing.assert_array_equal(first.widths, second.widths)
    assert reach_from_the_end(first, calm, 1) < reach_from_the_end(first, noise, 1) / 3


def test_intervals_hold_nine_values_of_ten_on_the_public_series(data):
    every = [load_series(data / "series/ETTh1.csv", name) for name in ("OT", "HUFL")]
    for series in [*every, load_series(data / "series/santafe_laser.npy")]:
        windowed, _ = framed(series.values, 16)
        errors = baselines(windowed, windowed.view("auto"))["linear"].test_errors(windowed)
        reach = backtested(windowed).reach(windowed.values, windowed.test, 1)[:, 0]
        assert 0.85 < np.mean(abs(errors) * windowed.scale.half_range <= reach) < 0.95


def test_a_loop_feeds_on_itself_and_ends_at_a_gap():
    data, _ = framed(np.arange(40.0), 2, "values", starts=(0, 30))
    stepper = Stepper(Framing(1, Scale(-1, 1)), lambda last: last + 3)
    errors = stepper.errors(data, np.array([27, 33]), 4)[..., 0] * data.scale.half_range
    np.testing.assert_allclose(errors, [[2, 4, 6, np.nan], [2, 4, 6, 8]])
    assert valid_steps(np.array([[0.1, 0.1, 0.2, 0.1], [0.2, 0, 0, 0], [0, 0, 0, 0]])) == 2


def test_white_noise_is_seldom_said_to_be_forecast():
    def claims(seed):
        found = judged(np.random.default_rng(seed).normal(size=600), 2)
        assert "persistence" in found.details["beats"]
        assert found.details["skill"] != ("no skill" in " ".join(found.summary))
        return found.details["skill"]

    assert sum(map(claims, range(40))) <= 1


def test_worse_is_said_as_plainly_as_better():
    data, framing = framed(np.sin(0.2 * np.arange(900)), 4)
    steppers = {"model": Stepper(framing, lambda rows: -rows[:, :1])}
    found = with_verdict(Forecasts.of(data, steppers | baselines(data, data.view("auto"))), framing)
    assert found.details["loses_to"] == ["mean", "persistence", "linear"]
    assert "it is worse than linear" in found.summary[0]
    assert "is worse than the training mean, and is worse than persistence" in str(found.summary)


def test_a_glitch_that_sets_the_scale_is_named():
    values = np.sin(0.2 * np.arange(600))
    assert "glitch" not in str(judged(values, 4).summary)
    values[300] = 400
    assert "such as 400, at step 300" in str(judged(values, 4).summary)


def test_a_large_gain_on_a_short_test_is_neither_claimed_nor_denied():
    found = judged(np.sin(0.4 * np.arange(60)), 4)
    assert found.metrics["test_mse"] < 1e-6 * found.controls["persistence"]["test_mse"]
    assert not found.details["skill"] and "too short to show skill" in str(found.summary)
