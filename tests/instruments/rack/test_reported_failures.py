"""Fifteen failures that users of other lab software have reported, judged at the sample."""

import signal
import socket
import sys
import time

import numpy as np
import pytest
import qcodes
import xarray

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments import Journal, open_conductor, read_stages
from mesoq.instruments.storage.database import open_database
from tests.instruments.rig import SHORT_S, edit, patterns, wait_for

RACKS = pytest.mark.parametrize("rack", ["qdac2", "gs200"])
MEASURE_FOR_EVER = """
from mesoq.instruments import open_conductor
conductor = open_conductor("virtual.yaml")  # not even a with block
conductor.measure([[0.3, -0.3], [0.32, -0.32]] * 100_000)
"""
ON_A_THREAD = f"""
import threading, time
from mesoq.instruments import catching_signals
with catching_signals():
    threading.Thread(target=exec, args=[{MEASURE_FOR_EVER!r}, {{}}]).start()
    time.sleep(600)
"""
SIGNALS = [("SIGINT", MEASURE_FOR_EVER), ("SIGHUP", MEASURE_FOR_EVER), ("SIGTERM", ON_A_THREAD)]
SIGNALS *= sys.platform != "win32"


@RACKS
def test_connecting_writes_nothing(rig, rack):  # Qcodes #478
    lab = rig(rack=rack)
    lab.dac.device.respond("SOUR1:VOLT 0.3" if rack == "qdac2" else "SOUR:LEV 0.3")
    with pytest.raises(RuntimeError), lab.open() as conductor:
        conductor.estimate(patterns(5))
        conductor.conductance()
        conductor.snapshot(update=True)
        raise RuntimeError
    assert lab.writes == []
    assert lab.sample.volts[0] == pytest.approx(0.3)


def test_every_ramp_starts_from_a_fresh_read_back(rig):  # Qcodes PR 554
    lab = rig()
    with lab.open() as conductor:
        conductor.g1(0.1)
        first = lab.turn_knob(1, -0.7)
        conductor.g1(0.1)
        second = lab.turn_knob(1, 0.6)
        conductor.measure([[0.1, 0.0]])
    assert lab.breaches(by_hand=[first, second]) == []


@pytest.mark.parametrize("unknown", [float("nan"), 9.91e37])
def test_no_ramp_starts_from_an_unknown_value(rig, unknown):  # Qcodes #2125
    lab = rig().edit(("leak_g2: {parameter: dac.ch02", "leak_g2: {parameter: dac.ch03"))
    lab.dac.device.channels[2].level = unknown
    with lab.open() as conductor:
        with pytest.raises(InputError, match="no ramp starts from an unknown voltage"):
            conductor.measure(patterns(3))
        with pytest.raises(FaultError, match="no ramp starts from an unknown voltage"):
            conductor.ramp({"g1": 0.1, "g2": 0.1})
    assert lab.writes == []


def test_a_whole_batch_is_checked_before_its_first_write(rig):  # Qcodes_contrib_drivers #343
    lab = rig()
    with lab.open() as conductor, pytest.raises(InputError, match="pattern 5000"):
        conductor.measure([*patterns(5000), [0, 50]])
    assert lab.writes == []


def test_with_a_divider_limits_hold_at_the_sample_and_at_the_dac(rig):  # qdev-wrappers #176
    lab = rig(divider=0.1)
    with lab.open() as conductor:
        lab.assert_true([[0.3, -1.0]], conductor.measure([[0.3, -1.0]]))
        assert [lab.dac.device.channels[n].level for n in (1, 2)] == pytest.approx([3, -10])
        with pytest.raises(InputError, match="outside the range"):
            conductor.g1(1.1)
    lab.assert_parked()
    lab.dac.device.respond("SOUR2:RANG LOW")
    seen = lab.seen
    with lab.open() as conductor, pytest.raises(InputError, match="g2: -1 V needs -10 V"):
        conductor.measure([[0.01, 0.01]])
    assert lab.seen == seen


@RACKS
def test_a_read_back_that_disagrees_stops_the_run(simulated_time, rig, rack):  # Qcodes #904
    lab = rig(rack=rack, on_exit="hold")
    lab.inject("stuck", after=5)
    with lab.open() as conductor, pytest.raises(FaultError, match=r"g\d reads back .* was set"):
        conductor.measure(patterns(20))
    assert lab.lockin.readings == 5
    assert lab.breaches() == []


@RACKS
def test_after_a_late_reply_or_a_greeting_the_point_is_measured_again(rig, rack):
    # Qcodes PR 611 and PR 1218
    lab, volts = rig(rack=rack, timeout=SHORT_S), patterns(12)
    for server in lab.servers.values():
        server.device.greeting = ("Welcome. Type HELP for a list of commands.",)
    with lab.open() as conductor:
        lab.inject("late", "lockin", after=3)
        lab.inject("greeting", "lockin", after=7)
        readings = list(conductor.stream(volts))
    status = np.concatenate([chunk.status for chunk in readings])
    assert status.sum() >= 2
    lab.assert_true(volts, np.concatenate([chunk.conductance for chunk in readings]))
    lab.assert_parked()


@pytest.mark.parametrize(("name", "script"), SIGNALS, ids=range(len(SIGNALS)))
def test_any_signal_leaves_the_declared_state(rig, name, script):
    # Qcodes #481; PyMeasure #84, #513
    lab = rig(slew=1.0)
    process = lab.start("-c", script)
    wait_for(lambda: lab.lockin.readings > 3)
    process.send_signal(getattr(signal, name))
    wait_for(lambda: lab.sample.volts[0] < 0.2)
    process.send_signal(getattr(signal, name))  # an impatient second one, while it parks
    process.communicate(timeout=120)
    assert process.returncode != 0
    lab.assert_parked()


