"""Charge jumps and drift, in simulated time."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from benchmarks.judge import wrongs
from benchmarks.rehearsal import EPOCH, SLEW, Rehearsal
from benchmarks.restless import TABLE, dot_rack, on_a_late_computer, rms, serpentine, tabulated
from mesoq.batches import InOrder, Tabulated
from mesoq.errors import FaultError
from mesoq.instruments.acquisition.flying import FlyingSweep
from mesoq.instruments.acquisition.seams import jumps_in_sweep
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.instruments.acquisition.stepping import CheckedBatch
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.noise import Change
from tests.instruments.rig import patterns

SCATTERED = patterns(300, 4)
SCATTERED = SCATTERED[np.argsort(SCATTERED[:, 0])]
SMALL_TABLE = np.tile(serpentine(14, 0.12), (2, 1))


def stepped(**options):
    return Rehearsal(knows_filter=False, noise=0.002, **options)


def moment(volts, reading):
    """When a calm rack takes this reading."""
    return stepped().estimate(volts[:reading], InOrder())


def taken(rack, volts, **options):
    return Readings.joined(list(rack.stream(volts, **options)))


@pytest.mark.parametrize(
    ("jumps", "most_s"),
    [
        ([(6, 0.005)], 20),
        ([(50, 0.003)], 60),
        ([(86, -0.005)], 100),
        ([(144, 0.005)], 180),
        ([(40, 0.005), (70, -0.005)], 50),
        ([(110, -0.005), (140, 0.005)], 50),
    ],
)
def test_a_flown_table_reports_a_jump_and_flies_again_only_what_it_spoiled(jumps, most_s):
    rack = Rehearsal(jumps=jumps)
    table = tabulated(rack)
    assert rack.reported("jump")[0] == pytest.approx(jumps[0][0], abs=8)
    assert ("and back" in rack.events[0][1]) == (len(jumps) == 2)
    assert rms(table.passes - rack.truth(TABLE)) < 0.03
    assert rack.now < 175 + most_s


def test_a_flown_table_follows_a_drift():
    tabulated(rack := Rehearsal(drift_per_h=0.002 * 3600 / 175))
    assert {"drift" in message for _, message, _ in rack.events} == {True}
    assert rack.flight
    assert rack.now < 2 * 175


@pytest.mark.parametrize(
    ("count", "at", "back"), [(300, 20, None), (300, 50, 250), (300, 290, None), (60, 30, None)]
)
def test_a_stepped_batch_measures_again_what_a_jump_spoiled(count, at, back):
    volts = SCATTERED[:count]
    jumps = [(moment(volts, at), 0.005), *([(moment(volts, back), -0.005)] if back else [])]
    readings = taken(rack := stepped(jumps=jumps), volts)
    assert rack.reported("jump")[0] == pytest.approx(jumps[0][0], abs=20)
    assert abs(readings.conductance - rack.truth(volts)).max() < 0.015
    again = np.flatnonzero(readings.status == Status.REMEASURED)
    assert len(again) < (back - at if back else at) + 80


def test_no_reading_waits_over_a_second_to_be_stored_not_even_behind_the_checks():
    rack, volts = stepped(interval_s=6), SCATTERED[:90] / 20
    waits = [EPOCH + rack.now - chunk.time[0] for chunk in rack.stream(volts)]
    assert 0.3 < max(waits) < 1


def test_a_jump_that_soon_goes_back_is_found_in_the_noise_of_a_stepped_batch():
    volts = SCATTERED[Rehearsal().short_path(SCATTERED, np.random.default_rng(0))]
    found = []
    for seed in range(8):
        rack = Rehearsal(seed, jumps=[(10 + 12 * seed, 0.005), (40 + 12 * seed, -0.005)])
        error = rms(rack.measure(volts) - rack.truth(volts))
        found.append(bool(rack.reported("jump")) and error < 0.036)
    assert sum(found) >= 6


def test_a_jump_that_seems_to_touch_only_the_checks_has_the_batch_checked_again(monkeypatch):
    volts, survey = SCATTERED[:60], CheckedBatch._survey
    rack = stepped(jumps=[(moment(volts, 30), 0.005)])

    def mistaken_once(batch, *hints):
        monkeypatch.setattr(CheckedBatch, "_survey", survey)
        began, ended = EPOCH + rack.now - 1, EPOCH + rack.now
        return [Change(began, ended, 0.1, 0.005, (began, ended), 20.0)]

    monkeypatch.setattr(CheckedBatch, "_survey", mistaken_once)
    assert abs(rack.measure(volts) - rack.truth(volts)).max() < 0.015


def test_two_jumps_in_a_stepped_table_do_not_cost_all_of_it():
    jumps = [(moment(SMALL_TABLE, 40), 0.005), (moment(SMALL_TABLE, 120), 0.005)]
    readings = taken(rack := stepped(jumps=jumps), SMALL_TABLE, how=Tabulated(2))
    assert abs(readings.conductance - rack.truth(SMALL_TABLE)).max() < 0.015
    assert (readings.status[196:] == Status.FIRST_TRY).all()


def drifting_table(volts_in_all, interval_s, seed=0):
    """A stepped table's rack, and the share of its readings that were measured again."""
    rate = volts_in_all * 3600 / moment(SMALL_TABLE, 392)
    rack = stepped(seed=seed, drift_per_h=rate, interval_s=interval_s, tolerance_e2_h=0.05)
    readings = taken(rack, SMALL_TABLE, how=Tabulated(2))
    return rack, np.mean(readings.status == Status.REMEASURED)


