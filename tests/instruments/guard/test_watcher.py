"""Who keeps a live gate between processes. Judged on what the virtual sample saw."""

import json
import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import psutil
import pytest
from click.testing import CliRunner

from benchmarks.fault_stations import leak_on, station_of_one_gate, variant
from mesoq.cli import command_group
from mesoq.errors import FaultError, InputError
from mesoq.instruments import notifications, open_conductor, rack_status
from mesoq.instruments.guard import custody
from mesoq.instruments.guard.board import find_boards, process_status
from mesoq.instruments.guard.lifecycle import Duty, Presence
from mesoq.instruments.guard.motion import LIFETIME_S
from mesoq.instruments.rack.connections import Connections
from tests.instruments.guard.file_backend import FileBackend
from tests.instruments.guard.watchers import watchers
from tests.instruments.rig import SHORT_S, wait_for

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or SIGTERM")
OWNER = """
import concurrent.futures, ctypes, multiprocessing, os, sys, time
sys.path.append(".")
from mesoq.instruments import open_conductor
conductor = open_conductor("virtual.yaml")
conductor.announce(run=".", progress="half way", recorder="recorder:add")
def measure(): return conductor.measure([[0.1, 0.1]])
def hold_the_gil(fifo):  # a call through PyDLL keeps it
    ctypes.PyDLL(None).open(fifo.encode(), os.O_RDONLY)
def before_the_next_step(*mishaps):  # once it is permitted, and before it leaves
    def send_step(*step):
        del conductor.send_step
        for mishap in mishaps:
            mishap()
        conductor.send_step(*step)
    conductor.send_step = send_step
def play_and_stall_with_the_level_in_hand():
    import numpy as np
    from mesoq.instruments.blocks import Block
    lists = conductor._lists()
    def steady_level(*arguments):
        del lists._steady_level
        level = lists._steady_level(*arguments)
        hold_the_gil("fifo")
        return level
    lists._steady_level = steady_level
    with conductor.measuring():
        conductor.play(Block(np.linspace([0.3, 0], [0.31, 0], 20), 0.002))
while line := sys.stdin.readline():
    try:
        answer = eval(line)
    except Exception as error:
        answer = error
    print(answer, flush=True)
"""
RECORDER = """
import json
def add(folder, events):
    with (folder / "events").open("a") as file:
        print(*map(json.dumps, events), sep="\\n", file=file)
"""


def command(station, *words):
    station = getattr(station, "station", station)
    done = CliRunner().invoke(command_group(), [*words, "--station", str(station)])
    assert done.exit_code == 0, done.exception
    return done.output


def charge():
    (board,) = (board for board in find_boards()[0] if board.is_live)
    return board


def wait_for_a_ready_watcher():
    """It has read its seat since it sat down, so its imports are done."""
    wait_for(watchers)
    seat = charge().watcher
    sat_down = seat.beat
    wait_for(lambda: seat.beat > sat_down and seat.presence() is Presence.AWAKE)


def leak_parks(lab):
    lab.inject("leak")
    wait_for(lambda: not lab.sample.volts.any())
    lab.heal()
    lab.assert_parked()


class Owner:
    """A process with the rack open, which does as it is told."""

    def __init__(self, lab):
        (lab.folder / "recorder.py").write_text(RECORDER, encoding="utf-8")
        self._pipes = lab.start("-c", OWNER, stdin=-1)
        self.process = psutil.Process(int(self.ask("os.getpid()")))

    def tell(self, code):
        print(code, file=self._pipes.stdin, flush=True)

    def hear(self):
        return self._pipes.stdout.readline().strip()

    def ask(self, code):
        self.tell(code)
        return self.hear()

    def end(self):
        """Returns what it wrote to the standard error."""
        return self._pipes.communicate()[1]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self._pipes.returncode is None:
            self._pipes.kill()
            self._pipes.communicate()


