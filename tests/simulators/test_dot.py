"""The dot and its slow noise, against what they are said to be."""

import numpy as np
import pytest
from scipy.signal import welch

from mesoq.simulators.dot import HALL_V_PER_E2_H, Dot
from mesoq.simulators.slow_noise import SlowNoise

VOLTS = np.random.default_rng(0).uniform(-1, 0, (3000, 8))


def fluctuations(dot, volts, **conditions):
    return dot.signals(volts, **conditions)[:, 0] - dot.background(volts)


def test_the_background_spans_its_range_and_is_many_times_the_fluctuations_within_a_swing():
    dot = Dot()
    assert dot.background([[-1] * 8, [0] * 8]) == pytest.approx([1, 30], abs=0.15)
    across = dot.background(-0.5 + 0.15 * np.eye(8)) - dot.background(-0.5 - 0.15 * np.eye(8))
    assert across.min() > 15 * dot.fluctuation_e2_h


def test_both_channels_fluctuate_by_their_size_and_independently():
    dot = Dot(fluctuation_e2_h=0.2)
    both = np.array([fluctuations(dot, VOLTS), dot.signals(VOLTS)[:, 1] / HALL_V_PER_E2_H])
    assert np.cov(both) / 0.2**2 == pytest.approx(np.eye(2), abs=0.08)


def test_the_autocorrelation_halves_over_each_gates_correlation_voltage():
    dot = Dot(seed=1)
    assert dot.correlation_V.min() >= 0.012
    assert dot.correlation_V.max() <= 0.025
    here = fluctuations(dot, VOLTS)
    for step in np.diag(dot.correlation_V):
        there = fluctuations(dot, VOLTS + step)
        assert np.corrcoef(here, there)[0, 1] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("coupling", "low", "high"), [(0, -0.2, 0.2), (0.5, 0.4, 0.9)])
def test_neighbours_move_the_same_pattern_as_far_as_they_are_coupled(coupling, low, high):
    dot = Dot(coupling=coupling)
    slopes = [fluctuations(dot, VOLTS + 1e-4 * np.eye(8)[gate]) for gate in (3, 4)]
    assert low < np.corrcoef(slopes - fluctuations(dot, VOLTS))[0, 1] < high


def test_the_conductance_is_even_in_the_field_which_halves_the_variance_as_warmth_does():
    dot = Dot()
    up, down = dot.signals(VOLTS, field_T=0.5), dot.signals(VOLTS, field_T=-0.5)
    assert up[:, 0] == pytest.approx(down[:, 0])
    assert up[:, 1].mean() == pytest.approx(-down[:, 1].mean(), rel=0.02)
    for conditions in ({"field_T": 0.5}, {"temperature_K": 0.3}):
        assert fluctuations(dot, VOLTS, **conditions).var() == pytest.approx(0.005, rel=0.15)


def test_the_flicker_falls_as_one_over_the_frequency():
    offsets = SlowNoise(8, 0, 2e-4, 0.0, 0, 300).advance(np.ones(2**15))
    frequencies, power = welch(offsets, nperseg=4096, axis=0)
    scaled = frequencies * power.mean(axis=1) / (2e-4**2 / (7 * np.log(10)))
    for decade in (slice(4, 40), slice(40, 400)):
        assert scaled[decade].mean() == pytest.approx(1, abs=0.15)


def test_the_fluctuator_steps_its_own_gate_at_its_rate():
    offsets = SlowNoise(3, 0, 0.0, 2e-3, 1, 300).advance(np.ones(300_000))
    assert not offsets[:, [0, 2]].any()
    assert set(offsets[:, 1]) == {0, 2e-3}
    assert np.count_nonzero(np.diff(offsets[:, 1])) == pytest.approx(1000, rel=0.1)
