"""`characterize` finds what was put in, and nothing else."""

import itertools
import json

import numpy as np
import pytest

from benchmarks import characterize as dots
from mesoq.errors import InputError
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport import character_verdict as judge
from mesoq.procedures.transport.characterize import Characterize
from mesoq.reservoir.device.characterize import diagnose
from mesoq.reservoir.device.interference import FieldResponse
from mesoq.reservoir.device.probe import Probe
from mesoq.simulators import Wire
from tests.instruments.rig import edit


def metrics(folder):
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))["metrics"]


def characterize(station, out):
    return metrics(
        run_procedure(Characterize(patterns=32, rest_readings=0), station, out, yes=True)
    )


@pytest.mark.usefixtures("simulated_time")
def test_a_restless_sample_gets_a_verdict_and_no_fault(rig):
    lab = rig(drift=100.0, reference_interval=0.01)
    assert "drift" in characterize(lab.station, lab.folder / "run")["problems"]


def examine(seed, noise=0.002, signal=1.0, drift=0.0):
    """A wire without any instrument; ``drift`` is in e^2/h for each reading."""
    wire, rng, count = Wire(gates=2, seed=seed), np.random.default_rng(seed), [0]

    def measure(stage, volts, how=None):
        count[0] += len(volts)
        clock = np.arange(count[0] - len(volts), count[0])
        return signal * wire.conductance(volts) + rng.normal(46 + drift * clock, noise)

    probe = Probe(measure, lambda v, rng: rng.permutation(len(v)), np.zeros(2), np.full(2, 0.4))
    diagnosis = diagnose(probe, 64, rng, 960)
    found = list(judge.findings(diagnosis, ["g1", "g2"], 1.0, 1.0))
    return judge.verdict(diagnosis, found), {finding.kind for finding in found}, diagnosis


@pytest.mark.parametrize("noise", [0.0, 0.002, 0.015])
def test_healthy_samples_raise_no_alarm(noise):
    for seed in range(12):
        verdict, kinds, diagnosis = examine(seed, noise)
        assert (verdict, kinds, diagnosis.slow_noise) == ("ready", set(), 0)


@pytest.mark.parametrize("drift", [0.0, 1e-4])
def test_a_dead_sample_cannot_compute(drift):
    for seed in range(12):
        verdict, kinds, diagnosis = examine(seed, signal=0.0, drift=drift)
        assert (verdict, diagnosis.distinguishable) == ("cannot compute", 1)
        assert "dead gate" in kinds


@pytest.mark.parametrize("volts_per_reading", [1e-4, 1e-3, 1e-2])
def test_a_drift_is_named_even_if_it_hides_every_gate(volts_per_reading):
    for seed in range(5):
        wire, readings = Wire(gates=2, seed=seed), itertools.count()

        def drifting(volts, wire=wire, readings=readings):
            clock = np.fromiter(readings, float, len(volts))
            return wire.conductance(volts + volts_per_reading * clock[:, None])

        assert "drift" in examine_function(drifting)[1]


def test_drift_and_noise_are_named_and_not_taken_for_hysteresis():
    assert examine(0, drift=2e-4)[:2] == ("fix first", {"drift"})
    assert examine(0, noise=0.05)[:2] == ("fix first", {"noise"})


def test_the_command_measures_the_simulator_and_its_recording_alike(command, tmp_path):
    said = command("run", "characterize", "--out", "live")
    assert "Verdict: This sample can compute." in said
    found = metrics(tmp_path / "live")
    assert found["noise_e2_h"] == pytest.approx(0.002, rel=0.3)
    assert found["repeatability_e2_h"] == pytest.approx(0.002, rel=0.2)
    spread = Wire().conductance(np.random.default_rng(0).uniform(-0.13, 0.13, (9999, 4))).std()
    assert found["fluctuation_e2_h"] == pytest.approx(spread, rel=0.2)
    command("init", "--template", "recorded")
    edit(tmp_path / "station.yaml", ("runs/my-run", "live"))
    assert (
        metrics(run_procedure(Characterize(), tmp_path / "station.yaml", tmp_path / "b")) == found
    )


@pytest.mark.usefixtures("simulated_time")
def test_it_catches_a_dead_gate_and_hysteresis(rig, tmp_path):
    lab = rig(dead_gate=1, hysteresis=0.002)
    found = characterize(lab.station, tmp_path / "run")
    assert (found["verdict"], found["problems"]) == ("fix first", ["dead gate", "hysteresis"])
    assert found["correlation_V"][0] is None
    assert found["hysteresis_V"][1] == pytest.approx(0.002, rel=0.15)
    lab.assert_parked()


@pytest.mark.usefixtures("simulated_time")
def test_it_catches_a_wait_that_is_too_short(rig, tmp_path):
    lab = rig(gates=1, time_constant=0.003).edit(("settle_to: 0.01", "settle_to: 0.9"))
    found = characterize(lab.station, tmp_path / "run")
    assert found["problems"] == ["wait too short"]
    assert 0.05 < found["unsettled_share"] < 0.95


CLASSICAL = {
    "pinch-offs": lambda v: 40 * np.prod((1 + np.tanh((v + 0.1) / 0.15)) / 2, axis=1),
    "sharp pinch-offs": lambda v: 5 * np.tanh((v - [0.1, -0.23]) / 0.02).sum(axis=1) + 10,
    "threshold": lambda v: 30 * np.sqrt(np.maximum(v.sum(axis=1) + 0.2, 0)),
    "straight": lambda v: 20 + 10 * v.sum(axis=1),
    "two steps": lambda v: 30 + (9 * np.tanh(v / 0.03 + 7) + 5 * np.tanh(v / 0.05 - 3)).sum(axis=1),
    "faint": lambda v: 0.3 + 0.1 * np.tanh(v / 0.1).sum(axis=1),
}


