"""The virtual instruments, spoken to by their stock drivers or on a bare socket."""

import math
import socket
import time
from contextlib import ExitStack, closing
from importlib import import_module

import numpy as np
import pytest
from click.testing import CliRunner
from qcodes import Station
from scipy.special import gammaincc

from mesoq.commands.cryostat import command
from mesoq.errors import InputError
from mesoq.instruments.cryostat import FAULT_KINDS, VirtualCryostat
from mesoq.instruments.cryostat.log import Change, Limits, breaches
from tests.instruments.rig import wait_for


@pytest.fixture
def stock():
    """Opens one of a rig's instruments with its unmodified QCoDeS driver."""
    with ExitStack() as stack:

        def open_driver(lab, name):
            server = lab.servers[name]
            module, _, kind = server.device.driver.rpartition(".")
            extra = {"terminator": "\n"} if kind == "SR830" else {}
            driver = getattr(import_module(module), kind)
            extra["device_clear"] = False  # which takes 0.1 s
            opened = driver(f"stock_{name}", server.address, visalib="@py", timeout=30, **extra)
            return stack.enter_context(closing(opened))

        yield open_driver


class Line:
    """A bare connection."""

    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=30)
        self.replies = self.socket.makefile("rb")

    def write(self, text):
        self.socket.sendall(text.encode() + b"\n")

    def ask(self, text):
        self.write(text)
        return self.replies.readline().decode().strip()

    def close(self):
        self.replies.close()
        self.socket.close()


def tell(device, *commands):
    return [device.respond(command.upper()) for command in commands][-1]


def pass_time(lab, seconds):
    """Moves the cryostat's clock on, so that a test need not wait."""
    lab.sample.clock._started -= seconds


def play(lab, volts, dwell=0.004, mark="send"):
    tell(
        lab.dac.device,
        *("sour1:volt:mode list", f"sour1:list:volt {','.join(map(str, volts))}"),
        *(f"sour1:list:dwel {dwell}", f"sour1:dc:mark:{mark} 2", "outp:trig1:sour int2"),
        *("outp:trig1:widt 1e-6", "sour1:dc:trig:sour int1", "sour1:dc:init", "tint 1"),
    )
    pass_time(lab, (len(volts) + 2) * dwell)


def capture(lab, rate_code, seconds):
    """X as an SR860's capture takes it, and its rate."""
    lockin = lab.lockin
    tell(lockin, "CAPTURELEN 4096", f"CAPTURERATE {rate_code}", "CAPTURESTART ONE, IMM")
    pass_time(lab, seconds)
    return lockin.buffer, float(tell(lockin, "CAPTURESTOP", "CAPTURERATE?"))


def test_noise_passes_through_the_filter_so_that_quick_readings_share_it(simulated_time, rig):
    lab = rig(time_constant=1.0, noise=0.03, resistor=1e4, terminals=2)
    buffer, rate = capture(lab, 7, 3000)
    x = buffer.rows()[50:, 0] / lab.sample.volts_per_e2_h(5e-6)
    assert x.std() == pytest.approx(0.03, rel=0.1)
    # Four equal poles correlate white noise by exp(-s) (1 + s + 2 s^2 / 5 + s^3 / 15).
    s = 5 / rate
    expected = math.exp(-s) * (1 + s + 0.4 * s**2 + s**3 / 15)
    assert np.corrcoef(x[5:], x[:-5])[0, 1] == pytest.approx(expected, abs=0.06)


def test_a_filter_may_be_slower_than_it_says(simulated_time, rig):
    lab = rig(time_constant=100.0, filter_error=0.1, noise=0.0, resistor=1e4)
    before = float(tell(lab.lockin, "OUTP? 0"))
    with lab.sample.clock:
        tell(lab.lockin, "SLVL 0")
        pass_time(lab, 400)
    assert float(tell(lab.lockin, "OUTP? 0")) / before == pytest.approx(
        gammaincc(4, 400 / 110), abs=0.01
    )
    assert tell(lab.lockin, "OFLT?") == "16"


def test_a_slow_line_delays_the_gate_and_the_station_does_not_say_so(simulated_time, rig):
    lab = rig(line_time_constant=1000.0)
    lab.turn_knob(1, 0.1)
    pass_time(lab, 1000)
    felt = [[0.1 * (1 - math.exp(-1)), 0]]
    assert lab.sample.conductance == pytest.approx(lab.sample.true_conductance(felt)[0], abs=0.01)
    assert "extra_wait" not in lab.station.read_text()


