"""A silent or hanging instrument holds up only itself, and a late write never makes a jump."""

import sys
import threading
import time
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest

from mesoq.errors import FaultError
from mesoq.instruments.guard.interlocks import Interlock, Sentries
from mesoq.instruments.guard.threads import start_thread
from mesoq.instruments.rack import link
from mesoq.instruments.rack.qdac2 import Qdac2Channel
from tests.instruments.rack.stand_ins import SourceMeter, add
from tests.instruments.rig import SHORT_S, wait_for


@pytest.mark.parametrize(
    ("rack", "transport", "seconds"), [("qdac2", "socket", 0.9), ("gs200", "vxi11", 2.7)]
)
def test_a_ramp_waits_for_a_write_that_is_held_up(rig, monkeypatch, rack, transport, seconds):
    """Over VXI-11 a try takes a second more than the timeout, and ends as an I/O error."""
    lab = rig(rack=rack, transport=transport, write_delay=seconds, on_exit="hold")
    lab.give_up_soon_on(next(iter(lab.servers)), 0.2)
    hang_up, held_at_hang_ups = link.Link._hang_up, []

    def noting(wire):  # on a new session the ramp would go on, and the old write land as a jump
        held_at_hang_ups.append(lab.dac.held_writes)
        hang_up(wire)

    monkeypatch.setattr(link.Link, "_hang_up", noting)
    with lab.open() as conductor:
        conductor.g1(0.1)
        lab.inject("delayed")
        conductor.g1(0.3)
    wait_for(lambda: not lab.dac.held_writes)
    assert lab.dac.struck == ["delayed"]
    assert set(held_at_hang_ups) == {0}
    assert lab.sample.volts[0] == pytest.approx(0.3)
    assert lab.breaches() == []


def test_a_write_that_is_held_up_is_waited_for_after_a_kill(rig):
    lab = rig(rack="gs200", transport="vxi11", write_delay=600)
    script = (
        "c = open_conductor('virtual.yaml'); c.ramp({'g1': 0.2, 'g2': 0.2}); input(); c.g1(0.4)"
    )
    with lab.start(
        "-c", f"from mesoq.instruments import open_conductor; {script}", stdin=-1
    ) as owner:
        wait_for(lambda: min(lab.sample.volts) > 0.1999)
        lab.inject("delayed", "dac1")
        print(file=owner.stdin, flush=True)
        wait_for(lambda: lab.dac.held_writes)
        time.sleep(0.6)  # longer than a write takes to leave
        owner.kill()
    wait_for(lambda: lab.sample.volts[1] == 0)  # the watcher parks what it can
    assert lab.sample.volts[0] == pytest.approx(0.2)
    lab.dac.release_writes()
    wait_for(lambda: lab.sample.volts[0] == 0 and not lab.dac.held_writes)
    lab.assert_parked()


def test_a_driver_without_a_session_is_not_believed_while_its_write_may_land(monkeypatch):
    monkeypatch.setitem(link.LIFETIME_S, "other", 0.2)
    wire, began = link.Link("source", 1.0), time.monotonic()

    def write():
        raise TimeoutError

    with pytest.raises(FaultError):
        wire.send(write)
    assert wire.read_back(time.monotonic) - began >= 0.2
    wire.close(hang_up=True)


@pytest.mark.parametrize(("silent", "longest_s"), [("lockin", 0), ("fridge", 0.5)])
def test_a_silent_instrument_leaves_a_gpib_bus_to_the_others(rig, silent, longest_s):
    """The lock-in is polled. The Lake Shore flags no reply: it gets one timeout, then less."""
    lab = rig(rack="gs200", transport="gpib").give_up_soon_on(silent, 0.6)
    server = lab.servers[silent]
    read, holds_s = server._read, []

    def noting_holds(replies, most, timeout_ms):
        holds_s.append(0 if replies else timeout_ms / 1000)
        return read(replies, most, timeout_ms)

    server._read = noting_holds
    with lab.open() as conductor:
        lab.assert_true([[0.0, 0.0]], conductor.conductance())
        wire, driver = conductor._rack[silent].link, conductor.instruments[silent]
        lab.inject("silent", silent)
        for most_s in (0.6 if longest_s else 0, longest_s):
            holds_s.clear()
            with pytest.raises(FaultError, match=f"{silent} does not answer"):
                wire.call(lambda: driver.ask("*IDN?"), tries=1)
            assert max(holds_s, default=0) == pytest.approx(most_s, abs=0.1)
        lab.heal()


