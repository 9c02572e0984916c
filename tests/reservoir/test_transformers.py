import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import resample_poly
from sklearn.base import clone
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from mesoq.reservoir.speech.audio import read_recording
from mesoq.reservoir.transformers import FORBIDDEN_CHECKS, Cochlea, Reservoir
from tests.reservoir.devices import demo_set


@pytest.fixture
def conductor():
    with open_conductor(Path(__file__).parents[2] / "station.yaml") as opened:
        yield opened


def test_a_grid_search_measures_each_table_once(conductor):
    batches, measure = [], conductor.measure
    conductor.measure = lambda v, *a, **k: batches.append(len(v)) or measure(v)
    clips, _, labels = demo_set()
    pipeline = make_pipeline(Cochlea(), Reservoir(conductor, max_patterns=400), RidgeClassifier())
    search = GridSearchCV(pipeline, {"reservoir__nodes": [3, 150]}, cv=2, error_score="raise")
    paths = [clip.path for clip in clips]
    search.fit(paths[::2], labels[::2])
    assert batches == [130] * 4 + [800]
    assert search.best_estimator_["reservoir"].conductor is conductor
    assert search.best_params_ == {"reservoir__nodes": 150}
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert copy.score(paths[1::2], labels[1::2]) > 0.9


@pytest.mark.parametrize("rack", [True, False])
def test_a_copy_leaves_a_rack_or_a_closed_conductor_behind(conductor, rack):
    windows = np.random.default_rng(0).normal(size=(20, 3))
    reservoir = Reservoir(conductor, nodes=5).fit(windows)
    if rack:
        conductor.moves_hardware = True
    else:
        conductor.close()
    copy = pickle.loads(pickle.dumps(reservoir))
    assert np.array_equal(copy.transform(windows), reservoir.transform(windows))
    with pytest.raises(InputError, match="n_jobs=1"):
        clone(copy).fit(windows)


@pytest.mark.filterwarnings("ignore:Can't test estimator Cochlea")
def test_scikit_learns_conventions(conductor):
    check_estimator(Cochlea())
    reservoir = Reservoir(conductor, nodes=20)
    check_estimator(reservoir, expected_failed_checks=FORBIDDEN_CHECKS, on_skip=None)


def test_a_cache_tells_conductors_apart(tmp_path):
    text = (Path(__file__).parents[2] / "station.yaml").read_text("utf-8")
    path, scores = tmp_path / "station.yaml", []
    wave = np.sin(0.3 * np.arange(300))
    X, y = sliding_window_view(wave[:-1], 8), wave[8:]

    def score(own):
        reservoir = Reservoir(own, nodes=50, max_patterns=256)
        return make_pipeline(reservoir, Ridge(1e-3), memory=str(tmp_path)).fit(X, y).score(X, y)

    for noise in ("0.002", "50"):
        path.write_text(text.replace("0.002", noise), "utf-8")
        with open_conductor(path) as opened:
            scores += [score(opened), score(path)]
    assert min(scores[:2]) > 0.99
    assert max(scores[2:]) < 0.1


def test_a_cochlea_gives_a_frame_and_takes_a_rate_as_a_float():
    paths = [clip.path for clip in demo_set()[0][:3]]
    frame = make_pipeline(Cochlea()).set_output(transform="pandas").fit_transform(paths)
    assert frame.shape == (3, 2560)
    assert frame.columns[0] == "cochlea0"
    assert Cochlea(rate_hz=16e3).transform([np.sin(0.2 * np.arange(6000))]).shape == (1, 2560)


def test_signals_give_what_their_files_give():
    path = demo_set()[0][0].path
    from_signal = Cochlea(16_000).transform([resample_poly(read_recording(path), 2, 1)])
    assert np.corrcoef(from_signal, Cochlea().transform([path]))[0, 1] > 0.99


@pytest.mark.parametrize("sampling", ["table", "every"])
def test_windows_gain_a_nonlinearity_that_the_control_lacks(conductor, sampling):
    windows = sliding_window_view(np.random.default_rng(0).uniform(-1, 1, 3001), 2)
    product, scores = windows.prod(axis=1), {}
    for control in (None, "no_device"):
        reservoir = Reservoir(conductor, "windows", sampling=sampling, nodes=120, control=control)
        model = make_pipeline(reservoir, Ridge(0.1)).fit(windows[:2000], product[:2000])
        scores[control] = model.score(windows[2000:], product[2000:])
    assert scores[None] > 0.95
    assert scores["no_device"] < 0.6
