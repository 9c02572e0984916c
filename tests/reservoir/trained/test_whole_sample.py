"""Many gates, further channels and slow noise, on samples whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.calibration import calibrate
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.trained.applying import Applier
from mesoq.reservoir.trained.findings import unlearnt
from mesoq.reservoir.trained.method import TrainedMasks
from mesoq.reservoir.trained.surface import Surface
from mesoq.simulators import Wire
from tests.reservoir.devices import dead, raster

WIRE = Wire(terminals=3)
WHOLE = PatternChoice("trained", max_patterns=900, active_gates=3, channels=["faint", "dead"])
ROWS = np.random.default_rng(0).uniform(-1, 1, (500, 3))
SIGNS = (ROWS[:, 0] * ROWS[:, 1] > 0).astype(int)
QUADRANTS = Task(ROWS, SIGNS, [Split(np.arange(300, 500), [np.arange(60)])])


class Sample:
    """A wire with a channel in microvolts and a dead one. ``shift`` moves its gates, by reading."""

    def __init__(self, shift=lambda stage, count: 0.0, working=(1, 1, 1, 1)):
        self.shift, self.working, self.batches = shift, working, {}
        self.rng = np.random.default_rng(0)
        self.probe = Probe(self.measure, raster, np.zeros(4), np.full(4, 0.4))

    def measure(self, stage, volts, how=None, channels=()):
        self.batches[stage] = volts
        shift = np.reshape(self.shift(stage, np.arange(len(volts))), (-1, 1))
        terminals = WIRE.terminal_conductances((volts + shift) * self.working)
        exact = np.c_[terminals.sum(axis=1), terminals[:, 0], np.zeros(len(volts))]
        readings = self.rng.normal(exact, 0.01) * [1, 1e-6, 1]
        return readings if channels else readings[:, 0]

    def fit(self, choice=WHOLE, names=("device",), readings=3):
        device = CalibratedDevice.prepare(self.probe, choice)
        method = TrainedMasks(Settings(choice, 4, readings=readings))
        return method.fit(QUADRANTS, {name: device.responder(name) for name in names})


def test_three_gates_and_a_faint_channel_compute_and_a_dead_channel_adds_nothing():
    sample = Sample()
    fits = sample.fit(replace(WHOLE, amplitude=0.07), ("device", "no_device"))
    accuracy = {name: np.mean(fit.test == SIGNS[300:]) for name, fit in fits.items()}
    assert accuracy["device"] > 0.88 and accuracy["no_device"] < 0.75
    network, found = fits["device"].model.network, fits["device"].details["channels"]
    weights = network.readout.weights.reshape(3, 3, -1)
    assert weights[:, :2].all() and not weights[:, 2].any()
    assert [channel["responds"] for channel in found.values()] == [True, True, False]
    for name in ("conductance", "faint"):
        allowed = np.hypot(found[name]["white_noise"], 0.15 * found[name]["fluctuation"])
        assert found[name]["applied_error"] < allowed
    control = fits["no_device"].model.network
    assert (control.masks.shape, control.readout.weights.shape) == ((3, 9), (9, 2))

    applied = sample.batches["test items, split 1, block 1"]
    assert (len(applied), np.count_nonzero(np.ptp(applied, axis=0))) == (600, 3)
    closer = sample.batches["lines where the masks go, split 1"]
    first = sample.batches["table"][: len(closer)]
    gaps = [
        abs(applied[:, None] - lines).max(axis=2).min(axis=1).mean() for lines in (first, closer)
    ]
    assert gaps[1] < 0.8 * gaps[0]


@pytest.mark.parametrize("drift", [None, "walk", "slow", "hum"])
def test_lines_on_a_dead_device_give_a_flat_model(drift):
    for seed in range(3):
        choice = replace(WHOLE, channels=(), max_patterns=400)
        device = CalibratedDevice.prepare(dead(seed, drift), choice, calibrate(dead(seed)))
        assert not device.responds
        assert not Surface.measured(device.volts, device.table).live.any()


def test_a_jump_among_the_first_lines_has_them_flown_again():
    calm = Sample()
    jumping = Sample(lambda stage, n: 0.02 * ((n > 400) if stage == "table" else "again" in stage))
    for sample in (calm, jumping):
        assert CalibratedDevice.prepare(sample.probe, WHOLE).responds
        assert ("table, again" in sample.batches) == (sample is jumping)


def test_a_sample_too_rich_for_its_budget_is_said_to_be_so():
    said = []
    for amplitude in (0.03, 0.4):
        choice = replace(WHOLE, active_gates=4, amplitude=amplitude, max_patterns=400)
        device = CalibratedDevice.prepare(Sample().probe, choice)
        said.append(unlearnt(Surface.measured(device.volts, device.table)))
    assert not said[0] and "smaller --amplitude" in said[1][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"active_gates": 5}, "needs 5 gates, and 4 may be driven"),
        ({"encoding": "masked"}, "need --encoding trained"),
        ({"passes": 4}, "no --passes"),
        ({"max_patterns": 100}, "--max-patterns of 384"),
    ],
)
def test_bad_settings_are_refused_before_anything_moves(settings, message):
    sample = Sample()
    with pytest.raises(InputError, match=message):
        CalibratedDevice.prepare(sample.probe, replace(WHOLE, **settings))
    assert not sample.batches


def test_more_gates_than_respond_are_refused_after_the_calibration():
    sample = Sample(working=(1, 0, 0, 1))
    with pytest.raises(InputError, match="the calibration found 2: g1, g4"):
        CalibratedDevice.prepare(sample.probe, WHOLE)
    assert "table" not in sample.batches


@pytest.fixture(scope="module")
def surface():
    device = CalibratedDevice.prepare(Sample().probe, replace(WHOLE, max_patterns=2400))
    return Surface.measured(device.volts, device.table)


@pytest.mark.parametrize(
    ("shift_V", "start", "stop", "is_change"),
    [
        (0.0, 0, 0, False),
        (0.003, 200, 500, False),  # a fluctuator
        (0.003, 700, 1000, True),  # the same step, which has not come back
        (0.02, 200, 500, True),  # too large to compute through
        (0.01, 950, 1000, True),
    ],
)
def test_only_what_slow_noise_cannot_explain_is_a_change(surface, shift_V, start, stop, is_change):
    sample = Sample(lambda stage, n: shift_V * ((start <= n) & (n < stop)))
    applier, rng = Applier(sample.probe, WHOLE.channels, surface), np.random.default_rng(0)
    applier.read("test", rng.uniform(-0.6, 0.6, (125, 8, 3)), rng)
    change = applier.change()
    assert (change is not None) == is_change
    if change:
        assert change.at == pytest.approx(start, abs=30)
        sample.shift = lambda stage, n: shift_V * (stop == 1000)
        assert applier.confirms("test", change, rng)


def test_a_model_that_is_poor_in_one_corner_is_no_change(surface):
    sample, rng = Sample(), np.random.default_rng(0)
    sample.shift = lambda stage, n: 0.02 * (sample.batches[stage].max(axis=1) > 0.035)
    applier = Applier(sample.probe, WHOLE.channels, surface)
    applier.read("test", rng.uniform(-0.5, 0.5, (100, 8, 3)), rng)
    applier.read("corner", rng.uniform(0.8, 0.9, (10, 8, 3)), rng)
    assert not applier.confirms("corner", applier.change(), rng)


@pytest.mark.parametrize(("lasts", "again"), [(False, 0), (True, 128)])
def test_items_are_applied_again_only_if_a_small_step_lasts(lasts, again, hasty):
    def shift(stage, n):
        if stage.endswith("block 1"):
            return 0.003 * (n > 700)
        later = "block" in stage or "table 2" in stage
        return 0.003 * later * (lasts or (n < 100) * stage.endswith("block 2"))

    choice = PatternChoice("trained", max_patterns=1600)
    (fit,) = Sample(shift, working=(1, 1, 0, 0)).fit(choice, readings=16).values()
    assert fit.details["items_applied_again"] == again
