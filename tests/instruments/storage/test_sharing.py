"""readings.db as other programs see it, while a run writes it and afterwards."""

import sqlite3
import time
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest
import qcodes

from benchmarks.restless import serpentine
from mesoq.batches import InOrder
from mesoq.errors import Aborted, FaultError
from mesoq.instruments import Journal, open_conductor, read_stages
from mesoq.instruments.readings import Readings
from mesoq.instruments.storage import writer
from mesoq.instruments.storage.database import Follower, open_database, setpoint_values, uri_path
from tests.instruments.rig import patterns


def exported(path, number=1):
    with closing(open_database(path)) as database:
        return qcodes.load_by_id(number, conn=database).to_xarray_dataset()["conductance"]


@pytest.mark.parametrize("holds", ["SELECT * FROM runs, sqlite_master", "BEGIN IMMEDIATE"])
def test_a_program_that_holds_the_file_stalls_neither_the_run_nor_its_stop(rig, holds):
    lab, volts = rig(), patterns(8)
    path = lab.folder / "readings.db"
    with lab.open() as conductor, Journal(path, conductor) as journal:
        journal.measure("first", volts)
        with closing(sqlite3.connect(path)) as other:
            cursor = other.execute(holds)
            cursor.fetchone()
            began, readings = time.monotonic(), lab.readout.readings
            measured = journal.measure("second", volts)
            conductor.should_stop = lambda: lab.readout.readings > readings + 10
            with pytest.raises(Aborted):
                journal.measure("third", volts)
            lab.assert_parked()
            assert time.monotonic() - began < 30
            cursor.close()
    stages = read_stages(path)
    np.testing.assert_array_equal(stages["second"].conductance, measured)
    assert stages["second"].complete
    assert 0 < len(stages["third"].readings) < 8
    assert [file.name for file in lab.folder.glob("readings*")] == ["readings.db"]


def test_a_lock_that_is_never_released_is_reported(simulator, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_LOCK_PATIENCE_S", 0.1)
    path = tmp_path / "readings.db"
    with open_conductor(simulator) as conductor:
        journal = Journal(path, conductor)
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            journal.measure("batch", patterns(8, 4))
            with pytest.raises(FaultError, match="another program holds its lock"):
                journal.close()


def test_a_follower_gets_each_reading_once(simulator, tmp_path):
    path, volts, polls = tmp_path / "readings.db", serpentine(400, 0.2), []
    follower = Follower(path)
    assert follower.poll() == []
    with open_conductor(simulator) as conductor, Journal(path, conductor) as journal:
        how = InOrder(("g2", "g1"))
        measured = journal.measure("map", volts, lambda _: polls.append(follower.poll()), how)
    polls.append(follower.poll())
    found = [news for poll in polls for news in poll]
    assert sum(map(bool, polls)) > 1
    np.testing.assert_array_equal(np.concatenate([news[2].conductance for news in found]), measured)
    stage, header, _ = found[0]
    assert (stage, header["extent"]) == ("map", {"g2": [-0.1, 0.1, 400], "g1": [-0.1, 0.1, 400]})
    whole = Readings.joined([news[2] for news in found])
    np.testing.assert_array_equal(setpoint_values(header, whole)["g1"], volts[:, 0])
    assert follower.poll() == []
    assert exported(path).sizes == {"V_g2": 400, "V_g1": 400}


def test_an_interrupted_map_on_a_rack_opens_as_one_map_and_plots_as_one(simulated_time, rig):
    lab, volts, how = rig(), serpentine(4, 0.03)[:, :2], InOrder(("g2", "g1"))
    path = lab.folder / "readings.db"
    with lab.open() as conductor:
        conductor.should_stop = lambda: lab.readout.readings > 6
        with Journal(path, conductor) as journal, pytest.raises(Aborted):
            journal.measure("map", volts, how=how)
        conductor.should_stop = lambda: False
        with Journal(path, conductor) as journal:
            measured = journal.measure("map", volts, how=how).reshape(4, 4)
    measured[1::2] = measured[1::2, ::-1]
    found = exported(path, 2)
    assert found.dims == ("V_g2", "V_g1")
    np.testing.assert_allclose(found, measured, rtol=1e-13)
    with closing(open_database(path)) as database:
        run = qcodes.load_by_id(2, conn=database)
        axes, bars = qcodes.dataset.plot_dataset(run, parameters=["conductance"])
    assert bars[0] is not None
    assert {axes[0].get_xlabel(), axes[0].get_ylabel()} == {"g1 (mV)", "g2 (mV)"}


def test_each_pass_of_a_field_sweep_is_a_curve_against_the_field(simulator, tmp_path):
    path, up = tmp_path / "readings.db", np.linspace(-0.1, 0.1, 21)
    how = InOrder(("field",), {"field": np.r_[up, up[::-1]]})
    with open_conductor(simulator) as conductor, Journal(path, conductor) as journal:
        measured = journal.measure("sweep", np.zeros((42, 4)), how=how)
        true = conductor.wire.conductance(np.zeros((21, 4)), field_T=up)
    np.testing.assert_allclose(measured[:21], true, atol=0.01)
    for number, values in ((1, measured[:21]), (2, measured[:20:-1])):
        curve = exported(path, number).sortby("field")
        assert curve["field"].attrs["units"] == "T"
        np.testing.assert_array_equal(curve, values)


def test_a_windows_share_is_a_path_and_no_authority(tmp_path):
    share = PureWindowsPath(r"\\server\share\my run\readings.db")
    assert uri_path(share) == "////server/share/my%20run/readings.db"
    assert uri_path(PureWindowsPath(r"C:\runs\a#1.db")) == "C:/runs/a%231.db"
    if not tmp_path.drive:  # where two slashes also lead to the root, SQLite can be asked
        alike = PurePosixPath(f"/{tmp_path}/readings.db")
        sqlite3.connect(f"file:{uri_path(alike)}", uri=True).close()
        assert (tmp_path / "readings.db").exists()