def test_jumps_come_at_their_rate_and_some_reverse(simulated_time, rig):
    lab = rig(jump_rate=12.0, jump_returns=0.5, drift=0.002)
    pass_time(lab, 100 * 3600)
    offset, times = lab.sample.offset, np.array(lab.sample.jumps)[:, 0]
    assert len(times) == pytest.approx(1800, rel=0.1)
    assert np.isclose(times[:, None] - times, 30, atol=1e-4).sum() == pytest.approx(600, rel=0.15)
    assert offset == pytest.approx(0.2 + sum(volts for _, volts in lab.sample.jumps), abs=1e-4)


def test_hum_shows_on_a_dead_sample_and_the_gates_do_not(simulated_time, rig):
    lab = rig(sample="dead", hum=0.05, noise=0.0, terminals=2)
    before = lab.sample.conductance
    lab.turn_knob(1, 0.3)
    buffer, _ = capture(lab, 11, 3)
    assert lab.sample.conductance == before
    swing = np.ptp(buffer.rows()[:, 0]) / lab.sample.volts_per_e2_h(5e-6)
    assert swing == pytest.approx(0.1, rel=0.03)


def test_each_reply_takes_the_latency(rig):
    with closing(Line(rig(latency=0.05).dac)) as line:
        start = time.perf_counter()
        assert line.ask("sour1:volt 0.01;:sour1:volt?;:sour:volt? (@1:2)") == "0.01;0.01,0"
        assert time.perf_counter() - start >= 0.05
        assert line.ask("sour1:volt 0;sour2:volt 0.01;:syst:err:coun?") == "1"


def test_a_delayed_write_lands_after_its_client_has_left(rig):
    lab = rig(write_delay=600.0)
    lab.inject("delayed")
    with closing(Line(lab.dac)) as line:
        line.write("sour1:volt 0.3")
        wait_for(lambda: lab.dac.held_writes)
    with closing(Line(lab.dac)) as line:
        assert line.ask("sour1:volt?") == "0"
    lab.dac.release_writes()
    wait_for(lambda: lab.seen)
    assert "is a step of 0.3" in lab.breaches()[0]


def test_a_source_that_slews_by_itself_reads_back_on_its_way(simulated_time, rig):
    lab = rig(source_slew=0.01, slew=0.01)
    dac = lab.dac.device
    with lab.sample.clock:
        assert tell(dac, "sour1:volt 0.9", "sour1:volt:last?") == "0.9"
        assert tell(dac, "sour1:volt?") == "0"
    pass_time(lab, 30)
    assert 0.3 <= float(tell(dac, "sour1:volt?")) < 0.9
    pass_time(lab, 60)
    assert tell(dac, "sour1:volt?") == "0.9"
    assert lab.breaches() == []


def test_the_current_sensors_have_offsets_and_may_be_numb(rig):
    lab = rig(sensor_offset=2e-10, insulation=1e9)
    at_zero = float(tell(lab.dac.device, "read1?"))
    at_one = float(tell(lab.dac.device, "sour1:volt 0.5", "read1?"))
    assert 1e-10 <= at_zero <= 2e-10
    assert 0.55e-9 <= at_one - at_zero <= 0.6e-9
    lab.inject("numb")
    assert tell(lab.dac.device, "read? (@1,2)") == "2e-09,2e-09"


def test_the_stock_drivers_play_a_list_into_an_sr860s_capture(rig, stock):
    lab = rig(trigger_cable=True, noise=0.0, terminals=2)
    dac, lockin, volts = stock(lab, "dac"), stock(lab, "lockin"), np.linspace(0.01, 0.2, 20)
    volts[0] = np.frombuffer(b"\n;\x23\x3c", "<f4")[0]  # bytes that would end a line of text
    played = dac.ch01.dc_list(voltages=volts, dwell_s=0.004)
    dac.connect_external_trigger(1, played.step_end_marker())
    lockin.buffer.capture_config("X,Y")
    lockin.buffer.start_capture("ONE", "SAMP")
    assert lockin.buffer.count_capture_bytes() == 0
    assert played.values_V() == pytest.approx(volts, abs=1e-7)
    assert not lab.seen
    played.start()
    wait_for(lambda: lockin.buffer.count_capture_bytes() == 160)
    lockin.buffer.stop_capture()
    truth = lab.sample.true_conductance(np.column_stack([volts, 0 * volts]))
    x = lockin.buffer.get_capture_data(20)["X"]
    assert x == pytest.approx(lab.sample.current_signal(truth), rel=3e-5)
    assert np.diff([change.time for change in lab.seen]) == pytest.approx(0.004, abs=3e-6)
    assert dac.errors() == '0,"No error"'


