"""The simulated backend's axes, and its way to another process."""

import pickle

import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from mesoq.simulators import Wire
from tests.instruments.rig import edit, patterns

QUIET = ("noise_e2_h: 0.002", "noise_e2_h: 0")


def test_the_readings_follow_the_field_the_temperature_and_the_pinch_off(simulator):
    volts = patterns(5, gates=4, reach=0.6)
    edit(simulator, QUIET, ("modes: 30", "modes: 30\n        pinch_off: -0.5"))
    with open_conductor(simulator) as conductor:
        assert conductor.axis_position() == {"field": 0, "temperature": 0}
        cold_s = conductor.estimate(volts)
        conductor.ramp({"field": 0.5, "temperature": 1.0})
        expected = Wire(pinch_off=-0.5).conductance(volts, field_T=0.5, temperature_K=1.0)
        assert conductor.measure(volts) == pytest.approx(expected, abs=1e-9)
        assert conductor.estimate(volts) > 10 * cold_s


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("field: {unit: mT, range: [-1, 1]}", "unit must be 'T'"),
        ("field: {unit: T}", "range is missing"),
        ("temperature: {range: [-1, 1]}", "from 0 to 300"),
    ],
)
def test_an_impossible_axis_is_refused(simulator, axis, message):
    edit(simulator, ("noise_e2_h:", f"axes: {{{axis}}}\n      noise_e2_h:"))
    with pytest.raises(InputError, match=message):
        open_conductor(simulator)


def test_a_pickled_conductor_is_the_same_sample_under_the_same_conditions(simulator):
    volts = patterns(3, gates=4)
    with open_conductor(edit(simulator, QUIET)) as conductor:
        first = pickle.dumps(conductor)
        conductor.measure(volts)
        assert pickle.dumps(conductor) == first
        conductor.field(0.3)
        assert pickle.dumps(conductor) != first
        with pickle.loads(pickle.dumps(conductor)) as copy:
            assert copy.measure(volts).tolist() == conductor.measure(volts).tolist()


def test_terminals_are_channels_that_add_up_and_have_noise_of_their_own(simulator):
    names, volts = ["terminal3", "terminal1", "terminal2"], patterns(2000, gates=4)
    edit(simulator, ("modes: 30", "modes: 30\n        terminals: 3"))
    with open_conductor(simulator) as conductor:
        assert conductor.channels == conductor.raw_units() == dict.fromkeys(names, "e^2/h")
        shares = Wire(terminals=3).terminal_conductances(volts)[:, [2, 0, 1]]
        noise = conductor.measure_channels(volts, names) - np.c_[shares.sum(axis=1), shares]
        assert noise.T @ noise / len(noise) / 0.002**2 == pytest.approx(np.eye(4), abs=0.12)
        assert conductor.terminal1() == pytest.approx(shares[-1, 1], abs=0.01)
        with pytest.raises(InputError, match=r"named hall \(there are terminal1, terminal2, "):
            conductor.measure_channels(volts[:1], ["hall"])
        with pytest.raises(InputError, match="terminal1 is named twice"):
            conductor.measure_channels(volts[:1], ["terminal1", "terminal1"])
        assert conductor.position() == pytest.approx(volts[-1])
