"""``mesoq check`` finds a setting that cannot be read, before a run would stumble on it."""

import re

import pytest
from click.testing import CliRunner

from mesoq.commands import check
from mesoq.errors import InputError
from tests.instruments.rig import patterns

AXES = {"magnet": True, "magnet_rate": 50.0, "heater": True, "thermal_time": 0.01, "bias": True}
TARGETS = {"field": 0.1, "temperature": 0.1, "bias": 5e-5}
# These fetch data, or empty the queue of errors, and tell no setting.
NO_SETTINGS = r"SOUR\d:LIST:VOLT\?|SYST:ERR:ALL\?|CAPTUREGET\?|TRCB\?"


def run_check(lab):
    return CliRunner().invoke(check.command, ["--station", str(lab.station)])


def listen(lab):
    """The set that gets each question to any instrument from now on, without a channel's number."""
    heard = set()

    def noting(name, respond):
        def note(command):
            if "?" in command and not re.match(NO_SETTINGS, command):
                heard.add((name, re.sub(r"^SOUR\d+", "SOUR", command)))
            return respond(command)

        return note

    for name, server in lab.servers.items():
        server.device.respond = noting(name, server.device.respond)
    return heard


@pytest.mark.parametrize(
    "options",
    [
        {"trigger_cable": True, **AXES},
        {"trigger_cable": True, "lockin": "sr830", "drains": 2},
        {"rack": "gs200", "bias": True},
        {"rack": "dc", "bias": True},
    ],
    ids=["sr860", "sr830", "gs200", "dc"],
)
def test_a_run_asks_for_no_setting_that_the_check_has_not_read(rig, options):
    lab = rig(**options)
    heard = listen(lab)
    assert run_check(lab).exit_code == 0
    assert set(lab.writes) <= {'DISPLAY:TEXT ""'}  # from the multimeter's driver
    checked = heard.copy()
    with lab.open() as conductor:
        conductor.measure(patterns(8, reach=0.01))
        conductor.ramp({axis: TARGETS[axis] for axis in conductor.axes})
    assert heard - checked == set()
    assert not lab.options.trigger_cable or lab.dac.device.lists_played


@pytest.mark.parametrize(
    ("name", "question"),
    [
        ("dac", "sour1:list:dwel?"),
        ("lockin", "OFLT?"),
        ("magnet", "RAMP:RATE:SEG?"),
        ("fridge", "RAMP? 0"),
    ],
)
def test_a_setting_that_cannot_be_read_is_named_with_its_instrument(rig, name, question):
    lab = rig(trigger_cable=True, terminals=2, **AXES)
    device = lab.servers[name].device
    respond = device.respond
    device.respond = lambda command: "?" if command == question.upper() else respond(command)
    result = run_check(lab)
    assert isinstance(result.exception, InputError)
    assert re.search(f"{name} does not answer.*{re.escape(question)}", str(result.exception))
    assert lab.writes == []


def test_other_circuit_engines_are_not_tried_for_a_named_file_that_uses_none(simulator):
    result = CliRunner().invoke(check.command, ["--station", str(simulator)])
    assert result.output.endswith("range 0 to 20 K\nNo problems found.\n")
