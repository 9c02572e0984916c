"""The exit policy, the interlocks and the lock."""

import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments import Journal, catching_signals, open_conductor, read_stages
from mesoq.instruments.guard import lock, signals
from mesoq.instruments.rack.addresses import canonical
from tests.instruments.rig import SHORT_S, patterns, wait_for

pytestmark = pytest.mark.usefixtures("no_watcher")
OFTEN = ("action: park}", "action: park, interval_s: 1e-6}")


@pytest.mark.parametrize(("policy", "left"), [("hold", [0.1, -0.1]), ("park", [0.05, 0.0])])
def test_a_callers_error_leaves_the_declared_state(rig, policy, left):
    lab = rig().edit(
        ("on_exit: park", f"on_exit: {policy.capitalize()}"),
        ("swing_V: 0.4", "swing_V: 0.4\n          park_V: 5e-2"),
    )
    with pytest.raises(ZeroDivisionError), lab.open() as conductor:
        for _ in conductor.stream([[0.1, -0.1]]):
            raise ZeroDivisionError
    assert lab.sample.volts.tolist() == left
    assert lab.breaches() == []


def test_a_script_that_dies_without_closing_parks(rig):
    lab = rig()
    script = (
        "import qcodes; station = qcodes.Station(config_file='virtual.yaml');"
        "station.load_instrument('conductor').g1(0.2); 1 / 0"
    )
    assert "ZeroDivisionError" in lab.start("-c", script).communicate(timeout=120)[1]
    lab.assert_parked()


def test_closing_stops_a_measurement_on_another_thread(rig):
    lab, endings = rig(), []
    conductor = lab.open()

    def work():
        with pytest.raises((Aborted, InputError), match="closed") as ending:
            conductor.measure(patterns(100_000) + 0.2)
        endings.append(ending)

    worker = threading.Thread(target=work)
    worker.start()
    wait_for(lambda: lab.lockin.readings > 2)
    for _ in range(10):  # as a monitor would, between the worker's questions
        assert 0.1 < conductor.g1() < 0.3
    conductor.close()
    worker.join(120)
    assert endings
    lab.assert_parked()


def test_leakage_trips_during_a_ramp_and_parks_a_station_that_holds(rig):
    lab = rig(leak_onset=0.5, on_exit="hold").edit(OFTEN)
    with lab.open() as conductor, pytest.raises(FaultError, match="interlock leak_g1 tripped"):
        conductor.g1(0.9)
    assert max(change.volts for change in lab.seen) < 0.53
    lab.assert_parked()


@pytest.mark.parametrize("kelvin", [4.0, float("nan"), 0.0, "silent"])
def test_a_warm_or_unknown_fridge_holds_a_station_that_parks(rig, kelvin):
    lab = rig().give_up_soon_on("fridge") if kelvin == "silent" else rig()
    with lab.open() as conductor:
        conductor.g1(0.1)
        if kelvin == "silent":
            lab.inject("silent", "fridge")
        else:
            lab.sample.temperature = kelvin
        with pytest.raises(FaultError, match="interlock fridge tripped"):
            conductor.measure(patterns(3))
    assert lab.sample.volts.tolist() == [0.1, 0.0]


def test_an_interlock_that_is_tripped_from_the_start_moves_nothing_but_lets_the_user_park(rig):
    lab = rig()
    lab.turn_knob(1, 0.02)
    lab.inject("leak")
    with lab.open() as conductor:
        with pytest.raises(InputError, match="leak_g1 tripped"):
            conductor.estimate(patterns(3))
        with pytest.raises(FaultError, match=r"leak_g\d tripped"):
            conductor.measure(patterns(3))
        assert lab.writes == []
        conductor.park()
    lab.assert_parked()


def test_a_leak_parks_live_gates_while_the_program_is_busy_elsewhere(rig, caplog):
    lab = rig(on_exit="hold")
    with lab.open() as conductor:
        for _ in range(2):  # the watch begins again with the next write
            conductor.measure([[0.1, 0.2]])
            lab.inject("leak")
            wait_for(lambda: not lab.sample.volts.any())
            lab.sample.extra_leak = 0.0
            with pytest.raises(FaultError, match=r"leak_g\d tripped"):  # though it is over
                conductor.g1(0.1)
    assert "action: park" in caplog.text
    lab.assert_parked()