def test_one_trigger_too_many_restarts_a_list_until_it_is_aborted(rig):
    lab = rig()
    play(lab, [0.02, 0.04, 0.06])
    assert tell(lab.dac.device, "sour1:list:ncl?") == "0"
    assert lab.breaches() == []
    tell(lab.dac.device, "tint 1")
    wait_for(lambda: not lab.dac.device.is_moving)
    assert "is a step of 0.04" in lab.breaches()[0]
    tell(lab.dac.device, "sour1:dc:abor", "tint 1")
    assert not lab.dac.device.is_moving
    assert len(lab.seen) == 6


@pytest.mark.parametrize(
    ("fault", "dwell", "count"),
    [
        (None, 0.005, 10),
        (None, 0.001, 5),  # faster than 512 Hz
        ("unplugged", 0.005, 0),
        ("missed_trigger", 0.005, 9),
        ("extra_trigger", 0.005, 11),
    ],
)
def test_an_sr830s_buffer_counts_the_triggers_that_reach_it(rig, fault, dwell, count):
    lab = rig(trigger_cable=True, lockin="sr830")
    if fault:
        lab.inject(fault)
    tell(lab.lockin, "SRAT 14", "REST", "STRT")
    play(lab, [0.0] * 10, dwell)
    assert tell(lab.lockin, "SPTS?") == str(count)


def test_an_sr830s_buffer_holds_its_displays_and_no_status(rig):
    lab = rig(trigger_cable=True, lockin="sr830", noise=0.0)
    x = float(tell(lab.lockin, "OUTP? 1"))
    tell(lab.lockin, "DDEF 1, 1, 0", "SRAT 14", "STRT")
    play(lab, [0.0] * 3)
    assert np.frombuffer(tell(lab.lockin, "TRCB? 1,0,3"), "<f4") == pytest.approx(-x, rel=1e-3)
    mantissa, exponent = np.frombuffer(tell(lab.lockin, "TRCL ? 2, 0, 1"), "<i2").tolist()
    assert mantissa * 2.0 ** (exponent - 124) == pytest.approx(0.01 * x, rel=1e-3)
    lab.inject("overload")
    play(lab, [0.0] * 3)
    assert tell(lab.lockin, "SPTS?", "LIAS?") == "1"
    assert tell(lab.lockin, "OUTX 0", "*IDN?") is None


@pytest.mark.parametrize(
    ("fault", "name", "low", "high"),
    [
        ("phase", "probes", 0.76, 0.78),
        ("ratio", "lockin", 1.24, 1.26),
        ("notch", "lockin", 0.4, 0.6),
    ],
)
def test_a_lock_ins_setting_falsifies_x_until_it_is_healed(rig, fault, name, low, high):
    lab = rig(resistor=1e4, noise=0.0, lockin="sr830" if fault == "notch" else "sr860")
    lockin = lab.servers[name].device
    true = float(tell(lockin, "FREQ 57", "OUTP? X"))
    lab.inject(fault)
    assert low < float(tell(lockin, "OUTP? X")) / true < high
    lab.heal()
    assert float(tell(lockin, "OUTP? X")) == true


@pytest.mark.parametrize("kilogauss", [False, True])
def test_the_stock_driver_ramps_the_magnet_and_the_sample_feels_it(rig, stock, kilogauss):
    lab = rig(magnet=True, kilogauss=kilogauss, magnet_rate=5.0)
    magnet = stock(lab, "magnet")
    assert lab.writes == []
    assert magnet.ramp_rate() == (3000 if kilogauss else 5)
    magnet.field(5 if kilogauss else 0.5)
    expected = lab.sample.wire.conductance([[0, 0]], field_T=0.5)[0]
    assert lab.sample.conductance == pytest.approx(expected, abs=1e-9)
    lab.inject("quench")
    assert (magnet.is_quenched(), magnet.field()) == (True, 0)
    assert lab.breaches() == []
    magnet.ramp()
    assert magnet.ramping_state() == "quench detected"
    assert "during a quench" in lab.breaches()[0]


def test_a_persistent_magnet_keeps_its_field_and_a_hurried_one_quenches(simulated_time, rig):
    lab = rig(magnet=True)
    magnet = lab.servers["magnet"].device
    lab.inject("persistent")
    tell(magnet, "CONF:FIELD:TARG 0.5", "RAMP")
    pass_time(lab, 2)
    assert (tell(magnet, "PERS?"), tell(magnet, "FIELD:MAG?")) == ("1", "0")
    lab.heal()
    tell(magnet, "CONF:RAMP:RATE:SEG 1", "CONF:RAMP:RATE:FIELD 1,0.6,0", "RAMP")
    assert tell(magnet, "QU?") == "1"


