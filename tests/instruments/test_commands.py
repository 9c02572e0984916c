"""The real commands, on virtual racks."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from benchmarks.faults import Trial
from mesoq import cli
from mesoq.errors import InputError
from mesoq.instruments import read_stages
from mesoq.instruments.cryostat.log import breaches, read_log
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport.digits import Digits
from tests.instruments.cryostat.pausing import pausing
from tests.instruments.rig import ROOT, edit, wait_for

SMALL = {"max_patterns": 144, "nodes": 300, "split": "takes"}
DIGITS = ["run", "digits", *(f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items())]


@pytest.fixture
def mesoq_here(tmp_path, monkeypatch):
    """The command within this process, which has the libraries loaded, in a fresh folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, input=None):
        monkeypatch.setattr(sys, "argv", ["mesoq", *map(str, arguments)])
        with CliRunner().isolation(input) as (out, err, _), pytest.raises(SystemExit) as ending:
            try:
                cli.main()
            finally:
                printed = out.getvalue().decode(), err.getvalue().decode()
        return subprocess.CompletedProcess(arguments, ending.value.code or 0, *printed)

    return call


def accuracy(folder):
    result = json.loads((folder / "result.json").read_text(encoding="utf-8"))
    return result["metrics"]["test_accuracy"]


def test_init_writes_a_template_and_never_replaces_a_file(mesoq_here, tmp_path):
    assert mesoq_here("init").returncode == 0
    again = mesoq_here("init", "--template", "qdac2-sr860")
    assert (again.returncode, "exists already" in again.stderr) == (2, True)
    assert (tmp_path / "station.yaml").read_bytes() == (ROOT / "station.yaml").read_bytes()
    assert "are examples" in mesoq_here("init", "rack.yaml", "--template", "gs200-sr830").stdout
    assert "no real gate has moved" in mesoq_here("park").stdout


def test_cryostat_check_set_and_park(mesoq, tmp_path):
    log = tmp_path / "sample.log"
    serve = ["cryostat", "--write-station", "station.yaml", "--log", log, "--resistor", "1e4"]
    serve += ["--timeout", "30"]
    with subprocess.Popen([sys.executable, "-P", "-m", "mesoq", *serve], cwd=tmp_path) as cryostat:
        try:
            wait_for((tmp_path / "station.yaml").exists)
            checked = mesoq("check")
            assert (checked.returncode, checked.stderr) == (0, "")
            assert "Conductance: 2.5" in checked.stdout
            assert read_log(log) == []
            stays = mesoq("set", "g2", "-0.25")
            assert (stays.returncode, stays.stderr.count("A watcher")) == (0, 1)
            refused = mesoq("set", "g2", "-2.5")
            assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
            assert read_log(log)[-1][1:] == ("g2", -0.25)
            assert mesoq("park").returncode == 0
        finally:
            cryostat.terminate()
    assert read_log(log)[-1][1:] == ("g2", 0.0)
    assert breaches(read_log(log), (-1, 1), 0.01, 10) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "is no virtual cryostat's"), (["--fault", "stuck:fridge"], "needs one of dac")],
)
def test_cryostat_refuses_bad_input_and_spares_a_real_station(
    mesoq_here, simulator, flags, message
):
    refused = mesoq_here("cryostat", "--write-station", simulator, *flags)
    assert (refused.returncode, message in refused.stderr) == (2, True)
    assert simulator.read_bytes() == (ROOT / "station.yaml").read_bytes()


def test_check_reports_every_problem_at_once(mesoq, rig):
    lab = rig(rack="gs200")
    lab.give_up_soon_on("dac2")
    lab.inject("warm")
    lab.inject("silent", "dac2")
    lab.dac.device.on, lab.lockin.settings["HARM"] = False, "2"
    checked = mesoq("check", "--station", lab.station)
    assert (checked.returncode, checked.stderr.count("\n")) == (2, 1)
    problems = [line for line in checked.stdout.splitlines() if line.startswith("Problem")]
    assert len(problems) == 4
    for words in ("dac2 cannot be reached", "dac1 is off", "first harmonic", "4 K is outside"):
        assert words in checked.stdout
    assert lab.writes == []


def test_check_fails_a_lock_in_that_is_out_of_phase(mesoq_here, rig):
    lab = rig()
    lab.servers["probes"].device.settings["PHAS"] = "-40"
    checked = mesoq_here("check", "--station", lab.station)
    assert (checked.returncode, "voltage is 41 degrees out" in checked.stderr) == (2, True)


def test_digits_score_alike_on_both_racks_the_simulator_and_a_replay(mesoq_here, rig, simulator):
    folder = simulator.parent
    edit(simulator, ("        g3:", "        #"), ("        g4:", "        #"))
    run_procedure(Digits(**SMALL), simulator, folder / "simulated")
    for rack in ("qdac2", "gs200"):
        lab = rig(rack=rack)
        if rack == "qdac2":
            dry = mesoq_here(*DIGITS, "--station", lab.station, "--dry-run")
            assert "g1 -0.4 to +0.4 V" in dry.stdout
            assert mesoq_here(*DIGITS, "--station", lab.station, input="n\n").returncode == 130
            assert (lab.writes, lab.lockin.readings) == ([], 0)
        assert mesoq_here(*DIGITS, "--station", lab.station, "--out", rack, "--yes").returncode == 0
        lab.assert_parked()
        assert accuracy(folder / rack) == pytest.approx(accuracy(folder / "simulated"), abs=0.02)

    replay = shutil.copy(ROOT / "stations" / "recorded.yaml", folder / "replay.yaml")
    run_procedure(Digits(**SMALL), edit(replay, ("runs/my-run", "gs200")), folder / "replay")
    assert accuracy(folder / "replay") == accuracy(folder / "gs200") > 0.8
    with pytest.raises(InputError, match="never measured"):
        run_procedure(Digits(max_patterns=400), replay, folder / "other")
    assert not (folder / "other").exists()


if sys.platform != "win32":

    def test_a_short_campaign_of_faults(tmp_path):
        trial = Trial(tmp_path, seed=0, slew=20.0, max_step=0.02, timeout=1.0)
        trial.carry_out(5, ["SIGKILL", "SIGTERM"])
        assert trial.failures == []
        assert trial.struck.total() >= 12

    def test_resume_refuses_a_changed_station_and_measures_a_changed_sample_again(mesoq_here, rig):
        lab = rig(terminals=2)
        run = lab.folder / "run"
        command = ["-m", "mesoq", *DIGITS, "--station", lab.station, "--out", run, "--yes"]
        command += ["--max-patterns=36", "--passes=2"]
        with pausing(lab, after=60):  # well within the first batch
            process = lab.start(*command)
            wait_for(lambda: lab.lockin.readings >= 60)
            process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
        assert process.returncode == 130
        seen = lab.seen

        lab.edit(("range_V: [-1, 1]", "range_V: [-0.9, 1]"))
        refused = mesoq_here("resume", run, "--yes")
        assert (refused.returncode, "gates.g1.range_V was" in refused.stderr) == (2, True)
        assert lab.seen == seen

        lab.edit(("range_V: [-0.9, 1]", "range_V: [-1, 1]")).sample.jump(0.03)
        assert mesoq_here("resume", run, "--yes").returncode == 0
        lab.assert_parked()
        events = json.loads((run / "result.json").read_text(encoding="utf-8"))["events"]
        assert "jump" in [event["kind"] for event in events]
        for stage in read_stages(run / "readings.db").values():
            lab.assert_true(stage.volts, stage.conductance)