def test_gates_left_live_keep_their_protection_whatever_file_looks_at_them(rig, caplog):
    lab = rig(on_exit="watch")
    assert "Nothing to show" in command(lab, "status")
    assert "Nothing to release" in command(lab, "release")
    command(lab, "set", "g1", "0.3")
    (first,) = watchers()
    (line,) = caplog.messages
    assert f"g1 at 0.3 V, g2 at 0 V). A watcher (process {first}) reads" in line
    if sys.platform != "win32":  # Wine cannot list them
        assert all(c.status != psutil.CONN_LISTEN for c in psutil.Process(first).net_connections())
    shown = command(lab, "status")
    assert f"a watcher (process {first})" in shown
    assert "Gate g1: 0.3 V" in shown

    weaker = variant(lab.station, "weaker.yaml", lambda init: init.pop("interlocks"), divider=0.2)
    command(weaker, "check")
    assert (watchers(), lab.sample.volts.tolist()) == ({first}, [0.3, 0.0])
    leak_parks(lab)
    wait_for(lambda: not watchers())
    assert "leak_g1 tripped" in command(lab, "status").replace("g2 tripped", "g1 tripped")
    with lab.open() as conductor:
        assert "action: park. The gates are parked." in conductor.events[0].message
    assert rack_status(lab.station) == []


def test_a_conductor_that_only_looks_keeps_a_charge_and_one_that_writes_says_what_changes(
    rig, caplog
):
    lab = rig(on_exit="watch")
    weaker = variant(
        lab.station, "weaker.yaml", lambda init: init["interlocks"].pop("leak_g1"), divider=0.2
    )
    narrower = variant(lab.station, "narrower.yaml", lambda init: init["gates"].pop("g1"))
    with lab.open() as conductor:
        conductor.g1(0.3)
    with open_conductor(narrower) as conductor, pytest.raises(InputError, match="lacks g1"):
        conductor.g2(0.1)
    with open_conductor(weaker) as conductor:
        leak_on(lab, "g1")
        wait_for(lambda: not lab.sample.volts.any())
        leak_on(lab, None)
        lab.assert_parked()  # in steps of the first file's size
        with pytest.raises(FaultError, match="since this rack was opened: The interlock leak_g1"):
            conductor.g2(0.01)
    with lab.open() as conductor:
        conductor.g1(0.3)
    with open_conductor(weaker) as conductor:
        conductor.park()
    lab.assert_parked()

    command(lab, "set", "g1", "0.3")
    assert "protection" not in caplog.text
    command(weaker, "set", "g2", "0.001")
    assert "gates.g1.divider was 1.0 and is 0.2" in caplog.text
    assert "interlocks.leak_g1 is dropped" in caplog.text
    assert charge().about["station"] == str(weaker)


@pytest.mark.parametrize("one_client", [False, True])
def test_two_samples_on_one_source_are_both_kept_and_only_the_leaking_one_parks(rig, one_client):
    lab = rig(on_exit="watch", one_client=one_client)
    one, other = station_of_one_gate(lab.station, "g1"), station_of_one_gate(lab.station, "g2")
    command(one, "set", "g1", "0.3")
    command(other, "set", "g2", "0.2")
    assert len(watchers()) == 1
    assert f"On the same instruments, from {one}" in command(other, "status")
    leak_on(lab, "g2")
    wait_for(lambda: lab.sample.volts.tolist() == [0.3, 0.0])
    leak_on(lab, None)
    with open_conductor(other) as conductor:  # which has the source, so it keeps g1 too
        conductor.g2(0.1)
        leak_on(lab, "g1")
        wait_for(lambda: not lab.sample.volts[0])
        assert conductor.measure([[0.12]]).size == 1
        leak_on(lab, None)
    command(one, "set", "g1", "0.3")
    command(other, "park")
    assert lab.sample.volts.tolist() == [0.3, 0.0]
    leak_parks(lab)


def test_a_leak_parks_while_the_next_command_waits_for_its_lock_in_or_is_suspended(rig):
    lab = rig(on_exit="watch")
    for is_suspended in (False, True):
        command(lab, "set", "g1", "0.3")
        lab.inject("silent", "lockin")
        with lab.start("-m", "mesoq", "set", "g2", "0.1", "--station", lab.station) as second:
            try:
                wait_for(lambda: lab.servers["lockin"].clients)
                if is_suspended:
                    psutil.Process(charge().experiment.pid).suspend()
                    assert "g1 is at 0 V" in command(lab, "park")
                else:
                    leak_parks(lab)
                assert second.poll() is None
            finally:
                second.kill()
        lab.heal()
        wait_for(lambda: not (watchers() or lab.servers["lockin"].clients))
    lab.assert_parked()


