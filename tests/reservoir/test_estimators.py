import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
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


def test_a_few_large_sequences_do_not_hide_the_small_ones():
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    X = list(rng.normal(size=(60, 50, 1)) * np.array([1, 3, 1e4])[labels, None, None])
    assert ConductorClassifier(nodes=60).fit(X[:30], labels[:30]).score(X[30:], labels[30:]) == 1


def test_fast_structure_survives_in_long_sequences():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    tones = np.sin(np.outer(1.5 + 0.7 * labels, range(1000)) + rng.uniform(0, 7, (60, 1)))
    X = (tones + rng.normal(size=tones.shape))[..., None]
    assert ConductorClassifier(nodes=60).fit(X[:30], labels[:30]).score(X[30:], labels[30:]) == 1


@pytest.mark.parametrize("window", [1, 3])
def test_the_order_of_sequences_does_not_matter(window):
    rng, levels = np.random.default_rng(0), np.repeat(np.arange(4.0), 10)
    X = [level + rng.normal(size=(rng.integers(8, 15), 2)) for level in levels]
    y = [np.full(len(x), k) if window > 1 else k for x, k in zip(X, levels, strict=True)]
    model, order = ConductorRegressor(window=window, nodes=60), rng.permutation(40)
    as_sorted = model.fit(X, y).predict(X)
    shuffled = model.fit([X[n] for n in order], [y[n] for n in order]).predict(X)
    assert np.array_equal(np.hstack(as_sorted), np.hstack(shuffled))
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("control", [None, "software"])
def test_a_data_frame_may_hold_categories_and_gaps(control):
    rng = np.random.default_rng(0)
    site, x = rng.choice(["north", "south", "east"], 300), rng.normal(size=300)
    gap = rng.random(300) < 0.3
    y = np.where(gap, 3, x) * np.where(site == "south", -1, 1)
    X = pd.DataFrame({"site": pd.Categorical(site), "x": np.where(gap, np.nan, x)})
    model = ConductorRegressor(nodes=200, control=control).fit(X[:200], y[:200])
    assert pickle.loads(pickle.dumps(model)).score(X[200:], y[200:]) > 0.95
    with pytest.raises(InputError, match="site has the category 'west'"):
        model.predict(X.assign(site="west"))


def test_probabilities_come_close_to_the_true_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    true = 1 / (1 + np.exp(-2 * X[:, 0]))
    y = rng.random(3000) < true
    found = ConductorClassifier(nodes=100).fit(X[:1000], y[:1000]).predict_proba(X[1000:])
    assert log_loss(y[1000:], found) < log_loss(y[1000:], true[1000:]) + 0.02


def test_weights_decide_between_two_answers_for_one_input():
    X = np.tile(np.random.default_rng(0).uniform(-1, 1, (100, 1)), (2, 1))
    y = X[:, 0] * np.repeat([1, -1], 100)
    model = ConductorRegressor(nodes=50).fit(X, y, sample_weight=np.repeat([3.0, 1.0], 100))
    assert model.predict(X) == pytest.approx(0.5 * X[:, 0], abs=0.1)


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


def test_sequences_in_data_frames_go_by_their_columns_names():
    rng = np.random.default_rng(0)
    labels = np.arange(40) % 2
    frames = [pd.DataFrame(rng.normal([3 * k, 0], 1, (12, 2)), columns=["u", "v"]) for k in labels]
    model = ConductorClassifier(nodes=40, max_patterns=400).fit(frames, labels)
    assert model.score([frames[0], *(frame[["v", "u"]] for frame in frames[1:])], labels) == 1
    with pytest.raises(ValueError, match="same order"):
        model.predict([frame[["v", "u"]] for frame in frames])
    with pytest.raises(InputError, match="differ in their columns"):
        model.predict([frames[0], frames[1].add_prefix("new")])
    with pytest.raises(InputError, match="fitted to rows"):
        model.fit(frames[0], labels[:12]).predict(frames)


def test_numbers_stay_numbers_in_a_data_frame_of_objects():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)).round(1), dtype=object)
    model = ConductorRegressor(control="linear").fit(X, X[0].astype(float))
    assert model.predict(pd.DataFrame([[0.123, 0.0]])) == pytest.approx([0.123], abs=0.01)


def test_several_series_are_scored_with_the_weights_that_fit_takes():
    X = list(np.random.default_rng(0).normal(size=(2, 100, 1)))
    y = [X[0][:, 0], X[1][:, 0]]
    model = ConductorRegressor(window=2, control="linear").fit(X, y, sample_weight=[1, 2])
    assert model.score(X, [y[0], -y[1]], sample_weight=[1, 0]) > 0.99


@pytest.mark.parametrize(("name", "listed"), [("control", "software"), ("sampling", "every")])
def test_an_unknown_word_is_refused_with_the_known_ones(name, listed):
    with pytest.raises(InputError, match=f"{name} must be one of .*{listed}"):
        ConductorRegressor(**{name: "typo"}).fit(np.eye(20), np.arange(20))
