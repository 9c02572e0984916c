"""Flying scans, in simulated time, against the true conductance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lsim

from benchmarks.flown import Case, draw_case, judged
from benchmarks.judge import wrongs
from benchmarks.rehearsal import Rehearsal
from benchmarks.restless import TABLE, dead_signal, prepared, rms, serpentine, tabulated
from mesoq.batches import InOrder, Tabulated
from mesoq.errors import InputError
from mesoq.instruments.acquisition import deconvolution
from mesoq.instruments.acquisition.deconvolution import unfiltered
from mesoq.instruments.acquisition.filter import Filter
from mesoq.instruments.acquisition.rack import Rack, Waveform
from mesoq.instruments.acquisition.routes import EvenGrid, waveforms
from mesoq.instruments.blocks import Response
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.reservoir.device.calibration import calibrate
from mesoq.reservoir.device.patterns import Grid
from mesoq.reservoir.device.probe import Probe
from mesoq.simulators import Wire

FLOWN = InOrder(("g2", "g1"), fly=True)


def kinds(rack):
    return [kind for kind, _, _ in rack.events]


def test_the_fit_undoes_a_filter_that_scipy_applied_to_uneven_steps(monkeypatch):
    monkeypatch.setattr(deconvolution, "_WINDOW", 150)
    monkeypatch.setattr(deconvolution, "_OVERLAP", 80)
    ticks = np.cumsum(np.random.default_rng(0).integers(15, 30, 400))  # of a millisecond
    true = np.sin(np.arange(400) / 6)
    held = true[(np.searchsorted(ticks, np.arange(ticks[-1] + 10), "right") - 1).clip(0)]
    filter = ([1], np.poly([-1 / 0.03] * 4) * 0.03**4)
    seen = lsim(filter, held, np.arange(len(held)) / 1e3, interp=False)[1][ticks + 5]
    volts, status = np.arange(400.0)[:, None], np.zeros(400, np.int8)
    trace = Readings(0, volts, seen, (ticks + 5) / 1e3, status, {"moved": ticks / 1e3})
    fitted = unfiltered(trace, Filter.of(Response(0.03, 4)), np.ones(400))
    assert rms(seen - true) > 0.5
    assert abs(fitted - true)[:-10].max() < 0.005


@pytest.mark.parametrize(
    ("fault", "delay_s"),
    [
        ({}, 0.12),
        ({"filter_error": 0.1}, 0.132),
        ({"filter_error": -0.1}, 0.108),
        ({"line_s": 0.05}, 0.17),
    ],
)
def test_a_flown_table_is_as_near_the_truth_as_a_stepped_one(fault, delay_s):
    device = prepared(rack := Rehearsal(**fault))
    assert rack.now < 275
    assert rms(device.table.passes - rack.truth(device.volts)) < 0.03
    assert rack.flight.delay_s == pytest.approx(delay_s, abs=0.006)
    assert device.table.responds
    assert 0.027 < device.table.noise < 0.05
    assert kinds(rack) == []
    stepped = calibrate(Probe.simulated(rack.wire, 0.4, 0.03, 0))
    for flown, other in zip(device.responses, stepped, strict=True):
        assert flown.correlation_V == pytest.approx(other.correlation_V, rel=0.1)


def test_flown_passes_share_no_noise_and_a_use_keeps_that_of_a_real_reading():
    table = tabulated(rack := Rehearsal(noise=0.1))
    errors = table.passes - rack.truth(TABLE)
    assert rms(errors) < 0.07
    assert abs(np.corrcoef(errors)[0, 1]) < 0.35  # they share only what smoothing takes away
    uses, keys = np.zeros((1, 5000), np.uint16), np.zeros(1, np.uint64)
    assert table.lookups(0)[1].read(uses, keys).std() == pytest.approx(0.105, rel=0.15)


@pytest.mark.parametrize("kind", ["white noise", "drift", "hum"])
def test_smoothing_does_not_bring_a_dead_device_to_life(kind):
    for seed in (0, 2):
        rack = Rehearsal(seed, signal=dead_signal(kind, seed))
        table = tabulated(rack)
        assert rack.flight
        assert not table.responds
        assert not table.lookups(0)[0].values.any()


def test_a_dead_gate_has_no_correlation_voltage():
    rack = Rehearsal(gates=2, signal=lambda volts, _: 46 + np.sin(60 * volts[:, 0]) / 3)
    live, dead = calibrate(Probe.of(rack))
    assert live.correlation_V == pytest.approx(np.pi / 3 / 60, rel=0.15)
    assert dead.correlation_V is None


def test_fitted_values_are_dated_within_their_scan():
    line, rack = np.outer(np.linspace(-0.1, 0.1, 21), [1, 0, 0, 0]), Rehearsal()
    (readings,) = rack.stream(np.vstack([line, line]), how=Tabulated(2))
    assert rack.flight
    assert 3 < np.ptp(readings.time) < rack.now


def test_a_map_flies_eight_times_faster_than_it_steps_and_is_marked_as_fitted():
    volts, rack = serpentine(101, 0.27), Rehearsal()
    predicted, stepping = rack.estimate(volts, FLOWN), rack.estimate(volts, InOrder())
    readings = Readings.joined(list(rack.stream(volts, how=FLOWN)))
    assert stepping > 8 * rack.now
    assert predicted == pytest.approx(rack.now, rel=0.06)
    assert rms(readings.conductance - rack.truth(volts)) < 0.036
    assert (readings.status == Status.FITTED).all()
    assert (np.diff(readings.time) >= 0).all()
    assert kinds(rack) == []


@pytest.mark.parametrize("how", [FLOWN, Tabulated(2)])
def test_features_too_fine_for_a_scan_are_stepped_and_the_run_says_so(how):
    volts = serpentine(13, 0.03)
    volts = np.tile(volts, (2, 1)) if how == Tabulated(2) else volts
    rack = Rehearsal(noise=0.002, signal=lambda volts, _: 46 + np.sin(900 * volts[:, :2]).sum(1))
    readings = Readings.joined(list(rack.stream(volts, how=how)))
    assert kinds(rack)[-1] == "stepping"
    assert rack.flight is None
    assert Status.FITTED not in readings.status
    assert abs(readings.conductance - rack.truth(volts)).max() < 0.04


def test_a_map_that_ends_in_pinch_off_is_checked_on_its_flank():
    wire, volts = Wire(gates=2, pinch_off=-0.6), 0.0 - (serpentine(41, 0.8)[:, :2] + 0.4)
    rack = Rehearsal(
        gates=2, noise=0.002, tau=0.01, slew=2, step=0.01, signal=lambda v, _: wire.conductance(v)
    )
    assert judged(Case("pinch-off", rack, volts, FLOWN))[1] == []
    assert kinds(rack) == ["stepping"]


# Three of these disagree from pass to pass at their sharp features, which is no fluctuator.
# 5033 is wrong in one pass only. The next two have ripples on a steep background, which a fit must
# not smooth away; 7616 is stepped across pinch-off, and comes back to it from the checks.
@pytest.mark.parametrize("seed", [*range(10), 1101, 1157, 1167, 5033, 7236, 7604, 7616])
def test_no_flown_batch_of_an_awkward_sample_is_wrong(seed):
    case = draw_case(seed)
    assert judged(case)[1] == []
    assert not {"jump", "noise"} & set(kinds(case.rack))


def test_a_sharp_feature_does_not_pass_for_noise():
    rows, filter = np.arange(120), Filter.of(Response(0.001, 4))
    lines = np.random.default_rng(0).normal(0, 0.03, (30, 120)) + 0.05 * rows + (rows == 50)
    spectrum = deconvolution.Spectrum(lines, filter, 1.0, np.inf)
    assert spectrum.reading_variance == pytest.approx(0.03**2, rel=0.35)
    errors = spectrum.denoised(lines, lines, [0, 1]) - 0.05 * rows - (rows == 50)
    assert rms(errors) < 0.015
    assert abs(errors[:, 50].mean()) < 0.02


def test_only_the_values_around_a_sharp_step_are_stepped_and_the_others_stay_fitted():
    volts = serpentine(61, 0.3)[:, :2]
    rack = Rehearsal(
        gates=2, noise=0.01, signal=lambda v, _: 9 + 5 * v[:, 1] + np.tanh(v[:, 0] / 0.001)
    )
    readings, found = judged(Case("step", rack, volts, FLOWN))
    stepped = readings.status != Status.FITTED
    assert found == []
    assert stepped[abs(volts[:, 0]) < 0.006].all()
    assert not stepped[abs(volts[:, 0]) > 0.1].any()
    assert f"so {stepped.sum()} of its 3,721 values were stepped" in rack.events[0][1]


@pytest.mark.parametrize("how", [FLOWN, Tabulated(2)])
@pytest.mark.parametrize("width", [0.05, 0.0005])
def test_a_further_channel_is_fitted_and_checked_in_its_own_unit(how, width):
    def signal(volts, _):
        smooth = 9 + np.sin(30 * volts[:, :2]).sum(axis=1)
        return np.column_stack([smooth, 1e-6 * np.tanh((volts[:, 0] - 0.0035) / width), 0 * smooth])

    volts = np.tile(serpentine(33, 0.16), (1 if how == FLOWN else 2, 1))
    rack = Rehearsal(noise=0.01, signal=signal, channels={"hall": 1e-8, "dead": 1e-3})
    readings = Readings.joined(list(rack.stream(volts, how=how)))
    conductance, hall, dead = readings.signals(["hall", "dead"]).T
    assert wrongs(conductance, rack.truth(volts), 0.01) == []
    assert wrongs(1e6 * hall, 1e6 * rack.signals(volts)[:, 1], 0.01, slack=0.02) == []
    assert rms(dead) < 1.2e-3
    assert (readings.status == Status.FITTED).all() == (width == 0.05)


def test_a_constant_channel_is_fitted_as_that():
    rack = Rehearsal(signal=lambda v, _: np.c_[9 + v[:, 0], 0.3 + 0 * v[:, 0]], channels={"K": 0})
    assert rack.measure_channels(serpentine(13, 0.1), ["K"], FLOWN)[:, 1] == pytest.approx(0.3)


def test_a_channel_that_nobody_asked_for_costs_no_steps():
    def signal(volts, seconds):
        return np.column_stack([9 + 5 * volts[:, 0], seconds])

    rack = Rehearsal(signal=signal, channels={"clock": 0})
    (readings,) = rack.stream(serpentine(21, 0.1), how=FLOWN, ledger=Ledger())
    assert (readings.status == Status.FITTED).all()
    assert "clock" not in readings.raw


def test_only_what_can_fly_flies():
    grid = Grid(12, 2).offsets(np.full(4, 0.03), np.ones(4))
    assert EvenGrid.of(np.vstack([grid, grid[::-1]]), 2).levels == (12, 12)
    for other in (grid[:-1], grid**3, np.vstack([grid[1:], grid[1:2]]), grid + grid[:, ::-1]):
        assert EvenGrid.of(np.vstack([other, other]), 2) is None
    unknown = Rehearsal(knows_filter=False)
    unknown.measure(np.tile(grid[:12], (2, 1)), Tabulated(2))
    assert unknown.flight is None
    assert len(unknown.measure(serpentine(12, 0.1), InOrder(fly=True))) == 144
    with pytest.raises(InputError, match="needs the readout's filter"):
        unknown.estimate(serpentine(12, 0.1), FLOWN)
    with pytest.raises(InputError, match=r"lines of 12 evenly spaced points.* has 5"):
        Rehearsal().estimate(serpentine(5, 0.1), FLOWN)


@given(
    st.tuples(st.integers(12, 70), st.integers(12, 70)),
    st.tuples(st.floats(0.002, 0.4), st.floats(0.002, 0.4)),
    st.tuples(st.floats(0.005, 10), st.floats(0.005, 10)),
    st.integers(2, 3),
)
def test_every_route_keeps_the_limits_and_stays_within_its_grid(levels, reach, slew, passes):
    rehearsal = Rehearsal(gates=2)
    rehearsal.ramp_limits.slew[:] = slew
    axes = [np.linspace(-end, end, count) for end, count in zip(reach, levels, strict=True)]
    volts = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    rack = Rack(rehearsal)
    legs = [leg for _, leg in EvenGrid.of(np.tile(volts, (passes, 1)), passes).legs(rack)]
    here = legs[0].start
    for waveform, _, _ in waveforms(rack, legs):
        rows = Waveform.volts(waveform, 0, waveform.rows.sum() + 1)
        steps = np.abs(np.diff(rows, axis=0)) + rack.ramps.resolution
        np.testing.assert_allclose(rows[0], here, atol=1e-15)
        assert (steps <= rack.ramps.max_step).all()
        assert (steps <= rack.ramps.slew * waveform.dwell_s).all()
        assert (abs(rows) <= reach).all()
        here = rows[-1]
