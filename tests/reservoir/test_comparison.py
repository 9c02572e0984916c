import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest, ttest_rel

from mesoq.reservoir.comparison import (
    Losses,
    accuracy_interval,
    compare,
    compare_hits,
    time_blocks,
)


def compare_losses(ours, theirs, ordered=False):
    groups = time_blocks(len(ours)) if ordered else None
    return compare([Losses(np.arange(len(ours)), {"ours": ours, "theirs": theirs}, groups)])[
        "theirs"
    ]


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


def lucky_run(rng, luck, true_gain=0.0, covered=True):
    """Squared errors on fresh items, whose size varies with the masks by a factor of e^luck."""
    sizes = np.exp(luck * rng.normal(size=3) - true_gain)
    ours, theirs = rng.exponential(size=(2, 1000))
    spread = {"device": np.log(sizes).std(ddof=1)} if covered else {}
    return Losses(np.arange(1000), {"device": sizes[0] * ours, "rival": theirs}, luck=spread)


@pytest.mark.parametrize("luck", [0.04, 0.5])
@pytest.mark.parametrize("seeds", [1, 5])
def test_lucky_masks_make_no_claim(luck, seeds):
    rng = np.random.default_rng(0)
    found = [compare([lucky_run(rng, luck) for _ in range(seeds)])["rival"] for _ in range(600)]
    assert np.mean([one.p_value < 0.05 for one in found]) <= 0.068  # 5%, and twice its error


def test_without_their_luck_masks_make_claims_and_with_it_a_true_gain_still_shows():
    rng = np.random.default_rng(0)
    bare = [compare([lucky_run(rng, 0.5, covered=False)])["rival"] for _ in range(50)]
    assert np.mean([one.p_value < 0.05 for one in bare]) > 0.7
    true = [compare([lucky_run(rng, 0.2, true_gain=2.0)])["rival"] for _ in range(50)]
    assert all(one.better and one.interval[0] > 0 for one in true)


def test_seeds_add_no_certainty_about_the_same_few_items():
    items = np.arange(300)
    run = Losses(items, {"device": 0.0 * items, "rival": 1.0 * (items < 4)}, counts=True)
    assert not compare([run] * 20)["rival"].better


@pytest.mark.parametrize(("found", "is_shown"), [(4, False), (12, True)])
def test_a_few_items_of_a_rare_class_prove_nothing_however_much_they_weigh(found, is_shown):
    items = np.arange(500)
    by_fit = {"device": 0.0 * items, "rival": 1.0 * (items < found)}
    run = Losses(items, by_fit, None, np.where(items < 20, 24.0, 1.0), True, moot={"other": "why"})
    copy = Losses.from_arrays(run.arrays())
    gain = compare([copy])["rival"]
    assert (gain.gain, gain.better) == (pytest.approx(found / 40), is_shown)
    assert (copy.moot, copy.groups) == (run.moot, None)
