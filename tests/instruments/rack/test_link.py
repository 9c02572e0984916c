"""A silent or hanging instrument holds up only itself, and a late write never makes a jump."""

import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from mesoq.errors import FaultError
from mesoq.instruments.rack import link
from mesoq.instruments.rack.qdac2 import Qdac2Channel
from tests.instruments.rack.stand_ins import SourceMeter, add
from tests.instruments.rig import SHORT_S, wait_for


@pytest.mark.parametrize("rack", ["qdac2", "gs200"])
def test_a_ramp_waits_for_a_write_that_is_held_up(rig, rack):
    lab = rig(rack=rack, write_delay=0.9, on_exit="hold")
    lab.give_up_soon_on(next(iter(lab.servers)), 0.2)
    with lab.open() as conductor:
        conductor.g1(0.1)
        lab.inject("delayed")
        conductor.g1(0.3)
    wait_for(lambda: not lab.dac.held_writes)
    assert lab.dac.struck == ["delayed"]
    assert lab.sample.volts[0] == pytest.approx(0.3)
    assert lab.breaches() == []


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
    settings = link.Sparing([wire], lambda: asked.append(None))
    for _ in range(5):
        settings()
    assert len(asked) == 2
    wire.in_turn(lambda: None)()
    settings()
    assert len(asked) == 3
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