@pytest.mark.parametrize(
    ("volts_in_all", "interval_s", "seed"), [(0.006, 15, 0), *[(0.002, 600, n) for n in range(4)]]
)
def test_a_stepped_table_follows_a_drift_and_tells_of_it(volts_in_all, interval_s, seed):
    rack, again = drifting_table(volts_in_all, interval_s, seed)
    assert {"drift" in message for _, message, _ in rack.events} == {True}
    assert again < 0.3


def test_a_sample_that_never_rests_ends_the_run_and_a_resume_goes_on():
    volts, chunks = SCATTERED[:40], []
    rack = stepped(jumps=[(at, 0.005) for at in range(8, 2000, 8)], retries=1)
    with pytest.raises(FaultError, match="does not hold still"):
        chunks.extend(rack.stream(volts))
    stored = Readings.joined(chunks)
    assert Status.WITHDRAWN in stored.status
    rack.jumps = [jump for jump in rack.jumps if jump[0] < rack.now]
    chunks.extend(rack.stream(volts, len(stored), ledger=Ledger(stored)))
    assert abs(Readings.joined(chunks).conductance - rack.truth(volts)).max() < 0.015


def test_readings_that_an_interruption_left_unchecked_are_checked_on_resuming():
    rack = stepped(jumps=[(moment(SCATTERED, 20), 0.02)])
    stream = rack.stream(SCATTERED)
    chunks = list(islice(stream, 200))
    stream.close()
    stored = Readings.joined(chunks)
    assert 100 < len(stored) < 300
    chunks.extend(rack.stream(SCATTERED, len(stored), ledger=Ledger(stored)))
    assert abs(Readings.joined(chunks).conductance - rack.truth(SCATTERED)).max() < 0.015


@pytest.mark.parametrize("options", [{"noise": 0.1}, {"noise": 0.002, "hysteresis": 0.02}])
def test_neither_noise_nor_hysteresis_is_taken_for_a_jump(options):
    line = np.outer(np.linspace(-0.1, 0.1, 24), [1, 0, 0, 0])
    for seed in range(3):
        rack = Rehearsal(seed, knows_filter=False, **options)
        rack.measure(np.vstack([line, line[::-1]]), Tabulated(2))
        assert rack.events == []


@pytest.mark.parametrize("fly", [False, True])
def test_a_jump_is_marked_on_a_map_and_nothing_is_measured_again(fly):
    volts, how = serpentine(25, 0.08), InOrder(("g2", "g1"), fly=fly)
    calm = taken(still := Rehearsal(noise=0.01), volts, how=how)
    rack, ledger = Rehearsal(noise=0.01, jumps=[(still.now / 2, 0.008)]), Ledger()
    readings = taken(rack, volts, how=how, ledger=ledger)
    assert still.events == []
    assert rack.now == pytest.approx(still.now, rel=0.1)
    first = np.argmax(abs(readings.conductance - calm.conductance) > 0.03)
    assert ledger.jumps == pytest.approx([first], abs=12)
    assert rack.reported("jump") == pytest.approx([still.now / 2], rel=0.05)


