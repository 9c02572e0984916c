"""How a run begins and ends, and what its record says."""

import html
import json
import queue
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments import ScatteringConductor, open_conductor
from mesoq.procedures import monitor
from mesoq.procedures.folder import read_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.procedures.transport.sweep import Sweep
from tests.instruments.rig import wait_for

LIVE = {"gates": "g1", "start": "0.1", "stop": "0.3", "points": 5}


def sweep_that(before=None, during=None):
    """A sweep that calls something before its exit policy, or while it computes."""

    class Eventful(Sweep):
        def compute(self, run):
            if before:
                run.measure("sweep", self._patterns, self._how)
                before()
                run.last_reading_taken()
            outcome = super().compute(run)
            during()
            return outcome

    return Eventful(**LIVE)


def kinds(folder):
    return [event["kind"] for event in read_result(folder)["events"]]


def page(folder):
    return html.unescape((folder / "report.html").read_text(encoding="utf-8"))


def test_the_gates_are_parked_before_the_analysis_and_the_record_says_so(rig):
    lab, seen = rig(), []
    procedure = sweep_that(during=lambda: seen.extend(lab.sample.volts))
    folder = run_procedure(procedure, lab.station, lab.folder / "run", yes=True)
    result = read_result(folder)
    assert seen == [0, 0] and "parked" in kinds(folder)
    assert result["events"][-1]["message"] in page(folder)
    assert set(result["conditions"]) == {"start", "end", "interlocks"}
    assert all(history["value"] for history in result["conditions"]["interlocks"].values())
    assert (folder / "interlocks.pdf").is_file()


def test_a_trip_during_the_analysis_is_in_the_result_and_the_report(rig, capsys):
    lab = rig(on_exit="hold")

    def leak():
        lab.inject("leak")
        wait_for(lambda: not lab.sample.volts.any())

    folder = run_procedure(sweep_that(during=leak), lab.station, lab.folder / "run", yes=True)
    assert kinds(folder).index("trip") < kinds(folder).index("parked")
    assert "ALARM: " in capsys.readouterr().out and "box alarm" in page(folder)
    assert read_result(folder)["status"] == "finished"


def test_a_run_that_cannot_park_has_failed_and_resuming_parks(rig):
    # Only the source, which comes first, is given up soon, and only until it is healed.
    lab = rig(timeout=30).edit(("timeout: 30", "timeout: 0.3"))
    source = next(iter(lab.servers))
    procedure = sweep_that(before=lambda: lab.inject("silent", source))
    with pytest.raises(FaultError, match="COULD NOT PARK"):
        run_procedure(procedure, lab.station, lab.folder / "run", yes=True)
    folder = lab.folder / "run"
    assert read_result(folder)["status"] == "failed" and "could_not_park" in kinds(folder)
    assert "COULD NOT PARK" in page(folder) and lab.sample.volts[0] == pytest.approx(0.3, abs=1e-4)
    lab.heal()
    lab.edit(("timeout: 0.3", "timeout: 30"))
    assert read_result(resume_run(folder, yes=True))["status"] == "finished"
    lab.assert_parked()


def test_the_watcher_completes_the_record_of_a_killed_run(rig):
    lab = rig()
    arguments = "-m mesoq run sweep --start 0.1 --stop 0.3 --points 9000 --out run --yes"
    with lab.start(*arguments.split(), "--station", lab.station) as process:
        folder = lab.folder / "run"
        wait_for(lambda: lab.lockin.readings > 30)
        process.kill()
    wait_for(lambda: "parked" in kinds(folder) and (folder / "report.html").exists())
    wait_for(lambda: read_result(folder)["events"][-1]["message"] in page(folder))
    assert read_result(folder)["error"] == "its process was killed"
    lab.assert_parked()


class StopsSoon(Monitor):
    def __init__(self, lab, readings):
        self.should_stop = lambda: lab.lockin.readings > readings