def test_closing_reports_a_parking_that_failed_between_measurements(rig, caplog):
    lab = rig()
    with pytest.raises(FaultError, match="COULD NOT PARK g1"), lab.open() as conductor:
        conductor.g1(0.1)
        lab.inject("stuck")
        lab.inject("leak")
        wait_for(lambda: caplog.messages)


def test_a_rack_that_is_only_looked_at_is_not_parked_by_a_leak(rig):
    lab = rig().edit(OFTEN)
    lab.turn_knob(1, 0.02)
    with lab.open() as conductor:
        conductor.conductance()
        lab.inject("leak")
        time.sleep(0.3)
    assert lab.writes == []


def test_a_users_questions_to_a_driver_do_not_cross_those_of_the_idle_watch(rig):
    lab = rig().edit(OFTEN)
    with lab.open() as conductor:
        conductor.g1(0.1)
        level, until = conductor.instruments["dac"].ch01.dc_constant_V, time.monotonic() + 1
        while time.monotonic() < until:
            assert level() == 0.1


def test_a_rack_that_could_not_park_on_sigterm_is_refused(rig, monkeypatch):
    monkeypatch.setattr(signals, "_users", [])  # whatever an earlier test has left open
    lab, before = rig(), signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def open_and_close():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: lab.open().close()).result()

    try:
        with pytest.raises(InputError, match="could not park on SIGTERM"):
            open_and_close()
        with catching_signals():
            open_and_close()
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        lab.edit(("on_exit: park", "on_exit: hold"))
        open_and_close()
    finally:
        signal.signal(signal.SIGTERM, before)


def test_a_gate_outside_its_range_stops_a_run_but_can_ramp_back(rig):
    lab = rig()
    lab.turn_knob(2, 1.1)
    with lab.open() as conductor:
        with pytest.raises(InputError, match=r"g2 stands at 1\.1 V, outside its range"):
            conductor.measure(patterns(3))
        conductor.g2(0.9)
        conductor.stay()
    assert lab.sample.volts.tolist() == [0.0, 0.9]
    assert all("out of range" in breach for breach in lab.breaches(by_hand=[1]))


@pytest.mark.parametrize("rack", ["qdac2", "gs200"])
def test_a_source_that_restarts_is_not_jumped_back(rig, rack):
    lab = rig(rack=rack, timeout=1.0)
    lab.inject("restart", after=3)
    with lab.open() as conductor, pytest.raises(FaultError, match=r"reads back 0 V where|is off"):
        conductor.measure(patterns(9) + 0.5)
    assert all("volts=0.0)" in breach for breach in lab.breaches())
    assert lab.sample.volts.tolist() == [0, 0]


@pytest.mark.parametrize("command", ["SOUR:LEV 0", "OUTPUT 0"])
def test_a_reading_is_not_kept_if_a_gate_fell_away_while_it_settled(rig, command):
    lab, volts = rig(rack="gs200", on_exit="hold"), [[0.1, 0.1]] * 9
    path = lab.folder / "readings.db"
    with lab.open() as conductor, Journal(path, conductor) as journal:
        conductor.should_stop = lambda: lab.lockin.readings == 4 and lab.dac.device.respond(command)
        with pytest.raises(FaultError, match="gate g1"):
            journal.measure("batch", volts)
    assert len(read_stages(path)["batch"].readings) == 3  # after one trial reading


def test_of_two_tripped_interlocks_the_one_that_parks_wins(rig):
    lab = rig()
    with lab.open() as conductor:
        conductor.g1(0.1)
        lab.inject("warm")
        lab.inject("leak")
        with pytest.raises(FaultError, match=r"leak_g\d tripped"):
            conductor.measure(patterns(3))
        with pytest.raises(FaultError, match="tripped"):
            conductor.g1(0.1)
    lab.assert_parked()


def test_a_dead_source_is_named_and_the_other_gates_are_parked(rig):
    lab = rig(rack="gs200").give_up_soon_on("dac1", SHORT_S / 2)
    lab.inject("silent", "dac1", after=2)
    with lab.open() as conductor, pytest.raises(FaultError, match="COULD NOT PARK g1: dac1"):
        conductor.measure([[0.1, 0.1], [0.2, 0.2]])
    assert lab.sample.volts.tolist() == pytest.approx([0.1, 0.0])