def examine_function(conductance, noise=0.002, swing=0.4):
    rng = np.random.default_rng(0)
    probe = Probe(
        lambda stage, volts, how=None: conductance(volts) + rng.normal(0, noise, len(volts)),
        lambda volts, rng: rng.permutation(len(volts)),
        np.zeros(2),
        np.full(2, swing),
    )
    diagnosis = diagnose(probe, 64, rng, 480)
    found = list(judge.findings(diagnosis, ["g1", "g2"], 1.0, 1.0))
    return judge.verdict(diagnosis, found), {finding.kind for finding in found}, diagnosis


@pytest.mark.parametrize("noise", [0.0, 0.002, 0.02])
@pytest.mark.parametrize("kind", CLASSICAL)
def test_a_smooth_sample_is_classical_and_has_no_fluctuations(kind, noise):
    verdict, kinds, diagnosis = examine_function(CLASSICAL[kind], noise)
    assert (verdict, diagnosis.fluctuation) == ("classical", 0) and "dead gate" not in kinds


@pytest.mark.parametrize("seed", range(4))
def test_fluctuations_are_told_from_a_steep_background(seed):
    wire = Wire(gates=2, seed=seed)
    verdict, _, diagnosis = examine_function(lambda v: wire.conductance(v) + 30 * v.sum(axis=1))
    assert verdict == "ready" and 0.12 < diagnosis.fluctuation < 0.5 < diagnosis.background


@pytest.mark.parametrize("swing", [0.005, 0.03, 0.1])
def test_a_wire_under_a_narrow_swing_is_not_called_classical(swing):
    for seed in range(5):
        verdict, kinds, _ = examine_function(Wire(gates=2, seed=seed).conductance, swing=swing)
        assert verdict != "classical" and (swing > 0.005 or verdict != "ready"), kinds


def test_the_field_shows_interference_in_the_wire(simulator, tmp_path):
    found = metrics(run_procedure(Characterize(field=0.15), simulator, tmp_path / "run"))
    assert found["interference"] is True and found["field_symmetry"] > 0.99
    assert 0.004 < found["correlation_field_T"] < 0.02


def test_a_magnetoresistance_or_a_lopsided_curve_is_no_evidence():
    field, rng = np.linspace(-0.2, 0.2, 121), np.random.default_rng(0)
    smooth = 20 / (1 + 9 * field**2) - 0.4 / (1 + (field / 0.01) ** 2)
    for ripples, fluctuates in ((0, False), (0.3 * np.sin(200 * field), True)):
        response = FieldResponse.of(field, smooth + ripples + rng.normal(0, 0.01, (2, 121)))
        assert (response.fluctuation > 0, response.shows_interference) == (fluctuates, False)


@pytest.mark.usefixtures("simulated_time")
def test_the_magnet_moves_only_when_asked(rig):
    lab = rig(gates=1, magnet=True, sample="transistor")
    assert characterize(lab.station, lab.folder / "run")["verdict"] == "classical"
    assert not lab.servers["magnet"].writes


@pytest.mark.parametrize(("gate", "size_V"), [(1, 0.002), (6, 0.001)])
def test_the_dot_is_ready_and_its_fluctuator_is_found(gate, size_V):
    found, verdict, _, switches = dots.examine(gate, fluctuator_gate=gate, fluctuator_V=size_V)
    assert verdict == "ready"
    assert found.fluctuation == pytest.approx(0.1, rel=0.2)
    assert found.background > 5 * found.fluctuation
    assert found.unrest.hopping.gate == gate - 1
    assert found.unrest.noise.fluctuators[0].size_V == pytest.approx(size_V, rel=0.25)
    seen = 3600 / found.unrest.noise.fluctuators[0].lifetime
    assert switches / 2 <= seen <= switches  # a stay of less than a round or two is missed


def test_one_over_f_alone_is_measured_and_is_no_fluctuator():
    noise = dots.examine(0, fluctuator_V=0, flicker_rms_V=3e-4)[0].unrest.noise
    assert noise.fluctuators == ()
    assert noise.white == pytest.approx(0.01, rel=0.1)
    assert noise.flicker_V == pytest.approx(3e-4 * dots.FLICKER_V_PER_RMS, rel=0.3)


def test_slow_noise_that_rivals_the_fluctuations_is_a_problem():
    assert "drift" in dots.examine(0, fluctuator_V=0.01)[2]


def test_the_command_tells_the_dots_slow_noise_and_draws_all_its_gates(command, tmp_path):
    command("init", "--template", "dot")
    said = command("run", "characterize", "--out", "run")
    assert "mV on g1, which switches about" in said and "references.fluctuator_V 0.00" in said
    found = metrics(tmp_path / "run")
    assert (found["verdict"], found["fluctuator_gate"]) == ("ready", "g1")
    for name in ("sweeps", "hysteresis"):
        rows = (tmp_path / "run" / f"{name}.csv").read_text(encoding="utf-8").splitlines()[1:]
        assert {row.split(",")[0] for row in rows} == {f"g{n}" for n in range(1, 9)}
    assert all((tmp_path / "run" / f"{name}.png").exists() for name in ("spectrum", "fluctuator"))


def test_too_short_a_watch_is_refused(simulator, tmp_path):
    with pytest.raises(InputError, match="0, or 480 or more"):
        run_procedure(Characterize(rest_readings=100), simulator, tmp_path / "run")