@pytest.mark.parametrize("fly", [False, True])
def test_a_sharp_feature_along_the_lines_of_a_map_is_no_jump(fly):
    rack = Rehearsal(noise=0.002, signal=lambda volts, _: 9 + (volts[:, 1] > 0.001) / 2)
    taken(
        rack, serpentine(13, 0.06), how=InOrder(("g2", "g1"), fly=fly), ledger=(ledger := Ledger())
    )
    kinds = {kind for kind, _, _ in rack.events}
    assert (ledger.jumps, "jump" in kinds) == ([], False)
    assert fly or kinds == {"seam"}


@pytest.mark.parametrize("jumps", [False, True])
def test_a_curve_that_could_not_fly_tells_a_sharp_step_from_a_jump(jumps, monkeypatch):
    monkeypatch.setattr(FlyingSweep, "take", lambda scan, ledger: None)
    volts, how = np.outer(np.linspace(0, 0.1, 101), [1, 0, 0, 0]), InOrder(("g1",), fly=True)

    def signal(volts, seconds):
        return 9 + (volts[:, 0] > 0.0305) + (seconds > jump_s) / 2

    jump_s = np.inf
    calm = taken(Rehearsal(noise=0.002, signal=signal), volts, how=InOrder())
    jump_s = calm.time[70] - EPOCH + 0.01 if jumps else np.inf
    ledger = Ledger()
    taken(Rehearsal(noise=0.002, signal=signal), volts, how=how, ledger=ledger)
    assert jumps_in_sweep(calm.conductance, volts[:, 0], Steadiness(Rehearsal()))
    assert (71 in ledger.jumps) if jumps else (ledger.jumps == [])


def test_a_jump_is_marked_on_a_curve():
    volts, how = np.outer(np.linspace(0, -0.3, 151), [1, 0, 0, 0]), InOrder(("g1",))
    ledgers = Ledger(), Ledger()
    taken(stepped(), volts, how=how, ledger=ledgers[0])
    taken(stepped(jumps=[(moment(volts, 70) + 0.01, 0.02)]), volts, how=how, ledger=ledgers[1])
    assert [ledger.jumps for ledger in ledgers] == [[], [70]]


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_a_pinch_off_is_no_jump(width):
    places = np.arange(200.0)
    for middle in (17, 60.5, 150.2):
        curve = 23 * np.tanh((places - middle) / width)
        noise = np.random.default_rng(width).normal(0, 0.002, 200)
        assert jumps_in_sweep(curve + noise, places, Steadiness(Rehearsal())) == []


@pytest.mark.parametrize("size", [0.3, 1.9, 2.1, -8.0])
@pytest.mark.parametrize("lines", [1, 21])
def test_a_jump_of_any_size_is_marked_once(size, lines):
    volts = serpentine(21, 0.1) if lines > 1 else np.outer(np.linspace(0, 0.3, 101), [1, 0, 0, 0])
    rack, at = Rehearsal(), len(volts) // 2 + 3
    values = rack.truth(volts) + rack.rng.normal(0, 0.002, len(volts))
    values[at:] += size
    (jump,) = jumps_in_sweep(values, volts[:, 0], Steadiness(rack))
    assert (jump.at, jump.size) == (at - 0.5, pytest.approx(abs(size), rel=0.1))


def test_a_map_too_coarse_for_its_sample_shows_no_jump():
    volts = serpentine(41, 0.8)
    for rack in map(Rehearsal, range(8)):
        assert jumps_in_sweep(rack.truth(volts), volts[:, 0], Steadiness(rack)) == []


