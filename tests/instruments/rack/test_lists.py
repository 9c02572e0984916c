"""Blocks that a QDAC-II plays into the lock-ins' buffers, judged at the sample."""

import time

import numpy as np
import pytest

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments import Readings, Spoiled, open_conductor
from mesoq.instruments.blocks import Block
from tests.instruments.rig import patterns, wait_for

LOCKINS = pytest.mark.parametrize("lockin", ["sr860", "sr830"])


def staircase(levels, rows=4, dwell_s=0.002):
    """There and back in steps of 10 mV, with g2 at rest."""
    there = np.repeat(0.01 * np.arange(levels), rows)
    return Block(np.concatenate([there, there[::-1]])[:, None] * [1.0, 0.0], dwell_s)


def play(conductor, block):
    with conductor.measuring():
        conductor.go_to(block.volts[0])
        return conductor.play(block)


def waves(lab):
    return {wave for channel in lab.dac.device.channels.values() for wave in channel.waves}


def assert_at_rest(lab):
    dac = lab.dac.device
    seen = len(lab.seen)
    dac.respond("TINT 14")
    time.sleep(0.02)
    modes = {channel.settings["VOLT:MODE"] for channel in dac.channels.values()}
    assert (dac.is_moving, modes, len(lab.seen)) == (False, {"FIX"}, seen)
    assert lab.breaches() == []


@LOCKINS
def test_each_row_gets_its_own_reading(rig, lockin):
    lab, block = rig(trigger_cable=True, lockin=lockin, divider=0.5), staircase(6)
    with lab.open() as conductor:
        trace = play(conductor, block)
        assert_at_rest(lab)
    lab.assert_true(block.volts[2::4], trace.conductance[2::4])
    np.testing.assert_allclose(np.diff(trace.read_at), 0.002)
    assert not [write for write in lab.writes if write.startswith("SOUR2:LIST")]


@LOCKINS
def test_what_an_earlier_experiment_has_left_changes_no_reading_and_starts_nothing(rig, lockin):
    lab = rig(trigger_cable=True, lockin=lockin, leftovers=True)
    block, pulsed = staircase(6, rows=1, dwell_s=0.005), []
    dac, pulse = lab.dac.device, lab.dac.device._pulse
    dac._pulse = lambda port: pulsed.append(port) or pulse(port)
    with lab.open() as conductor:
        lab.assert_true(block.volts, play(conductor, block).conductance)
        assert_at_rest(lab)
    assert (waves(lab), set(pulsed)) == (set(), {1})


def test_a_wave_that_is_armed_between_two_batches_is_not_started(rig):
    lab = rig(trigger_cable=True)
    with lab.open() as conductor:
        play(conductor, staircase(3))
        for line in ("sour9:sine:trig:sour int14", "sour9:sine:init"):
            conductor.instruments["dac"].write(line)
        play(conductor, staircase(3))
    assert (waves(lab), lab.dac.device.lists_played) == (set(), 2)


def test_a_pattern_stands_until_an_sr830_has_sampled_it(rig):
    lab = rig(trigger_cable=True, lockin="sr830", time_constant=1e-3, noise=0, terminals=2)
    volts = patterns(24, reach=0.2)
    with lab.edit(("settle_to: 0.01", "settle_to: 0.001")).open() as conductor:
        lab.assert_true(volts, conductor.measure(volts), within=0.002)
    assert lab.dac.device.lists_played


@LOCKINS
def test_further_channels_are_listed_flown_and_stepped_like_the_first(rig, lockin):
    lab, block = rig(trigger_cable=True, lockin=lockin, drains=2, noise=0), staircase(6)
    truth = lab.sample.true_signals(block.volts[2::4])
    with lab.open() as conductor:
        raw = play(conductor, block).raw
        listed = np.column_stack([raw["terminal1"], raw["terminal2"]])[2::4]
        np.testing.assert_allclose(listed, truth[:, 1:], atol=0.01)
        assert conductor.terminal2() == pytest.approx(truth[-1, 2], abs=0.01)
        assert conductor.read_unsettled().raw["terminal1"] == pytest.approx(truth[-1, 1], abs=0.01)
        lab.inject("overload", "terminal2_lockin")
        with pytest.raises(Spoiled, match="terminal2_lockin reports an input overload"):
            play(conductor, block)


def test_a_setting_that_a_list_needs_and_cannot_read_or_set_is_named(rig):
    lab = rig(trigger_cable=True, leftovers=True).give_up_soon_on("dac", 0.1)
    respond = lab.dac.device.respond
    with lab.open() as conductor:
        lab.dac.device.respond = lambda c: None if c == "OUTP:TRIG1:POL?" else respond(c)
        assert "sent 'outp:trig1:pol?'" in "".join(conductor.problems())
        assert lab.writes == []
        lab.dac.device.respond = lambda c: None if "TRIG1:DEL " in c else respond(c)
        with pytest.raises(Spoiled, match="dac does not take the setting outp:trig1:del 0"):
            play(conductor, staircase(3))
    assert lab.dac.device.lists_played == 0


def test_a_capture_that_is_fetched_in_two_parts(rig):
    lab, block = rig(trigger_cable=True, terminals=2), staircase(2, rows=2100, dwell_s=1e-4)
    block = Block(block.volts / 10, block.dwell_s)
    with lab.open() as conductor:
        trace = play(conductor, block)
    lab.assert_true(block.volts[2099::2100], trace.conductance[2099::2100])