def test_one_process_to_a_rack_and_no_lock_after_a_crash(rig):
    lab = rig()
    script = (
        "from mesoq.instruments import open_conductor as o; c = o('virtual.yaml');"
        "print('open', flush=True); input()"
    )
    holder = lab.start("-c", script, stdin=-1)
    assert holder.stdout.readline() == "open\n"
    other = lab.folder / "other.yaml"
    other.write_text(lab.station.read_text().replace("TCPIP::127.0.0.1", "tcpip0::localhost"))
    for station in (lab.station, other):
        with pytest.raises(InputError, match="in use by another"):
            open_conductor(station)
    holder.kill()
    holder.communicate()
    with lab.open() as conductor, rig().open() as neighbour:
        assert conductor.problems() == neighbour.problems() == []


def test_a_lock_leaves_no_file_and_still_admits_one_holder_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv(lock.FOLDER_VARIABLE, str(tmp_path))
    holders, crowds = [], []

    def contend(_):
        while len(crowds) < 200:
            with suppress(lock.InUse), lock.claim("one instrument"):
                holders.append(None)
                time.sleep(0.0005)
                crowds.append(len(holders))
                holders.pop()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(contend, range(3)))
    with lock.claim("one instrument"):
        assert len(list(tmp_path.iterdir())) == 1
    assert (set(crowds), list(tmp_path.iterdir())) == ({1}, [])


def test_a_host_name_and_its_number_meet_at_one_lock(monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.0.1")
    assert canonical("tcpip1::rack::5025::SOCKET") == "TCPIP::127.0.0.1::5025::SOCKET"
    assert canonical("TCPIP::rack::INSTR") == canonical("TCPIP0::127.0.0.1::inst0::INSTR")
    assert canonical("TCPIP::rack::gpib0,5::INSTR") != canonical("TCPIP::rack::gpib0,6::INSTR")


def test_one_source_behind_two_addresses_is_locked_by_its_serial_number(rig):
    one, other = rig(), rig()
    one.dac.device.identity = other.dac.device.identity = f"QDevil,QDAC-II,{one.dac.port},13-1.57"
    with one.open(), pytest.raises(InputError, match=r"QDAC-II.* is in use by another"):
        other.open()


@pytest.mark.parametrize(
    ("fault", "told"),
    [("leak", "gates are parked"), ("warm", "HELD, and no longer watched: g1 at 0.1 V")],
)
def test_after_a_fault_the_user_is_told_where_the_gates_are(rig, caplog, fault, told):
    lab = rig()
    with lab.open() as conductor:
        conductor.g1(0.1)
        lab.inject(fault)
        with pytest.raises(FaultError, match="tripped"):
            conductor.measure(patterns(3))
    assert caplog.text.count(told) == 1


@pytest.mark.parametrize("parked", [True, False])
def test_only_gates_away_from_their_parking_voltage_are_called_held(rig, caplog, parked):
    with rig(on_exit="hold").open() as conductor:
        conductor.g1(0.1)
        conductor.park()
        if not parked:
            conductor.g2(0.01)
    assert ("HELD" in caplog.text) == (not parked)


if sys.platform != "win32":

    def test_a_full_disk_ends_in_the_declared_state_with_earlier_readings_whole(rig):
        lab = rig()
        script = """
import resource, numpy as np
from mesoq.instruments import Journal, open_conductor
with open_conductor("virtual.yaml") as conductor, Journal("readings.db", conductor) as journal:
    def fill_the_disk(new):
        print(len(new))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, -1))
    journal.measure("batch", np.tile([[0.1, 0.1], [0.11, 0.1]], (10_000, 1)), fill_the_disk)
"""
        reported, complaint = lab.start("-c", script).communicate(timeout=200)
        assert "FaultError: cannot write readings.db" in complaint
        assert not complaint.startswith("Rolling back")
        lab.assert_parked()
        stage = read_stages(lab.folder / "readings.db")["batch"]
        assert len(stage.readings) == sum(map(int, reported.split())) > 0
        lab.assert_true(stage.volts, stage.conductance)


def test_a_long_way_to_park_is_announced(rig, caplog):
    lab = rig(slew=0.2)
    lab.turn_knob(1, 0.45)
    with lab.open() as conductor:
        conductor.g1(0.44)
    assert caplog.messages == ["Parking the gates, which takes 2 s. Let it finish."]