def test_the_checks_of_a_calm_stepped_batch_cost_little_and_are_foreseen():
    volts = TABLE[Rehearsal().short_path(TABLE, np.random.default_rng(0))][:1000]
    volts, rack = volts - volts[0], Rehearsal(knows_filter=False)
    floor = np.abs(np.diff(volts, axis=0)).max(axis=1).sum() / SLEW + 1000 * rack.settling_time()
    planned = rack.estimate(volts)
    rack.measure(volts)
    assert 1.05 < rack.now / floor < 1.07
    assert planned == pytest.approx(rack.now, rel=0.03)


@pytest.mark.parametrize("late_s", [0.001, 0.03])
def test_a_late_computer_is_not_taken_for_a_restless_sample(late_s):
    rack, found = on_a_late_computer(0, late_s)
    assert found == []
    assert {kind for kind, _, _ in rack.events} <= {"stepping"}


def test_lines_that_disagree_on_a_late_computer_are_blamed_on_it_and_stepped():
    volts = np.tile(serpentine(14, 0.06), (2, 1))
    rack = Rehearsal(noise=0.002, late_s=0.1, jumps=[(30, 0.02)])
    assert wrongs(rack.measure(volts, Tabulated(2)), rack.truth(volts), rack.noise) == []
    ((kind, message, _),) = rack.events
    assert (kind, "The computer was late" in message) == ("stepping", True)


def test_a_fluctuator_becomes_noise_and_a_larger_jump_is_still_mended():
    moments = np.cumsum(np.random.default_rng(0).exponential(40, 200))
    hops = [(at, 0.003 * (-1) ** n) for n, at in enumerate(moments)]
    rack = Rehearsal(noise=0.01, jumps=hops)
    tabulated(rack)
    assert "noise" in [kind for kind, _, _ in rack.events]
    assert rack.now < 3 * 175
    began, told = rack.now, len(rack.events)
    tabulated(rack)
    assert (rack.now < began + 185, len(rack.events)) == (True, told)
    rack.jumps.append((rack.now + 50, 0.02))
    tabulated(rack)
    assert rack.reported("jump")[-1] == pytest.approx(rack.jumps[-1][0], abs=8)


def test_a_fluctuator_that_the_station_names_is_noise_from_the_start():
    hops = [(40, 0.003), (70, -0.003)]
    for fluctuator_V, kinds in ((0, ["jump"]), (0.006, [])):
        tabulated(rack := Rehearsal(jumps=hops, fluctuator_V=fluctuator_V))
        assert [kind for kind, _, _ in rack.events] == kinds


def test_a_pause_before_a_resume_excuses_no_drift():
    rack = stepped()
    stream = rack.stream(SCATTERED)
    chunks = list(islice(stream, 100))
    stream.close()
    rack.jumps.append((rack.now + 1, 0.01))
    rack.now += 12 * 3600
    stored = Readings.joined(chunks)
    chunks.extend(rack.stream(SCATTERED, len(stored), ledger=Ledger(stored)))
    assert abs(Readings.joined(chunks).conductance - rack.truth(SCATTERED)).max() < 0.015


def test_the_dot_with_a_fluctuator_is_not_given_up():
    volts = np.pad(serpentine(31, 0.1), [(0, 0), (0, 4)])
    rack = dot_rack(0, 0.002)
    planned = rack.estimate(np.tile(volts, (2, 1)), Tabulated(2)) + rack.estimate(volts[:400])
    rack.measure(np.tile(volts, (2, 1)), Tabulated(2))
    assert rms(rack.measure(volts[:400]) - rack.truth(volts[:400])) < 0.05
    assert rack.slow.switches
    assert rack.now < 1.3 * planned


def test_a_later_value_replaces_only_its_own_pattern():
    def chunk(start, values, **raw):
        values = np.array(values, float)
        return Readings(start, values[:, None], values, values, np.zeros(len(values), np.int8), raw)

    whole = Readings.joined([chunk(2, [1, 2, 3], x=np.ones(3)), chunk(3, [7]), chunk(5, [])])
    assert (whole.start, whole.conductance.tolist()) == (2, [1, 7, 3])
    assert np.isnan(whole.x).tolist() == [False, True, False]
    assert replace(whole, start=0).between(1, 9).index.tolist() == [1, 2]
