"""The test for a changed sample, on pairs whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.noise import Fluctuator, Noise, Pairs, find_changes, slopes_along

COUNT, WHITE, SLOPE = 2000, 0.01, 12.0
TIMES = 1.0 + np.arange(COUNT)


def residuals(offset_V, seed=0, slope=SLOPE):
    """Readings less a true model, under this offset of the gates."""
    rng = np.random.default_rng(seed)
    slopes = rng.normal(0, slope, COUNT)
    errors = slopes * offset_V + rng.normal(0, WHITE, COUNT)
    return Pairs.of(0, TIMES, errors, abs(slopes), readings=1)


def telegraph(size_V, lifetime, seed):
    return size_V * (np.cumsum(np.random.default_rng(seed).random(COUNT) < 1 / lifetime) % 2)


def flicker(flicker_V, seed):
    """With the one-sided spectrum flicker_V^2 / f, at one reading a second."""
    rng, hertz = np.random.default_rng(seed), np.fft.rfftfreq(8 * COUNT)[1:]
    waves = rng.normal(size=(len(hertz), 2)) @ [1, 1j] * np.sqrt(hertz[0] / hertz)
    return flicker_V * np.fft.irfft(np.r_[0, waves])[:COUNT] * 4 * COUNT


def test_white_noise_is_no_change_even_if_its_size_was_underrated():
    for seed in range(20):
        assert find_changes(residuals(0, seed), Noise(0.8 * WHITE), 0.005) == []


@pytest.mark.parametrize("freedom", [4, 30])
def test_a_noise_that_few_readings_have_shown_raises_no_alarm(freedom):
    rng = np.random.default_rng(freedom)
    for _ in range(50):
        pairs = Pairs.of(np.arange(40), 40, rng.normal(0, WHITE, 40), readings=1)
        white = WHITE * np.sqrt(rng.chisquare(freedom) / freedom)
        assert find_changes(pairs, Noise(white, freedom=freedom), 0.005) == []


def test_the_better_the_noise_is_known_the_smaller_a_change_shows():
    pairs = Pairs.of(0, 1, np.random.default_rng(0).normal(0, 3 * WHITE, 40), readings=1)
    assert find_changes(pairs, Noise(WHITE, freedom=3), 0.005) == []
    assert find_changes(pairs, Noise(WHITE, freedom=100), 0.005)


@pytest.mark.parametrize("size_V", [0.002, 0.2, 20.0])
def test_a_jump_of_any_size_is_timed_and_sized(size_V):
    (jump,) = find_changes(residuals(size_V * (TIMES > 700)), Noise(WHITE), 0.01)
    assert (jump.at, jump.back_at) == (pytest.approx(700, abs=8), None)
    assert (jump.size, jump.size_V) == pytest.approx((SLOPE * size_V, size_V), rel=0.1)
    assert jump.spoils(TIMES, TIMES)[:700].all()
    assert not jump.spoils(TIMES, TIMES)[760:].any()


def test_a_jump_that_goes_back_spoils_only_its_stretch_and_can_be_taken_for_noise():
    away = (TIMES > 500) & (TIMES < 800)
    pairs = residuals(0.003 * away)
    (jump,) = find_changes(pairs, Noise(WHITE), 0.01)
    assert (jump.at, jump.back_at) == pytest.approx((500, 800), abs=15)
    assert jump.spoils(TIMES, TIMES)[away].all()
    assert jump.spoils(TIMES, TIMES).sum() < 400
    noise = Noise(WHITE).including(jump)
    assert find_changes(residuals(telegraph(0.003, 300, 1)), noise, 0.01) == []


def test_a_drift_is_told_from_a_jump():
    (drift,) = find_changes(residuals(0.004 * TIMES / COUNT), Noise(WHITE), 0.01)
    assert drift.gradual
    assert drift.size_V == pytest.approx(0.004, rel=0.1)


def test_a_change_below_the_smallest_size_is_not_reported():
    assert find_changes(residuals(0.002 * (TIMES > 700)), Noise(WHITE), 0.03) == []


@pytest.mark.parametrize("slope", [SLOPE, 30 * SLOPE])
def test_known_slow_noise_is_no_change_on_any_slope_and_a_larger_jump_still_is(slope):
    noise = Noise(WHITE, 2e-4, (Fluctuator(0.002, 300),))
    for seed in range(8):
        offset = telegraph(0.002, 300, seed) + flicker(2e-4, seed)
        assert find_changes(residuals(offset - offset[0], seed, slope), noise, 0.01) == []
    assert find_changes(residuals(offset, 0, slope), Noise(WHITE), 0.01)
    jumped = residuals(offset + 0.01 * (TIMES > 1200), 0, slope)
    assert find_changes(jumped, noise, 0.01)[0].at == pytest.approx(1200, abs=30)


def test_the_spread_is_that_of_the_spectrum():
    offsets = [flicker(3e-4, seed) + telegraph(0.002, 50, seed) for seed in range(40)]
    noise = Noise(0, 3e-4, (Fluctuator(0.002, 50),))
    assert noise.spread_V(COUNT) == pytest.approx(np.var(offsets, axis=1).mean() ** 0.5, rel=0.05)


def test_slopes_along_a_path_are_those_of_a_plane():
    volts = np.outer(np.arange(5), [0.003, 0.004])
    assert slopes_along(volts, volts @ [6, 8]) == pytest.approx(10)


@given(st.integers(0, 40), st.floats(-12, 6), st.integers(0, 2**32))
def test_the_verdict_does_not_depend_on_the_unit(count, exponent, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.integers(0, 30, (2, count))
    errors = rng.normal(size=count) * np.where((first < 15) != (second < 15), 20, 1)

    def moments(unit):
        found = find_changes(Pairs.of(first, second, unit * errors), Noise(0.7 * unit), unit)
        return [change.size / unit for change in found]

    assert moments(10**exponent) == pytest.approx(moments(1.0))