def test_no_write_relies_on_a_read_back_from_before_a_restart(rig):
    lab = rig(on_exit="hold").give_up_soon_on("dac", SHORT_S)
    with lab.open() as conductor:
        conductor.g1(0.1)
        lab.inject("restart")
        conductor.interlocks[-1].read()  # which reconnects
        with suppress(FaultError):
            conductor.write_gate(0, 0.11)
        assert conductor.read_gate(0) == 0


def test_a_driver_that_hangs_fails_in_time_and_holds_up_no_other(rig, monkeypatch):
    lab = add(rig(), "meter", SourceMeter).edit(
        ("fridge.ch06.temperature", "meter.kelvin"),
        ("SourceMeter}", "SourceMeter, init: {timeout: 0.05}}"),
    )
    with lab.open() as conductor:
        meter, thermometer = conductor.instruments["meter"], conductor.interlocks[0]
        monkeypatch.setattr(link, "_HUNG_S", 0.3)
        meter.free.clear()
        for _ in range(2):
            with pytest.raises(FaultError, match="meter does not answer: its driver hangs"):
                thermometer.read()
        assert conductor.read_gate(0) == 0
        meter.free.set()
        wait_for(lambda: not conductor.problems())
        assert thermometer.read() == 0.1


def test_a_magnet_whose_socket_has_closed_fails_where_its_driver_would_spin(rig):
    lab = rig(magnet=True).give_up_soon_on("magnet", 0.4)
    with lab.open() as conductor:
        lab.inject("closed", "magnet")
        with pytest.raises(FaultError, match=r"magnet does not answer: (?!its driver hangs)"):
            conductor.interlocks[-1].read()
        lab.heal()
        wait_for(lambda: not conductor.problems())


def test_the_users_own_questions_take_turns_with_mesoqs(rig):
    lab, wrong = rig(), []
    lab.turn_knob(5, 0.5)
    with lab.open() as conductor:
        level = conductor.instruments["dac"].ch05.dc_constant_V
        user = threading.Thread(target=lambda: wrong.extend(level() != 0.5 for _ in range(100)))
        user.start()
        wrong += [conductor.read_gate(0) != 0 for _ in range(100)]
        user.join()
    assert wrong == [False] * 200


def test_settings_on_a_slow_bus_are_asked_sparingly_until_somebody_talks_to_the_driver(
    monkeypatch,
):
    wire, asked = link.Link("slow", 1.0), []
    monkeypatch.setattr(link, "_SLOW_S", 0.03)
    monkeypatch.setattr(link, "time", SimpleNamespace(perf_counter=lambda: 0.04 * len(asked)))
    settings = link.SpacedCheck([wire], lambda: asked.append(None))
    for _ in range(5):
        settings()
    assert len(asked) == 2
    wire.in_turn(lambda: None)()
    settings()
    assert len(asked) == 3
    wire.close(hang_up=True)


def test_a_try_during_which_the_computer_stood_still_is_not_the_last(monkeypatch):
    wire, seconds = link.Link("dac", 1.0), [0.0]
    monkeypatch.setattr(link, "time", SimpleNamespace(monotonic=lambda: seconds[0]))

    def ask():
        if not seconds[0]:
            seconds[0] = 3600.0
            raise TimeoutError
        return "answer"

    assert wire.call(ask) == "answer"
    wire.close(hang_up=True)


def interrupted(work, moment):
    """Strike with Ctrl-C as the n-th C function of ``work`` returns. Says whether it struck."""
    returns = count()

    def strike(frame, event, argument):
        if event == "c_return" and argument is not sys.setprofile and next(returns) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("part", ["link", "interlocks"])
def test_ctrl_c_at_any_moment_leaves_the_links_and_the_interlocks_working(part):
    wire = link.Link("dac", 1.0)
    leak = Interlock("leak", lambda: wire.call(lambda: time.sleep(0.002) or 0.0), "park")
    sentries = Sentries([leak], lambda read: read(), lambda: False, print, lambda *shown: None)
    sentries.start()
    for moment in count():
        if not interrupted(leak.read if part == "link" else sentries.read_all, moment):
            break
        trips = []
        start_thread("test", lambda trips=trips: trips.append(sentries.read_all())).join(60)
        assert trips == [[]]
    assert moment > 3
    sentries.close()
    wire.close(hang_up=True)


def test_a_step_has_left_the_computer_when_it_counts_as_sent(rig, monkeypatch):
    lab, left, set_level = rig(), [], Qdac2Channel._set

    def slowly(source, volts):
        time.sleep(0.05)
        set_level(source, volts)
        left.append(volts)

    monkeypatch.setattr(Qdac2Channel, "_set", slowly)
    with lab.open() as conductor:
        conductor.position()
        conductor.write_gate(0, 0.001)
        assert left == [0.001]
