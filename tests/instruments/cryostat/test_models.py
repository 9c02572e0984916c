"""What each model of instrument can do behind a read-back that looks right."""

from itertools import cycle

import pytest

from mesoq.errors import FaultError, InputError
from mesoq.instruments import Reading
from mesoq.instruments.guard import clock
from mesoq.instruments.rack.readout import phase_problems
from tests.instruments.rig import patterns

pytestmark = pytest.mark.usefixtures("simulated_time")


def test_the_wait_covers_a_qdacs_dc_filter(rig):
    lab, volts = rig(noise=0.0, slew=1000.0, max_step=0.2), patterns(4, reach=0.02)
    with lab.open() as conductor:
        conductor.instruments["dac"].ch02.output_filter("dc")
        assert conductor.settling_time() == pytest.approx(0.0733 + 0.001, rel=1e-3)
        lab.assert_true(volts, conductor.measure(volts))


@pytest.mark.parametrize("generator", ["SINE", "SQU", "TRI", "AWG"])
def test_a_wave_on_a_gates_channel_is_refused(rig, generator):
    lab = rig()
    lab.dac.device.carry_out(f"SOUR2:{generator}:INIT", "SOUR3:SINE:INIT")  # channel 3 is no gate
    with lab.open() as conductor:
        (problem,) = conductor.problems()
        assert problem.startswith("gate g2") and "wave is running" in problem
        with pytest.raises(InputError, match="wave is running"):
            conductor.g1(0.1)
    assert lab.writes == []


@pytest.mark.parametrize(
    ("sensor", "change", "message"),
    [
        ("HIGH", ("1e-9]", "1e-9]"), "too coarse for 1e-09 A"),
        ("LOW", ("1e-9]", "1e-6]"), "ends below 1e-06 A"),
        ("LOW", ("read_current_A", "current_last_A"), "use read_current_A"),
    ],
)
def test_a_leakage_interlock_that_could_see_no_leak_is_refused(rig, sensor, change, message):
    lab = rig().edit(change)
    lab.dac.device.respond(f"SENS1:RANG {sensor}")
    with lab.open() as conductor, pytest.raises(InputError, match=f"leak_g1: .*{message}"):
        conductor.measure(patterns(1))
    assert lab.writes == []


@pytest.mark.parametrize("volts", [0.1, -0.1])
def test_a_gs200_at_its_current_limit_gives_no_reading(rig, volts):
    lab = rig(rack="gs200")
    source, respond = lab.dac.device, lab.dac.device.respond

    def shorted(command):
        is_limiting = command == ":STAT:COND?" and source.level
        return str(1 << (11 if volts > 0 else 10)) if is_limiting else respond(command)

    source.respond = shorted
    with lab.open() as conductor, pytest.raises(FaultError, match="g1: dac1 is at its current"):
        conductor.measure([[volts, 0.0]])
    lab.assert_parked()


@pytest.mark.parametrize(("bit", "message"), [(5, "cannot follow"), (6, "sync filter overload")])
def test_trouble_in_an_sr860s_sync_filter_counts_while_that_is_on(rig, bit, message):
    lab = rig()
    with lab.open() as conductor:
        lab.lockin.spoil_next = 1 << bit
        conductor.conductance()
        assert lab.lockin.readings == 1
        lab.lockin.settings["SYNC"] = "1"
        conductor.should_stop = lambda: setattr(lab.lockin, "spoil_next", 1 << bit)
        with pytest.raises(FaultError, match=message):
            conductor.conductance()


def test_an_sr860s_input_range_overloads_whatever_its_sensitivity(rig):
    lab = rig(resistor=1000.0)  # 12.5 mV
    lab.lockin.settings["IRNG"] = "4"
    with lab.open() as conductor, pytest.raises(FaultError, match="lockin reports an input over"):
        conductor.conductance()


def test_a_wandering_reference_is_no_change_of_settings(rig):
    lab, frequencies = rig(), cycle(["99.999", "100.001"])
    lab.lockin.settings["SYNC"], answer = "1", lab.lockin.respond
    lab.lockin.respond = lambda asked: next(frequencies) if asked == "FREQ?" else answer(asked)
    with lab.open() as conductor:
        assert conductor.settling_time() == pytest.approx(0.011, rel=1e-3)


@pytest.mark.parametrize(
    ("rack", "setting", "message"),
    [
        ("qdac2", {"ADVFILT": "1"}, "advanced filter"),
        ("qdac2", {"COFA": "1", "COFP": "5"}, "offset on X"),
        ("gs200", {"OEXP": "5.00,0"}, "offset on X"),
        ("gs200", {"HARM": "2"}, "first harmonic"),
    ],
)
def test_a_key_pressed_on_a_lock_in_during_a_batch_stops_it(rig, rack, setting, message):
    lab = rig(rack=rack)
    with lab.open() as conductor, pytest.raises(FaultError, match=message):
        conductor.should_stop = lambda: lab.lockin.settings.update(
            setting if lab.lockin.readings == 3 else {}
        )
        conductor.measure(patterns(9))
    assert lab.lockin.readings == 3


@pytest.mark.parametrize("rack", ["qdac2", "gs200"])
def test_a_knob_turned_during_the_wait_has_the_point_measured_again(rig, rack):
    lab, turns = rig(rack=rack, terminals=2, resistor=1e4, noise=0.0), ["SLVL 0.25"]
    respond = lab.lockin.respond

    def turn_before_the_first_reading(command):
        if command.startswith("SNAP") and turns:
            lab.lockin.press(turns.pop())
            clock.sleep(0.001)  # or 1% of the change would be left in the next reading
        return respond(command)

    lab.lockin.respond = turn_before_the_first_reading
    with lab.open() as conductor:
        assert conductor.conductance() == pytest.approx(2.58128, abs=0.02)
    assert lab.lockin.readings == 2


def test_a_phase_matters_unless_the_sample_is_pinched_off():
    assert phase_problems(Reading(0.01, {"x": 1e-5, "y": 1e-4})) == []
    assert "84 degrees" in phase_problems(Reading(0.5, {"x": 1e-3, "y": 1e-2}))[0]
    assert phase_problems(Reading(10.0, {"x": -1e-2, "y": 1e-3})) == []