def test_a_suspended_or_killed_owner_is_stood_in_for(rig):
    lab = rig(slew=2.0)
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.2)")
        with pytest.raises(InputError, match=rf"in use by .* process {owner.process.pid} .* run "):
            open_conductor(lab.station)
        assert "Progress: half way" in command(lab, "status")

        # Suspended in the middle of a batch, it must not write on from where it was.
        wait_for_a_ready_watcher()
        owner.tell("conductor.measure([[0.3, 0.2], [0.4, 0.3]] * 10_000)")
        wait_for(lambda: lab.lockin.readings > 2)
        owner.process.suspend()
        leak_parks(lab)
        owner.process.resume()
        assert "nterlock leak_g" in owner.hear()
        lab.assert_parked()

        owner.ask("conductor.g1(0.2)")
        owner.process.suspend()
        assert "g1 is at 0 V" in command(lab, "park")
        owner.process.resume()
        assert "mesoq park" in owner.ask("conductor.g1(0.2)")

        owner.ask("conductor.g1(0.2)")
        (lost,) = watchers()
        psutil.Process(lost).kill()
        wait_for(lambda: watchers() - {lost})
        assert "The watcher was lost" in owner.ask("conductor.events[-1].message")
    wait_for(lambda: not watchers())
    lab.assert_parked()
    events = [json.loads(line) for line in Path(lab.folder, "events").read_text().splitlines()]
    assert [event["kind"] for event in events[-2:]] == ["watcher", "parked"]
    assert "died with live gates (g1 at 0.2 V" in events[-2]["message"]


@posix_only
def test_a_leak_parks_while_a_library_holds_the_gil(rig):
    lab = rig()
    os.mkfifo(fifo := lab.folder / "fifo")
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.2)")
        wait_for_a_ready_watcher()
        for leaks in (False, True):
            owner.tell("hold_the_gil('fifo')")
            wait_for(lambda: charge().watcher.word.duty is Duty.STANDING_IN)
            if leaks:
                leak_parks(lab)
            fifo.write_bytes(b"")
            owner.hear()
            answer = owner.ask("conductor.g1(0.1)")
            assert "suspended: The interlock leak_g" in answer if leaks else answer == "None"


def test_a_suspended_owner_of_a_source_that_takes_one_client_is_woken(rig):
    lab = rig(one_client=True)
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.2)")
        owner.process.suspend()
        leak_parks(lab)


@posix_only
def test_the_lab_hears_of_a_frozen_owner_that_has_the_only_connection(rig):
    lab = rig(one_client=True).give_up_soon_on("dac", 2 * SHORT_S)
    os.mkfifo(fifo := lab.folder / "fifo")
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.2)")
        wait_for_a_ready_watcher()
        owner.tell("hold_the_gil('fifo')")
        wait_for(lambda: "The rack cannot be reached" in command(lab, "status"))
        fifo.write_bytes(b"")
        owner.hear()
        assert owner.ask("conductor.g1(0.1)") == "None"  # nothing was taken for a trip


def test_a_watcher_waits_for_a_dead_owners_last_write(rig):
    lab = rig(write_delay=600.0)
    with Owner(lab) as owner:
        owner.ask("conductor.ramp({'g1': 0.3, 'g2': 0.3})")
        lab.inject("delayed", "dac")
        owner.tell("conductor.g1(0.4)")
        wait_for(lambda: lab.dac.held_writes)
        owner.process.kill()
        wait_for(lambda: not lab.sample.volts[1])
        assert lab.sample.volts[0] == 0.3
        lab.dac.release_writes()
        wait_for(lambda: not watchers())
    lab.assert_parked()


def test_a_watcher_does_not_wait_for_a_step_that_never_left(rig):
    lab = rig()
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.3)")
        owner.ask("before_the_next_step(lambda: conductor._rack['dac'].link.close(True))")
        assert "dac is closed" in owner.ask("conductor.g1(0.4)")
        owner.process.kill()
        wait_for(lambda: not lab.sample.volts.any(), LIFETIME_S["network"] / 2)
    lab.assert_parked()


