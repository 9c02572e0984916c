"""Any meter as the readout, and the settings that would falsify a reading."""

import numpy as np
import pytest

from mesoq.errors import FaultError, InputError
from mesoq.instruments import Reading, Readings, check_entry
from mesoq.instruments.rack.meters import Filter
from mesoq.instruments.rack.readout import SIEMENS, phase_problems
from mesoq.instruments.rack.srs import notch_loss
from tests.instruments.rack.stand_ins import Demodulator, SourceMeter, add, read_with, say
from tests.instruments.rig import patterns

MFLI = (
    "{signal: 'mfli.demods[0].sample', time_constant_s: 'mfli.demods[0].timeconstant', "
    "poles: 'mfli.demods[0].order', overload: mfli.clips, gain_V_per_A: 1, sign: 1, "
    "excitation_V: 1e-5, series_resistance_ohm: 1000}"
)


@pytest.mark.parametrize(
    ("poles", "to_percent", "to_per_mille"),
    [(1, 4.61, 6.91), (2, 6.64, 9.23), (3, 8.41, 11.23), (4, 10.05, 13.06)],
)
def test_settling_times_are_those_of_rc_filters(poles, to_percent, to_per_mille):
    assert Filter(1.0, poles).settling_time(0.01) == pytest.approx(to_percent, abs=0.006)
    assert Filter(1.0, poles).settling_time(0.001) == pytest.approx(to_per_mille, abs=0.006)


def test_a_multimeter_reads_the_sample_with_a_further_channel_beside_it(rig):
    lab, volts = rig(rack="dc", noise=0.0), patterns(3)
    say(lab, "channels: {mixer: {parameter: fridge.ch06.temperature, unit: mK, scale: 1000}}")
    with lab.open() as conductor:
        readings = Readings.joined(list(conductor.stream(volts)))
        assert conductor.raw_units()["mixer"] == "mK"
        lab.inject("overload")
        lab.assert_true(volts[-1:], [conductor.conductance()])
    lab.assert_true(volts, readings.conductance)
    np.testing.assert_allclose(readings.raw["mixer"], 1000 * lab.sample.temperature, rtol=1e-3)


def test_a_dc_readout_follows_its_bias_through_either_sign(rig):
    lab = rig(rack="dc", bias=True, resistor=1e4, noise=0.0)
    with lab.open() as conductor:
        for bias in (5e-5, -5e-5):
            conductor.ramp({"bias": bias})
            assert conductor.conductance() == pytest.approx(2.58128, abs=2e-3)
    assert lab.breaches() == []


def test_a_demodulator_without_visa_is_a_meter_with_a_filter_and_an_overload_flag(rig):
    with read_with(add(rig(), "mfli", Demodulator), MFLI).open() as conductor:
        mfli = conductor.instruments["mfli"]
        assert conductor.settling_time() == pytest.approx(8.41e-3, rel=2e-3)
        assert conductor.response()[:2] == (1e-3, 3)
        mfli.overloads += [False, True]
        assert conductor.conductance() == pytest.approx(1 / 4000 / SIEMENS)
        assert mfli.overloads == []
        mfli.y = mfli.x
        with pytest.raises((FaultError, InputError), match="45 degrees out of phase"):
            conductor.conductance()


def test_a_parameter_can_be_the_conductance_itself(rig):
    lab = add(rig(), "meter", SourceMeter)
    read_with(lab, "{signal: meter.kelvin, settling_s: 0, offset: 0.02, scale_e2_h: 50}")
    with lab.open() as conductor:
        assert conductor.conductance() == pytest.approx(4)
        assert conductor.response() is None


def test_a_source_meter_whose_output_is_off_is_not_written_to(rig):
    lab = add(rig(on_exit="hold"), "meter", SourceMeter)
    with lab.edit(("dac.ch02.dc_constant_V", "meter.volt")).open() as conductor:
        meter = conductor.instruments["meter"]
        conductor.g2(0.01)
        meter.output("off")
        with pytest.raises(FaultError, match=r"COULD NOT PARK g2.*output of meter is off"):
            conductor.park()
        assert meter.levels == [0.0, 0.01]


@pytest.mark.parametrize(("degrees", "ohm"), [(40, 1e4), (60, 25_813.0), (60, 2e5)])
def test_a_wrong_phase_stops_a_run_before_anything_moves(rig, degrees, ohm):
    lab = rig(resistor=ohm, noise=0.0)
    lab.servers["probes"].device.settings["PHAS"] = str(degrees)
    with lab.open() as conductor, pytest.raises(InputError, match=r"voltage is \d+ degrees out"):
        conductor.measure(patterns(2))
    assert lab.writes == []


def test_two_resistors_give_the_gain_and_the_series_resistance_as_the_manual_says(rig):
    shown = []
    for ohm in (5e3, 5e4):
        lab = rig(terminals=2, resistor=ohm, gain_error=0.15, noise=0.0)
        with lab.edit(("ohm: 3000", "ohm: 0")).open() as conductor:
            shown.append(1 / (SIEMENS * conductor.conductance()))
    k = (5e4 - 5e3) / (shown[1] - shown[0])
    assert (k, k * shown[0] - 5e3) == pytest.approx((1.15, 3000), rel=1e-3)


def test_a_pinched_off_sample_may_have_any_phase():
    assert phase_problems(Reading(0.01, {"x": 1e-5, "y": 1e-4, "x_voltage": 1.0})) == []