def test_the_stock_multimeter_reads_the_current_under_the_bias(rig, stock):
    lab = rig(rack="dc", bias=True, resistor=7000.0, noise=0.0, meter_offset=1e-3)
    dmm = stock(lab, "dmm")
    assert dmm.volt() == pytest.approx(-1e7 * 1e-4 / 1e4 + 1e-3)
    lab.inject("overload")
    assert dmm.volt() == math.inf
    lab.turn_knob(3, 0.095)
    pass_time(lab, 1)
    assert dmm.volt() == pytest.approx(-0.094)
    assert lab.breaches() == []


def test_the_heater_follows_its_setpoint_only_while_it_is_on(rig, stock):
    lab = rig(heater=True)
    fridge = stock(lab, "fridge")
    fridge.sample_heater.setpoint(1.0)
    wait_for(lambda: fridge.sample_heater.setpoint() == 1)
    pass_time(lab, 2)
    assert fridge.ch06.temperature() == 1
    expected = lab.sample.wire.conductance([[0, 0]], temperature_K=1.0)[0]
    assert lab.sample.conductance == pytest.approx(expected)
    tell(lab.servers["fridge"].device, "RANGE 0,0")
    pass_time(lab, 2)
    assert fridge.ch06.temperature() == 0.05


def test_a_transistor_is_smooth_and_a_wire_can_pinch_off(rig):
    volts = np.linspace([-1, -1], [0.5, 0.5], 200)
    assert (np.diff(rig(sample="transistor").sample.true_conductance(volts)) > 0).all()
    wire = rig(pinch_off=-0.7).sample.true_conductance(volts)
    assert wire[0] < 0.01 < 40 < wire[-1]


def test_every_fault_can_strike_some_rack():
    racks = {"magnet": True, "trigger_cable": True}, {"rack": "gs200"}
    with VirtualCryostat(**racks[0]) as one, VirtualCryostat(**racks[1]) as other:
        for kind in FAULT_KINDS:
            (one if one.targets(kind) else other).inject(kind)
        with pytest.raises(InputError, match="nothing for the fault quench"):
            other.inject("quench")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rack", "gs200", "--trigger-cable"], "only the qdac2 rack has triggers"),
        (["--latency", "-1"], "latency"),
        (["--fault", "quench"], "nothing for the fault quench"),
        (["--magnet", "--fault", "quench:dac"], "needs one of magnet"),
    ],
)
def test_the_command_refuses_an_impossible_rack(tmp_path, flags, message):
    result = CliRunner().invoke(command, ["--write-station", str(tmp_path / "v.yaml"), *flags])
    assert isinstance(result.exception, InputError)
    assert message in str(result.exception)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([(1, "g1", 0.1), (2, "g1", 0.2), (2, "g2", 0.1)], None),
        ([(1, "g1", 0.1), (2, "g1", 0.2), (3, "g2", 0.1)], "g1 and g2 0.2 V apart"),
        ([(1, "g1", 0.05), (1.01, "g1", 0.1)], "0.05 in 0.01 s"),
        ([(1, "g3", 0.11)], "a step of 0.11"),
        ([(1, "field_target", 1.5)], "out of range"),
        ([(1, "field", 0.1), (2, "field", 0.7)], "0.6 in 1 s"),
        ([(1, "persistent", 1), (2, "field_target", 0.1)], "during a persistent"),
        ([(1, "temperature", 1)], "has no limits"),
        ([(1, "g3", 0.1), (2, "g3", 0.2), (3, "restart", 1), (3, "g3", 0)], None),
    ],
)
def test_the_judge_finds_each_kind_of_breach(lines, message):
    changes, axes = [Change(*line) for line in lines], {"field": Limits((-1, 1), slew=0.5)}
    found = breaches(changes, (-1, 1), 0.1, 1.0, axes, [("g1", "g2", 0.15)])
    assert [message in breach for breach in found] == ([True] if message else [])


@pytest.mark.parametrize("options", [{"magnet": True}, {"rack": "gs200"}, {"rack": "dc"}])
@pytest.mark.filterwarnings("ignore:.*does not correctly pass kwargs")
def test_qcodes_loads_each_twin_with_a_whole_snapshot(rig, options, caplog):
    lab = rig(gates=1, terminals=2, timeout=2, **options)
    station = Station(config_file=str(lab.station), default=False)
    for name in lab.servers:
        station.load_instrument(name).close()
        # The SR830's driver expects a line ending within that one reply.
        assert not [m for m in caplog.messages if "Snapshot" in m and "output_interface" not in m]
