import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.lines import LINE_POINTS, zigzag
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.trained.frames import frames_of
from mesoq.reservoir.trained.surface import Surface
from mesoq.reservoir.trained.waves import Waves
from mesoq.simulators import Wire
from tests.reservoir.devices import live

PLACES = np.random.default_rng(0).uniform(-1, 1, (2000, 8))


@pytest.mark.parametrize(
    ("noise", "gates", "active", "error"),
    [(0.002, 4, 2, 0.0012), (0.03, 4, 2, 0.011), (0.002, 1, 2, 0.002), (0.01, 4, 4, 0.02)],
)
def test_the_model_follows_the_wire_and_knows_its_own_error(noise, gates, active, error):
    choice = PatternChoice("trained", active_gates=active)
    device = CalibratedDevice.prepare(live(noise, gates=gates), choice)
    surface = Surface.measured(device.volts, device.table)
    places = PLACES[:, : len(surface.moving)] * (1 if active == 2 else 0.7)
    misses = surface.waves.at(places)[:, 0] - Wire(gates=gates).conductance(surface.volts(places))
    assert np.sqrt(np.mean(misses**2)) < error
    assert surface.noise[0] == pytest.approx(np.hypot(noise, misses.std()), rel=0.35)


def test_widths_and_height_follow_the_sample():
    volts = np.indices((31, 31)).reshape(2, -1).T / 15 - 1
    values = 0.3 * np.cos(6 * volts[:, 0]) * np.cos(12 * volts[:, 1])
    surface = Surface.exact(volts, np.c_[values, 1e-6 * values + 5])
    assert surface.widths == pytest.approx([np.pi / 18, np.pi / 36], rel=0.25)
    assert surface.height == pytest.approx(0.3 / 2 * np.pi / 3 * np.array([1, 1e-6]), rel=0.25)


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2))
def test_no_place_leaves_the_box(place):
    low, high = np.array([-0.1, 0.3, 0.7]), np.array([0.2, 0.3, 0.9])
    (volts,) = Surface(low, high, None, None, None).volts(np.array([place]))
    assert ((low <= volts) & (volts <= high)).all()


@given(st.integers(1, 8), st.floats(0.01, 1), st.integers(0, 100))
def test_lines_are_straight_and_keep_among_their_targets(axes, reach, seed):
    targets = reach * PLACES[:200, :axes]
    lines = zigzag(targets, 20, np.random.default_rng(seed)).reshape(20, LINE_POINTS, axes)
    assert abs(lines).max() <= reach + 1e-12
    assert abs(np.diff(lines, 2, axis=1)).max() < 1e-12


@pytest.mark.parametrize(("axes", "error"), [(1, 1e-3), (2, 1e-3), (4, 0.05), (8, 1e-5)])
def test_tangents_give_the_values_and_the_gradients_of_the_formula(axes, error):
    rng = np.random.default_rng(axes)
    vectors, amplitudes = rng.normal(0, 1.5, (axes, 5)), rng.normal(0, 0.3, (10 + axes, 2))
    places = torch.tensor(PLACES[:, :axes], requires_grad=True)
    phases = places @ torch.tensor(vectors)
    wanted = torch.cat([phases.cos(), phases.sin(), places], dim=1) @ torch.tensor(amplitudes)
    waves = Waves(vectors, amplitudes, np.zeros(2))
    found = torch.tensor(waves.tangents(PLACES[:, :axes]))
    assert (found[:, 0] - wanted).abs().max() < error
    assert waves.quickly_at(PLACES[:, :axes]) == pytest.approx(found[:, 0].numpy())
    (slopes,) = torch.autograd.grad(wanted[:, 1].sum(), places)
    assert (found[:, 1:, 1] - slopes).std() < 10 * error * slopes.std()


def test_the_frames_are_those_that_stored_masks_were_trained_on():
    image = 1.1 + np.sin(np.outer(np.arange(64) / 7, np.sqrt(np.arange(40) + 1)))
    (frames,) = frames_of(image[None])
    assert frames[[0, 7, 19], [0, 13, 31]] == pytest.approx(
        [-0.616019, 1.437472, -1.066159], abs=1e-5
    )
    assert frames_of(1e-4 * image[None])[0] == pytest.approx(frames, abs=1e-5)