def test_a_stopped_map_has_a_report_of_what_it_measured(rig):
    lab = rig()
    folder, settings = lab.folder / "run", {"start": "0.1", "stop": "0.14", "points": 12}
    with pytest.raises(Aborted):
        procedure = Sweep(gates="g1,g2", **settings)
        run_procedure(procedure, lab.station, folder, yes=True, monitor=StopsSoon(lab, 30))
    assert "This run was stopped" in page(folder) and "mesoq resume" in page(folder)
    g1, g2, conductance = np.loadtxt(folder / "last_batch.csv", delimiter=",", skiprows=1).T
    assert 20 < len(g1) < 144
    lab.assert_true(np.column_stack([g1, g2]), conductance)
    assert not list(resume_run(folder, yes=True).glob("last_batch*"))


def test_a_leak_is_not_driven_into_again_unless_somebody_answers(rig, capsys):
    lab, monitor = rig(leak_onset=0.05, fixed_gates=1, on_exit="hold"), Monitor()
    folder, sweep = lab.folder / "run", Sweep(gates="g1", start="0", stop="-0.4", points=400)
    with pytest.raises(FaultError, match="leak_g1 tripped"):
        run_procedure(sweep, lab.station, folder, yes=True)
    assert not re.search("mesoq (resume|set)", capsys.readouterr().out)
    seen, monitor.ask = len(lab.seen), lambda question: False
    with pytest.raises(Aborted, match="after a leak"):
        resume_run(folder, yes=True, monitor=monitor)
    assert len(lab.seen) == seen and "leak_g1 tripped" in capsys.readouterr().out


def test_a_switch_that_is_thrown_during_a_run_is_named(rig):
    lab = rig(rack="gs200", on_exit="hold")
    procedure = sweep_that(during=lambda: lab.inject("notch"))
    folder = run_procedure(procedure, lab.station, lab.folder / "run", yes=True)
    assert "changed during the run, from off to both." in read_result(str(folder))["summary"][-1]


def test_an_open_conductor_stays_open_and_tuned(rig):
    lab = rig(gates=3, fixed_gates=1)
    with lab.open() as conductor:
        conductor.ramp({"g1": -0.2, "g2": 0.25})
        settings = LIVE | {"gates": "g3"}
        first = run_procedure(Sweep(**settings), conductor, lab.folder / "a", yes=True)
        assert conductor.position() == pytest.approx([-0.2, 0.25, 0], abs=1e-4)
        assert "parked" not in kinds(first) and not conductor.listeners
        assert read_result(first)["conditions"]["end"]["fixed_gates"] == pytest.approx(
            {"g1": -0.2}, abs=1e-4
        )
        assert (first / "station.yaml").read_bytes() == lab.station.read_bytes()
        lab.assert_true([[-0.2, 0.1, 0]], conductor.measure([[-0.2, 0.1, 0]]))
    lab.assert_parked()
    with pytest.raises(InputError, match="closed"):
        run_procedure(Sweep(), conductor, lab.folder / "b", yes=True)


def test_a_conductor_without_a_file_leaves_a_station_that_opens(tmp_path):
    gates = {"top": {"range_V": [-1, 1], "operating_point_V": 0, "swing_V": 0.1}}
    wire = {"modes": 9, "impurities": 5, "mean_free_path": 20, "seed": 1}
    settings = {"sample": "s", "cooldown": "c", "wire": wire, "noise_e2_h": 0}
    with ScatteringConductor("bare", gates=gates, **settings) as bare:
        folder = run_procedure(Sweep(points=3), bare, tmp_path / "run")
        with open_conductor(read_result(folder)["station"]) as again:
            assert again.measure([[0.05]]) == bare.measure([[0.05]])


