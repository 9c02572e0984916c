import numpy as np
import pytest
from sklearn.linear_model import Ridge

from mesoq.errors import InputError
from mesoq.reservoir.readout.ridge import Split, fit_ridge
from mesoq.reservoir.readout.softmax import train_network
from mesoq.reservoir.speech.splits import make_splits
from tests.reservoir.devices import demo_set

LADDER = np.array([1e-3, 0.1, 1, 30])


def problem(rows, columns):
    rng = np.random.default_rng(0)
    features = 5 + rng.normal(size=(rows, columns))
    targets = features[:, :2] + rng.normal(size=(rows, 2))
    folds = np.array_split(rng.permutation(rows), 4)
    twins = [Split(folds[0], [folds[1]]), Split(folds[1], [folds[0]])]
    return features, targets, [*twins, Split(folds[2], [folds[0]]), Split(folds[2][:0], [folds[3]])]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(80, 120), (200, 20), (1300, 150)])
def test_ridge_agrees_with_scikit_learn_in_weights_and_choice(shape, weighted):
    x, y, splits = problem(*shape)
    w = np.random.default_rng(1).uniform(0.1, 3, len(y)) if weighted else np.ones(len(y))
    models = fit_ridge(x, y, splits, LADDER, weights=w if weighted else None)
    for split, model in zip(splits, models, strict=True):
        training, held = np.setdiff1d(range(shape[0]), split.test), split.validations[0]
        spread = np.cov(x[training].T, aweights=w[training], ddof=0).trace()
        inner = np.setdiff1d(training, held)
        penalties = 2 ** np.round(np.log2(spread)) * LADDER
        fits = [Ridge(alpha).fit(x[inner], y[inner], w[inner]) for alpha in penalties]
        errors = [((fit.predict(x[held]) - y[held]) ** 2).sum(axis=1) for fit in fits]
        losses = np.average(errors, axis=1, weights=w[held])
        best = fits[losses.argmin()]
        assert (model.penalty, model.rung) == (best.alpha, losses.argmin())
        assert model.loss == pytest.approx(losses.min())
        expected = best.fit(x[training], y[training], w[training]).predict(x)
        assert model(x) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("shape", [(80, 120), (200, 20)])
def test_few_rows_validate_on_every_group(shape):
    x, y, splits = problem(*shape)
    test, groups = splits[0].test, [splits[1].test, splits[2].test[3:], splits[3].validations[0]]
    (model,) = fit_ridge(x, y, [Split(test, groups)], LADDER)
    errors = []
    for group in groups:
        inner = np.setdiff1d(range(len(y)), [*test, *group])
        errors += [Ridge(model.penalty).fit(x[inner], y[inner]).predict(x[group]) - y[group]]
    assert model.loss == pytest.approx((np.vstack(errors) ** 2).sum(axis=1).mean())


@pytest.mark.parametrize("shape", [(80, 120), (1300, 150)])
def test_test_rows_leave_no_trace_in_a_model(shape):
    features, targets, splits = problem(*shape)
    before = fit_ridge(features, targets, splits, LADDER)[0]
    targets[splits[0].test] *= -3
    features[splits[0].test] = 30 * features[splits[0].test, ::-1]
    after = fit_ridge(features, targets, splits, LADDER)[0]
    assert after.penalty == before.penalty
    assert after.weights == pytest.approx(before.weights, abs=1e-8)


def test_features_that_gain_columns_reuse_their_sums():
    features, targets, splits = problem(3000, 60)
    known = {}
    for stop in (20, 45, 60):
        (grown,) = fit_ridge(features[:, :stop], targets, splits[:1], LADDER, known=known)
        (fresh,) = fit_ridge(features[:, :stop], targets, splits[:1], LADDER)
        assert grown(features[:, :stop]) == pytest.approx(fresh(features[:, :stop]), abs=1e-9)


def test_single_precision_holds_for_many_rows_of_low_rank():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(50_000, 3))
    features = (5 + causes @ rng.normal(size=(3, 200))).astype(np.float32)
    targets, split = causes[:, :2], Split(np.arange(5000), [np.arange(5000, 10_000)])
    (model,) = fit_ridge(features, targets, [split], np.array([0.01]), single=True)
    exact = Ridge(model.penalty).fit(features[5000:].astype(float), targets[5000:])
    assert model(features) == pytest.approx(exact.predict(features.astype(float)), abs=1e-4)


def test_the_network_learns_epoch_by_epoch():
    _, images, labels = demo_set()
    features = images[:, ::8, ::8].reshape(len(images), -1)
    shares = [
        np.mean(m(features).argmax(1) == labels)
        for m in train_network(features, np.eye(10)[labels], 25)
    ]
    assert len(shares) == 25
    assert shares[0] < shares[-1] == 1


@pytest.mark.parametrize("kind", ["folds", "takes", "speakers"])
def test_splits_keep_test_clips_out_of_validation(kind):
    clips = demo_set()[0]
    splits, final = make_splits(clips, kind, 0)
    tested = np.concatenate([split.test for split in splits])
    assert len(set(tested)) == len(tested) == (200 if kind == "takes" else 320)
    assert not len(final.test)
    for split in splits:
        assert not set(split.test) & set(np.concatenate(split.validations))
        if kind == "folds":  # twins, which share their trial fits
            (twin,) = [own for own in splits if own.test is split.validations[0]]
            assert twin.validations[0] is split.test
        if kind == "speakers":
            assert len({clips[n].speaker for n in split.test}) == 1
        if kind == "takes":
            assert {clips[n].path.stem[-1] for n in split.test} == set("01234")


@pytest.mark.parametrize(
    ("kind", "pattern"), [("folds", "*gb_?.*"), ("takes", "*_[0-4].*"), ("speakers", "*gb_?.*")]
)
def test_too_few_clips_for_a_split(kind, pattern):
    with pytest.raises(InputError, match="too few"):
        make_splits([clip for clip in demo_set()[0] if clip.path.match(pattern)], kind, 0)


@pytest.mark.parametrize("shape", [(80, 120), (200, 20)])
def test_a_targets_offset_moves_the_intercept_alone(shape):
    x, y, splits = problem(*shape)
    x = x.astype(np.float32)
    plain, raised = (fit_ridge(x, y + level, splits, LADDER, single=True)[0] for level in (0, 5e9))
    assert raised(x) - 5e9 == pytest.approx(plain(x), abs=1e-3)