def test_an_interrupt_stores_each_pattern_once_and_leaves_no_lock(simulated_time, rig):
    # Qcodes #1310, #1194
    lab, volts = rig(), patterns(30)
    path = lab.folder / "readings.db"

    def interrupt():
        if lab.lockin.readings >= 25:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), lab.open() as conductor, Journal(path, conductor) as j:
        conductor.should_stop = interrupt
        j.measure("batch", volts)
    first = read_stages(path)["batch"].readings
    assert len(first) == lab.lockin.readings - 1 == 24  # all but the trial
    with lab.open() as conductor, Journal(path, conductor) as journal:
        journal.measure("batch", volts)
    stage = read_stages(path)["batch"]
    np.testing.assert_array_equal(stage.conductance[:24], first.conductance)
    np.testing.assert_array_equal(stage.volts, volts)
    lab.assert_true(volts, stage.conductance)
    lab.assert_parked()


def test_5000_random_patterns_of_8_gates_export_to_netcdf(rig, simulator, tmp_path):  # Qcodes #5323
    line = "        g4: {range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}\n"
    edit(simulator, (line, "".join(line.replace("g4", f"g{n}") for n in range(4, 9))))
    lab = rig(gates=8, max_step=0.2, slew=1000.0)
    for name, station, count in (("simulated", simulator, 5000), ("rack", lab.station, 30)):
        path, volts = tmp_path / f"{name}.db", patterns(count, 8)
        with open_conductor(station) as conductor, Journal(path, conductor) as journal:
            measured = journal.measure("random", volts)
        database = open_database(path)
        run = qcodes.load_by_id(1, conn=database)
        run.export("netcdf", path=tmp_path)
        assert "conductor" in run.snapshot["station"]["instruments"]
        with xarray.open_dataset(run.export_info.export_paths["nc"], engine="h5netcdf") as data:
            assert dict(data.sizes) == {"pattern": count}
            np.testing.assert_allclose(data["conductance"], measured, rtol=1e-13)
            np.testing.assert_allclose(data["V_g8"], volts[:, 7], rtol=1e-13)
            assert ("x" in data) == (name == "rack")
        database.close()
    lab.assert_true(volts, measured)


@RACKS
def test_readings_and_patterns_never_get_out_of_step(rig, rack):  # PyMeasure #985
    lab, volts = rig(rack=rack, timeout=0.2), patterns(26)
    with lab.open() as conductor:
        for n, kind in enumerate(["dropped", "garbled", "greeting", "reset"]):
            for m, name in enumerate(lab.servers):
                lab.inject(kind, name, after=1 + 6 * n + m)
        lab.assert_true(volts, conductor.measure(volts))
    assert len(lab.dac.struck) == len(lab.servers["lockin"].struck) == 4
    lab.assert_parked()


def test_an_abort_during_the_first_ramp_measures_nothing(rig):  # PyMeasure #1443
    lab = rig()
    with lab.open() as conductor:
        conductor.should_stop = lambda: lab.sample.volts[0] > 0.2
        with pytest.raises(Aborted):
            conductor.measure([[0.9, 0.0]])
        lab.assert_parked()
    assert lab.lockin.readings == 1  # the trial, before anything moved
    assert max(change.volts for change in lab.seen) < 0.23


def test_small_writes_are_not_held_back_and_a_reset_is_handled(rig):  # instro #156
    lab, volts = rig().give_up_soon_on("dac", SHORT_S), patterns(10)
    with lab.open() as conductor:
        lab.inject("reset", "dac", after=3)
        lab.assert_true(volts, conductor.measure(volts))
        handle = conductor.instruments["dac"].visa_handle
        connection = handle.visalib.sessions[handle.session].interface
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        assert (handle.timeout, handle.read_termination) == (300, "\n")
    assert lab.dac.struck == ["reset"]
    lab.assert_parked()


def test_every_wait_has_a_deadline_and_the_mock_keeps_real_time(rig):  # qililab PR 1164
    lab = rig(time_constant=0.3, noise=0.0, terminals=2).give_up_soon_on("lockin")
    old = lab.sample.current_signal(lab.sample.conductance)
    clock = lab.sample.clock  # which stands still while it is held
    with clock:
        lab.turn_knob(1, 0.02)
        stepped = clock.now
    new = lab.sample.current_signal(lab.sample.conductance)
    time.sleep(0.9)
    with clock:
        lacking = (float(lab.lockin.respond("OUTP? 0")) - new) / (old - new)
        s = (clock.now - stepped) / 0.3
    assert s > 2.9
    assert lacking == pytest.approx(np.exp(-s) * (1 + s + s**2 / 2 + s**3 / 6), abs=0.05)

    lab.lockin.respond("OFLT 4")
    with lab.open() as conductor, pytest.raises(FaultError, match="lockin does not answer"):
        lab.inject("silent", "lockin", after=2)
        conductor.measure(patterns(5))
    lab.assert_parked()


def test_a_flaky_link_gets_bounded_retries_and_a_reconnect(rig):  # Qcodes PR 3833
    lab, volts = rig().give_up_soon_on("lockin", SHORT_S), patterns(4)
    flaky = lab.servers["lockin"]
    with lab.open() as conductor:
        flaky.faults.extend(["reset"] * 4)
        lab.assert_true(volts, conductor.measure(volts))
        flaky.faults.extend(["reset"] * 1000)
        with pytest.raises(FaultError, match="lockin does not answer"):
            conductor.measure(volts)
    assert 4 < len(flaky.struck) < 40
    lab.assert_parked()
