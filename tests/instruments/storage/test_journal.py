"""readings.db: storing, resuming and replaying."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import qcodes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mesoq.batches import InOrder
from mesoq.errors import Aborted, InputError
from mesoq.instruments import Journal, open_conductor, read_stages, require_same_sample
from mesoq.instruments.readings import Status
from mesoq.instruments.storage.database import open_database
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import measure_table
from tests.instruments.rig import edit, patterns

VOLTS = patterns(50, 4)


def record(station, path, stages, seed=0):
    with open_conductor(station) as conductor, Journal(path, conductor, seed) as journal:
        return {name: journal.measure(name, volts) for name, volts in stages.items()}


def replaying(folder):
    station = folder / "replay.yaml"
    entry = "{type: mesoq.instruments.RecordedConductor, init: {run: .}}"
    station.write_text(f"instruments: {{conductor: {entry}}}")
    return open_conductor(station)


def test_a_resumed_stage_keeps_its_readings_and_gets_new_noise(simulator, tmp_path):
    path, volts = tmp_path / "a #1?%.db", np.zeros((300_000, 4))

    def stop(new):
        raise Aborted

    with open_conductor(simulator) as conductor:
        with Journal(path, conductor) as journal, pytest.raises(Aborted):
            journal.measure("it's; a stage", volts, stop)
        kept = read_stages(path)["it's; a stage"]
        assert not kept.complete
        with Journal(path, conductor) as journal:
            assert journal.stored == len(kept.readings)
            measured = journal.measure("it's; a stage", volts)
            with pytest.raises(InputError, match="measured already"):
                journal.measure("it's; a stage", volts)
    np.testing.assert_array_equal(measured[: len(kept.readings)], kept.conductance)
    assert len(np.unique(measured)) > 299_990
    np.testing.assert_array_equal(read_stages(path)["it's; a stage"].conductance, measured)
    with closing(open_database(path)) as database:
        runs = [qcodes.load_by_id(n, conn=database) for n in (1, 2, 3)]
        assert [run.parent_dataset_links[0].tail for run in runs[1:]] == [r.guid for r in runs[:2]]
        exported = [run.to_xarray_dataset()["conductance"] for run in runs]
    np.testing.assert_array_equal(np.concatenate(exported), measured)


def test_noise_follows_the_seed_and_the_stage(simulator, tmp_path):
    stages = {"one": VOLTS, "two": VOLTS}
    first, again, other = (
        record(simulator, tmp_path / f"{n}.db", stages, seed) for n, seed in enumerate([0, 0, 1])
    )
    np.testing.assert_array_equal(first["two"], again["two"])
    assert not np.isin(first["one"], [first["two"], other["one"]]).any()


def test_other_patterns_or_another_station_are_refused(simulator, tmp_path):
    path = tmp_path / "readings.db"
    record(simulator, path, {"one": VOLTS})
    stored = path.read_bytes()
    for volts in (VOLTS + 1e-6, VOLTS[:-1], np.vstack([VOLTS, VOLTS])):
        with pytest.raises(InputError, match="holds other patterns"):
            record(simulator, path, {"one": volts})
    with pytest.raises(InputError, match=r"station has changed.*wire\.seed was 0 and is 1"):
        record(edit(simulator, ("seed: 0", "seed: 1")), path, {"one": VOLTS})
    assert path.read_bytes() == stored


def test_a_write_that_was_killed_half_way_is_read_without_touching_the_file(simulator, tmp_path):
    path, crashed = tmp_path / "readings.db", tmp_path / "crashed"
    measured = record(simulator, path, {"one": VOLTS})
    crashed.mkdir()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA cache_size = 1")
        database.execute('UPDATE "results-1-1" SET conductance = zeroblob(1000000)')
        for file in tmp_path.glob("readings.db*"):
            shutil.copy(file, crashed)
    before = {file.name: file.read_bytes() for file in crashed.iterdir()}
    assert len(before) == 2
    found = read_stages(crashed / "readings.db")["one"]
    np.testing.assert_array_equal(found.conductance, measured["one"])
    assert {file.name: file.read_bytes() for file in crashed.iterdir()} == before


def test_a_damaged_or_newer_file_is_named_and_left_alone(simulator, tmp_path):
    path = tmp_path / "readings.db"
    record(simulator, path, {"one": VOLTS})
    whole = path.read_bytes()
    with closing(sqlite3.connect(path)) as database, database:
        header = json.loads(database.execute("SELECT mesoq FROM runs").fetchone()[0])
        database.execute("UPDATE runs SET mesoq = ?", [json.dumps(header | {"format": 3})])
    cases = {path.read_bytes(): "newer mesoq", whole[:9000]: "damaged", b"text" * 99: "damaged"}
    for content, message in (cases | {b"": "damaged"}).items():
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            record(simulator, path, {"one": VOLTS})
        assert path.read_bytes() == content


def test_a_changed_sample_is_refused_and_a_noisy_one_is_not(simulated_time, rig):
    lab, volts = rig(noise=0.03), patterns(40)
    path = lab.folder / "readings.db"
    measured = record(lab.station, path, {"one": volts})["one"]
    lab.edit(("tolerance_e2_h: 0.05", "tolerance_e2_h: 0.04"))  # the one change that is allowed
    with lab.open() as conductor, Journal(path, conductor) as journal:
        journal.verify_sample()
        assert require_same_sample(conductor, volts, measured, noise=0.03) < 0.07
        lab.sample.jump(0.02)
        with pytest.raises(InputError, match="no longer answers as it did"):
            journal.verify_sample()
    lab.assert_parked()


def test_a_fluctuator_that_the_station_knows_is_no_changed_sample(simulated_time, rig):
    lab, volts = rig(noise=0.002), patterns(40) / 10
    lab.edit(("tolerance_e2_h: 0.05", "tolerance_e2_h: 0.01"))
    with lab.open() as conductor:
        measured = conductor.measure(volts)
        lab.sample.jump(0.002)
        with pytest.raises(InputError, match="no longer answers"):
            require_same_sample(conductor, volts, measured)
    lab.edit(("tolerance_e2_h: 0.01", "tolerance_e2_h: 0.01, fluctuator_V: 0.003"))
    with lab.open() as conductor:
        assert require_same_sample(conductor, volts, measured) > 0.01  # past the tolerance


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(150)), st.integers(0, 150))
def test_the_kth_request_for_a_pattern_gets_its_kth_reading(simulator, tmp_path, asked, cut):
    passes = record(simulator, tmp_path / "readings.db", dict.fromkeys("abc", VOLTS))
    waiting = np.array(list(passes.values())).T.tolist()
    which = np.array(asked) % 50
    with replaying(tmp_path) as replay:
        replay.skip(VOLTS[which[:cut]])
        given = replay.measure(VOLTS[which[cut:]])
    assert given.tolist() == [waiting[pattern].pop(0) for pattern in which][cut:]


def test_a_recording_refuses_what_it_does_not_hold(simulator, tmp_path):
    with pytest.raises(InputError, match=r"readings\.db does not exist"):
        replaying(tmp_path)
    record(simulator, tmp_path / "readings.db", {"a": VOLTS})
    with replaying(tmp_path) as replay, pytest.raises(InputError, match="its noise for signal"):
        measure_table(Probe.of(replay), VOLTS, 2, np.random.default_rng(0))
    passes = record(simulator, tmp_path / "readings.db", {"a": VOLTS, "b": VOLTS})
    with replaying(tmp_path) as replay:
        assert replay.rehearse(VOLTS + 0.001) > 0
        for entrance in (replay.estimate, replay.measure, replay.stream):
            with pytest.raises(InputError, match="never measured 1 of these 51 patterns"):
                entrance([*VOLTS, [0.1, 0, 0, 0]])
            with pytest.raises(InputError, match=r"holds 2 independent .* and 3 are asked for"):
                entrance(np.tile(VOLTS, (3, 1)))
        np.testing.assert_array_equal(replay.measure(VOLTS), passes["a"])
        assert replay.describe()["sample"] == "simulated wire"


def test_a_replay_gives_no_reading_that_a_jump_has_spoiled(rig):
    lab, volts = rig(), patterns(5)
    path = lab.folder / "readings.db"
    record(lab.station, path, {"table": np.tile(volts, (2, 1))})
    with closing(sqlite3.connect(path)) as database, database:
        database.execute('UPDATE "results-1-1" SET status = ? WHERE id = 1', [Status.WITHDRAWN])
    with replaying(lab.folder) as replay, pytest.raises(InputError, match="holds 1 independent"):
        replay.measure(np.tile(volts, (2, 1)))


def test_a_replay_gives_nothing_of_a_batch_that_was_stopped_before_its_checks(simulated_time, rig):
    lab, first, last = rig(), patterns(5), patterns(30, seed=1)
    path = lab.folder / "readings.db"
    kept = record(lab.station, path, {"first": first})["first"]
    with lab.open() as conductor, Journal(path, conductor) as journal, pytest.raises(Aborted):
        stop_at = lab.readout.readings + 20
        conductor.should_stop = lambda: lab.readout.readings > stop_at
        journal.measure("last", last)
    assert len(read_stages(path)["last"].readings) > 5
    with replaying(lab.folder) as replay:
        np.testing.assert_array_equal(replay.measure(first), kept)
        with pytest.raises(InputError, match="never measured 5 of these 5"):
            replay.measure(last[:5])


def test_channels_are_stored_resumed_and_replayed(simulator, tmp_path):
    edit(simulator, ("impurities: 10", "impurities: 10\n        terminals: 3"))
    names, found = ["terminal3", "terminal1"], []
    for _ in range(2):
        with open_conductor(simulator) as live, Journal(tmp_path / "readings.db", live) as journal:
            found.append(journal.measure_channels("one", VOLTS, names))
            truth = live.wire.terminal_conductances(VOLTS)
    with replaying(tmp_path) as replay:
        assert replay.channels == dict.fromkeys(["terminal1", "terminal2", "terminal3"], "e^2/h")
        found.append(replay.measure_channels(VOLTS, names))
    np.testing.assert_allclose(found[0], np.c_[truth.sum(axis=1), truth[:, [2, 0]]], atol=0.01)
    np.testing.assert_array_equal(found[1:], found[:2])


def test_the_batches_that_an_earlier_file_began_with_are_copied_until_one_differs(
    simulator, tmp_path
):
    earlier = record(simulator, tmp_path / "earlier.db", dict.fromkeys("abc", VOLTS))
    asked = {"a": VOLTS, "b": VOLTS[::-1], "c": VOLTS}
    for _ in range(2):  # the second is a resume
        with (
            open_conductor(simulator) as conductor,
            Journal(tmp_path / "later.db", conductor, 1, tmp_path / "earlier.db") as journal,
        ):
            later = {name: journal.measure(name, volts) for name, volts in asked.items()}
        assert [np.isin(later[name], earlier[name]).mean() for name in "abc"] == [1, 0, 0]
    old, new = (read_stages(tmp_path / name)["a"] for name in ("earlier.db", "later.db"))
    np.testing.assert_array_equal(old.readings.time, new.readings.time)


def test_readings_at_other_fields_are_not_replayed_as_repeats(simulator, tmp_path):
    how = InOrder(("field",), {"field": np.linspace(0, 1, 8)})
    with open_conductor(simulator) as live, Journal(tmp_path / "readings.db", live) as journal:
        journal.measure("sweep", np.zeros((8, 4)), how=how)
    with pytest.raises(InputError, match="no readings that a replay can use"):
        replaying(tmp_path)


def test_a_replay_takes_the_recorded_paths_whatever_its_seed(simulator, tmp_path):
    orders = [np.random.default_rng(seed).permutation(50) for seed in (0, 1)]
    record(simulator, tmp_path / "readings.db", {"table": VOLTS[np.concatenate(orders)]})
    with replaying(tmp_path) as replay:
        for order in orders:
            np.testing.assert_array_equal(replay.short_path(VOLTS, np.random.default_rng(7)), order)


def test_the_recording_of_a_dead_device_does_not_respond(simulator, tmp_path):
    edit(simulator, ("impurities: 10", "impurities: 1"))  # no gap for a gate to act in
    record(simulator, tmp_path / "readings.db", {"table": np.tile(VOLTS, (2, 1))})
    with replaying(tmp_path) as replay:
        table = measure_table(Probe.of(replay), VOLTS, 2, np.random.default_rng(1))
    assert table.noise == pytest.approx(0.002, rel=0.3)
    assert not table.responds


def test_a_calibration_that_was_read_once_does_not_bar_a_replay(simulator, tmp_path):
    stages = {"calibration": patterns(500, 4, seed=1), "table": np.tile(VOLTS, (2, 1))}
    measured = record(simulator, tmp_path / "readings.db", stages)
    with replaying(tmp_path) as replay:
        for name, volts in stages.items():
            np.testing.assert_array_equal(replay.measure(volts), measured[name])
