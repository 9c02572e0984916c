from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.reservoir.series import Series, load_series
from mesoq.reservoir.temporal.baselines import baselines
from mesoq.reservoir.temporal.framing import windows_before
from mesoq.reservoir.temporal.scaling import scaled

STEPS = np.arange(420)
RISING = 50 + 0.1 * STEPS + np.sin(0.4 * STEPS)
GROWING = 50 * np.exp(STEPS / 150) * (1 + 0.02 * np.sin(0.4 * STEPS))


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


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=6),
    st.integers(2, 6),
    st.sampled_from(["values", "residuals", "changes", "relative"]),
    st.sampled_from([(), (2,)]),
)
def test_every_stretch_is_used_and_no_window_spans_a_gap(lengths, window, learn, columns):
    lengths = [*lengths, 30]
    stretch = np.repeat(range(len(lengths)), lengths)
    values = np.random.default_rng(0).uniform(1, 2, (len(stretch), *columns))
    starts = tuple(np.cumsum([0, *lengths[:-1]]).tolist())
    data = scaled(Series(values, "s", "x", starts=starts), window, learn=learn)
    assert len(data.rows) == sum(max(length - window, 0) for length in lengths)
    assert (stretch[data.rows] == stretch[data.rows - window]).all()
    assert len(data.task.training) == len(data.rows) * 4 // 5

    # A model that gives the task's targets forecasts the series, by either way back.
    task, wanted = data.task, data.task.wanted[data.task.test]
    np.testing.assert_allclose(data.forecasts(wanted), data.values[data.test], atol=1e-9)

    def perfect(inputs):
        np.testing.assert_allclose(inputs, windows_before(task.series, task.test, task.window))
        return wanted

    ahead = data.framing.stepper(perfect)(windows_before(values, data.test, window))
    np.testing.assert_allclose(ahead, values[data.test].reshape(ahead.shape))
