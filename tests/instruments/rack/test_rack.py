"""Sources and lock-ins: what is read, and what is refused before anything moves."""

import socket
import time

import numpy as np
import pytest
import qcodes

from mesoq.errors import FaultError, InputError
from mesoq.instruments import Readings, open_conductor
from tests.instruments.rig import patterns

SUPPLY = (
    ("  fridge:\n", "  supply: {type: tests.instruments.toys.Supply}\n  fridge:\n"),
    ("      gates:\n", "      safe_to_open: [supply]\n      gates:\n"),
)


@pytest.mark.parametrize("rack", ["qdac2", "gs200"])
@pytest.mark.parametrize("terminals", [2, 4])
def test_a_resistor_reads_as_its_value(rig, rack, terminals):
    lab = rig(rack=rack, terminals=terminals, resistor=10_000.0, noise=0.0)
    with lab.open() as conductor:
        readings = Readings.joined(list(conductor.stream([[0.0, 0.0]])))
        assert conductor.describe()["simulated"]
    assert readings.conductance[0] == pytest.approx(2.58128, abs=1e-4)
    assert readings.x[0] == pytest.approx(-1e7 * 0.5e-5 / 13_000, rel=1e-6)
    assert readings.y[0] == pytest.approx(0.01 * readings.x[0], rel=1e-5)
    assert ("x_voltage" in readings.raw) == (terminals == 4)


@pytest.mark.parametrize("rack", ["qdac2", "gs200"])
def test_the_wait_and_the_excitation_follow_the_lock_in_as_it_is_now(rig, rack):
    lab, volts = rig(rack=rack, terminals=2, noise=0.0, slew=1000.0, max_step=0.2), patterns(2)
    with lab.open() as conductor:
        lockin = conductor.instruments["lockin"]
        lockin.time_constant(0.01)
        lockin.amplitude(0.25)
        time.sleep(0.2)
        assert conductor.settling_time() == pytest.approx(0.1005, rel=1e-3)
        lab.assert_true(volts, conductor.measure(volts), within=0.01)
        lockin.filter_slope(12)
        lockin.sync_filter("ON" if rack == "qdac2" else "on")
        lockin.frequency(21)
        assert conductor.settling_time() == pytest.approx(0.0664 + 1 / 21, rel=1e-3)


@pytest.mark.parametrize(("rack", "lockin"), [("qdac2", "probes"), ("gs200", "lockin")])
def test_an_overloaded_or_unlocked_reading_never_passes_as_data(simulated_time, rig, rack, lockin):
    lab, volts = rig(rack=rack), patterns(10)
    lab.inject("overload", lockin, after=2)
    lab.inject("unlock", "lockin", after=6)
    with lab.open() as conductor:
        readings = Readings.joined(list(conductor.stream(volts)))
        assert readings.status.sum() == 2
        lab.assert_true(volts, readings.conductance)
        conductor.instruments["lockin"].sensitivity(1e-3)
        with pytest.raises(FaultError, match=r"no good reading in 5 tries: .* output overload"):
            conductor.measure(volts)
    lab.assert_parked()


def test_an_overload_is_not_lost_with_the_reply_that_reported_it(rig):
    lab = rig(rack="gs200")
    with lab.open() as conductor:
        lab.inject("overload")
        lab.inject("garbled", after=1)  # the reply after X and Y is the status
        lab.assert_true([[0, 0]], conductor.measure([[0, 0]]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sign: -1", "sign: 1", "check the sign"),
        ("ohm: 3000", "ohm: 4000", "less than series_resistance_ohm"),
    ],
)
def test_impossible_wiring_gives_no_conductance(simulated_time, rig, old, new, message):
    lab = rig(rack="gs200").edit((old, new))
    with lab.open() as conductor, pytest.raises(FaultError, match=message):
        conductor.conductance()


def test_any_parameter_can_be_a_gate_or_an_interlock(rig):
    lab = rig().edit(
        ("dac.ch02.dc_constant_V", "supply.level"),
        ("fridge.ch06.temperature", "supply.temperature"),
        *SUPPLY,
    )
    with lab.open() as conductor:
        conductor.measure([[0.0, 0.3]])
        history = conductor.instruments["supply"].history
    assert (max(history), history[-1]) == (0.3, 0.0)
    assert np.abs(np.diff(history)).max() <= 0.02


def test_an_instrument_that_the_user_has_opened_is_shared_and_checked(rig):
    station = qcodes.Station(config_file=str(rig().station), default=False)
    dac = station.load_instrument("dac", update_snapshot=False)
    with station.load_instrument("conductor") as conductor:
        assert conductor.instruments["dac"] is dac
        dac.ch01.dc_constant_V.scale = 10
        with pytest.raises(InputError, match="scale, which would act behind the guard"):
            conductor.g1(0.1)
    assert dac.ch02.dc_constant_V() == 0
    dac.close()


