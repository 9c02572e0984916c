"""Intervals and closed loops, against processes whose errors are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from mesoq.procedures.forecasting.verdict import forecast_outcome
from mesoq.reservoir.series import Series, load_series
from mesoq.reservoir.temporal.backtests import Intervals, earlier, errors_ahead, valid_steps
from mesoq.reservoir.temporal.baselines import baseline_steppers, baselines
from mesoq.reservoir.temporal.scaling import scaled


def backtested(data):
    past = earlier(data)
    return Intervals.from_backtest(past, 1, baseline_steppers(past)["linear"])


@pytest.mark.parametrize("memory", [0.0, 0.9, 1.0])
def test_intervals_have_the_width_that_theory_gives(memory):
    values = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=60_000))
    found = backtested(scaled(Series(values, "s", "x"), 2, learn="auto")).around(
        values, np.zeros(400)
    )
    theory = 1.645 * np.sqrt(np.cumsum(memory ** (2.0 * np.arange(400))))
    np.testing.assert_allclose(found.high, theory, rtol=0.4)
    assert found.high[0] == pytest.approx(1.645, rel=0.2)  # it rests on 400 errors
    np.testing.assert_array_equal(found.low, -found.high)


def test_intervals_follow_a_calm_spell_and_ignore_the_test_part():
    noise = np.random.default_rng(1).normal(size=4000)
    calm = np.r_[noise[:3300], noise[3300:] / 10]
    first, second = (backtested(scaled(Series(own, "s", "x"), 4)) for own in (noise, calm))
    np.testing.assert_array_equal(first.widths, second.widths)
    assert first.around(calm, np.zeros(1)).high < first.around(noise, np.zeros(1)).high / 3


def test_intervals_hold_nine_values_of_ten_on_the_public_series(data):
    every = [load_series(data / "series/ETTh1.csv", name) for name in ("OT", "HUFL")]
    for series in [*every, load_series(data / "series/santafe_laser.npy")]:
        own = scaled(series, 16, learn="auto")
        errors = errors_ahead(own, baseline_steppers(own)["linear"], own.test, 1)
        assert 0.85 < np.mean(abs(errors) <= backtested(own).reach(own, own.test, 1)) < 0.95


def test_a_loop_feeds_on_itself_and_ends_at_a_gap():
    data = scaled(Series(np.arange(40.0), "s", "x", starts=(0, 30)), 2)
    errors = errors_ahead(data, lambda windows: windows[:, -1] + 3, np.array([27, 33]), 4)
    np.testing.assert_array_equal(errors[..., 0], [[2, 4, 6, np.nan], [2, 4, 6, 8]])
    assert valid_steps(np.array([[0.1, 0.1, 0.2, 0.1], [0.2, 0, 0, 0], [0, 0, 0, 0]])) == 2


def test_white_noise_is_seldom_said_to_be_forecast():
    def claims(seed):
        data = scaled(Series(np.random.default_rng(seed).normal(size=600), "s", "x"), 2)
        found = forecast_outcome(data, "model", baselines(data)["linear"], {})
        assert "persistence" in found.details["beats"]
        assert found.details["skill"] != ("no skill" in " ".join(found.summary))
        return found.details["skill"]

    assert sum(map(claims, range(40))) <= 1


def test_a_large_gain_on_a_short_test_is_neither_claimed_nor_denied():
    data = scaled(Series(np.sin(0.4 * np.arange(60)), "s", "x"), 4)
    found = forecast_outcome(data, "model", baselines(data)["linear"], {})
    assert found.metrics["test_mse"] < 1e-6 * found.controls["persistence"]["test_mse"]
    assert not found.details["skill"] and "too short to show skill" in found.summary[1]