@pytest.mark.parametrize(
    ("rack", "fault", "message"),
    [
        ("qdac2", "ratio", "ratio function"),
        ("qdac2", "dc_level", "DC level of 5 V"),
        ("qdac2", "own_reference", "probes runs on a reference of its own"),
        ("gs200", "own_reference", "probes runs on a reference of its own"),
        ("gs200", "notch", "line notch"),
        ("qdac2", "armed", "sine wave waits for the trigger ext1"),
    ],
)
def test_a_setting_that_falsifies_readings_is_refused(rig, rack, fault, message):
    lab = rig(rack=rack, terminals=4)
    for name in ("lockin", "probes"):
        lab.servers[name].device.settings["FREQ"] = "77"
    with lab.open() as conductor:
        assert conductor.problems() == []
        lab.inject(fault)
        with pytest.raises(InputError, match=message):
            conductor.measure(patterns(2))
    assert lab.writes == []


def test_a_notch_matters_only_near_the_mains():
    assert notch_loss(50, (1,)) == 1
    assert notch_loss(77, (1,)) == pytest.approx(0.1976, abs=1e-3)  # 1 / (1 + (Q (u - 1/u))^2)
    assert notch_loss(1777, (1, 2)) < 1e-3
    assert notch_loss(7, (1, 2)) < 0.01


BAD_KEYS = [
    ("signal: dmm.volt", "signal: dmm.volt\n        lockin: dmm", "or else signal"),
    ("        poles: 1\n", "", "needs settling_s, or else time_constant_s and poles"),
    ("excitation: bias", "excitation_V: 0", "no current would flow"),
    ("excitation: bias", "excitation: bais", "bais is no parameter, and no axis in V"),
    ("        excitation: bias\n", "", r"give excitation_V \(or excitation\)"),
    ("sign: -1", "sign: -1\n        scale_e2_h: 2", "replaces the circuit"),
    (", range: [-0.001, 0.001]", "", "axes.bias.range is missing"),
    (", rate_per_s: 0.002", "", "rate_per_s is missing"),
    ("ch03", "ch02", "g2 and bias share"),
    ("  bias: {", "  G1: {", "cannot be named G1"),
    ("tolerance: 0.002", "park: 1", "park goes with max_step"),
    ("range: [0.001, 3]", "range: [0.001, 1]", "temperature would trip the interlock fridge"),
    ("      gates:", "      trigger: {port: 1}\n      gates:", "trigger needs SR830 or SR86x"),
]


def test_a_slip_in_a_readout_or_an_axis_is_named_without_opening_anything(rig):
    lab = rig(rack="dc", bias=True, heater=True)
    clean = lab.station.read_text()
    for old, new, message in BAD_KEYS:
        lab.station.write_text(clean)
        with pytest.raises(InputError, match=message):
            check_entry(lab.edit((old, new)).station, "conductor")


@pytest.mark.parametrize("model", ["sr860", "sr830"])
def test_a_lockin_that_is_given_as_a_signal_has_its_settings_recorded(rig, model):
    lab = rig(terminals=2, lockin=model)
    read_with(lab, "{signal: lockin.X, settling_s: 0.01, scale_e2_h: -1000}")
    with lab.open() as conductor:
        recorded = conductor.conditions()["meters"]["lockin.X"]
        kept = conductor.station_snapshot()["instruments"]["lockin"]["parameters"]
    expected = pytest.approx([1777, 0.5, 1e-4])
    assert [recorded[key] for key in ("frequency_Hz", "amplitude_V", "time_constant_s")] == expected
    assert [kept[key]["value"] for key in ("frequency", "amplitude", "time_constant")] == expected


@pytest.mark.parametrize(
    ("options", "name", "commands", "problem"),
    [
        ({"rack": "dc"}, "dmm", ["SAMP:COUN 5"], "both counts at 1"),
        ({"rack": "dc"}, "dmm", ["TRIG:SOUR EXT"], "trigger source at IMM"),
        ({"rack": "dc"}, "dmm", ["CALC:SCAL:STAT ON"], "has its scaling on"),
        ({"lockin": "sr830"}, "lockin", ["OEXP 2,10,0"], "has an offset on Y"),
        ({}, "lockin", ["CRAT 1,1"], "divides Y"),
        ({"drains": 2}, "terminal1_lockin", ["RSRC 0"], "runs on a reference of its own"),
        ({"drains": 2}, "terminal1_lockin", ["RSRC 0", "FREQ 333", "HARM 2"], None),
    ],
)
def test_a_setting_left_on_a_meter_is_a_problem_if_it_falsifies(
    rig, options, name, commands, problem
):
    lab = rig(**options)
    for command in commands:
        lab.servers[name].device.respond(command)
    with lab.open() as conductor:
        found = conductor.problems()
    assert [problem in each for each in found] == ([True] if problem else [])


def test_a_channel_has_its_own_scale_and_a_slower_filter_sets_the_wait(rig):
    lab = rig(drains=2, noise=0)
    with lab.open() as conductor:
        wait_s, first = conductor.settling_time(), conductor.terminal1()
        assert conductor.response()
        lab.servers["terminal1_lockin"].device.press("OFLT 6")
        assert conductor.settling_time() == pytest.approx(10 * wait_s, rel=0.01)
        assert conductor.response() is None
    options = "\n    parameters: {X: {scale: 4, offset: 1e-6}}"
    address = f"address: {lab.servers['terminal1_lockin'].address}"
    with lab.edit((address, address + options)).open() as conductor:
        scale = conductor.settings.channels["terminal1"].scale
        by_qcodes = scale * conductor.instruments["terminal1_lockin"].X()
        assert conductor.terminal1() == pytest.approx(by_qcodes, rel=1e-4) != first
