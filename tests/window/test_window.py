"""A real window, driven by clicks and keys, on the virtual cryostat."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QFileDialog, QMessageBox

from benchmarks.fault_episodes import clear_away
from mesoq.instruments import read_stages
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.cryostat.log import breaches, read_log
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.catalog import PROCEDURES, procedure_class
from mesoq.procedures.runner import run_procedure
from mesoq.window.banner import describe_station
from tests.instruments.cryostat.pausing import pausing
from tests.window.driving import answer, click, fill, open_window, statuses, until, until_idle

Button = QMessageBox.StandardButton
# The gate never comes near its parking voltage of zero.
SWEEP = {"gates": "g2", "start": "0.1", "stop": "0.3", "points": 11}
ROOT = Path(__file__).parents[2]


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    windows, slips, interval = [], [], sys.getswitchinterval()
    # Qt prints what a slot raises and goes on.
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: slips.append(error))

    def call(station=PACKAGED / "simulator.yaml"):
        windows.append(open_window(station, "sweep"))
        return windows[-1]

    yield call
    for window in windows:
        window.quit()
        until_idle(window)
    sys.setswitchinterval(interval)
    assert not slips


@pytest.fixture
def cryostat(tmp_path):
    with VirtualCryostat(log=tmp_path / "gates.log", gates=2, terminals=2, timeout=30) as rack:
        rack.write_station(tmp_path / "rack.yaml")
        yield rack
    clear_away(rack)


@pytest.fixture
def on_rack(cryostat, opened, tmp_path):
    return opened(tmp_path / "rack.yaml")


def result(folder):
    return json.loads((folder / "result.json").read_bytes())


def queue(window, procedure="sweep", /, **texts):
    fill(window, procedure, **(SWEEP if procedure == "sweep" else {}) | texts)
    click(window.queue_button)


def drawn(window):
    values = window.view.curve.getOriginalDataset()[1]
    return np.zeros(0) if values is None else values[np.isfinite(values)]


def listening():
    return {c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN}


def test_every_procedure_has_a_form_that_gives_its_defaults(opened):
    window = opened()
    for name in PROCEDURES:
        window.controls.procedure.setCurrentText(name)
        assert window.controls.form.isVisible()
        wanted = procedure_class(name)().checked_settings()
        assert window.make_procedure().checked_settings() == wanted


def test_it_writes_the_folder_that_the_command_line_writes(opened, tmp_path):
    window = opened()
    queue(window, seed=3, out="window")
    until_idle(window)
    procedure = procedure_class("sweep")(seed=3, **SWEEP)
    direct = run_procedure(procedure, window.station, tmp_path / "direct")
    ours = tmp_path / "window"
    assert statuses(window) == ["Finished: window"]
    assert {path.name for path in tmp_path.iterdir()} == {"window", "direct"}
    assert {path.name for path in ours.iterdir()} == {path.name for path in direct.iterdir()}
    for key in ("status", "parameters", "metrics", "backend"):
        assert result(ours)[key] == result(direct)[key]
    until(lambda: len(drawn(window)) == 11)
    np.testing.assert_array_equal(
        drawn(window), read_stages(ours / "readings.db")["sweep"].conductance
    )
    assert window.view.curve.getOriginalDataset()[0] == pytest.approx(np.linspace(0.1, 0.3, 11))
    assert window.view.plot.getAxis("bottom").labelText == "g2 (V)"
    assert "Report: " in window.view.text.toPlainText()


def test_a_rack_is_named_and_moves_only_after_a_yes(on_rack, tmp_path):
    assert "Sample: virtual wire" in on_rack.banner.text()
    assert str(tmp_path / "rack.yaml") in on_rack.banner.text()
    fill(on_rack, "sweep", **SWEEP)
    click(on_rack.dry_run_button)
    until_idle(on_rack)
    assert "Dry run" in on_rack.view.text.toPlainText()
    queue(on_rack)
    until(lambda: on_rack.dialog)
    assert "virtual wire" in on_rack.dialog.text()
    QTest.keyClick(on_rack.dialog, Qt.Key.Key_Return)
    until_idle(on_rack)
    assert statuses(on_rack)[1].startswith("Aborted: not confirmed")
    assert not any(change.volts for change in read_log(tmp_path / "gates.log"))
    assert not (tmp_path / "runs").exists()


def test_an_abort_parks_holds_the_queue_and_can_be_resumed(
    on_rack, cryostat, tmp_path, monkeypatch
):
    ports = listening()
    queue(on_rack, points=350, out="long")
    queue(on_rack, out="short")
    # Each reading waits 10 ms, so by then the run has stored three chunks and knows its pace.
    with pausing(cryostat, after=340):
        answer(on_rack, Button.YesToAll)
        until(lambda: len(drawn(on_rack)) > 20 and " left" in statuses(on_rack)[0])
        assert listening() <= ports and cryostat.sample.volts.any()
        click(on_rack.abort_button)
    until_idle(on_rack)
    assert not cryostat.sample.volts.any()
    assert result(tmp_path / "long")["status"] == "aborted"
    assert [status.split(":")[0] for status in statuses(on_rack)] == ["Aborted", "Queued"]

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "long"))
    click(on_rack.browser_widget.open_button)
    assert not on_rack.manager.is_running()
    click(on_rack.continue_button)
    answer(on_rack, Button.YesToAll)  # the earlier yes did not outlast the abort
    until(lambda: statuses(on_rack)[1:] == ["Finished: short", "Finished: long"])
    assert result(tmp_path / "long")["status"] == "finished"
    assert not breaches(read_log(tmp_path / "gates.log"), (-1, 1), 0.01, 10.0)


def test_closing_asks_and_waits_for_the_gates(on_rack, cryostat):
    queue(on_rack, points=5000)
    queue(on_rack)
    answer(on_rack, Button.Yes)
    until(lambda: len(drawn(on_rack)))
    on_rack.close()
    answer(on_rack, Button.No)
    assert on_rack.isVisible() and on_rack.manager.is_running()
    on_rack.close()
    answer(on_rack, Button.Yes)
    until(lambda: not on_rack.isVisible())
    assert not cryostat.sample.volts.any()
    assert statuses(on_rack)[1] == "Queued"


def mapped(window):
    image = window.view.image.image
    return 0 if image is None else int(np.isfinite(image).sum())


def panel(window):
    table = window.rack.table
    items = map(table.topLevelItem, range(table.topLevelItemCount()))
    return {item.text(0): item.text(1) for item in items}


def test_a_map_a_trip_and_a_park(opened, tmp_path):
    with VirtualCryostat(magnet=True, heater=True, timeout=30) as rack:
        window = opened(rack.write_station(tmp_path / "rack.yaml"))
        queue(window, gates="g1,g2", points=60, out="map")
        answer(window, Button.Yes)
        wanted = {"g1", "g4", "field", "temperature", "leak_g1"}
        until(lambda: mapped(window) > 10 and wanted <= set(panel(window)))
        assert window.view.image.image.shape == (60, 60) and window.view.image.isVisible()
        until(lambda: re.fullmatch(r"0\.[123]\d* V", panel(window)["g2"]))
        rack.inject("leak")
        until_idle(window)
        assert "tripped" in window.message.text() and not rack.sample.volts.any()

        rack.heal()
        queue(window, points=5000, out="again")
        answer(window, Button.Yes)
        until(lambda: len(drawn(window)) and window.view.curve.isVisible())
        click(window.rack.park_button)
        until(lambda: window.rack.outcome.text().startswith("Parked: g1 0 V"))
        until_idle(window)
        assert result(tmp_path / "again")["status"] == "aborted" and not rack.sample.volts.any()


def test_it_follows_and_parks_a_run_of_another_process(on_rack, cryostat, tmp_path):
    arguments = "run sweep --gates g1,g2 --start 0.1 --stop 0.3 --station rack.yaml --yes --out far"
    with subprocess.Popen([sys.executable, "-P", "-m", "mesoq", *arguments.split()]) as process:
        try:
            until(lambda: mapped(on_rack) > 10 and str(process.pid) in on_rack.rack.holder.text())
            assert "sweep, running" in on_rack.view.text.toPlainText()
            click(on_rack.rack.park_button)
            until(
                lambda: process.poll() is not None and "aborted" in on_rack.view.text.toPlainText()
            )
        finally:
            process.kill()
    until(lambda: on_rack.rack.outcome.text().startswith("Parked"))
    assert not cryostat.sample.volts.any()


def test_a_large_map_is_drawn_whole_while_the_window_answers(opened, tmp_path):
    window, answered = opened(), []
    queue(window, gates="g1,g2", points=500, out="large")
    until(lambda: answered.append(window.manager.is_running()) or mapped(window) == 500**2)
    until_idle(window)
    stored = read_stages(tmp_path / "large/readings.db")["sweep"].conductance.reshape(500, 500)
    np.testing.assert_allclose(window.view.image.image[::2], stored[::2], rtol=1e-6)
    assert sum(answered) > 3


def test_bad_input_is_named_and_the_window_goes_on(opened):
    window = opened()
    for points, cause in (("1,5", "Points must be a whole number"), (1, "--points must be")):
        queue(window, points=points)
        assert cause in window.message.text() and not window.jobs()
    queue(window, "forecast", data="<b>nowhere")
    queue(window, "forecast", data="transmon:points=60", epochs=2, window=4)
    until_idle(window)
    assert window.message.text().startswith("'<b>nowhere' is neither a file")
    assert window.message.textFormat() == Qt.TextFormat.PlainText
    assert [status.split(":")[0] for status in statuses(window)] == ["Failed", "Queued"]
    click(window.browser_widget.clear_button)
    click(window.continue_button)
    until_idle(window)
    assert statuses(window)[0].startswith("Finished: forecast-") and len(drawn(window)) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_the_command_parks_on_a_signal(cryostat, tmp_path):
    script = f"""
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QMessageBox
from mesoq import cli
from mesoq.window.application import application
from tests.window.driving import answer, click, fill

