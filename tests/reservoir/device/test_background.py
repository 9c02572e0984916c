"""The separation of fluctuations from a background, on samples whose parts are known."""

import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.reservoir.device.background import separate
from mesoq.simulators import Wire
from mesoq.simulators.dot import Dot


def grid(reach, points=30):
    line = np.linspace(-reach, reach, points)
    return np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)


def sweeps_and_table(gates, swing, reach):
    sweeps = [np.outer(np.linspace(-swing, swing, 65), gate) for gate in np.eye(gates)]
    return np.vstack([*sweeps, np.random.default_rng(0).uniform(-reach, reach, (128, gates))])


def twice(values, noise):
    return values + np.random.default_rng(1).normal(0, noise, (2, len(values)))


@pytest.mark.parametrize("open_e2_h", [30, 300])
def test_the_dots_fluctuations_come_out_however_steep_its_background(open_e2_h):
    dot, volts = Dot(4, open_e2_h=open_e2_h), sweeps_and_table(4, 0.15, 0.09) - 0.5
    found = separate(volts, twice(dot.signals(volts)[:, 0], 0.01))
    assert found.fluctuation == pytest.approx(0.1, rel=0.2)
    assert np.std(found.background(volts) - dot.background(volts)) < 0.06


def test_a_map_with_holes_and_a_gate_that_stands_still_loses_its_background():
    dot, volts = Dot(3), np.column_stack([grid(0.15), np.zeros(900)]) - 0.5
    values = dot.signals(volts)[:, 0]
    values[700:] = np.nan
    found = separate(volts, values)
    assert found.fluctuation == pytest.approx(0.1, rel=0.2)
    assert np.std((found.background(volts) - dot.background(volts))[:700]) < 0.05


def test_a_pinch_off_is_not_taken_for_fluctuations():
    volts = sweeps_and_table(2, 0.4, 0.15)
    found = separate(volts, twice(Wire(gates=2, pinch_off=-0.45).conductance(volts), 0.002))
    assert found.fluctuation == pytest.approx(Wire(gates=2).conductance(grid(0.4)).std(), rel=0.3)


@pytest.mark.parametrize(
    "sample",
    [
        lambda v: 40 * np.prod((1 + np.tanh((v + 0.1) / 0.15)) / 2, axis=1),
        lambda v: 50 * v[:, 0] * v[:, 1],
        lambda v: 5 * np.tanh(v[:, 0] / 0.03),
        lambda v: np.zeros(len(v)),
    ],
)
def test_a_classical_sample_is_all_background(sample):
    volts = grid(0.4)
    found = separate(volts, twice(sample(volts), 0.01))
    assert found.fluctuation == 0
    assert np.std(found.background(volts) - sample(volts)) < 0.01


def test_too_few_readings_are_refused():
    with pytest.raises(InputError, match="needs 16 readings, not 9"):
        separate(grid(1, 3), np.arange(9))
