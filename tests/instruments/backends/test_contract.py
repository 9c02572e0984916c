"""What every backend promises."""

import json
import warnings

import numpy as np
import pytest
import qcodes
from qcodes.dataset import LinSweep, dond, load_or_create_experiment

from mesoq.errors import Aborted, InputError
from mesoq.instruments import ConductorBackend, Journal, Readings, open_conductor
from mesoq.instruments.storage.database import open_database
from mesoq.simulators import Wire
from tests.instruments.rig import edit

GRID = np.array([[a, b] for a in (-0.04, 0.0, 0.04) for b in (-0.03, 0.0, 0.03)])
BENCH = """
instruments:
  conductor:
    type: tests.instruments.toys.CalibratedDevice
    init:
      sample: {sample}
      cooldown: 1
      on_exit: park
      gates:
        g1: &gate {{range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4, max_step_V: 0.02,
                    slew_V_per_s: 50}}
        g2: *gate
"""


@pytest.fixture(params=["simulator", "qdac2", "gs200", "recorded", "user's own"])
def case(request, tmp_path, simulator, rig):
    """A station file with two gates, and the conductance that it should give."""
    truth = Wire(gates=2).conductance
    edit(simulator, ("        g3:", "        #"), ("        g4:", "        #"))
    if request.param in ("qdac2", "gs200"):
        return rig(rack=request.param).station, truth
    if request.param == "recorded":
        with open_conductor(simulator) as live, Journal(tmp_path / "readings.db", live) as journal:
            journal.measure("passes", np.tile(GRID, (4, 1)))
        entry = "{type: mesoq.instruments.RecordedConductor, init: {run: .}}"
        simulator.write_text(f"instruments: {{conductor: {entry}}}")
    if request.param == "user's own":
        simulator.write_text(BENCH.format(sample=json.dumps(str(tmp_path)[-150:])))
        return simulator, lambda volts: 10 + np.sin(30 * volts[:, 0]) + volts[:, 1]
    return simulator, truth


def test_measures_streams_and_describes(case):
    station, truth = case
    with open_conductor(station) as conductor:
        assert [gate.name for gate in conductor.gates] == ["g1", "g2"]
        assert conductor.operating_point.tolist() == [0, 0]
        assert conductor.swing.tolist() == [0.4, 0.4]
        assert 0 < conductor.estimate(GRID) < 5
        assert conductor.position().tolist() == [0, 0]
        np.testing.assert_allclose(conductor.measure(GRID), truth(GRID), atol=0.02)
        np.testing.assert_allclose(conductor.position(), GRID[-1])

        readings = Readings.joined(list(conductor.stream(GRID, start=2)))
        assert readings.index.tolist() == list(range(2, 9))
        np.testing.assert_array_equal(readings.volts, GRID[2:])
        np.testing.assert_allclose(readings.conductance, truth(GRID[2:]), atol=0.02)
        assert (np.diff(readings.time) >= 0).all()
        assert readings.x.shape == readings.y.shape == readings.status.shape == (7,)

        assert conductor.measure(np.empty((0, 2))).shape == (0,)
        rng = np.random.default_rng(1)
        assert sorted(conductor.short_path(GRID, rng)) == list(range(9))
        assert rng.random() == np.random.default_rng(1).random(2)[1]
        assert json.loads(json.dumps(conductor.describe())) == conductor.describe()
        conductor.should_stop = lambda: True
        with pytest.raises(Aborted):
            conductor.measure(GRID)
    with pytest.raises(InputError, match="closed"):
        conductor.measure(GRID)


def test_refuses_a_bad_batch_before_anything_moves(case):
    bad = {
        "pattern 9: 1.001 V is outside the range of gate g2": [*GRID, [0, 1.001]],
        "pattern 9: gate g1 was given NaN": [*GRID, [np.nan, 0]],
        "-inf V is outside": [[0.04, 0], [-np.inf, 0]],
        r"shape \(patterns, 2\), not \(2,\)": [0.04, 0],
        r"shape \(patterns, 2\), not \(1, 3\)": [[0.04, 0, 0]],
        "rows of equal length": [[0.04, 0], [0]],
        "not complex": [[0.04j, 0]],
        "not bool": [[True, False]],
        "real numbers": [["0.04", "0"]],
        "masked": np.ma.array([[0.04, 0]], mask=[[True, False]]),
        "a batch may hold": np.broadcast_to(0.0, (10**9, 2)),
    }
    with open_conductor(case[0]) as conductor:
        for message, volts in bad.items():
            for entrance in (conductor.estimate, conductor.measure, conductor.stream):
                with pytest.raises(InputError, match=message):
                    entrance(volts)
        for volts in (1.5, np.nan, "0.1", None):
            with pytest.raises(InputError):
                conductor.g1(volts)
        with pytest.raises(InputError, match="no gate is named g3"):
            conductor.ramp({"g1": 0.04, "g3": 0})
        assert conductor.position().tolist() == [0, 0]


def test_plain_qcodes_gets_the_same_guarded_backend(case, tmp_path):
    station, truth = case
    with warnings.catch_warnings(action="error"):
        loader = qcodes.Station(config_file=str(station), default=False)
        conductor = loader.load_instrument("conductor")
    database = open_database(tmp_path / "own.db")
    with conductor:
        assert isinstance(conductor, ConductorBackend)
        exp = load_or_create_experiment("own", "sample", database)
        data, _, _ = dond(LinSweep(conductor.g1, -0.04, 0.04, 3), conductor.conductance, exp=exp)
        found = data.to_pandas_dataframe()["conductor_conductance"]
        np.testing.assert_allclose(found, truth(GRID[[1, 4, 7]]), atol=0.02)
        with pytest.raises(InputError, match="outside the range"):
            conductor.g2.set(50)
        assert "g1" in loader.snapshot()["instruments"]["conductor"]["parameters"]
    database.close()
