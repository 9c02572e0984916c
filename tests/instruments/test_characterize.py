"""`characterize` finds what was put in, and nothing else."""

import json

import numpy as np
import pytest

from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport import character_verdict as judge
from mesoq.procedures.transport.characterize import Characterize
from mesoq.reservoir.device.characterize import diagnose
from mesoq.reservoir.device.probe import Probe
from mesoq.simulators import Wire
from tests.instruments.rig import edit


def metrics(folder):
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))["metrics"]


def characterize(station, out):
    return metrics(run_procedure(Characterize(patterns=32), station, out, yes=True))


def test_a_restless_sample_gets_a_verdict_and_no_fault(rig):
    lab = rig(drift=100.0, reference_interval=0.01)
    assert "drift" in characterize(lab.station, lab.folder / "run")["problems"]


def examine(seed, noise=0.002, signal=1.0, drift=0.0):
    """A wire without any instrument; ``drift`` is in e^2/h for each reading."""
    wire, rng, count = Wire(gates=2, seed=seed), np.random.default_rng(seed), [0]

    def measure(stage, volts):
        count[0] += len(volts)
        clock = np.arange(count[0] - len(volts), count[0])
        return signal * wire.conductance(volts) + rng.normal(46 + drift * clock, noise)

    probe = Probe(measure, lambda v, rng: rng.permutation(len(v)), np.zeros(2), np.full(2, 0.4))
    diagnosis = diagnose(probe, 64, rng)
    found = list(judge.findings(diagnosis, ["g1", "g2"], 1.0, 1.0))
    return judge.verdict(diagnosis, found), {finding.kind for finding in found}, diagnosis


@pytest.mark.parametrize("noise", [0.0, 0.002, 0.015])
def test_healthy_samples_raise_no_alarm(noise):
    assert [examine(seed, noise)[:2] for seed in range(20)] == [("ready", set())] * 20


@pytest.mark.parametrize("drift", [0.0, 1e-4])
def test_a_dead_sample_cannot_compute(drift):
    for seed in range(20):
        verdict, kinds, diagnosis = examine(seed, signal=0.0, drift=drift)
        assert (verdict, diagnosis.distinguishable) == ("cannot compute", 1)
        assert "dead gate" in kinds


def test_drift_and_noise_are_named_and_not_taken_for_hysteresis():
    assert examine(0, drift=2e-4)[:2] == ("fix first", {"drift"})
    assert examine(0, noise=0.05)[:2] == ("fix first", {"noise"})


def test_the_command_measures_the_simulator_and_its_recording_alike(mesoq, tmp_path):
    done = mesoq("run", "characterize", "--out", "live")
    assert "Verdict: This sample can compute." in done.stdout
    found = metrics(tmp_path / "live")
    assert found["noise_e2_h"] == pytest.approx(0.002, rel=0.3)
    assert found["repeatability_e2_h"] == pytest.approx(0.002, rel=0.2)
    spread = Wire().conductance(np.random.default_rng(0).uniform(-0.13, 0.13, (9999, 4))).std()
    assert found["fluctuation_e2_h"] == pytest.approx(spread, rel=0.2)
    mesoq("init", "--template", "recorded")
    edit(tmp_path / "station.yaml", ("runs/my-run", "live"))
    assert (
        metrics(run_procedure(Characterize(), tmp_path / "station.yaml", tmp_path / "b")) == found
    )


def test_it_catches_a_dead_gate_and_hysteresis(rig, tmp_path):
    lab = rig(dead_gate=1, hysteresis=0.002)
    found = characterize(lab.station, tmp_path / "run")
    assert (found["verdict"], found["problems"]) == ("fix first", ["dead gate", "hysteresis"])
    assert found["correlation_V"][0] is None
    assert found["hysteresis_V"][1] == pytest.approx(0.002, rel=0.15)
    lab.assert_parked()


def test_it_catches_a_wait_that_is_too_short(rig, tmp_path):
    lab = rig(gates=1, time_constant=0.003).edit(("settle_to: 0.01", "settle_to: 0.9"))
    found = characterize(lab.station, tmp_path / "run")
    assert found["problems"] == ["wait too short"]
    assert 0.05 < found["unsettled_share"] < 0.95