@posix_only
@pytest.mark.parametrize("is_back_on_duty", [False, True])
def test_a_step_that_a_stall_held_back_delays_no_parking_and_is_never_sent(rig, is_back_on_duty):
    lab = rig()
    os.mkfifo(fifo := lab.folder / "fifo")
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.3)")
        wait_for_a_ready_watcher()
        then = "conductor._guard.keeper.await_turn" if is_back_on_duty else "lambda: None"
        owner.ask(f"before_the_next_step(lambda: hold_the_gil('fifo'), {then})")
        owner.tell("conductor.g1(0.4)")
        wait_for(lambda: charge().watcher.word.duty is Duty.STANDING_IN)
        lab.inject("leak")
        try:
            wait_for(lambda: not lab.sample.volts.any(), LIFETIME_S["network"] / 2)
        finally:
            fifo.write_bytes(b"")
        assert "nterlock leak_g" in owner.hear()
    lab.assert_parked()


@posix_only
@pytest.mark.parametrize("leaks", [False, True])
def test_a_list_that_ends_across_a_stall_writes_no_old_level_back(rig, leaks):
    lab = rig(trigger_cable=True)
    os.mkfifo(fifo := lab.folder / "fifo")
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.3)")
        wait_for_a_ready_watcher()
        owner.tell("play_and_stall_with_the_level_in_hand()")
        wait_for(lambda: lab.sample.volts[0] > 0.3099)
        wait_for(lambda: charge().watcher.word.duty is Duty.STANDING_IN)
        if leaks:
            leak_parks(lab)
        fifo.write_bytes(b"")
        answer = owner.hear()
        assert "nterlock leak_g" in answer if leaks else answer == "None"
    wait_for(lambda: not lab.sample.volts.any())
    lab.assert_parked()


@posix_only
def test_a_forked_child_has_none_of_the_rack(rig):
    lab = rig(one_client=True)
    with Owner(lab) as owner, ExitStack() as cleanup:
        owner.ask("conductor.g1(0.2)")
        owner.ask("(pool := multiprocessing.Pool(2))")
        assert owner.ask("pool.map(abs, [-1, -2])") == "[1, 2]"
        assert "a forked child cannot use it" in owner.ask("pool.apply(measure)")
        assert owner.ask("pool.terminate() or pool.join() or conductor.g1()") == "0.2"
        owner.ask("(pool := concurrent.futures.ProcessPoolExecutor(1)).submit(abs, 1).result()")
        for orphan in owner.process.children():
            cleanup.callback(orphan.kill)
        owner.process.kill()
        wait_for(lambda: not lab.sample.volts.any())
        wait_for(lambda: not watchers())
        lab.open().close()
        cleanup.close()
        assert "Traceback" not in owner.end()
    lab.assert_parked()


def test_a_watcher_outlasts_an_outage_and_says_so(rig):
    lab = rig(rack="gs200", on_exit="watch")
    for name in lab.servers:
        lab.give_up_soon_on(name, 2 * SHORT_S)
    lab.edit(("action: hold", "action: park"))
    command(lab, "set", "g1", "0.1")
    lab.inject("closed", "dac1")
    wait_for(lambda: "cannot be reached" in command(lab, "status"))
    with pytest.raises(AssertionError, match="COULD NOT PARK g1"):
        command(lab, "park")
    assert "are being parked" in command(lab, "status")
    lab.heal()
    wait_for(lambda: not watchers())
    lab.assert_parked()


@posix_only
def test_a_watcher_that_is_told_to_end_parks(rig):
    lab = rig(on_exit="watch")
    command(lab, "set", "g1", "0.1")
    os.kill(*watchers(), signal.SIGTERM)
    wait_for(lambda: not watchers())
    lab.assert_parked()
    assert "told to end" in command(lab, "status")


def test_a_lost_watcher_is_told_of_and_park_then_works_from_the_charge(rig, caplog):
    lab = rig()
    command(lab, "set", "g2", "-0.1")
    lab.edit(("instruments:", "instruments: ["))
    assert "is dismissed" in command(lab, "release")
    assert (watchers(), lab.sample.volts.tolist()) == (set(), [0.0, -0.1])
    lab.edit(("instruments: [", "instruments:"))
    assert "Nothing to show" in command(lab, "status")

    command(lab, "set", "g2", "-0.2")
    psutil.Process(*watchers()).kill()
    lab.station.unlink()
    wait_for(lambda: "watcher was lost, so they are NOT WATCHED" in command(lab, "status"))
    assert "g2 is at 0 V" in command(lab, "park")
    assert "NOT WATCHED" in caplog.text
    lab.assert_parked()
    assert find_boards() == ([], [])