@LOCKINS
def test_a_wrong_count_of_triggers_or_an_overload_spoils_a_block(rig, lockin):
    lab, block = rig(trigger_cable=True, lockin=lockin), staircase(3, dwell_s=0.005)
    with lab.open() as conductor:
        play(conductor, block)
        for fault, message in [
            ("missed_trigger", "23 triggers for 24 points"),
            ("extra_trigger", "25 triggers for 24 points"),
            ("overload", "overload"),
            ("unplugged", "no triggers; check the cable"),
        ]:
            lab.inject(fault)
            with pytest.raises(Spoiled, match=message):
                play(conductor, block)
        assert_at_rest(lab)


def test_a_batch_takes_a_spoiled_block_again_and_gives_up_on_a_dead_cable(rig):
    lab, volts = rig(trigger_cable=True, latency=0.001), patterns(16)
    with lab.open() as conductor:
        lab.inject("missed_trigger")
        readings = Readings.joined(list(conductor.stream(volts)))
        lab.assert_true(volts, readings.conductance)
        assert readings.status.any()
        lab.inject("unplugged")
        with pytest.raises(FaultError, match="no triggers"):
            conductor.measure(volts)
    lab.assert_parked()


def test_a_list_that_is_not_read_back_as_sent_is_never_armed(rig):
    lab = rig(trigger_cable=True)
    respond = lab.dac.device.respond
    lab.dac.device.respond = lambda command: respond(
        command.replace("0AD7A33C", "0AD7233F")
    )  # 0.02, 0.64
    with lab.open() as conductor, pytest.raises(Spoiled, match="does not read back the list"):
        play(conductor, staircase(3))
    assert (any(change.volts for change in lab.seen), lab.dac.device.lists_played) == (False, 0)


def test_a_source_that_restarts_before_the_upload_is_not_started(rig):
    lab, block = rig(trigger_cable=True), staircase(3)
    dac, respond = lab.dac.device, lab.dac.device.respond

    def restarting(command):
        if command == "SYST:ERR:ALL?" and lab.sample.volts[0]:
            dac.restart()
        return respond(command)

    dac.respond = restarting
    with lab.open() as conductor, pytest.raises(FaultError, match="has left the start"):
        play(conductor, Block(block.volts + [0.1, 0], block.dwell_s))  # noqa: RUF005
    assert dac.lists_played == 0


@pytest.mark.parametrize("start_V", [0.0, 0.1])
def test_a_power_cut_during_a_list_is_a_fault_and_no_reason_to_try_again(rig, start_V):
    lab = rig(trigger_cable=True)
    block = Block(np.linspace([start_V, 0], [0.2, 0], 100), 0.01)

    def cut():
        if lab.sample.volts[0] > 0.12:
            lab.dac.device.restart()

    with lab.open() as conductor:
        conductor.should_stop = cut
        with pytest.raises(FaultError, match="as after a power cut") as fault:
            play(conductor, block)
    assert not isinstance(fault.value, Spoiled)


def test_a_spoiled_list_is_not_tried_again_from_a_voltage_that_it_never_had(rig, monkeypatch):
    lab = rig(trigger_cable=True)

    def cut(lists):
        lab.dac.device.restart()
        raise Spoiled("the link failed")

    monkeypatch.setattr("mesoq.instruments.rack.lists.Lists.start", cut)
    with lab.open() as conductor, pytest.raises(FaultError, match="g1 reads back 0 V where"):
        play(conductor, Block(np.linspace([0.1, 0], [0.2, 0], 100), 0.01))


def test_an_abort_stops_the_list_without_a_jump(rig):
    lab = rig(trigger_cable=True)
    with lab.open() as conductor:
        conductor.should_stop = lambda: lab.sample.volts[0] > 0.03
        with pytest.raises(Aborted):
            play(conductor, staircase(90, rows=10, dwell_s=0.01))
    assert 0.03 < max(change.volts for change in lab.seen) < 0.8
    lab.assert_parked()
    assert_at_rest(lab)


def test_another_process_stops_a_list_that_plays_and_parks(rig):
    lab = rig(trigger_cable=True)
    points = ",".join(f"{0.001 * n:.3f}" for n in range(900))
    for command in ("VOLT:MODE LIST", f"LIST:VOLT {points}", "LIST:DWEL 0.05", "DC:INIT"):
        lab.dac.device.respond(f"SOUR1:{command}")
    wait_for(lambda: lab.sample.volts[0] > 0.002)
    with open_conductor(lab.station, tolerant=True) as conductor:
        conductor.stop_lists()
        conductor.park()
    lab.assert_parked()
    assert_at_rest(lab)


def test_what_would_spoil_every_block_is_refused_first(rig):
    lab = rig(trigger_cable=True, lockin="sr830")
    for trigger in range(1, 14):
        lab.dac.device.respond(f"SOUR{trigger + 5}:DC:TRIG:SOUR INT{trigger}")
    lab.lockin.respond("DDEF 1,1,0")
    with (
        lab.open() as conductor,
        pytest.raises(InputError, match=r"X and Y.*leave 1 of 14"),
    ):
        conductor.measure(patterns(2))
    assert lab.writes == []


def test_a_lockin_that_cannot_tell_of_its_capture_is_refused_on_opening(rig):
    lab = rig(trigger_cable=True, terminals=2)
    respond = lab.lockin.respond
    lab.lockin.respond = lambda command: "?" if command == "CAPTURESTAT?" else respond(command)
    with pytest.raises(InputError, match=r"lockin does not answer.*CAPTURESTAT"):
        lab.open()
