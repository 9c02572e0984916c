from dataclasses import replace

import numpy as np
import pytest

from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.task import Settings
from mesoq.reservoir.temporal.capacity import CapacityTask
from mesoq.reservoir.temporal.encodings import Bits, delayed, untrained_encoding
from mesoq.reservoir.temporal.model import RowMethod, RowModel
from mesoq.reservoir.temporal.narma import draw_narma
from tests.reservoir.devices import dead, live


def series(order, steps=4000, seed=0):
    return draw_narma(order, steps, np.random.default_rng(seed))


def fitted(own, probe, choice, window, nodes, name="device"):
    """The model, its outputs at every step, and the responder."""
    responder, task = CalibratedDevice.prepare(probe, choice).responder(name), own.task(window)
    fit = RowMethod(Settings(choice, 4, nodes)).fit(task, {name: responder})[name]
    return fit.model, own.outputs(fit), responder


def test_the_systems_obey_their_equations():
    u, y = (two := series(2)).inputs, two.targets
    assert set(u) == {0, 0.5}
    assert y[2:] == pytest.approx(0.4 * y[1:-1] * (1 + y[:-2]) + 0.6 * u[2:] ** 3 + 0.1)
    u, y = (ten := series(10)).inputs, ten.targets
    for t in (10, 777):
        expected = y[t - 1] * (0.3 + 0.05 * sum(y[t - 10 : t])) + 1.5 * u[t] * u[t - 9] + 0.1
        assert y[t] == pytest.approx(expected)


def test_a_diverged_series_is_drawn_again():
    drawn = [series(10, 40_000, seed) for seed in range(25)]
    assert sum(own.discarded for own in drawn) > 0
    assert max(own.targets.max() for own in drawn) < 2


@pytest.mark.parametrize(("bits", "nrmse"), [(4, 0.19), (5, 0.133), (8, 0.043)])
def test_the_floor_of_narma2(bits, nrmse):
    floor = series(2, 40_000).floor(Bits(bits, 1, 0.25))
    assert floor["test_nrmse"] == pytest.approx(nrmse, rel=0.04)


@pytest.mark.parametrize("sampling", ["table", "every"])
@pytest.mark.parametrize("encoding", ["masked", "pixels"])
def test_a_dead_device_learns_nothing_of_a_series(encoding, sampling):
    own, choice = series(2), PatternChoice(encoding, sampling, voltages=40)
    scores = {}
    for name, probe in (("live", live()), ("dead", dead(0, "linear"))):
        scores[name] = own.scores(fitted(own, probe, choice, 10, 40)[1])["test_nrmse"]
    assert scores["live"] < 0.21
    assert scores["dead"] > 0.98


def test_no_test_target_and_no_later_input_reaches_an_output():
    own, choice = series(10), PatternChoice()
    changed = replace(own, inputs=own.inputs.copy(), targets=own.targets.copy())
    changed.targets[own.test] = 0
    changed.inputs[3000:] = 0.1
    before, after = (fitted(one, live(), choice, 20, 90)[1] for one in (own, changed))
    assert np.array_equal(before[100:3000], after[100:3000])
    assert not np.allclose(before[3000:], after[3000:])


def test_a_model_predicts_what_it_did_in_training():
    own, choice = series(10), PatternChoice()
    model, outputs, responder = fitted(own, live(), choice, 20, 90, "digital")
    stored = RowModel.from_arrays(model.arrays())
    assert stored.predict(own.task(20).inputs, responder)[100:, 0] == pytest.approx(outputs[100:])


def capacities(probe, encoding="pixels"):
    choice = PatternChoice(encoding, voltages=40)
    task = CapacityTask.draw(6000, 6, 4, encoding == "pixels", np.random.default_rng(0))
    inputs = delayed(task.inputs, 6)
    uses = untrained_encoding(choice, 4, 50, inputs).uses(inputs)
    device = CalibratedDevice.prepare(probe, choice).responder()
    features, _ = device.read_rows(0, uses, np.arange(task.first_test, 6000))
    return task.by_degree_and_delay(task.capacities(features)[0])


def test_four_binary_gates_hold_each_of_their_fifteen_functions():
    table = capacities(live())
    assert table.sum(axis=1) == pytest.approx([4, 6, 4, 1], abs=0.05)
    assert table.sum(axis=0) == pytest.approx([1, 2, 4, 8, 0, 0], abs=0.05)


@pytest.mark.parametrize("encoding", ["masked", "pixels"])
def test_a_dead_device_has_no_capacity(encoding):
    assert capacities(dead(0, "slow"), encoding).sum() == 0


def test_the_capacity_of_known_features():
    task = CapacityTask.draw(20_000, 3, 2, False, np.random.default_rng(0))
    u = delayed(task.inputs, 3)
    noisy = u[:, 0] + np.random.default_rng(1).normal(0, 3**-0.5, len(u))
    found, by_step = task.capacities(np.column_stack([noisy, u[:, 1] * u[:, 2], u[:, 2] ** 2]))
    assert by_step.mean() == pytest.approx(found.sum())
    expected = {(0,): 0.5, (1, 2): 1, (2, 2): 1}
    assert found == pytest.approx([expected.get(term, 0) for term in task.terms], abs=0.02)
