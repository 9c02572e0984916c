"""The watcher, and the rack from a second terminal. Judged on what the virtual sample saw."""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from mesoq.cli import command_group
from mesoq.errors import InputError
from mesoq.instruments import open_conductor, rack_status
from mesoq.instruments.guard import handover
from mesoq.instruments.guard.board import Duty, living
from tests.instruments.guard.watchers import boards_under, watchers_under
from tests.instruments.rig import SHORT_S, wait_for

OWNER = """
import os, sys, time
from mesoq.instruments import open_conductor
from mesoq.instruments.guard import handover
handover.REACH_S = 120  # or on a busy computer the watcher would wake this process instead
conductor = open_conductor("virtual.yaml")
conductor.announce(run=".", progress="half way", recorder="recorder:add")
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


def command(lab, *words):
    done = CliRunner().invoke(command_group(), [*words, "--station", str(lab.station)])
    assert done.exit_code == 0, done.exception
    return done.output


def duty(lab):
    (board,) = boards_under(lab.folder)
    found = board.watcher() and board.duty
    board.close()
    return found


class Owner:
    """A process with the rack open, which does as it is told."""

    def __init__(self, lab):
        (lab.folder / "recorder.py").write_text(RECORDER, encoding="utf-8")
        self._pipes = lab.start("-c", f"import sys; sys.path.append('.')\n{OWNER}", stdin=-1)
        self.process = psutil.Process(int(self.ask("os.getpid()")))

    def tell(self, code):
        print(code, file=self._pipes.stdin, flush=True)

    def hear(self):
        return self._pipes.stdout.readline().strip()

    def ask(self, code):
        self.tell(code)
        return self.hear()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._pipes.kill()
        self._pipes.communicate()


def test_gates_left_live_are_watched_through_the_next_command_until_they_leak(rig, caplog):
    lab = rig(on_exit="watch")
    assert "Nothing to show" in command(lab, "status")
    assert "Nothing to release" in command(lab, "release")
    command(lab, "set", "g1", "0.3")
    (first,) = watchers_under(lab.folder)
    (line,) = caplog.messages
    assert f"g1 at 0.3 V, g2 at 0 V). A watcher (process {first.pid}) reads" in line
    if sys.platform != "win32":  # Wine cannot list them
        assert all(c.status != psutil.CONN_LISTEN for c in first.net_connections())
    shown = command(lab, "status")
    assert f"a watcher (process {first.pid})" in shown
    assert "Gate g1: 0.3 V" in shown

    with lab.open() as conductor:  # looking moves nothing, and ends no watch
        assert conductor.problems() == []
    wait_for(lambda: first not in watchers_under(lab.folder))
    assert len(watchers_under(lab.folder)) == 1
    assert lab.sample.volts.tolist() == [0.3, 0.0]

    lab.inject("leak")
    wait_for(lambda: not watchers_under(lab.folder))
    lab.assert_parked()
    assert "leak_g1 tripped" in command(lab, "status").replace("g2 tripped", "g1 tripped")
    lab.heal()
    with lab.open() as conductor:
        assert "action: park. The gates are parked." in conductor.events[0].message
    assert rack_status(lab.station) == []


def test_a_suspended_or_killed_owner_is_stood_in_for(rig):
    lab = rig(slew=2.0)
    with Owner(lab) as owner:
        owner.ask("conductor.g1(0.2)")
        with pytest.raises(InputError, match=rf"in use by .* process {owner.process.pid} .* run "):
            open_conductor(lab.station)
        assert "Progress: half way" in command(lab, "status")

        # Suspended in the middle of a batch, it must not write on from where it was.
        wait_for(lambda: duty(lab) == Duty.READY)
        owner.tell("conductor.measure([[0.3, 0.2], [0.4, 0.3]] * 10_000)")
        wait_for(lambda: lab.lockin.readings > 2)
        owner.process.suspend()
        lab.inject("leak")
        wait_for(lambda: not lab.sample.volts.any())
        lab.heal()
        owner.process.resume()
        assert "while this process was suspended: The interlock leak_g" in owner.hear()
        lab.assert_parked()

        owner.ask("conductor.g1(0.2)")
        owner.process.suspend()
        assert "g1 is at 0 V" in command(lab, "park")
        owner.process.resume()
        assert "mesoq park" in owner.ask("conductor.g1(0.2)")

        owner.ask("conductor.g1(0.2)")
        (lost,) = watchers_under(lab.folder)
        lost.kill()
        wait_for(lambda: watchers_under(lab.folder) not in ([], [lost]))
        assert "The watcher was lost" in owner.ask("conductor.events[-1].message")
    wait_for(lambda: not watchers_under(lab.folder))
    lab.assert_parked()
    events = [json.loads(line) for line in Path(lab.folder, "events").read_text().splitlines()]
    assert [event["kind"] for event in events] == ["watcher", "parked"]
    assert "died with live gates (g1 at 0.2 V" in events[0]["message"]


def test_a_watcher_waits_for_a_dead_owners_last_write_and_minds_no_forked_child(rig):
    lab = rig(write_delay=600.0)
    with Owner(lab) as owner, ExitStack() as cleanup:
        owner.ask("conductor.ramp({'g1': 0.3, 'g2': 0.3})")
        if sys.platform != "win32":
            child = psutil.Process(int(owner.ask("os.fork() or time.sleep(600) or os._exit(0)")))
            cleanup.callback(child.kill)
        lab.inject("delayed", "dac")
        owner.tell("conductor.g1(0.4)")
        wait_for(lambda: lab.dac.held_writes)
        (board,) = boards_under(lab.folder)
        cleanup.callback(board.close)
        wait_for(lambda: board.outputs()["g1"].expires > time.time() + 10)  # it counts as sent
        owner.process.kill()
        wait_for(lambda: not lab.sample.volts[1])
        assert lab.sample.volts[0] == 0.3
        lab.dac.release_writes()
        wait_for(lambda: not watchers_under(lab.folder))
    lab.assert_parked()


def test_a_watcher_is_dismissed_or_its_loss_is_told(rig, caplog):
    lab = rig()
    command(lab, "set", "g2", "-0.1")
    assert "is dismissed" in command(lab, "release")
    assert (watchers_under(lab.folder), lab.sample.volts.tolist()) == ([], [0.0, -0.1])
    assert "Nothing to show" in command(lab, "status")

    command(lab, "set", "g2", "-0.2")
    (watcher,) = watchers_under(lab.folder)
    watcher.kill()
    wait_for(lambda: "watcher was lost, so they are NOT WATCHED" in command(lab, "status"))
    command(lab, "park")
    assert "NOT WATCHED" in caplog.text
    lab.assert_parked()
    assert "Nothing to show" in command(lab, "status")


def test_a_watcher_reports_a_rack_that_has_gone(rig, monkeypatch):
    monkeypatch.setattr(handover, "GONE_S", 2.5)  # a sound rack is read every 2 s
    lab = rig(on_exit="watch").give_up_soon_on("dac", 2 * SHORT_S)
    command(lab, "set", "g1", "0.1")
    lab.inject("closed", "dac")
    wait_for(lambda: not watchers_under(lab.folder))
    shown = command(lab, "status")
    assert "COULD NOT PARK" in shown
    assert "g1 at 0.1 V" in shown


@pytest.mark.usefixtures("no_watcher")
def test_park_lists_the_axes_and_status_does_not_call_watched_gates_held(rig):
    lab = rig(magnet=True, bias=True, on_exit="watch")
    listed = ["g1 is at 0 V.", "g2 is at 0 V.", "field is at 0.02 T.", "bias is at 0 V."]
    with lab.open() as conductor:
        conductor.ramp({"g1": 0.1, "bias": 2e-5, "field": 0.02})
        conductor.finish()
        wait_for(lambda: "are left where they stand: g1 at 0.1 V" in command(lab, "status"))
        assert "held" not in command(lab, "status").partition("\n")[2].lower()
        assert sorted(command(lab, "park").splitlines()[1:]) == sorted(listed)
    assert command(lab, "park").splitlines()[1:] == listed
    lab.inject("closed", "magnet")
    lab.give_up_soon_on("magnet")
    assert command(lab, "park").splitlines()[3:] == ["field was not read.", "bias is at 0 V."]


@pytest.mark.parametrize("policy", ["hold", "park"])
def test_no_watcher_stays_for_gates_that_are_parked_or_let_go(rig, policy):
    lab = rig(on_exit=policy)
    with lab.open() as conductor:
        conductor.g1(0.1)
        wait_for(lambda: watchers_under(lab.folder))
        (watcher,) = watchers_under(lab.folder)
    assert not living(watcher.pid, None)
    assert boards_under(lab.folder) == []
    lab.inject("leak")
    time.sleep(0.1)
    assert lab.sample.volts[0] == {"hold": 0.1, "park": 0.0}[policy]
