"""Flying scans, lists and sweeps on virtual racks, judged by what the sample saw."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from mesoq.batches import InOrder, Tabulated
from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments import Journal, open_conductor, read_stages
from mesoq.instruments.readings import Status
from mesoq.reservoir.device.patterns import Grid
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import measure_table
from tests.instruments.rig import patterns

GRID = Grid(12, 2).offsets(np.full(2, 0.02), np.ones(2))
FILTERED = {"time_constant": 0.003}


@pytest.mark.parametrize(
    "options",
    [{"rack": "gs200"}, {"rack": "qdac2", "trigger_cable": True}],
    ids=["timed", "listed"],
)
def test_a_table_is_flown_stored_resumed_and_replayed(rig, options, request):
    if "trigger_cable" not in options:  # a list keeps its own time
        request.getfixturevalue("simulated_time")
    lab = rig(**FILTERED, **options)
    path, shown = lab.folder / "readings.db", []

    def table(conductor, measure=None):
        return measure_table(Probe.of(conductor, measure), GRID, 2, np.random.default_rng(0))

    with lab.open() as conductor:
        with Journal(path, conductor) as journal:
            flown = table(conductor, lambda *batch, how: journal.measure(*batch, shown.extend, how))
            counts, notes = journal.counts(), journal.notes()
        moves = len(lab.seen)
        lab.sample.jump(0.02)  # computing needs no sample
        with Journal(path, conductor) as journal:
            again = table(conductor, journal.measure)
        assert len(lab.seen) == moves
    lab.sample.jump(-0.02)
    lab.assert_true(GRID, flown.passes.mean(axis=0), within=0.06)
    lab.assert_parked()
    stage = read_stages(path)["table"]
    assert (stage.readings.status == Status.FITTED).all()
    assert len(shown) == counts["fitted"] == 288
    assert counts["checks"] == len(stage.parts["checks"]) >= 8
    assert f"fitted to {len(stage.parts['trace']):,} unsettled readings" in notes[0]
    assert {"x", "y", "moved", "leg"} <= stage.parts["trace"].raw.keys()
    station = lab.folder / "replay.yaml"
    entry = "{type: mesoq.instruments.RecordedConductor, init: {run: .}}"
    station.write_text(f"instruments: {{conductor: {entry}}}")
    with open_conductor(station) as replay, Journal(lab.folder / "again.db", replay) as journal:
        for other in (again, table(replay, journal.measure)):
            np.testing.assert_array_equal(other.passes, flown.passes)
            assert (other.responds, other.reading_noise) == (True, flown.reading_noise)
        assert journal.notes() == []


def test_further_channels_are_flown_stored_and_replayed(simulated_time, rig):
    lab, volts = rig(drains=3, **FILTERED), np.tile(GRID, (2, 1))
    names, station = ["terminal1", "terminal3"], lab.folder / "replay.yaml"
    with lab.open() as conductor, Journal(lab.folder / "readings.db", conductor) as journal:
        flown = journal.measure_channels("table", volts, names, how=Tabulated(2))
        assert conductor.flight
    np.testing.assert_allclose(flown, lab.sample.true_signals(volts)[:, [0, 1, 3]], atol=0.05)
    entry = "{type: mesoq.instruments.RecordedConductor, init: {run: .}}"
    station.write_text(f"instruments: {{conductor: {entry}}}")
    with open_conductor(station) as replay:
        with pytest.raises(InputError, match="did not read the channel terminal2"):
            replay.measure_channels(volts, ["terminal2"])
        np.testing.assert_array_equal(replay.measure_channels(volts, names), flown)


def test_an_interrupted_scan_goes_on_from_its_trace_and_an_overload_is_flown_again(
    simulated_time, rig, monkeypatch
):
    monkeypatch.setattr("mesoq.instruments.acquisition.rack._BLOCK_S", 0.2)
    lab, volts = rig(**FILTERED), np.tile(GRID, (2, 1))
    path = lab.folder / "readings.db"
    lab.inject("overload", after=30)
    with lab.open() as conductor:
        conductor.should_stop = lambda: lab.readout.readings > 260
        with Journal(path, conductor) as journal, pytest.raises(Aborted):
            journal.measure("table", volts, how=Tabulated(2))
        conductor.should_stop = lambda: False
        first = read_stages(path)["table"]
        assert not first.complete
        assert Status.RETRIED in first.parts["trace"].status
        with Journal(path, conductor) as journal:
            lab.assert_true(volts, journal.measure("table", volts, how=Tabulated(2)), within=0.08)
    legs = read_stages(path)["table"].parts["trace"].raw["leg"][len(first.parts["trace"]) :]
    assert legs[legs >= 0][0] > 5
    lab.assert_parked()


@pytest.mark.parametrize("fault", ["missed_trigger", "extra_trigger", "overload"])
def test_a_spoiled_list_never_passes_as_data(rig, fault):
    lab, volts = rig(trigger_cable=True, time_constant=1e-3), patterns(12)
    with lab.open() as conductor:
        conductor.measure(volts[:1])
        lab.inject(fault)
        (readings,) = conductor.stream(volts)
    lab.assert_true(volts, readings.conductance)
    assert (readings.status == Status.RETRIED).all()
    lab.assert_parked()


def test_a_cable_without_triggers_stops_the_run_in_the_declared_state(rig):
    lab = rig(trigger_cable=True, time_constant=1e-3)
    lab.inject("unplugged")
    with lab.open() as conductor:
        with pytest.raises(FaultError, match="no good block of readings in 4 tries"):
            conductor.measure(patterns(4))
        lab.assert_parked()


def test_a_sweep_visits_its_own_points_in_its_own_order_and_nothing_else(rig):
    lab, line = rig(reference_interval=0.01), np.linspace(0, -0.3, 61)
    loop = np.r_[line, line[::-1]]
    lab.inject("jump", after=30)
    with lab.open() as conductor:
        conductor.measure(np.column_stack([loop, 0 * loop]), InOrder(("g1",)))
    seen = [change.volts for change in lab.seen]
    assert seen == pytest.approx([*line[1:], *line[-2::-1]], abs=2e-5)


def test_a_rack_run_of_the_first_format_resumes(simulated_time, rig):
    lab, volts = rig(**FILTERED), np.tile(GRID[:12], (2, 1))
    path = lab.folder / "readings.db"
    with lab.open() as conductor:
        with Journal(path, conductor) as journal:
            stored = journal.measure("table", volts, how=InOrder())
        with closing(sqlite3.connect(path)) as database, database:
            header = json.loads(database.execute("SELECT mesoq FROM runs").fetchone()[0])
            old = {key: header[key] for key in ("stage", "planned", "start", "backend")}
            database.execute("UPDATE runs SET mesoq = ?", [json.dumps(old | {"format": 1})])
            database.execute("ALTER TABLE runs DROP COLUMN mesoq_end")
            database.execute('DELETE FROM "results-1-1" WHERE id > 15')
        with Journal(path, conductor) as journal:
            resumed = journal.measure("table", volts, how=Tabulated(2))
    np.testing.assert_array_equal(resumed[:15], stored[:15])
    lab.assert_true(volts, resumed)
    assert read_stages(path)["table"].complete
