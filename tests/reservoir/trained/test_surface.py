import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.tables import MeasuredTable
from mesoq.reservoir.trained.applying import TOLERANCE, departure
from mesoq.reservoir.trained.frames import frames_of
from mesoq.reservoir.trained.lookup import look_up
from mesoq.reservoir.trained.surface import POINTS, Surface
from mesoq.simulators import Wire
from tests.reservoir.devices import live

PLACES = np.random.default_rng(0).uniform(-1, 1, (2000, 2))


def measured(noise, gates=4):
    device = CalibratedDevice.prepare(live(noise, gates=gates), PatternChoice())
    return Surface.measured(device.volts, device.table)


@pytest.mark.parametrize(
    ("noise", "gates", "error"), [(0.002, 4, 0.0012), (0.03, 4, 0.011), (0.002, 1, 0.002)]
)
def test_between_its_points_a_table_is_closer_to_the_wire_than_one_reading(noise, gates, error):
    surface = measured(noise, gates)
    truth = Wire(gates=gates).conductance(surface.volts(PLACES))
    assert np.sqrt(np.mean((surface.at(PLACES) - truth) ** 2)) < error
    assert surface.noise == pytest.approx(noise, rel=0.2)


def test_widths_and_height_follow_the_sample():
    volts = np.indices((41, 41)).reshape(2, -1).T / 20 - 1
    values = 0.3 * np.cos(10 * volts[:, 0]) * np.cos(20 * volts[:, 1])
    surface = Surface.exact(volts, values)
    assert surface.widths == pytest.approx([np.pi / 30, np.pi / 60], rel=0.15)
    assert surface.height == pytest.approx(0.3 / 2 * np.pi / 3, rel=0.15)
    assert Surface.exact(volts, 100 * values + 5).height == pytest.approx(100 * surface.height)


def test_a_table_of_noise_is_flat():
    volts = np.indices((9, 9)).reshape(2, -1).T / 10
    table = MeasuredTable(np.random.default_rng(0).normal(46, 0.1, (2, 81)), responds=False)
    assert np.ptp(Surface.measured(volts, table).values) == 0


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2))
def test_no_place_leaves_the_table(place):
    low, high = np.array([-0.1, 0.3, 0.7]), np.array([0.2, 0.3, 0.9])
    (volts,) = Surface(low, high, np.zeros((POINTS, POINTS)), 0, True).volts(np.array([place]))
    assert ((low <= volts) & (volts <= high)).all()


def test_torch_reads_a_surface_as_numpy_does():
    surface = measured(0.002)
    found = look_up(torch.tensor(surface.values)[None], torch.tensor(1.2 * PLACES)[None, None])
    assert found[0, 0].numpy() == pytest.approx(surface.at(1.2 * PLACES), abs=1e-9)


@pytest.mark.parametrize("noise", [0.002, 0.03])
def test_a_late_jump_departs_from_the_table_and_noise_does_not(noise):
    surface, rng = measured(noise), np.random.default_rng(1)
    volts = surface.volts(PLACES)
    errors = Wire().conductance(volts) + rng.normal(0, noise, len(volts)) - surface.at(PLACES)
    assert departure(errors, surface) == 0
    errors[-60:] += Wire().conductance(volts[-60:] + 0.01) - Wire().conductance(volts[-60:])
    assert departure(errors, surface) > TOLERANCE * surface.height


def test_the_frames_are_those_that_stored_masks_were_trained_on():
    image = 1.1 + np.sin(np.outer(np.arange(64) / 7, np.sqrt(np.arange(40) + 1)))
    (frames,) = frames_of(image[None])
    assert frames[[0, 7, 19], [0, 13, 31]] == pytest.approx(
        [-0.616019, 1.437472, -1.066159], abs=1e-5
    )
    assert frames_of(1e-4 * image[None])[0] == pytest.approx(frames, abs=1e-5)