SLIPS = [
    ("max_step_V: 0.02\n", "\n", "g1.max_step_V is missing"),
    ("slew_V_per_s: 20", "slew_V_per_S: 20", "did you mean slew_V_per_s"),
    ("slew_V_per_s: 20", "slew_V_per_s: 100 mV/s", "must be a plain number, in the unit"),
    ("slew_V_per_s: 20", "slew_V_per_s: .inf", "finite"),
    ("max_step_V: 0.02", "max_step_V: 20", "is it in millivolts"),
    ("max_step_V: 0.02", "max_step_V: 1e-5", "resolution of its source"),
    ("on_exit: park", "", "on_exit is missing"),
    ("divider: 1", "divider: 10", r"did you mean 0\.1"),
    ("gain_V_per_A: ", "gain_V_per_A: 1e-7 #", r"did you mean 1e\+07"),
    ("range_V: [", "range_V: [-0,8, 0] #", r"\[lowest, highest\], with decimal points"),
    ("divider: 1", "initial_value: 0.1", "never writes a voltage"),
    ("  dac:\n", "  dac:\n    parameters: {ch01.dc_constant_V: {initial_value: 1}}\n", "a jump"),
    ("ch02.dc_constant_V", "ch01.dc_constant_V", "gates g1 and g2 share"),
    ("ch02.dc_constant_V", "channels[0].dc_constant_V", "gates g1 and g2 share one channel"),
    ("ch02.dc_constant_V", "ch02.dc_next_V", "use dc_constant_V"),
    ("ch02.dc_constant_V", "ch02.read_current_A", "is in 'A', and a gate needs V"),
    ("ch02.dc_constant_V", "ch25.dc_constant_V", "is no parameter of QDac2"),
    ("dac.ch02.dc_constant_V", "supply.blind", "must be settable and read back"),
    ("dac.ch02", "dax.ch02", "no instrument is named dax"),
    ("unit: K", "unit: mK", "is in 'K', not 'mK'"),
    ("sign: -1", "sign: -1\n        series_resistance_ohm: 1", "two terminals, or else voltage"),
    ("lockin: lockin", "lockin: dac", "must be an SR830, SR860 or SR865"),
    ("timeout: 30}", "timout: 30}", "wrong or missing key.*timout"),
    ("timeout: 30}", "timeout: .inf}", "finite timeout"),
    ("timeout: 30}", "timeout: 30, reset: true}", "reset would change"),
]


def test_a_slip_in_a_racks_file_is_named_before_anything_moves(rig):
    lab = rig().edit(*SUPPLY)
    clean = lab.station.read_text()
    for old, new, message in SLIPS:
        lab.station.write_text(clean)
        with pytest.raises(InputError, match=message):
            lab.edit((old, new)).open()
    assert lab.writes == []


def test_a_driver_for_another_model_is_refused(rig):
    lab = rig().give_up_soon_on("lockin", 0.2)  # mesoq waits for the right identity
    with pytest.raises(InputError, match=r"SR860.*which is no SR830"):
        lab.edit(("stanford_research.SR860", "stanford_research.SR830")).open()
    assert lab.writes == []


def test_two_names_for_one_source_are_refused(rig):
    lab = rig(rack="gs200")
    with pytest.raises(InputError, match="dac1 and dac2 are one instrument"):
        lab.edit((lab.servers["dac2"].address, lab.dac.address)).open()


def test_every_wrong_setting_is_reported_at_once(rig):
    lab = rig()
    lab.dac.device.respond("SOUR1:VOLT:MODE LIST")
    lab.lockin.settings |= {"ADVFILT": "1", "HARM": "2", "IVMD": "1", "COFA": "1", "COFP": "5"}
    with lab.open() as conductor:
        found = " | ".join(conductor.problems())
    for words in ("list mode", "advanced filter", "first harmonic", "current input", "offset on X"):
        assert words in found

    lab = rig(rack="gs200")
    lab.dac.device.on, lab.servers["dac2"].device.range = False, 0.1
    with lab.open() as conductor, pytest.raises(InputError, match=r"dac1 is off.*past its range"):
        conductor.measure(patterns(1))
    assert lab.writes == []


def test_unreachable_instruments_are_all_named_and_gates_can_still_park(rig, capfd):
    lab = rig(rack="gs200").give_up_soon_on("fridge").give_up_soon_on("lockin")
    lab.dac.device.respond("SOUR:LEV 0.02")
    lab.inject("silent", "fridge")
    with socket.socket() as deaf:  # ours, and it does not listen
        deaf.bind(("127.0.0.1", 0))
        lab.edit((f"::{lab.servers['lockin'].port}::", f"::{deaf.getsockname()[1]}::"))
        with pytest.raises(InputError, match=r"lockin cannot be reached.*fridge cannot be reached"):
            lab.open()
        with open_conductor(lab.station, tolerant=True) as conductor:
            with pytest.raises(InputError, match="cannot be reached"):
                conductor.g1(0.1)
            conductor.park()
    lab.assert_parked()
    assert capfd.readouterr() == ("", "")
