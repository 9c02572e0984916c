import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.utils.estimator_checks import check_estimator

from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from mesoq.reservoir import ConductorClassifier, ConductorRegressor
from mesoq.reservoir.temporal.narma import draw_narma

STATION = Path(__file__).parents[2] / "station.yaml"


@pytest.mark.parametrize("kind", [ConductorRegressor, ConductorClassifier])
def test_scikit_learns_conventions(kind):
    with open_conductor(STATION) as conductor:
        check_estimator(kind(conductor, nodes=40, max_patterns=400), on_skip=None)


def test_handwritten_digits_with_the_defaults():
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    model = ConductorClassifier(STATION).fit(X, y)
    assert model.score(X_new, y_new) >= 0.985
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X_new), model.predict(X_new))


def test_narma10_from_its_input_alone_and_its_control():
    series = draw_narma(10, 12_000, np.random.default_rng(0))
    u, y, errors = series.inputs, series.targets, {}
    for control in (None, "no_device"):
        model = ConductorRegressor(window=30, control=control, nodes=400).fit(u[:8000], y[:8000])
        errors[control] = np.sqrt(1 - model.score(u[8000:], y[8000:]))
    assert errors[None] < 0.08 < 0.25 < errors["no_device"]


def test_sequences_of_any_length_get_one_label_each():
    rng = np.random.default_rng(0)
    labels = np.array(["left", "right"])[rng.integers(2, size=120)]

    def circle(label):
        angles = rng.uniform(0, 7) + np.linspace(0, 3, rng.integers(10, 30)) * (
            label == "left" or -1
        )
        return np.column_stack([np.cos(angles), np.sin(angles)])

    circles = [circle(label) for label in labels]
    model = ConductorClassifier(nodes=100).fit(circles[:80], labels[:80])
    assert model.score(circles[80:], labels[80:]) == 1


def test_several_series_with_several_targets_keep_apart():
    series = np.random.default_rng(0).uniform(-1, 1, (12, 80, 2))
    before = np.roll(series, 1, axis=1)
    targets = np.stack([series[..., 0] * before[..., 1], 100 * before[..., 0]], axis=-1)
    targets[:, 0] = 1e6  # such a step has no whole window, so it must not train
    found = (
        ConductorRegressor(window=2, nodes=200).fit(series[:10], targets[:10]).predict(series[10:])
    )
    errors = (np.array(found) - targets[10:])[:, 1:]
    assert np.all(errors.std(axis=(0, 1)) < 0.1 * targets[:, 1:].std(axis=(0, 1)))


@pytest.mark.parametrize(
    "settings", [{"sampling": "every", "nodes": 40}, {"encoding": "trained", "readings": 8}]
)
def test_applied_predictions_measure_each_row(settings):
    X = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    with open_conductor(STATION) as conductor:
        model = ConductorRegressor(conductor, **settings).fit(X[:300], X[:300].prod(axis=1))
        counts, measure = [], conductor.measure
        conductor.measure = lambda v, *a, **k: counts.append(len(v)) or measure(v)
        assert model.score(X[300:], X[300:].prod(axis=1)) > 0.9
    assert not model.resampled_
    assert sum(counts) == 100 * model.readings_per_item_


def test_a_search_over_simulators_scores_alike_in_other_processes(tmp_path):
    noisy = tmp_path / "noisy.yaml"
    noisy.write_text(STATION.read_text("utf-8").replace("0.002", "50"), "utf-8")
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    with open_conductor(STATION) as quiet:
        model, grid = ConductorRegressor(nodes=60), {"conductor": [quiet, noisy]}
        searches = [GridSearchCV(model, grid, cv=2, n_jobs=n, error_score="raise") for n in (1, 2)]
        here, there = (s.fit(X, X.prod(axis=1)).cv_results_["mean_test_score"] for s in searches)
    assert here == pytest.approx(there)
    assert here[0] > 0.95
    assert here[1] < 0.1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"window": 0}, "window must be"),
        ({"window": 50}, "no stretch is as long"),
        ({"gates": "g9"}, "no gate 'g9'"),
        ({"control": "none"}, "control must be"),
        ({"conductor": 3}, "open conductor or a station"),
        ({"conductor": "nowhere.yaml"}, "nowhere.yaml"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(InputError, match=cause):
        ConductorRegressor(**settings).fit(np.eye(20), np.arange(20))
