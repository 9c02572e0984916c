"""Nothing stands between a trip and parking but the gate's own source."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from qcodes.instrument import Instrument

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments import HardwareConductor, Interlock, Reading, rack_status, request_park
from mesoq.instruments.guard import keeper, motion, threads
from tests.instruments.rig import SHORT_S, patterns, wait_for
from tests.instruments.toys import Supply

SOON = 20  # seconds on a loaded machine; whatever stalls in these tests stalls for longer
GATE = {
    "range_V": [-1, 1],
    "operating_point_V": 0,
    "swing_V": 0.2,
    "max_step_V": 0.02,
    "slew_V_per_s": 20,
}


pytestmark = pytest.mark.usefixtures("no_watcher")


def leak_parks(lab):
    lab.inject("leak")
    wait_for(lambda: not lab.sample.volts.any(), SOON)
    lab.assert_parked()


def kinds(conductor):
    return [event.kind for event in conductor.events]


@pytest.mark.parametrize("first", ["warm", "abort"])
def test_a_leak_parks_gates_that_an_earlier_stop_has_held(rig, first):
    lab = rig(on_exit="hold")
    with lab.open() as conductor:
        conductor.g1(0.3)
        if first == "warm":
            lab.inject("warm")
        conductor.should_stop = lambda: first == "abort"
        with pytest.raises((FaultError, Aborted)):
            conductor.measure(patterns(3))
        assert lab.sample.volts[0] == 0.3
        leak_parks(lab)
    assert kinds(conductor)[-1] == "parked"


def test_a_paused_terminal_and_a_stuck_listener_delay_nothing(rig):
    lab, resumed = rig(), threading.Event()
    screen = logging.Handler()
    screen.emit = lambda record: resumed.wait(60)
    logging.getLogger("mesoq").addHandler(screen)
    try:
        with lab.open() as conductor:
            conductor.listeners.append(lambda event: resumed.wait(60))
            conductor.record("note", "The listener is stuck from here on.")
            conductor.g1(0.3)
            lab.inject("warm")
            wait_for(lambda: "trip" in kinds(conductor))
            leak_parks(lab)
            resumed.set()
    finally:
        resumed.set()
        logging.getLogger("mesoq").removeHandler(screen)


@pytest.mark.parametrize("silent", ["fridge", "lockin"])
def test_a_silent_instrument_delays_nothing(rig, silent):
    lab = rig(on_exit="hold")
    with lab.open() as conductor, ThreadPoolExecutor(1) as pool:
        batch = pool.submit(conductor.measure, patterns(10_000) + 0.3)
        wait_for(lambda: lab.lockin.readings > 2)
        server, unanswered = lab.servers[silent], threading.Event()
        split, answers = server.device.commands, threading.Event()

        def fall_silent(line):
            unanswered.set()
            answers.wait(3 * SOON)
            return split(line)

        server.device.commands = fall_silent
        try:
            assert unanswered.wait(120)
            leak_parks(lab)
        finally:
            answers.set()
        assert "tripped" in str(batch.exception(60))
    lab.assert_parked()


def test_a_dead_source_holds_up_no_other_and_is_parked_when_it_returns(rig, monkeypatch):
    monkeypatch.setattr(keeper, "RETRY_S", 0.05)
    lab = rig(rack="gs200").give_up_soon_on("dac1", SHORT_S / 2)
    with lab.open() as conductor:
        conductor.ramp({"g1": 0.1, "g2": 0.1})
        lab.inject("closed", "dac1")
        with pytest.raises(FaultError, match="COULD NOT PARK g1"):
            conductor.finish()
        assert lab.sample.volts.tolist() == pytest.approx([0.1, 0.0])
        lab.heal()
        wait_for(lambda: "parked" in kinds(conductor))
    lab.assert_parked()
    assert kinds(conductor) == ["could_not_park", "parked"]


def test_park_from_elsewhere_stops_a_batch_and_status_disturbs_none(rig):
    lab = rig(on_exit="hold")
    with lab.open() as conductor, ThreadPoolExecutor(1) as pool:
        batch = pool.submit(conductor.measure, patterns(10_000) + 0.3)
        wait_for(lambda: lab.lockin.readings > 2)
        (status,) = rack_status(lab.station)
        assert status.gates["g1"] == pytest.approx(0.3, abs=0.05)
        assert status.interlocks["fridge"][1] == "K"
        assert request_park(lab.station) == {"g1": 0.0, "g2": 0.0}
        assert isinstance(batch.exception(60), Aborted)
    lab.assert_parked()
    assert kinds(conductor) == ["stopped", "parked"]


def test_park_spares_another_sample_that_shares_the_thermometer(rig):
    lab, other = rig(), rig()
    other.edit((other.servers["fridge"].address, lab.servers["fridge"].address))
    with lab.open() as conductor:
        conductor.g1(0.1)
        with pytest.raises(InputError, match="in use by another"):
            request_park(other.station)
        assert lab.sample.volts[0] == 0.1


def test_close_all_parks_first(rig):
    lab = rig()
    lab.open().g1(0.1)
    Instrument.close_all()
    lab.assert_parked()


def test_the_lab_hears_of_a_trip_once(rig, monkeypatch):
    sent = []
    monkeypatch.setattr(keeper, "notify", lambda *message: sent.append(message))
    lab = rig()
    with lab.open() as conductor:
        conductor.g1(0.1)
        leak_parks(lab)
        history = conductor.conditions()["interlocks"]
    ((title, body),) = sent
    assert (title.endswith(": trip"), "action: park" in body) == (True, True)
    assert max(history["leak_g1"]["value"] + history["leak_g2"]["value"]) > 1e-9


class Breadboard(HardwareConductor):
    """A backend of a user's own, whose parts can be made to fail."""

    def connect(self, on_close):
        self.supply = Supply(f"{self.name}_supply")
        on_close.callback(self.supply.close)
        self.outputs, self.leak, self.trouble = [0.0, 0.0], 0.0, {}

    def act(self, part):
        assert Instrument.is_valid(self.supply), "the driver was closed first"
        self.trouble.get(part, lambda: None)()

    def read_gate(self, gate):
        self.act(f"read {gate}")
        return self.outputs[gate]

    def write_gate(self, gate, volts):
        self.act(f"write {gate}")
        self.outputs[gate] = volts

    def settling_time(self):
        return 0.0

    def read_out(self):
        self.act("readout")
        return Reading(1.0)

    def make_interlocks(self):
        return [
            Interlock("fridge", lambda: self.act("fridge") or 0.1, "hold", 0, 1, "K"),
            Interlock("leak", lambda: self.act("leak") or self.leak, "park", -1, 1, "nA"),
        ]


