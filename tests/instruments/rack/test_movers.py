"""Magnets and setpoints, through their stock drivers."""

import pytest

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments.cryostat.server import Server
from tests.instruments.rack.stand_ins import Mercury, say
from tests.instruments.rig import wait_for


def test_an_ami_in_kilogauss_and_minutes_moves_in_tesla_at_its_own_rates(rig):
    lab = rig(magnet=True, kilogauss=True, magnet_rate=2.0)
    with lab.edit(("unit: T, range: [-1, 1]", "unit: T, range: [-4, 4]")).open() as conductor:
        assert conductor.axes["field"].mover.seconds(-1, 4) == pytest.approx(4 / 2 + 1 / 1)
        conductor.ramp({"field": -0.2})
        assert conductor.axis_position()["field"] == lab.sample.field == pytest.approx(-0.2)
        conductor.should_stop = lambda: lab.sample.field > 0
        with pytest.raises(Aborted):
            conductor.ramp({"field": 4.0})
    assert lab.servers["magnet"].device.state == 3  # paused
    assert {write.split()[0] for write in lab.writes} == {"PAUSE", "CONF:FIELD:TARG", "RAMP"}


def test_a_magnet_that_may_not_move_is_refused_and_a_quench_stops_a_ramp(rig):
    lab = rig(magnet=True)
    with lab.open() as conductor:
        for fault, message in [("quench", "quench"), ("persistent", "persistent mode")]:
            lab.inject(fault)
            with pytest.raises(InputError, match=message):
                conductor.ramp({"field": 0.1})
            lab.heal()
        assert lab.writes == []
        conductor.should_stop = lambda: lab.sample.field > 0.02 and lab.inject("quench")
        with pytest.raises(FaultError, match="quench"):
            conductor.ramp({"field": 1.0})


def test_an_axis_must_suit_its_instrument(rig):
    lab = rig(magnet=True, heater=True)
    lab.edit(("unit: T,", "unit: mT,"), ("unit: K, rate", "unit: mK, rate"))
    with pytest.raises(InputError, match=r"in 'T', not 'mT'.*is in 'K', not 'mK'"):
        lab.open()
    lab.edit(("unit: mT,", "unit: T, rate_per_s: 0.1,"), ("unit: mK", "unit: K"))
    with lab.open() as conductor:
        assert conductor.problems() == [
            "axis field: magnet ramps at 0.5 T/s, above the rate_per_s of 0.1"
        ]


def test_a_temperature_has_arrived_when_its_sensor_has(rig):
    lab = rig(heater=True, thermal_time=0.03)
    with lab.open() as conductor:
        conductor.ramp({"temperature": 0.3})
        assert lab.sample.temperature == pytest.approx(0.3, abs=0.002)
        conductor.instruments["fridge"].sample_heater.output_range("off")
        with pytest.raises(InputError, match="heater of fridge is off"):
            conductor.ramp({"temperature": 0.5})


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("INTYPE 6,0,4,1,17,0,2", "ch06 of fridge has its units set to ohms"),
        ("OUTMODE 0,5,2,0,0,0,1", "regulates on ch02, and not on fridge.ch06.temperature"),
        ("OUTMODE 0,5,A,0,0,0,1", "regulates on its control input A"),
    ],
)
def test_a_heater_that_would_misread_its_setpoint_is_refused(rig, command, problem):
    lab = rig(heater=True)
    lab.servers["fridge"].device.respond(command)
    with lab.open() as conductor:
        assert problem in conductor.problems()[0]
        with pytest.raises(InputError, match=problem):
            conductor.ramp({"temperature": 0.1})
    assert lab.writes == []


def test_a_setpoint_that_ramps_is_waited_for_and_halted(rig):
    lab = rig(heater=True, thermal_time=0.03, leftovers=True)
    fridge = lab.servers["fridge"].device
    with lab.open() as conductor:
        conductor.ramp({"temperature": 0.3})
        assert lab.sample.temperature == pytest.approx(0.3, abs=0.002)
        fridge.respond("RAMP 0,1,0.1")
        assert conductor.ramp_seconds({"temperature": 0.4}) == pytest.approx(60, abs=2)
        conductor.should_stop = lambda: fridge.setpoint > 0.3
        with pytest.raises(Aborted):
            conductor.ramp({"temperature": 1.0})
    assert [change.volts for change in lab.seen][-1] == pytest.approx(0.3, abs=0.02)


def test_a_mercury_ramps_and_its_silent_refusals_are_heard(rig):
    lab = rig()
    supply = Mercury(lab.sample)
    server = Server(supply, "", lambda: None)
    entry = (
        "  ips: {type: qcodes.instrument_drivers.oxford.OxfordMercuryiPS, "
        f"address: '{server.address}', init: {{visalib: '@py'}}}}\n"
    )
    say(lab, "axes: {field: {source: ips.GRPZ.field, unit: T, range: [-1, 1]}}")
    try:
        with lab.edit(("  fridge:\n", entry + "  fridge:\n")).open() as conductor:
            assert conductor.ramp_seconds({"field": 0.5}) == pytest.approx(0.5, abs=0.1)
            conductor.ramp({"field": 0.1})
            assert supply.field == 0.1
            for key, value, message in [
                ("ACTN", "CLMP", "clamped"),
                ("SIG:SWHT", "OFF", "persist"),
                ("STAT", "00000001", "mismatch of its switch heater"),
            ]:
                before, supply.state[key] = supply.state[key], value
                with pytest.raises((InputError, FaultError), match=message):
                    conductor.ramp({"field": 0.2})
                supply.state[key] = before
            supply.refuses = True
            with pytest.raises(FaultError, match=r"did not take the target 0\.2 T"):
                conductor.ramp({"field": 0.2})
            conductor.g1(0.1)
            supply.state["STAT"] = "00000100"
            wait_for(lambda: lab.sample.volts[0] == 0)
            assert any("field_quench tripped" in event.message for event in conductor.events)
    finally:
        server.close()
