import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from mesoq.errors import InputError
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.reservoir.series import Series, load_series
from mesoq.reservoir.temporal.forecaster import Stepper, baselines
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.windowed import WindowedSeries
from mesoq.reservoir.windows import rows_of, windows_before

STEPS = np.arange(420)
RISING = 50 + 0.1 * STEPS + np.sin(0.4 * STEPS)
GROWING = 50 * np.exp(STEPS / 150) * (1 + 0.02 * np.sin(0.4 * STEPS))
COOLING = 4 + 296 * np.exp(-STEPS / 150)


def framed(values, window, learn="auto", **about):
    data = WindowedSeries.of(Series(values, "s", "x", **about), window)
    return data, data.prepared(data.view(learn))[0]


def forecasts(data, stepper):
    return (data.scaled[data.test] + stepper.test_errors(data))[:, 0]


@pytest.mark.parametrize(
    ("values", "learnt"),
    [
        (np.sin(0.4 * STEPS), "values"),
        (RISING, "changes"),
        (COOLING, "changes"),
        (GROWING, "relative"),
    ],
)
def test_the_test_part_has_no_say_in_what_is_learnt(values, learnt):
    (data, first), (_, second) = (
        framed(np.r_[values[:337], test], 8) for test in (np.zeros(83), 1000.0 * np.arange(83))
    )
    assert first.stored() == second.stored()
    assert first.learnt == learnt
    assert np.isfinite(data.examples(first).series).all()


@pytest.mark.parametrize("name", ["jaynes-cummings", "transmon"])
def test_the_quantum_series_do_not_drift(name):
    for window in (4, 16, 64):
        assert framed(load_series(name).values, window)[1].learnt == "values"


def test_the_papers_recipe_and_a_window_of_one_learn_the_values():
    series = Series(RISING, "s", "x")
    assert Forecast(recipe="paper").prepared(series, 8)[1].sees == "values"
    assert Forecast().prepared(series, 1)[1].sees == "values"
    with pytest.raises(InputError, match="a window of at least 2"):
        framed(RISING, 1, "changes")
    with pytest.raises(InputError, match="needs values above zero, not -10"):
        framed(STEPS - 10.0, 8, "relative")


@given(st.integers(0, 99), st.integers(1, 9), st.integers(60, 20_000), st.integers(-200, 200))
def test_scaling_and_controls_match_their_definitions(seed, window, points, exponent):
    values = np.random.default_rng(seed).normal(size=points).cumsum() * 10.0**exponent
    data, _ = framed(values, window, "values")
    training, scaled = int(0.8 * (points - window)), data.scaled[:, 0]
    assert data.split == window + training
    assert (scaled[: data.split].min(), scaled[: data.split].max()) == (-1, 1)
    assert abs(WindowedSeries.of(data.source, window, by_whole_series=True).scaled).max() == 1
    assert_allclose(data.scale.undo(scaled), values, atol=1e-10 * 10.0**exponent)
    rows = sliding_window_view(scaled, window + 1)
    found = {
        name: forecasts(data, one) for name, one in baselines(data, data.view("values")).items()
    }
    peer = LinearRegression().fit(rows[:training, :-1], rows[:training, -1])
    assert found.keys() == {"mean", "persistence", "linear"}
    assert_allclose(found["linear"], peer.predict(rows[training:, :-1]), atol=1e-9)
    assert_allclose(found["persistence"], rows[training:, -2], atol=1e-12)
    assert_allclose(found["mean"], scaled[: data.split].mean(), atol=1e-9)


def test_the_autoregression_gets_the_changes_too():
    data, _ = framed(np.random.default_rng(0).normal(size=300).cumsum(), 2, "changes")
    steps = np.diff(data.scaled[:, 0])
    line = np.polyfit(steps[: data.split - 2], steps[1 : data.split - 1], 1)
    expected = data.scaled[data.split - 1 : -1, 0] + np.polyval(line, steps[data.split - 2 : -1])
    found = forecasts(data, baselines(data, data.view("changes"))["linear_changes"])
    assert_allclose(found, expected, atol=1e-12)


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
    data, framing = framed(values, window, learn, starts=tuple(np.cumsum([0, *lengths[:-1]])))
    examples = data.examples(framing)
    assert len(data.rows) == sum(max(length - window, 0) for length in lengths)
    assert (stretch[data.rows] == stretch[data.rows - window]).all()
    assert len(examples.training) == len(data.rows) * 4 // 5

    # A model that gives its examples' targets forecasts the series, and errs alike either way.
    outputs = examples.wanted[examples.test]

    def model(inputs):
        seen = windows_before(examples.inputs, examples.test, examples.window)
        assert_allclose(inputs, rows_of(seen))
        return outputs

    stored = Framing.from_stored(framing.stored())
    assert_allclose(Stepper(stored, model).test_errors(data), 0, atol=1e-9)
    outputs += 0.1
    assert_allclose(Stepper(stored, model).test_errors(data), examples.test_errors(outputs))


def test_a_stored_autoregression_has_its_oldest_lag_first():
    scale = {"low": [-1, -1], "high": [1, 1]}
    weights = [[0, 0], [1, 0], [10, 0], [100, 0], [1000, 1]]
    linear = {"scale": scale, "weights": weights, "spread": [1, 1]}
    framing = Framing.from_stored({"window": 2, "scale": scale, "linear": linear})
    assert framing.zero(np.array([[[1.0, 2], [3, 4]]])).tolist() == [[4321, 4]]
    assert framing.stored()["linear"]["weights"] == weights
