from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.instruments.guard.ordering import short_path
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.calibration import calibrate
from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.reservoir.device.tables import Lookup, measure_table
from mesoq.reservoir.speech.encodings import Masked, Pixels, black_pixels, clip_encoding
from mesoq.reservoir.speech.features import all_features, looked_up
from mesoq.reservoir.speech.recognition import recognise
from mesoq.reservoir.speech.splits import make_splits
from tests.reservoir.devices import dead, demo_set, live, raster


def accuracy(probe, **choices):
    clips, images, labels = demo_set()
    setup = PatternChoice(**choices)
    features = all_features(
        images, clip_encoding(setup, 4, 40), CalibratedDevice.prepare(probe, setup)
    )
    splits = make_splits(clips, "speakers", 0)[0]
    guesses = recognise({"device": features["device"]}, labels, splits)["device"].guesses
    return np.mean(guesses == labels[np.concatenate([split.test for split in splits])])


@pytest.mark.parametrize("sampling", ["table", "every"])
@pytest.mark.parametrize("encoding", ["masked", "pixels"])
def test_a_dead_device_scores_at_chance_and_a_live_one_does_not(encoding, sampling):
    choices = {"encoding": encoding, "sampling": sampling}
    assert accuracy(live(), **choices) > 0.7
    for drift in (None, "linear"):
        assert max(accuracy(dead(seed, drift), **choices, seed=seed) for seed in range(20)) < 0.2


def test_a_fully_dephased_wire_scores_at_chance():
    assert accuracy(live(coherence_length=1e-3, members=16), max_patterns=256) < 0.2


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


def test_a_clips_features_do_not_depend_on_its_neighbours():
    images, encoding = demo_set()[1], clip_encoding(PatternChoice(), 4, 50)
    lookups = CalibratedDevice.prepare(live(noise=0.03), PatternChoice()).table.lookups(0)[:1]
    (together,), (alone,) = (
        looked_up(images, encoding, lookups),
        looked_up(images[77:78], encoding, lookups),
    )
    assert np.array_equal(together[77], alone[0])


@pytest.mark.parametrize(("half_V", "hysteresis"), [(0.03, 0), (0.0004, 0), (0.002, 0.01)])
def test_the_correlation_voltage_of_a_known_ripple(half_V, hysteresis):
    def calibrated(seed):
        rng = np.random.default_rng(seed)
        waves, phases = rng.normal(0, np.sqrt(2 * np.log(2)) / half_V, 200), rng.uniform(0, 7, 200)

        def measure(stage, volts):
            lag = hysteresis * np.ptp(volts[:, 0]) / 2 * np.repeat([-1, 1], len(volts) // 2)
            ripple = np.cos(np.outer(volts[:, 0] + lag, waves) + phases).sum(axis=1) / 10
            return ripple + 30 * volts.sum(axis=1) + rng.normal(0, 0.01, len(volts))

        return calibrate(Probe(measure, raster, np.array([-0.8, 0.2]), np.full(2, 0.4)))

    live_gates, dead_gates = zip(*map(calibrated, range(9)), strict=True)
    assert np.median([own.correlation_V for own in live_gates]) == pytest.approx(half_V, rel=0.2)
    assert np.median([own.fluctuation for own in live_gates]) == pytest.approx(1, rel=0.25)
    assert [own.correlation_V for own in dead_gates] == [None] * 9


@given(
    st.sampled_from(["masked", "pixels"]),
    st.integers(1, 7),
    st.floats(0.002, 1),
    st.integers(32, 5000),
    st.sampled_from([1, 40]),
)
def test_patterns_stay_within_the_swing_and_their_number(encoding, gates, swing, most, voltages):
    seen, wire = [], live(gates=gates)

    def measure(stage, volts):
        seen.append(volts)
        return wire.measure(stage, volts)

    probe = Probe(measure, wire.short_path, np.full(gates, -0.8), np.full(gates, swing))
    bench = CalibratedDevice.prepare(
        probe, PatternChoice(encoding, max_patterns=most, voltages=voltages)
    )
    assert len(bench.volts) <= most
    assert np.all((-0.8 - swing <= np.vstack(seen)) & (np.vstack(seen) <= -0.8 + swing))


def test_pixels_switch_the_gates_in_the_order_of_a_run():
    image = demo_set()[1][0]
    for bits in (4, 5):
        offsets = PatternChoice("pixels", bits=bits, amplitude=0.1).offsets(*np.ones((3, 5)))
        volts = offsets[Pixels(bits).uses(image)]
        assert np.array_equal(volts[:, :bits].reshape(64, 40), 0.1 * black_pixels(image))


def test_masked_drives_are_the_masks_slid_along_the_bands():
    from mesoq.reservoir.speech.encodings import _banded

    image, grid = demo_set()[1][5], Grid(61, 2)
    encoding = Masked.draw(grid, 7, np.random.default_rng(0))
    bands = np.pad(_banded(image), [(0, 0), (6, 6)], mode="edge")
    drives = np.empty((2, 7, 24))
    for axis, node, step in np.ndindex(drives.shape):
        window = bands[encoding.lowest_bands[axis, node] :, step:][:7, :9]
        drives[axis, node, step] = np.sum(window * encoding.masks[axis, node])
    drives += encoding.centres[:, :, None]
    applied = grid.offsets(np.full(2, 5.0), np.ones(2))[encoding.uses(image)]
    assert abs(np.moveaxis(applied, 2, 0) - drives.clip(-5, 5)).max() <= 5 / 60
    (features,) = looked_up(image[None], encoding, [Lookup(np.ones(61**2))])
    assert features[0] == pytest.approx(encoding.pooling.sum(axis=1))
