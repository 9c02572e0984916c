"""The simulated backend's axes, and its way to another process."""

import pickle
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from mesoq.errors import FaultError, InputError
from mesoq.instruments import ComputedConductor, Journal, open_conductor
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


DOT = Path(str(files("mesoq.stations") / "dot.yaml"))


def test_the_dot_shows_its_backlash_and_both_channels_noise(tmp_path):
    station = edit(Path(shutil.copy(DOT, tmp_path)), ("0.0002", "0"), ("0.001 ", "0 "))
    rising = np.linspace(-0.6, -0.4, 2000)[:, None] * np.ones(8)
    with open_conductor(station) as conductor:
        read = conductor.measure_channels(rising, ["hall"])
        noise = (read - conductor.dot.signals(rising - 0.00025))[1:] / [0.01, 1e-8]
        assert noise.T @ noise / len(noise) == pytest.approx(np.eye(2), abs=0.12)


def test_a_resumed_run_finds_the_dot_as_it_left_it(tmp_path):
    volts = patterns(700, gates=8, reach=0.1) - 0.5

    def run(file, stages):
        with open_conductor(DOT) as conductor, Journal(tmp_path / file, conductor) as journal:
            return [journal.measure(stage, volts) for stage in stages]

    whole = run("whole.db", "abc")
    run("broken.db", "ab")
    assert np.array_equal(run("broken.db", "abc"), whole)
    assert np.std(whole[0] - whole[2]) > 1.1 * np.sqrt(2) * 0.01  # more than the read noise


def test_whatever_is_computed_is_called_simulated():
    class Line(ComputedConductor):
        def answer(self, patterns):
            return patterns[:, 0]

    gates = {"g": {"range_V": [0, 1], "operating_point_V": 0, "swing_V": 0}}
    with Line("line", sample="line", cooldown="none", gates=gates) as conductor:
        assert conductor.describe()["simulated"] is True


def test_an_answer_cannot_change_its_patterns_and_a_wrong_shape_is_named():
    class InMillivolts(ComputedConductor):
        def answer(self, patterns):
            patterns *= 1000
            return patterns[:2, 0]

    gates = {"g": {"range_V": [0, 1], "operating_point_V": 0, "swing_V": 0}}
    with InMillivolts("line", sample="line", cooldown="none", gates=gates) as conductor:
        (chunk,) = conductor.stream([[0.1], [0.2]])
        assert chunk.volts.tolist() == [[0.1], [0.2]]
        with pytest.raises(FaultError, match=r"must answer \(3,\), not \(2,\)"):
            conductor.measure([[0.1], [0.2], [0.3]])
