"""The judge of the campaigns, on faults that are planted in true readings."""

import numpy as np
import pytest

from benchmarks.judge import wrongs
from mesoq.simulators import Wire

NOISE = 0.002


def sweeps(points=21):
    """Short sweeps of 40 samples: the truth before and after a jump, and some noise."""
    for seed in range(40):
        volts, wire = np.full((points, 2), 0.08), Wire(gates=2, seed=seed)
        volts[:, -1] = np.linspace(0.02, 0.123, points)
        noise = np.random.default_rng(seed).normal(0, NOISE, points)
        yield wire.conductance(volts), wire.conductance(volts + 0.01), noise


@pytest.mark.parametrize("noise", [NOISE, 0.03, 0.3])
def test_true_readings_pass_at_any_noise(noise):
    for truth, _, errors in sweeps(1000):
        assert wrongs(truth + errors * noise / NOISE, truth, noise) == []


@pytest.mark.parametrize(
    "plant",
    [
        lambda truth: np.full_like(truth, truth.mean()),
        lambda truth: np.r_[truth[0], truth[:-1]],
        lambda truth: np.r_[truth[1:], truth[-1]],
        lambda truth: truth + 0.15 * (np.arange(len(truth)) == 7),
        lambda truth: np.r_[np.nan, truth[1:]],
    ],
    ids=["flat", "a point late", "a point early", "one stray value", "no number"],
)
def test_every_planted_fault_fails(plant):
    for truth, _, errors in sweeps():
        assert wrongs(plant(truth) + errors, truth, NOISE)


def test_a_jump_must_be_mended_in_a_batch_but_may_stay_in_a_sweep():
    for before, after, errors in sweeps():
        mixed, backwards = np.r_[before[:10], after[10:]], np.r_[after[:10], before[10:]]
        assert wrongs(after + errors, [before, after], NOISE) == []
        assert wrongs(mixed + errors, [before, after], NOISE, one_state=False) == []
        if min(abs(after - before)[:10].max(), abs(after - before)[10:].max()) > 0.12:
            assert wrongs(mixed + errors, [before, after], NOISE)
            assert wrongs(backwards + errors, [before, after], NOISE, one_state=False)
