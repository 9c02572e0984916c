"""Each control is as strong as a referee would make it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import impostors, software
from mesoq.reservoir.comparison import compare
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.controls import Survey, cosines, voltage_sum
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.rivals import fit_rival
from mesoq.reservoir.study import Study
from mesoq.reservoir.tabular.examples import Examples
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.temporal.narma import draw_narma
from mesoq.simulators import Wire
from tests.reservoir.devices import live


def accuracy(name, task):
    return 1 - task.losses(fit_rival(name, task).test).mean()


@pytest.mark.parametrize("draw", range(4))
def test_digital_sees_every_direction_of_the_gates(draw):
    choice = PatternChoice()
    volts = choice.offsets(*np.ones((3, 2)))
    values = cosines(Survey(choice, volts), draw).values[:, None]
    for channel in values.T:
        slopes = np.reshape(np.gradient(channel.reshape(choice.grid(2).levels, -1)), (2, -1))
        least, most = np.linalg.eigvalsh(np.cov(slopes))
        assert least > 0.6 * most  # one plane wave has no slope along its crests


def test_the_background_is_the_smooth_part_with_the_samples_own_noise():
    def smooth(volts):
        return 30 * volts[:, 0] + 40 * volts[:, 0] * volts[:, 1]

    wire = Probe.simulated(Wire(gates=2, seed=1), 0.4, 0.01, 0)
    probe = replace(wire, measure=lambda stage, v, how=None: wire.measure(stage, v) + smooth(v))
    device = CalibratedDevice.prepare(probe, PatternChoice())
    background = device.responder("background")
    assert background.noise == pytest.approx(0.01, rel=0.05) and not background.applies
    left, ripples = (
        (table.passes.mean(axis=0) - smooth(device.volts)).reshape(-1, device.choice.grid(2).levels)
        for table in (background.table, device.table)
    )
    noise = background.table.passes - device.survey.separation.background(device.volts)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.1  # or training would mislead the test
    assert noise.std() == pytest.approx(0.01, rel=0.05)
    # The slowest ripples cannot be told from a background. Their bends can.
    assert left.std() < ripples.std() < 0.5 * smooth(device.volts).std()
    assert np.diff(left[:, ::6], 2).std() < 0.1 * np.diff(ripples[:, ::6], 2).std()


def test_software_has_trees_and_linear_has_logistic_regression():
    disc, channel = (
        impostors.held_out(*make(1500), 0) for make in (software.disc, software.channel)
    )
    assert accuracy("software", disc) > 0.93
    assert accuracy("linear", disc) < 0.6
    assert accuracy("linear", channel) > 0.99


def test_software_holds_where_a_test_row_passes_the_range_of_nearly_equal_columns():
    task = impostors.series(22)
    assert task.losses(fit_rival("software", task).test).mean() < 0.15**2


@pytest.mark.parametrize("name", ["linear", "software"])
def test_no_test_item_takes_part_in_a_rival_which_can_be_copied(name):
    task = impostors.series(0, 800)
    inputs, targets = task.inputs.copy(), task.targets.copy()
    inputs[task.tested], targets[task.tested] = 7, -3
    other = fit_rival(name, replace(task, inputs=inputs, targets=targets))
    copied = pickle.loads(pickle.dumps(other.predict))
    assert copied(task.inputs)[task.tested] == pytest.approx(fit_rival(name, task).test)


def test_a_rare_class_is_found_and_tells_the_device_from_a_linear_model():
    inputs = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    rare = (np.hypot(*inputs.T[:2]) < 0.23).astype(int)  # one in twenty-five
    task, choice = impostors.held_out(inputs, rare, 0).balanced(), PatternChoice(max_patterns=400)
    study = Study.of(task, Settings(choice, 4, 100), CalibratedDevice.prepare(live(), choice))
    scores = {name: row["test_balanced_accuracy"] for name, row in study.scores().items()}
    assert min(scores["device"], scores["software"]) > 0.85  # always saying no gives 0.5
    assert scores["linear"] < 0.7
    assert compare([study.losses()])["linear"].better


def test_stand_ins_have_as_many_gates_and_channels_as_the_sample():
    choice = PatternChoice("trained", active_gates=4, channels=("hall", "drain"))
    volts = choice.offsets(*np.ones((3, 4)))
    for stand_in in (cosines, voltage_sum):
        values = stand_in(Survey(choice, volts), 0).values
        assert values.shape == (len(volts), 3) and np.linalg.matrix_rank(values) == 3


@pytest.mark.parametrize("seed", range(6))
def test_rivals_take_tiny_and_degenerate_tables(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(10, 30), rng.integers(1, 5)
    inputs = rng.integers(2, size=(rows, columns)) * rng.integers(2, size=columns) * 1e6
    targets = [np.arange(rows) % 5, (np.arange(rows) == 3) * 1, rng.normal(size=(rows, 2))][
        seed % 3
    ]
    task = Examples(inputs, targets, np.zeros(1, int)).task(seed, "holdout").balanced()
    for name in ("linear", "software"):
        assert np.isfinite(fit_rival(name, task).predict(inputs)).all()


def test_rivals_have_the_memory_that_the_computer_gives_the_masks():
    task = draw_narma(2, 1000, np.random.default_rng(0)).task(1)
    assert accuracy("linear", task) > 0.99  # R^2; the last input alone gives 0.66


def test_the_tests_labels_have_no_say_in_the_weights():
    labels = np.r_[np.arange(100) % 2, np.zeros(400, int)]
    assert Task.in_time(np.zeros((500, 1)), labels, 100).balanced().weights is None