def start():
    (window,) = [w for w in qt.topLevelWidgets() if hasattr(w, "manager")]
    fill(window, "sweep", out={str(tmp_path / "run")!r}, **{SWEEP | {"points": 5000}})
    click(window.queue_button)
    answer(window, QMessageBox.StandardButton.Yes)

qt = application()
QTimer.singleShot(0, start)
cli.main()
"""
    arguments = ["gui", "sweep", "--station", tmp_path / "rack.yaml"]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        cwd=ROOT,
        env=os.environ | {"QT_QPA_PLATFORM": "offscreen"},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        deadline = time.monotonic() + 120
        while (
            cryostat.lockin.readings < 10 and process.poll() is None and time.monotonic() < deadline
        ):
            time.sleep(0.05)
        ports = [c for c in psutil.Process(process.pid).net_connections() if not c.raddr]
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=60)[1]
    assert (process.returncode, said.splitlines()[-1]) == (130, "mesoq: stopped by SIGTERM")
    assert "main thread" not in said
    assert not ports and not cryostat.sample.volts.any()
    assert result(tmp_path / "run")["status"] == "aborted"


def test_without_a_screen_there_is_one_line(mesoq):
    done = mesoq("gui", env={"QT_QPA_PLATFORM": "no-such-screen"})
    assert done.returncode == 2
    assert done.stderr.startswith("mesoq: no window can be opened") and done.stderr.count("\n") == 1


def test_it_shows_the_latest_reading_and_takes_the_background_off_a_map(opened, tmp_path):
    window = opened(PACKAGED / "dot.yaml")
    queue(window, gates="g2,g3", start="-0.65", stop="-0.35", points=60, out="run")
    until(lambda: mapped(window) == 60**2)
    until_idle(window)
    view, stored = window.view, read_stages(tmp_path / "run/readings.db")["sweep"].readings
    assert f"Conductance (e²/h): {stored.conductance[-1]:.5g}" in view.live.text()
    assert "Gates driven in this batch: g2, g3." in view.live.text()
    assert view.image.image.std() > 0.5
    click(view.flat)
    until(lambda: "Less background" in view.colours.axis.labelText)
    assert view.image.image.std() == pytest.approx(0.1, rel=0.3)  # the dot's fluctuations
    click(view.flat)
    view.signal.setCurrentText("hall")
    until(lambda: view.colours.axis.labelText == "hall (V)")
    np.testing.assert_allclose(view.image.image[0], stored.raw["hall"][:60], rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "init", "named"),
    [
        ("MappedConductor", "{data: map.csv, gates: [a, b], signal: c}", "Map: map.csv"),
        ("RecordedConductor", "{run: runs/first}", "Replay of: runs/first"),
    ],
)
def test_the_banner_names_the_file_behind_a_map_or_a_replay(tmp_path, kind, init, named):
    station = tmp_path / "station.yaml"
    station.write_text(
        f"instruments: {{conductor: {{type: mesoq.instruments.{kind}, init: {init}}}}}"
    )
    text, moves_hardware = describe_station(station)
    assert text.startswith(f"{named}   |   {kind}, no hardware") and not moves_hardware
