from dataclasses import replace

import numpy as np
import pytest

from mesoq.instruments.acquisition.ordering import short_path
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.calibration import calibrate
from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.reservoir.device.tables import measure_table
from tests.reservoir.devices import dead, live, raster


def on_a_rack(probe):
    return replace(probe, short_path=short_path)


@pytest.mark.parametrize("drift", ["linear", "slow", "walk", "hum"])
def test_a_drift_along_short_paths_does_not_pass_for_a_response(drift):
    tables = [
        measure_table(
            on_a_rack(dead(n, drift)), grid.offsets(*np.ones((2, 2))), 2, np.random.default_rng(n)
        )
        for grid in (Grid(256, 1), Grid(20, 2), Grid(8, 2))
        for n in range(60)
    ]
    assert sum(differ_beyond_noise(table.passes) for table in tables) > 5
    assert sum(table.responds for table in tables) == 0


@pytest.mark.parametrize(
    ("gates", "noise", "encoding"), [(4, 0.2, "masked"), (1, 0.03, "masked"), (1, 0.002, "pixels")]
)
def test_a_noisy_live_sample_responds_along_short_paths(gates, noise, encoding):
    for seed in range(5):
        probe = on_a_rack(live(noise, seed, gates=gates))
        table = CalibratedDevice.prepare(probe, PatternChoice(encoding, seed=seed)).table
        assert table.responds
        assert table.noise == pytest.approx(noise, rel=0.1 if encoding == "masked" else 0.7)


def test_each_use_gets_fresh_noise_and_training_and_test_share_none():
    table = CalibratedDevice.prepare(live(noise=0.03), PatternChoice()).table
    uses, keys = np.zeros((2, 5000), np.uint16), np.arange(2, dtype=np.uint64)
    readings = np.vstack([lookup.read(uses, keys) for lookup in table.lookups(0)])
    assert readings.std(axis=1) == pytest.approx(0.03, rel=0.06)
    assert abs(np.corrcoef(readings) - np.eye(4)).max() < 0.05
    training, test = (lookup.values for lookup in table.lookups(0))
    assert np.std(training - test) == pytest.approx(0.03 * np.sqrt(2), rel=0.06)


@pytest.mark.parametrize(("half_V", "hysteresis"), [(0.03, 0), (0.0004, 0), (0.002, 0.01)])
def test_the_correlation_voltage_of_a_known_ripple(half_V, hysteresis):
    def calibrated(seed):
        rng = np.random.default_rng(seed)
        waves, phases = rng.normal(0, np.sqrt(2 * np.log(2)) / half_V, 200), rng.uniform(0, 7, 200)

        def measure(stage, volts, how=None):
            lag = hysteresis * np.ptp(volts[:, 0]) / 2 * np.repeat([-1, 1], len(volts) // 2)
            ripple = np.cos(np.outer(volts[:, 0] + lag, waves) + phases).sum(axis=1) / 10
            return ripple + 30 * volts.sum(axis=1) + rng.normal(0, 0.01, len(volts))

        return calibrate(Probe(measure, raster, np.array([-0.8, 0.2]), np.full(2, 0.4)))

    live_gates, dead_gates = zip(*map(calibrated, range(9)), strict=True)
    assert np.median([own.correlation_V for own in live_gates]) == pytest.approx(half_V, rel=0.2)
    assert np.median([own.fluctuation for own in live_gates]) == pytest.approx(1, rel=0.25)
    assert [own.correlation_V for own in dead_gates] == [None] * 9
