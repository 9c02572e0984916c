"""What is opened and what is not, and living beside a notebook's own instruments."""

import json

import pytest
import qcodes

from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from tests.instruments.rack import stand_ins
from tests.instruments.rack.stand_ins import BaspiSP1060, SourceMeter, add, say

STOCK = "qcodes.instrument_drivers.stanford_research.SR860"


@pytest.fixture(autouse=True)
def _leave_nothing_open():
    before = qcodes.Station.default
    yield
    qcodes.Station.default = before
    for name in ("conductor", "dac", "dac1", "notes"):
        if qcodes.Instrument.exist(name):
            qcodes.Instrument.find_instrument(name).close()


def test_only_a_driver_that_is_known_or_vouched_for_is_opened(rig):
    lab = rig(terminals=2)
    lab.edit((STOCK, f"{stand_ins.__name__}.Plain")).open().close()
    with pytest.raises(InputError, match=r"Eager may write .* safe_to_open: \[lockin\]"):
        lab.edit(("Plain", "Eager")).open()
    assert lab.writes == []
    say(lab, "safe_to_open: [lockin]").open().close()
    assert lab.writes == ["SLVL 2"]


def test_a_driver_that_zeroes_its_outputs_is_used_only_if_it_is_open_already(rig):
    lab = add(rig(), "basel", BaspiSP1060).edit(("dac.ch02.dc_constant_V", "basel.volt"))
    with pytest.raises(InputError, match="zeroes and disables every channel"):
        lab.open()
    basel = BaspiSP1060("basel")
    basel.add_parameter("volt", unit="V", set_cmd=None, initial_cache_value=0.0)
    with lab.open() as conductor:
        assert conductor.instruments["basel"] is basel
        assert not conductor.can_reopen()
    basel.close()


@pytest.mark.parametrize("shared", [False, True])
def test_closing_every_instrument_parks_first(rig, shared):
    lab = rig()
    station = qcodes.Station(config_file=str(lab.station), default=False)
    if shared:
        station.load_instrument("dac", update_snapshot=False)
    station.load_instrument("conductor", update_snapshot=False).g1(0.1)
    qcodes.Instrument.close_all()
    lab.assert_parked()
    assert not qcodes.Instrument.exist("dac")


def test_an_instrument_can_be_loaded_after_the_conductor_that_uses_it(rig):
    station = qcodes.Station(config_file=str(rig(rack="gs200").station), default=False)
    conductor = station.load_instrument("conductor", update_snapshot=False)
    source = station.load_instrument("dac1", update_snapshot=False)
    conductor.g1(0.04)
    assert source.voltage() == 0.04
    conductor.close()


def test_the_opening_cell_can_be_run_again(rig):
    lab = rig(on_exit="hold")
    first = lab.open()
    first.g1(0.04)
    assert lab.open() is first
    with pytest.raises(InputError, match="in use"):
        open_conductor(lab.station, reuse=False)
    with pytest.raises(InputError, match="swing_v"):
        lab.edit(("swing_V: 0.4", "swing_v: 0.3")).open()
    assert first.g1() == 0.04
    with lab.edit(("swing_v", "swing_V")).open() as second:
        assert (second.swing[0], second.g1()) == (0.3, 0.04)
    assert [change.volts for change in lab.seen] == sorted(change.volts for change in lab.seen)


def test_a_labs_aliases_and_scales_are_kept_and_falsify_nothing(rig):
    lab = rig(terminals=2, resistor=1e4, noise=0.0).edit(
        (
            "  lockin:\n",
            "  lockin:\n    parameters: {X: {alias: drain}, amplitude: {scale: 1e5}}\n",
        ),
        ("  dac:\n", "  dac:\n    add_parameters: {plunger: {source: ch01.dc_constant_V}}\n"),
        ("dac.ch01.dc_constant_V", "dac.plunger"),
    )
    with lab.open() as conductor:
        assert conductor.measure([[0.02, 0]])[0] == pytest.approx(2.58128, abs=1e-4)
        assert conductor.instruments["lockin"].drain() < 0
    lab.edit(("ch01.dc_constant_V}", "ch01.dc_constant_V, scale: 10}"))
    with lab.open() as conductor, pytest.raises(InputError, match="behind the guard"):
        conductor.g1(0.02)
    lab.assert_parked()


def test_the_conditions_hold_the_lock_ins_and_other_open_instruments(rig, monkeypatch):
    lab = add(rig(), "notes", SourceMeter, vouch=False)
    notes = SourceMeter("notes")
    notes.volt(0.7)
    with lab.open() as conductor:
        found = json.loads(json.dumps(conductor.conditions(), allow_nan=False))
        assert "notes" in conductor.station_snapshot()["instruments"]
        lab.inject("closed", "lockin")
        monkeypatch.setattr("mesoq.instruments.rack.conductor._CONDITIONS_S", 0)
        assert conductor.conditions()["meters"]["lockin"] == found["meters"]["lockin"] | {
            "stale": True
        }
    assert found["meters"]["lockin"]["amplitude_V"] == 0.5
    assert found["meters"]["probes"]["reference"] == "ext"
    assert found["sources"]["g2"]["range_V"] == 10
    assert found["other_instruments"]["notes"]["volt"]["value"] == 0.7


def test_parking_opens_nothing_but_the_sources(rig):
    lab = rig()
    lab.turn_knob(1, 0.02)
    lab.inject("silent", "lockin")
    with open_conductor(lab.station, tolerant=True) as conductor:
        conductor.park()
        assert "lockin" not in conductor.instruments
    assert lab.servers["lockin"].clients == 0
    lab.assert_parked()