@pytest.fixture
def breadboard(tmp_path):
    def build(on_exit):
        gates = {"g1": GATE, "g2": GATE}
        built = Breadboard("bread", sample=str(tmp_path), cooldown=1, on_exit=on_exit, gates=gates)
        built.ramp({"g1": 0.1, "g2": 0.1})
        return built

    return build


def time_out():
    raise TimeoutError


@pytest.mark.parametrize("part", ["read 0", "write 0"])
def test_any_exception_of_a_source_leaves_the_other_gates_parked(breadboard, monkeypatch, part):
    monkeypatch.setitem(motion.LIFETIME_S, "other", 0.1)
    monkeypatch.setattr(motion, "_STUCK_S", 0.05)
    with breadboard("park") as conductor:
        conductor.trouble[part] = time_out
        with pytest.raises(FaultError, match="COULD NOT PARK g1: "):
            conductor.measure([[0.2, 0.2]])
        assert conductor.outputs == [0.1, 0.0]


def test_any_exception_of_an_interlock_takes_its_action(breadboard):
    with breadboard("hold") as conductor:
        conductor.trouble["leak"] = time_out
        with pytest.raises(FaultError, match="leak tripped, as it cannot be read: TimeoutError"):
            conductor.measure([[0.2, 0.2]])
        assert conductor.outputs == [0.0, 0.0]


@pytest.mark.parametrize("part", ["fridge", "readout", "leak"])
def test_a_driver_that_hangs_for_good_delays_nothing(breadboard, part):
    hanging, released = threading.Event(), threading.Event()
    with breadboard("hold") as conductor, ThreadPoolExecutor(1) as pool:
        conductor.interlocks[1].patience_s = 0.3 if part == "leak" else 60
        conductor.trouble[part] = lambda: hanging.set() or released.wait(60)
        batch = pool.submit(conductor.measure, [[0.1, 0.1]])
        hanging.wait(60)
        conductor.leak = 5.0
        try:
            wait_for(lambda: conductor.outputs == [0.0, 0.0], SOON)
        finally:
            released.set()
        assert "leak tripped" in str(batch.exception(60))


def test_close_all_parks_a_backend_that_has_drivers_of_its_own(breadboard):
    outputs = breadboard("park").outputs
    Instrument.close_all()
    assert outputs == [0.0, 0.0]


def test_a_backend_that_no_watcher_could_import_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(HardwareConductor, "has_watcher", True)
    kind = type("Breadboard", (Breadboard,), {"__module__": "__main__"})
    settings = {"sample": str(tmp_path), "cooldown": 1, "gates": {"g1": GATE}}
    with pytest.raises(InputError, match="cannot import Breadboard; put it in a module"):
        kind("refused", on_exit="watch", **settings)
    with kind("warned", on_exit="park", **settings) as conductor:
        conductor.g1(0.1)
    assert "No watcher stands by" in caplog.text


def test_a_sentry_wakes_although_its_time_ran_out_before_it_slept():
    """In Python 3.11, a `SimpleQueue` that is waited on so briefly may never return."""
    bell = threads.Bell()

    def patrol():
        for _ in range(50_000):  # it takes an interrupt at the wrong moment
            bell.ring()
            bell.wait(SOON)
            bell.wait(1e-6)

    sentry = threads.start_thread("sentry", patrol)
    sentry.join(6 * SOON)
    assert not sentry.is_alive()
