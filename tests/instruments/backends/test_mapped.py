"""A measured map as a sample."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.instruments import Journal, open_conductor, require_same_station
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport.narma import Narma
from mesoq.simulators import Wire
from mesoq.simulators.smoothing import smoothed

MILLIVOLTS = np.stack(np.meshgrid(np.arange(-100, 101, 5), np.arange(0, 181, 4), indexing="ij"), -1)
PLACES = MILLIVOLTS.reshape(-1, 2)
WIRE = Wire(gates=2)


def table(signal=None, noise=0.02):
    exact = WIRE.conductance(1e-3 * PLACES) if signal is None else signal
    read = np.random.default_rng(0).normal(exact, noise, len(PLACES))
    return pd.DataFrame({"P4 (mV)": PLACES[:, 0], "P3 (mV)": PLACES[:, 1], "sensor": 1e3 * read})


def station(folder, frame, **keys):
    if frame is not None:
        frame.to_csv(folder / "map.csv", index=False)
    init = {"data": "map.csv", "gates": [0, 1], "signal": "sensor", "scale_V": 1e-3}
    init |= {"scale_e2_h": 1e-3} | keys
    entry = {"type": "mesoq.instruments.MappedConductor", "init": init}
    (folder / "map.yaml").write_text(json.dumps({"instruments": {"conductor": entry}}))
    return folder / "map.yaml"


def test_a_map_answers_as_its_sample_did_with_less_frozen_noise_and_fresh_noise(tmp_path):
    volts = np.random.default_rng(1).uniform([-0.1, 0], [0.1, 0.18], (3000, 2))
    with open_conductor(station(tmp_path, table().sample(frac=1, random_state=0))) as conductor:
        assert conductor.limits.names == ("P4", "P3")
        assert conductor.operating_point == pytest.approx([0, 0.09])
        assert conductor.swing == pytest.approx([0.1, 0.09])
        assert conductor.describe()["simulated"] is True
        first, second = (conductor.measure(volts) - WIRE.conductance(volts) for _ in range(2))
        assert np.std(first - second) / np.sqrt(2) == pytest.approx(0.02, rel=0.2)
        assert np.sqrt(first @ second / len(volts)) < 0.015
        with pytest.raises(InputError, match="P3"):
            conductor.measure([[0, -0.01]])
        with pickle.loads(pickle.dumps(conductor)) as copy:
            assert copy.describe() == conductor.describe()


def test_a_qcodes_database_is_a_map_too(tmp_path, simulator):
    volts = np.column_stack([1e-3 * PLACES, np.zeros((len(PLACES), 2))])
    with open_conductor(simulator) as live, Journal(tmp_path / "lab.db", live) as journal:
        measured = journal.measure("map", volts, how=InOrder(("g1", "g2")))
    keys = {"data": "lab.db", "gates": ["V_g1", "V_g2"], "signal": "conductance"}
    with open_conductor(station(tmp_path, None, **keys, scale_V=1, scale_e2_h=1)) as conductor:
        assert np.std(conductor.measure(volts[:, :2]) - measured) < 0.01


@given(st.integers(0, 99), st.integers(12, 60), st.integers(12, 60), st.sampled_from(range(4)))
def test_no_kind_of_noise_leaves_any_structure(seed, rows, columns, kind):
    white = np.random.default_rng(seed).normal(size=(rows, columns))
    spectrum = np.fft.rfft(white.ravel())
    in_time = [
        white,
        lfilter([1], [1, -0.8], white.ravel()),  # behind a lock-in's filter
        white + white[:, :1],  # an offset for each line
        np.fft.irfft(spectrum / np.sqrt(1 + np.arange(len(spectrum))), white.size),  # 1/f
    ]
    noise = 5 + in_time[kind].reshape(rows, columns)
    assert np.ptp(smoothed(noise.T if seed % 2 else noise)[0]) < 1e-9


def test_charge_jumps_alone_are_seldom_taken_for_structure():
    rng = np.random.default_rng(0)
    hops = np.cumsum(rng.random((40, 50 * 40)) < 1 / 300, axis=1) % 2
    maps = rng.normal(0.2 * hops, 0.01).reshape(40, 50, 40)
    assert sum(np.ptp(smoothed(one)[0]) > 1e-9 for one in maps) <= 2


def test_a_glitch_leaves_no_trace():
    exact = WIRE.conductance(1e-3 * PLACES).reshape(MILLIVOLTS.shape[:2])
    read = np.random.default_rng(0).normal(exact, 0.02)
    read[[0, 20], [7, 30]] = 500, 0
    assert abs(smoothed(read)[0] - exact).max() < 0.1


def test_voltages_that_were_read_back_make_a_map(tmp_path):
    frame = table().astype(float)
    frame.iloc[:, :2] += np.random.default_rng(0).normal(0, 0.01, PLACES.shape)
    with open_conductor(station(tmp_path, frame)) as conductor:
        volts = np.random.default_rng(1).uniform(0.01, 0.09, (200, 2))
        assert np.std(conductor.measure(volts) - WIRE.conductance(volts)) < 0.03


def test_a_sharp_step_stays_sharp():
    step = 3.0 * (MILLIVOLTS[..., 0] > 0) + 0.02 * MILLIVOLTS[..., 1]
    kept, noise = smoothed(np.random.default_rng(0).normal(step, 0.02))
    assert np.std(kept - step) < 0.012
    assert noise == pytest.approx(0.02, rel=0.15)


def test_a_map_of_pure_noise_learns_nothing(tmp_path):
    folder = run_procedure(Narma(steps=600), station(tmp_path, table(20, 1)), tmp_path / "run")
    assert json.loads((folder / "result.json").read_text())["metrics"]["test_nrmse"] > 0.95


def test_no_run_goes_on_with_another_map(tmp_path):
    with open_conductor(station(tmp_path, table())) as conductor:
        stored = conductor.describe()
    other = open_conductor(station(tmp_path, table(noise=0.0201)))
    with other, pytest.raises(InputError, match=r"map\.digest was"):
        require_same_station(stored, other)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (
            lambda t: t.drop(index=[50, 51]),
            {},
            r"holes: it lacks 2 of its 1,886 points, such as P4",
        ),
        (lambda t: t.assign(sensor=t.sensor.mask(t.index == 7)), {}, "holes: it lacks 1 of"),
        (lambda t: t[t["P4 (mV)"] != 10], {}, r"holes.* steps of P4 \(mV\) are uneven after 5"),
        (lambda t: pd.concat([t, t]), {}, "repeats 1,886 of"),
        (lambda t: t[t["P4 (mV)"] == 0], {}, r"P4 \(mV\) is no axis of a map: it has 1 "),
        (lambda t: t, {"gates": [0]}, "a map has two axes"),
        (lambda t: t, {"gates": [0, 2], "signal": 1}, "sensor is no axis"),
        (lambda t: t, {"signal": "current"}, "current"),
        (lambda t: t.assign(sensor="high"), {}, "sensor holds text"),
        (lambda t: t, {"signal": "P3 (mV)"}, "is given twice"),
        (lambda t: t, {"data": "lorenz"}, "does not exist"),
        (lambda t: t, {"format": {"shet": "A"}}, "format has no key shet"),
    ],
)
def test_what_is_no_map_gets_one_message(tmp_path, change, keys, message):
    with pytest.raises(InputError, match=message):
        open_conductor(station(tmp_path, change(table()), **keys))
