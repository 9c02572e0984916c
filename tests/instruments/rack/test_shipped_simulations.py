"""Our code against the pyvisa-sim files that ship with the drivers, which others wrote."""

import re
from importlib.resources import files

import pytest
import pyvisa
from ruamel.yaml import YAML

from mesoq.errors import FaultError, InputError
from mesoq.instruments import open_conductor
from mesoq.instruments.cryostat.qdac2 import QDac2
from tests.instruments.rack.stand_ins import read_with, say
from tests.instruments.rig import patterns

FIELD = "axes: {{field: {{source: {}, unit: T, range: [-1, 1]}}}}"
HEAT = "axes: {{heat: {{source: sim.{}.setpoint, sensor: sim.{}.temperature, unit: K, {}}}}}"
LIMITS = "range: [0.01, 200], rate_per_s: 1, tolerance: 0.1"


def simulate(lab, driver, file, board=1, lacking=()):
    """Add the instrument ``sim``, with answers to the questions that its file is ``lacking``."""
    spec = YAML().load(files("qcodes.instrument.sims") / f"{file}.yaml")
    device = spec["devices"]["device 1"]
    device["dialogues"] += [{"q": question, "r": reply} for question, reply in lacking]
    copy = lab.folder / f"{file}-{len(lacking)}.yaml"
    YAML().dump(spec, copy)
    ending = ', terminator: "\\n"' if file == "AMI430" else ""
    address = f"GPIB::{board}::INSTR"
    if file == "MercuryiPS":  # whose driver wants a socket
        address = "TCPIP::127.0.0.1::1::SOCKET"
        spec["resources"] = {address: {"device": "device 1"}}
        device["eom"]["TCPIP SOCKET"] = device["eom"]["GPIB INSTR"]
        YAML().dump(spec, copy)
    entry = (
        f"  sim: {{type: qcodes.instrument_drivers.{driver}, address: '{address}', "
        f"init: {{timeout: 0.05, visalib: '{copy}@sim'{ending}}}}}\n"
    )
    return lab.edit(("  fridge:\n", entry + "  fridge:\n"))


def test_an_ami_430_is_read_and_does_not_ramp_to_a_target_that_it_has_not_taken(rig):
    lab = say(rig(terminals=2), FIELD.format("sim.field"))
    simulate(lab, "american_magnetics.AMIModel430", "AMI430", lacking=[("RAMP:RATE:SEG?", "1")])
    with lab.open() as conductor:
        assert conductor.problems() == []
        assert conductor.ramp_seconds({"field": conductor.field() + 0.22}) == pytest.approx(2)
        with pytest.raises(FaultError, match="did not take the target"):  # the file's stays at 0
            conductor.field(0.25)


@pytest.mark.parametrize(("status", "problem"), [(None, "PSU:STAT'"), ("100", "reports a quench")])
def test_a_mercury_must_tell_its_status(rig, status, problem):
    lab, asked = say(rig(terminals=2), FIELD.format("sim.GRPZ.field")), "READ:DEV:GRPZ:PSU:STAT"
    lacking = [(asked, f"STAT:{asked[5:]}:{status}")] if status else []
    with simulate(
        lab, "oxford.OxfordMercuryiPS", "MercuryiPS", lacking=lacking
    ).open() as conductor:
        assert problem in conductor.problems()[0]


@pytest.mark.parametrize(
    ("model", "board", "heater", "other", "followed"),
    [(372, 3, "sample_heater", "ch01", "ch02"), (336, 2, "output_1", "A", "B")],
)
def test_a_lake_shore_is_asked_which_sensor_it_follows(rig, model, board, heater, other, followed):
    lab = say(rig(terminals=2), HEAT.format(heater, other, LIMITS))
    lacking = [("RAMP? 0", "0,0")] if model == 372 else []
    simulate(lab, f"Lakeshore.LakeshoreModel{model}", f"lakeshore_model{model}", board, lacking)
    with lab.open() as conductor, pytest.raises(InputError, match=f"regulates on {followed},"):
        conductor.heat(4)
    with lab.edit((f"sim.{other}.", f"sim.{followed}.")).open() as conductor:
        assert conductor.problems() == []


def test_a_keysight_multimeter_reads(rig):
    lab = read_with(rig(terminals=2), "{signal: sim.volt, settling_s: 0, scale_e2_h: 2}")
    lacking = [("SENSe:VOLTage:DC:NULL:STATe?", "0"), ("CALCulate:SCALe:STATe?", "0")]
    with simulate(
        lab, "Keysight.Keysight34465A", "Keysight_34465A", 1, lacking
    ).open() as conductor:
        assert "trigger source at IMM" in conductor.problems()[0]
        conductor.instruments["sim"].trigger.source("IMM")
        assert conductor.conductance() == 2 * conductor.instruments["sim"].volt() != 0


def test_a_gs200_that_does_not_tell_its_range_is_named_with_that_question(rig):
    bias = "{source: sim.voltage, unit: V, range: [-1, 1], max_step: 0.1, rate_per_s: 1}"
    lab = simulate(
        say(rig(), f"axes: {{bias: {bias}}}"), "yokogawa.YokogawaGS200", "Yokogawa_GS200"
    )
    with open_conductor(lab.station, tolerant=True) as conductor:
        assert re.match(r"sim does not answer.*:SOUR:RANG\?", conductor.problems()[0])


def test_the_qdac_simulation_takes_every_command_that_we_send(rig, monkeypatch):
    """It checks syntax only, and lacks some questions whose commands it has."""
    sent, commands = set(), QDac2.commands
    monkeypatch.setattr(QDac2, "commands", lambda dac, line: sent.add(line) or commands(dac, line))
    lab = rig(trigger_cable=True, lockin="sr830", leftovers=True)
    with lab.open() as conductor:
        conductor.measure(patterns(8))
    file = files("qcodes_contrib_drivers.sims") / "QDAC2.yaml"
    ends = {"read_termination": "\n", "write_termination": "\n"}
    unknown = set()
    with pyvisa.ResourceManager(f"{file}@sim").open_resource("GPIB::1::INSTR", **ends) as sim:
        for line in {line.rstrip("\n").partition("#")[0].lower() for line in sent - {"*IDN?\n"}}:
            sim.write(line + "0.1" if line.endswith("list:volt ") else line)
            sim.write("*IDN?")
            for reply in iter(sim.read, "QDevil, QDAC-II, A001234, 11-1.14"):
                if "Undefined header" in reply:
                    unknown.add(re.sub(r"^sour\d+:|\d", "", line))
    assert lab.dac.device.lists_played
    lacking = r"(list:(dir|coun|dwel)|\w+:mark:\w+|outp:trig:sour)\?"
    assert {line for line in unknown if not re.fullmatch(lacking, line)} == set()
