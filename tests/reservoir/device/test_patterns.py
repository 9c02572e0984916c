import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.device.probe import Probe
from tests.reservoir.devices import live


@given(
    st.sampled_from(["masked", "pixels"]),
    st.integers(1, 7),
    st.floats(0.002, 1),
    st.integers(32, 5000),
    st.sampled_from([1, 40]),
)
def test_patterns_stay_within_the_swing_and_their_number(encoding, gates, swing, most, voltages):
    seen, wire = [], live(gates=gates)

    def measure(stage, volts, how=None):
        seen.append(volts)
        return wire.measure(stage, volts)

    probe = Probe(measure, wire.short_path, np.full(gates, -0.8), np.full(gates, swing))
    device = CalibratedDevice.prepare(
        probe, PatternChoice(encoding, max_patterns=most, voltages=voltages)
    )
    assert len(device.volts) <= most
    assert np.all((-0.8 - swing <= np.vstack(seen)) & (np.vstack(seen) <= -0.8 + swing))


@pytest.mark.parametrize("axes", [1, 2])
def test_a_finer_grid_reads_a_smooth_table_at_the_drive_itself(axes):
    def smooth(places):
        return np.sin(places[:, 0]) + np.cos(0.7 * places[:, -1])

    grid, drives = Grid(61, axes), np.random.default_rng(0).uniform(-5, 5, (2, 500))
    values = smooth(grid.offsets(np.full(axes, 5.0), np.ones(axes)))
    expected = smooth(drives.T if axes == 2 else drives.mean(axis=0)[:, None])
    fine = grid.finer()
    assert fine.interpolated(values)[fine.nearest(drives)] == pytest.approx(expected, abs=0.01)
    assert abs(values[grid.nearest(drives)] - expected).max() > 0.05


@pytest.mark.parametrize("encoding", ["masked", "pixels"])
def test_the_digital_control_is_the_same_on_every_sample(encoding):
    wires = [live(), Probe(live(gates=4).measure, live().short_path, np.ones(4), np.full(4, 0.05))]
    first, second = (CalibratedDevice.prepare(own, PatternChoice(encoding)) for own in wires)
    for name, alike in (("no_device", False), ("digital", True)):
        ours, theirs = (device.responder(name).control.values for device in (first, second))
        assert np.allclose(ours, theirs) == alike