@pytest.fixture
def inbox(monkeypatch):
    """A server on loopback that takes each message, and never answers."""
    messages, over = queue.Queue(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            over.wait(60)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MESOQ_NOTIFY", f"json://lab:secret-word@127.0.0.1:{server.server_port}")
        yield messages
        over.set()
        server.shutdown()


def test_the_lab_hears_of_a_finish_a_trip_and_a_failure(rig, inbox):
    lab = rig()
    run_procedure(Sweep(**LIVE), lab.station, lab.folder / "a", yes=True)
    finished = inbox.get(timeout=60)
    assert finished["title"].endswith("sweep finished") and "Conductance" in finished["message"]
    procedure = sweep_that(
        before=lambda: (lab.inject("leak"), wait_for(lambda: not lab.sample.volts.any()), 1 / 0)
    )
    with pytest.raises(ZeroDivisionError):
        run_procedure(procedure, lab.station, lab.folder / "b", yes=True)
    told = []
    while not ("sweep failed" in str(told) and "tripped" in str(told)):
        told.append(inbox.get(timeout=60))
    stored = b"".join(path.read_bytes() for path in lab.folder.rglob("*") if path.is_file())
    assert b"secret-word" not in stored


def test_an_address_that_is_none_is_refused_and_not_shown(simulator, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MESOQ_NOTIFY", "nosuchservice://secret-word")
    with pytest.raises(InputError, match="address 1 in MESOQ_NOTIFY") as refusal:
        run_procedure(Sweep(), simulator, tmp_path / "run")
    assert "secret-word" not in str(refusal.value) + caplog.text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("x" * 300, "too long"), ("/".join(["y" * 200] * 3), "too long"), ("caf\udce9", "UTF-8")],
    ids=["name", "path", "Latin-1"],
)
def test_a_folder_that_cannot_be_made_leaves_nothing(simulator, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        run_procedure(Sweep(), simulator, tmp_path / "new" / name)
    assert not (tmp_path / "new").exists()


def test_running_out_of_memory_is_one_line_and_a_run_that_resumes(simulator, tmp_path):
    def exhaust():
        raise MemoryError

    with pytest.raises(FaultError, match="ran out of memory"):
        run_procedure(sweep_that(during=exhaust), simulator, tmp_path / "run")
    stored = json.loads((tmp_path / "run/result.json").read_bytes())
    assert stored["status"] == "failed"
    for key, value in stored.items():
        (tmp_path / "run/result.json").write_text(json.dumps(stored | {key: None}))
        if key in ("format", "procedure", "status", "parameters", "station"):
            with pytest.raises(InputError, match="damaged"):
                resume_run(tmp_path / "run")
        elif key in ("started", "working_directory", "backend", "events", "versions"):
            assert read_result(resume_run(tmp_path / "run"))["status"] == "finished", value


def test_a_dry_run_imports_only_what_it_needs(tmp_path):
    code = """
import sys
from mesoq.cli import command_group
command_group().main(["run", "sweep", "--dry-run"], standalone_mode=False)
assert not sys.modules.keys() & {"matplotlib", "sklearn", "scipy.stats"}
"""
    subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, check=True)


TELLS_OF_FORKS = """
import psutil
from mesoq import cli
from mesoq.procedures import drawing
can_fork = drawing._can_fork
def telling():
    print("connected", bool(psutil.Process().net_connections()), "forks", can_fork())
    return can_fork()
drawing._can_fork = telling
cli.main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="figures are drawn in turn")
def test_no_painter_is_forked_while_a_rack_is_open(rig):
    lab = rig()
    arguments = "run sweep --points 3 --over g2=0:0.1:2 --out run --yes --station"
    with lab.start("-c", TELLS_OF_FORKS, *arguments.split(), lab.station) as process:
        said, errors = process.communicate(timeout=300)
    assert "connected True forks False" in said and "connected True forks True" not in said, errors
    lab.assert_parked()


def test_redirected_output_logs_progress_ever_more_rarely(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(monitor.time, "monotonic", lambda: now[0])
    with Monitor().progress("table", 600) as advance:
        for _ in range(600):
            now[0] += 1
            advance(1)
    lines = [line.split(" ", 1)[1] for line in capsys.readouterr().out.splitlines()]
    assert lines[:2] == ["table: 2 of 600, 0:09:58 left", "table: 4 of 600, 0:09:56 left"]
    assert lines[-1] == "table: 600 of 600" and len(lines) == 15


def test_the_time_left_ignores_what_a_resumed_run_replays(monkeypatch):
    progress, now = monitor.Progress("table", 1000), [0.0]
    monkeypatch.setattr(monitor.time, "monotonic", lambda: now[0])
    for _ in range(50):
        progress.advance(10)
    assert progress.seconds_left() is None
    for _ in range(10):
        now[0] += 2.0
        progress.advance(1)
    assert str(progress) == "table: 510 of 1,000, 0:16:20 left"