def test_a_backend_of_the_users_own_is_kept_without_being_opened_twice(tmp_path, monkeypatch):
    gate = "{range_V: [-1, 1], operating_point_V: 0, swing_V: 0, max_step_V: 0.1, slew_V_per_s: 50}"
    station = tmp_path / "station.yaml"
    station.write_text(
        "instruments: {conductor: {type: tests.instruments.guard.file_backend.FileBackend, init: "
        f"{{sample: '{tmp_path}', cooldown: 1, on_exit: watch, gates: {{top: {gate}}}}}}}}}"
    )
    command(station, "set", "top", "0.3")
    first = watchers()
    for volts in (0.35, 0.3, 0.35, 0.4):  # each is over sooner than the watcher looks for boards
        with open_conductor(station) as conductor:
            conductor.top(volts)
        assert watchers() == first
        assert "watcher" not in [event.kind for event in conductor.events]
    text = station.read_text()
    station.write_text(text.replace("max_step_V: 0.1", "max_step_V: 0.2"))
    with pytest.raises(InputError, match=r"max_step_V was 0\.1 and is 0\.2"):
        open_conductor(station)
    station.write_text(text.replace("operating_point_V: 0", "operating_point_V: 0.1"))

    def leak():
        (tmp_path / "leak").touch()
        wait_for(lambda: (tmp_path / "volts").read_text().split()[-1] == "0.0")
        (tmp_path / "leak").unlink()
        raise InputError("parked")

    with open_conductor(station), pytest.raises(InputError, match="parked"):
        leak()
    command(station, "set", "top", "0.3")
    monkeypatch.setattr(FileBackend, "connect", lambda *arguments: leak())  # it hangs until then
    with pytest.raises(InputError, match="parked"):
        open_conductor(station)


def test_the_watcher_gets_back_gates_that_the_next_process_cannot_reach(rig, monkeypatch):
    lab = rig(on_exit="watch")
    command(lab, "set", "g1", "0.1")
    wait_for(lambda: charge().watcher.is_reaching)
    monkeypatch.setattr(custody, "_TAKE_BACK_S", 0.1)
    monkeypatch.setattr(custody.Guard, "survey", mock.Mock(side_effect=FaultError("no route")))
    with pytest.raises(InputError, match="the live gates' sources do not answer"):
        lab.open()
    leak_parks(lab)


def test_a_leak_parks_while_a_driver_will_not_close(rig, monkeypatch):
    lab, close = rig(on_exit="watch"), Connections.close
    monkeypatch.setattr(Connections, "close", lambda rack: leak_parks(lab) or close(rack))
    with lab.open() as conductor:
        conductor.g1(0.1)
    lab.assert_parked()


def test_new_recipients_get_a_new_watcher(rig, monkeypatch):
    lab = rig(on_exit="watch", magnet=True)
    command(lab, "set", "g1", "0.1")
    (first,) = watchers()
    monkeypatch.setenv(notifications.VARIABLE, "nothing://is.sent")
    command(lab, "set", "field", "0.02")  # which moves no gate
    assert (watchers(), "Axis field: 0.02 T" in command(lab, "status")) == ({first}, True)
    command(lab, "set", "g1", "0.2")
    wait_for(lambda: charge().watcher.notes["recipients"] and len(watchers() - {first}) == 1)
    assert charge().watcher.is_taken


@posix_only
def test_a_python_that_only_starts_the_real_one_gets_one_watcher(rig, tmp_path, monkeypatch):
    """That of a virtual environment on Windows does, so the watcher has another process number."""
    starter = tmp_path / "python"
    starter.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    starter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(starter))
    lab = rig(on_exit="watch")
    with lab.open() as conductor:
        conductor.g1(0.1)
    assert [event.kind for event in conductor.events] == ["held", "watched"]
    leak_parks(lab)


@pytest.mark.parametrize("policy", ["hold", "park"])
def test_no_watcher_stays_for_gates_that_are_parked_or_let_go(rig, policy):
    lab = rig(on_exit=policy)
    with lab.open() as conductor:
        conductor.g1(0.1)
        wait_for(watchers)
        (watcher,) = watchers()
    # A process counts as a zombie before its last thread has ended, which frees its locks.
    wait_for(lambda: process_status(watcher) == psutil.STATUS_ZOMBIE and watcher not in watchers())
    assert find_boards() == ([], [])
    lab.inject("leak")
    time.sleep(0.1)
    assert lab.sample.volts[0] == {"hold": 0.1, "park": 0.0}[policy]
