import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest, ttest_rel

from mesoq.reservoir.comparison import accuracy_interval, compare_hits, compare_losses


@pytest.mark.parametrize("right", [0, 37, 50])
def test_the_accuracy_interval_is_wilsons(right):
    expected = binomtest(right, 50).proportion_ci(method="wilson")
    assert accuracy_interval(np.arange(50) < right) == pytest.approx(tuple(expected), abs=1e-12)


def test_the_paired_interval_covers_the_true_gain():
    draws = np.random.default_rng(0).random((1000, 300))
    bounds = np.array(
        [compare_hits(d < 0.95, (d > 0.02) & (d < 0.93) | (d > 0.99)).interval for d in draws]
    )
    assert np.mean((bounds[:, 0] < 0.03) & (bounds[:, 1] > 0.03)) == pytest.approx(0.965, abs=0.02)


def test_unseen_speakers_widen_the_interval():
    speakers = np.repeat(range(4), 100)
    hits = np.tile(np.arange(100), 4) < np.array([60, 80, 90, 90])[speakers]
    low, high = accuracy_interval(hits, speakers)
    assert (low, high) == pytest.approx((0.8 - 3.182 * 0.1414 / 2, 1), abs=1e-3)


@pytest.mark.parametrize(("won", "lost"), [(5, 0), (6, 0), (0, 6), (9, 2), (10, 2), (3, 3)])
def test_a_gain_in_accuracy_rests_on_mcnemars_exact_test(won, lost):
    items = np.arange(300)
    found = compare_hits((items < won) | (items >= won + lost), items >= won)
    assert found.p_value == pytest.approx(binomtest(won, won + lost).pvalue)
    assert found.better == ((won, lost) in [(6, 0), (10, 2)])
    assert found.worse == ((won, lost) == (0, 6))
    assert found.better or found.interval[0] <= 0


def test_a_gain_on_one_speaker_alone_is_no_claim():
    speakers, items = np.repeat(range(6), 50), np.arange(300)
    assert compare_hits(items >= 0, items >= 20).better
    assert not compare_hits(items >= 0, items >= 20, speakers).better


def test_independent_losses_get_the_paired_t_test():
    ours, theirs = np.random.default_rng(0).exponential([[1], [1.3]], (2, 200))
    found, expected = compare_losses(ours, theirs), ttest_rel(theirs, ours)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_losses_that_follow_each_other_keep_the_level():
    errors = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(400, 2, 2000)))
    claims = {
        ordered: np.mean([compare_losses(*own**2, ordered).p_value < 0.05 for own in errors])
        for ordered in (True, False)
    }
    assert claims[True] < 0.08
    assert claims[False] > 0.3
